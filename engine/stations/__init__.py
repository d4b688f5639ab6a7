"""Correcting ensemble forecasts at stations."""
