"""The types of the arrays that the engine passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
"""Values, with NaN for missing."""

Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

Geometries = Any
"""An array of shapely geometries, with None where a feature has none."""
