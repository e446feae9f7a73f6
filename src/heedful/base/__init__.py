"""Code that all tasks share: the estimator contract, splits, evaluation and explanation."""
