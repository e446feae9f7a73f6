"""Image classification: `heedful classify` and `ImageClassifier`."""
