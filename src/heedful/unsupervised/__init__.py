"""Jobs that need no labels, on tables, logs and pictures."""
