"""What the unsupervised jobs share."""
