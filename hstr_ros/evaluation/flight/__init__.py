"""`hstr evaluate BAG`: what fusion gains on a recorded flight."""

FUSED = "fused"  # in a report, a second name for the first model
BICUBIC = "bicubic"
NO_REFERENCE = "no_reference"
TRUTH = "truth"
