"""Small tiles that stand for a whole scene, put together from pieces of its samples.

Some show its ordinary ground, on which a precision is judged. Others gather its extremes, such as
roofs and clouds, because int8 must be calibrated on all that it will often meet.
"""

from __future__ import annotations

from itertools import cycle, product

import numpy as np
from rasterio.windows import Window

from ..io.rasters.grid import split, within
from ..support.arrays import Floats, Mask
from .scene import Scene

_PIECE = 64
"""The side of a piece, in pixels."""

_STANDING_OUT = 1.3
"""An outlier reaches this many times as far as the most extreme piece that is sure to be kept."""


def _reach(pieces: list[Floats]) -> Floats:
    """Return how far each band's lowest and highest value lie from its typical one, by piece.

    The unit is the reach that only a tenth of the pieces exceed.
    """
    lows, highs = (np.array([own.reduce(p, (1, 2)) for p in pieces]) for own in (np.fmin, np.fmax))
    is_known = ~np.isnan(lows).all(axis=0)
    lows, highs = lows[:, is_known].astype(float), highs[:, is_known].astype(float)
    typical = np.nanmedian((lows + highs) / 2, axis=0)
    reach = np.nan_to_num(np.stack([typical - lows, highs - typical])).clip(0)
    usual = np.percentile(reach.max(axis=0), 90, axis=0)
    usual = np.where(usual > 0, usual, reach.max(axis=(0, 1)))  # The band is nearly constant.
    return np.hstack(list(reach / np.maximum(usual, 1e-30)))


class Survey:
    """Makes tiles of this height and width. The scene must have samples.

    Up to the share `spared` of the pieces are left out as outliers, if they stand out.
    """

    def __init__(self, scene: Scene, height: int, width: int, spared: float) -> None:
        self._scene, self._tile = scene, Window(0, 0, width, height)
        self._places = list(split(self._tile, _PIECE, _PIECE))
        pieces, origins = [], []
        for number, values in enumerate(scene.samples):
            for top, left in product(range(0, values.shape[1], _PIECE), repeat=2):
                if scene.valid(piece := values[:, top : top + _PIECE, left : left + _PIECE]).any():
                    pieces.append(piece)
                    origins.append(number)
        reach = _reach(pieces)
        furthest = reach.max(axis=1)
        # One spot may lie on the corners of four pieces.
        most_spared = min(max(4, int(spared * len(pieces))), len(pieces) // 4)
        limit = _STANDING_OUT * np.sort(furthest)[-1 - most_spared]
        kept = np.random.default_rng(0).permutation(np.flatnonzero(furthest <= limit))
        self._pieces, self._reach = [pieces[index] for index in kept], reach[kept]
        self.spared_samples = len(set(np.compress(furthest > limit, origins))) / len(scene.samples)
        """The share of the samples of which a piece is left out."""

    def _mosaic(self, pieces: list[Floats]) -> tuple[Floats, Mask]:
        values = np.empty((len(pieces[0]), self._tile.height, self._tile.width), np.float32)
        for place, piece in zip(self._places, cycle(pieces)):
            values[within(place, self._tile)] = piece[:, : place.height, : place.width]
        return self._scene.feed(values, self._tile, self._tile), self._scene.valid(values)

    def ordinary(self) -> tuple[Floats, Mask]:
        """Return a network's input of random pieces, and where it is valid."""
        return self._mosaic(self._pieces)

    def expanses(self) -> Floats:
        """Return a network's input whose quarters each repeat one piece, of four that differ most.

        A network answers a wide cloud or a lake more strongly than a small piece of it.
        """
        thinned = np.ma.masked_invalid([piece[:, ::8, ::8] for piece in self._pieces])
        means = thinned.mean(axis=(2, 3))
        middles = ((means - means.mean(axis=0)) / means.std(axis=0)).filled(0)
        distances, chosen = np.square(middles).sum(axis=1), []
        for _ in range(4):
            chosen.append(int(distances.argmax()))
            distances = np.minimum(distances, np.square(middles - middles[chosen[-1]]).sum(axis=1))
        quarters = [
            2 * (2 * place.row_off >= self._tile.height) + (2 * place.col_off >= self._tile.width)
            for place in self._places
        ]
        return self._mosaic([self._pieces[chosen[quarter]] for quarter in quarters])[0]

    def extremes(self, tiles: int) -> list[Floats]:
        """Return network inputs of the most unusual pieces. An optional band's gap is one."""
        optional = ~self._scene.required
        gaps = [
            (np.isnan(piece[optional]) & self._scene.valid(piece)).any(axis=(1, 2))
            for piece in self._pieces
        ]
        reach, chosen = np.hstack([self._reach, gaps]), list[int]()
        covered, distances = np.zeros(reach.shape[1]), np.full(len(reach), np.inf)
        for _ in range(min(tiles * len(self._places), len(reach))):
            # First come the pieces that hold a band's extreme, then those least like the chosen.
            is_extreme = (reach == reach.max(axis=0)) & (reach > covered)
            gains = np.where(is_extreme, reach - covered, 0).sum(axis=1)
            chosen.append(int(np.argmax(gains if gains.any() else distances)))
            covered = np.maximum(covered, reach[chosen[-1]])
            distances = np.minimum(distances, np.square(reach - reach[chosen[-1]]).sum(axis=1))
        pieces = [self._pieces[index] for index in chosen]
        return [self._mosaic(pieces[number::tiles] or pieces)[0] for number in range(tiles)]
