"""What forecasting and regression share."""
