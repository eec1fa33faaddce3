"""Training: data, losses and the loop. All but the recipe and the scenes needs PyTorch."""
