"""The estimators for text, their training and their evaluations."""
