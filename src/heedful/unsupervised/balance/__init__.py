"""Class balancing: `heedful balance` and `Balancer`."""
