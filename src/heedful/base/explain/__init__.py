"""Attention traces, head ablation and input masking, for `explain`."""
