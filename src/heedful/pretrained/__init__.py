"""Pretrained checkpoints: downloading, and conversion of each family to `heedful.nn`."""
