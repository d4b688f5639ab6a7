"""Regression: a number for each pixel, with its distribution."""
