"""Read and write rasters, tables, vectors and tags. An output appears only when it is complete."""
