"""RBM features: `heedful embed --method rbm` and `RBM`."""
