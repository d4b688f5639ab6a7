"""Satellite products as they are downloaded: their bands, their scaling and their clouds."""
