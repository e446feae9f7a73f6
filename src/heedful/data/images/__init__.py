"""Reading, preprocessing and writing images."""
