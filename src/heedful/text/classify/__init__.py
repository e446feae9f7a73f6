"""Text classification: `heedful classify` and `TextClassifier`."""
