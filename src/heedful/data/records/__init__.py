"""Finding the ids, times and targets of a table, and aggregating its records."""
