"""Pre-training the built-in forecaster on synthetic series and a corpus of real series."""
