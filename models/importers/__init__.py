"""Opening model files, and bringing those made elsewhere to TerraSigma's own form."""
