"""Reading and writing: rasters, tables, vectors, tags, and outputs that appear whole."""
