"""What each model needs for a frame. A runner owns its tensors."""
