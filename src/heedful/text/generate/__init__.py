"""Text generation: `heedful generate` and `TextGenerator`."""
