"""The forecast network, its linear initialization and its loss."""
