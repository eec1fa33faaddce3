# How one output frame was made.

# The low frame's header, which the output image also has.
std_msgs/Header header

# False when the image is an upscale of the low frame alone.
bool fused

# Why the frame is not fused. Empty when it is.
string reason

# Seconds from the nearest reference used to this frame. Negative for a later one; NaN for none.
float64 reference_age

# The share of the frame that took detail from a reference, from 0 to 1.
float32 coverage

# Seconds from receiving the low frame to publishing the image. NaN in a bag fused offline.
float64 latency
