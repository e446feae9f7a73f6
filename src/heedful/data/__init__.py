"""Files to frames, and frames to tensors."""
