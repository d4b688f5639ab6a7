"""The types of the arrays that the engine passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
"""An array of floating-point values, in which NaN marks a missing value."""

Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

Geometries = Any
"""An array of shapely geometries, with None where a feature has none."""
