"""The `Table` class, number parsing and column encoding."""
