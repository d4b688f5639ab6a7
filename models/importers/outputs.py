"""Find out which outputs of a foreign graph are maps, and where they lie on the tile.

The graph is run for that, because the shapes that it declares are often missing or wrong. In names
of axes, N is the batch, C the channel, H the row and W the column.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ..errors import ModelError, RunFailure
from ..graphs import editing
from ..graphs.sessions import Session, failure_on_every_side
from ..graphs.sides import TRIAL_SIDES, find_sides


@dataclass(frozen=True)
class Output:
    """The shape of an output that is a map."""

    channels: int
    size: tuple[int, int]
    """The height and the width."""
    axes: str
    """The order of the axes: `NCHW`, `NHWC` or `NHW`."""
    sums_to_one: bool = False
    """Whether the channels were not negative and summed to one at every pixel of the trial."""


def _as_map(shape: tuple[int, ...], tile: tuple[int, int], channels_last: bool) -> Output:
    """Describe an output that has three or four axes. `channels_last` is the input's order."""
    if len(shape) == 3:
        return Output(1, (shape[1], shape[2]), "NHW")
    fits_nchw, fits_nhwc = shape[2:] == tile, shape[1:3] == tile
    # If both orders fit the tile, or neither does, the output has the order of the input.
    is_nhwc = channels_last if fits_nchw == fits_nhwc else fits_nhwc
    if is_nhwc:
        return Output(shape[3], (shape[1], shape[2]), "NHWC")
    return Output(shape[1], (shape[2], shape[3]), "NCHW")


def _described(values: NDArray[Any], tile: tuple[int, int], channels_last: bool) -> Output:
    output = _as_map(values.shape, tile, channels_last)
    if "C" not in output.axes or values.dtype.kind != "f":
        return output
    sums = values.sum(axis=output.axes.index("C"), dtype=float)
    return replace(
        output, sums_to_one=bool((values >= 0).all() and np.allclose(sums, 1, atol=0.01))
    )


class TrialRuns:
    """Runs of a graph on tiles of zeros. A graph that runs on no tile is refused."""

    def __init__(
        self,
        graph: onnx.ModelProto,
        name: str,
        shape: Sequence[int | None],
        channels_last: bool,
        stated_side: int | None,
    ) -> None:
        """`shape` is the input's, as NCHW. `stated_side` is tried if no usual side works."""
        [self._input] = editing.inputs(graph)
        self._session = Session(graph, name, optimise=False)
        self._channels_last = channels_last
        self._runs: dict[tuple[int, int], dict[str, Output] | None] = {}
        self._errors: list[RunFailure] = []
        self.shape = list(shape)
        """The input's shape as NCHW. Its sides are fixed if only the stated side works."""
        sides = [*TRIAL_SIDES, stated_side] if stated_side else TRIAL_SIDES
        self._start = next((side for side in sides if self._run(side) is not None), 0)
        if not self._start:
            error = self._errors[0]
            raise error if all(shape[2:]) else failure_on_every_side(name, error)
        if self._start not in TRIAL_SIDES:
            self.shape[2:] = self._tile(self._start)
        self.outputs = self._run(self._start) or {}
        """The outputs that are maps, by their names."""

    def _tile(self, side: int) -> tuple[int, int]:
        """Return the height and the width of the tile whose free sides are `side`."""
        return self.shape[2] or side, self.shape[3] or side

    def _run(self, side: int) -> dict[str, Output] | None:
        """Return the outputs that are maps for a tile of this side, or None if the run fails."""
        tile = self._tile(side)
        if tile not in self._runs:
            batch, bands = self.shape[0] or 1, self.shape[1] or 1
            sizes = (batch, *tile, bands) if self._channels_last else (batch, bands, *tile)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(self._input.type.tensor_type.elem_type)
            try:
                results = self._session({self._input.name: np.zeros(sizes, dtype)})
            except RunFailure as error:
                self._errors.append(error)
                self._runs[tile] = None
            else:
                self._runs[tile] = {
                    output: _described(value, tile, self._channels_last)
                    for output, value in results.items()
                    if isinstance(value, np.ndarray) and value.ndim in (3, 4)
                }
        return self._runs[tile]

    def _size(self, output: str, side: int) -> tuple[int, int]:
        """Return an output's height and width for a tile of this side, or zeros if it has none."""
        found = (self._run(side) or {}).get(output)
        return found.size if found else (0, 0)

    def _placed(self, output: str) -> tuple[tuple[int, int], tuple[int, int], bool | None]:
        """Return a tile that the network does not crop, and the output's size for that tile.

        The third value says whether the output grows more slowly than the tile. It is None if the
        network takes no other tile.
        """
        tile, size = self._tile(self._start), self._size(output, self._start)
        axis = 1 if self.shape[2] else 0
        if all(self.shape[2:]) or size[axis] >= tile[axis]:
            return tile, size, None
        sides = find_sides(lambda side: self._size(output, side)[axis], self._start)
        if sides is None:
            return tile, size, False if self._run(self._start + 1) else None
        return self._tile(sides.base), self._size(output, sides.base), sides.zoom < 1

    def coarseness(self, output: str, declared: str | None) -> tuple[float, float] | None:
        """Return the height and width of an output's pixel, if it covers several of the tile's.

        A smaller output may also be the tile's middle, and then the result is None. If the network
        takes tiles of several sizes, they tell the two cases apart. Otherwise the case must be
        `declared`, as `centred` or `coarser`.
        """
        tile, size, is_coarser = self._placed(output)
        if not all(size) or size == (1, 1) or size[0] >= tile[0]:
            return None
        if tile[0] % size[0] or tile[1] % size[1]:
            return None
        if is_coarser is None and declared is None:
            raise ModelError(
                f"{self._session.name} turns {tile[1]} × {tile[0]} pixels into {size[1]} × "
                f"{size[0]}, which may be the tile's middle or all of it at a coarser resolution; "
                "say which with SMALLER_OUTPUT in “Import a model” (importmodel)."
            )
        if is_coarser is None:
            is_coarser = declared == "coarser"
        return (tile[0] / size[0], tile[1] / size[1]) if is_coarser else None

    def odd_margins(self, output: str) -> list[int]:
        """Return 1 for each axis on which an output is an odd number of pixels short, and else 0."""
        tile, size, _ = self._placed(output)
        return [max(0, side - length) % 2 for side, length in zip(tile, size, strict=True)]
