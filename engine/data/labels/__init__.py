"""Labels, also called the truth: rasters, points and plots, brought onto the grid of a scene."""
