"""The command line: parse options, call an estimator, print. Commands import lazily."""
