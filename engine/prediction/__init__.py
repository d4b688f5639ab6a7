"""Predicting a scene: which members, which tiles, and how they are joined."""
