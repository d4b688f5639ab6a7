"""Scores, mixtures, calibration, the correlation of errors, and sums over zones."""
