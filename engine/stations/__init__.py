"""Correct the bias and the spread of ensemble forecasts at weather stations."""
