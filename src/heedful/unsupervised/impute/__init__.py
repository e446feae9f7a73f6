"""Imputation: `heedful impute` and `Imputer`."""
