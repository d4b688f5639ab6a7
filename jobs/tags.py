"""The names of tags and fields that both the plugin and the engine must know."""

from __future__ import annotations

NODATA_TAG = "TERRASIGMA_NODATA"
"""The band tag for nodata ranges that the user set in QGIS, as a JSON list of [low, high] pairs.

An empty list says that the band has no missing values other than its nodata value.
"""

CATEGORICAL_TAG = "TERRASIGMA_CATEGORICAL"
"""The band tag which says that a band holds categories or classes, and not a quantity."""

CLASSES_TAG = "TERRASIGMA_CLASSES"
"""The tag that lists a layer's classes in JSON, each with its code, name and colour."""

IS_CHANGE_TAG = "TERRASIGMA_IS_CHANGE"
"""The metadata key of a GeoPackage layer whose values are changes, and so are styled around zero."""

ROW_FIELD = "terrasigma_row"
"""The row id field of a layer that the plugin has exported. It is not one of the user's fields."""

UNITS_TAG = "TERRASIGMA_UNITS"
"""The metadata key of a GeoPackage layer that holds the units of the field `mean`."""

TOTAL_UNITS_TAG = "TERRASIGMA_TOTAL_UNITS"
"""The metadata key of a GeoPackage layer that holds the units of the field `total`."""
