"""Question answering: `heedful answer` and `Answerer`."""
