"""Helpers that know nothing of maps: feedback, the cache, threads and names."""
