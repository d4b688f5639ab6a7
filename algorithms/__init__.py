"""The Processing provider. It runs in QGIS's own Python, and leaves computing to the engine."""
