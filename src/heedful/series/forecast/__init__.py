"""Forecasting: `heedful forecast` and `Forecaster`."""
