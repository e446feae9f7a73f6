"""Model-independent infrastructure: training, decoding, devices and the model file."""
