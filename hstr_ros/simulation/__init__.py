"""Generated ground, and one model of a camera, for simulated rigs and for training."""
