"""Embeddings and maps: `heedful embed` and `Embedder`."""
