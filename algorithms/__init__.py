"""The Processing provider. It runs in QGIS's own Python, and holds no numerics."""
