"""The truth: label rasters, points and plots, each brought onto the grid of its scene."""
