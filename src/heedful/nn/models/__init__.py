"""Whole networks, built from the layers in `heedful.nn`."""
