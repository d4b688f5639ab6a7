"""Names in files that both the plugin and the engine must know."""

from __future__ import annotations

NODATA_TAG = "TERRASIGMA_NODATA"
"""A band's tag for the nodata that a user set in QGIS: JSON pairs of a lowest and a highest value."""

ROW_FIELD = "terrasigma_row"
"""The row id in a layer that the plugin has exported. It is none of the user's fields."""

UNITS_TAG, TOTAL_UNITS_TAG = "TERRASIGMA_UNITS", "TERRASIGMA_TOTAL_UNITS"
"""In the metadata of a GeoPackage's layer: the units of its fields `mean` and `total`."""
