"""Reading and writing rasters, by windows."""
