"""Jobs on time series."""
