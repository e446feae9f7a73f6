"""Panels of series, their covariates and their windows."""
