"""Text-to-image generation: `heedful draw` and `ImageGenerator`."""
