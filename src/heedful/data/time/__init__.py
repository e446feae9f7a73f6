"""Parsing dates and periods, and inferring the time axis."""
