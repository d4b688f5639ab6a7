"""Scores of maps and forecasts against the truth."""
