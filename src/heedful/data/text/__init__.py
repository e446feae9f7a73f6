"""Text corpora, tokenization and token sequences."""
