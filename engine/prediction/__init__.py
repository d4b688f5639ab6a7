"""Predicting a scene: loading the ensemble, laying out the tiles, and blending their results."""
