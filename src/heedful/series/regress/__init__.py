"""Regression on time series: `heedful regress` and `SeriesRegressor`."""
