"""Training: data, losses and the loop. Needs PyTorch."""
