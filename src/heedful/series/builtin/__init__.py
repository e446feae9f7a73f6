"""The pretrained forecaster that ships with the package."""
