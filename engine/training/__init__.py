"""Training an ensemble: its data, its folds, the fit, and the test on held-out ground."""
