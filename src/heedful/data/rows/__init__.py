"""Tables as matrices, for the models that are trained on whole rows."""
