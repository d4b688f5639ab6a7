"""Means and totals over polygons, with their errors."""
