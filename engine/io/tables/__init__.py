"""Read and write tables and vector layers, in the many forms in which people save them."""
