# Where one reference frame lies in the low camera's view.

# The reference frame's own header.
std_msgs/Header header

# Row-major 3x3 matrix from reference pixels to low pixels. (0, 0) is the first pixel's centre.
float64[9] matrix

# The image sizes that the matrix is for. It is rescaled for images of other sizes.
uint32 reference_width
uint32 reference_height
uint32 low_width
uint32 low_height

# How well the two images agree under the matrix, from 0 to 1.
float32 quality

# True while an earlier matrix is held because this frame could not confirm it, as over sky or water.
bool stale
