"""The spatial correlation of a map's errors."""
