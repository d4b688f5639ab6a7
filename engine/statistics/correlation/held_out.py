"""Draw pairs of held-out labels, with their distances on the ground."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ...data.chips import Chips
from ...data.held_out import HeldOut
from ...io.rasters.ground import Ground
from .fitting import Pairs


def pairs_of(chips: Chips, table: HeldOut) -> tuple[Pairs, Literal["metre", "pixel"]]:
    """Return pairs of a table's labels, and the unit of their distances. Pixels are the map's."""
    in_metres = all(grid.pixel_size for grid in chips.grids.values())
    pixel_sizes = np.ones((max(chips.grids) + 1, 2)) / chips.cell
    if in_metres:
        for scene in np.unique(table.scene).tolist():
            grid = chips.grids[scene]
            pixel_sizes[scene] = Ground(grid, nodes=3).steps(grid.window)
    places = table.place[:, ::-1] * pixel_sizes[table.scene]
    pixel_size = float(pixel_sizes[table.scene[0]].min()) * chips.cell
    return Pairs(places, table.scene, pixel_size), "metre" if in_metres else "pixel"
