"""Optimized copies of networks, for inference only."""
