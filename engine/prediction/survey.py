"""Make small tiles that represent a whole scene, as mosaics of pieces of its samples.

Some tiles show the scene's ordinary ground, and a precision is tested on them. Others collect its
extremes, such as roofs and clouds, because int8 must be calibrated on everything that it will often
meet.
"""

from __future__ import annotations

from itertools import cycle, product

import numpy as np
from rasterio.windows import Window

from ..io.rasters.grid import split, within
from ..support.arrays import Floats, Mask
from .scene import Scene

_PIECE_SIDE = 64
"""The side of a piece in pixels. It is halved until a piece fits into a tile."""

_OUTLIER_FACTOR = 1.3
"""A piece is an outlier if its reach is over this many times that of any piece sure to be kept."""


def _reach(pieces: list[Floats]) -> Floats:
    """Return each piece's reach: how far its values lie below and above each band's typical value.

    The result has a row for each piece, and two columns for each band that has any values. The unit
    is the band's reach that only a tenth of the pieces exceed.
    """
    lows = np.array([np.fmin.reduce(piece, (1, 2)) for piece in pieces])
    highs = np.array([np.fmax.reduce(piece, (1, 2)) for piece in pieces])
    has_values = ~np.isnan(lows).all(axis=0)
    lows, highs = lows[:, has_values].astype(float), highs[:, has_values].astype(float)
    typical = np.nanmedian((lows + highs) / 2, axis=0)
    reach = np.nan_to_num(np.stack([typical - lows, highs - typical])).clip(0)
    usual = np.percentile(reach.max(axis=0), 90, axis=0)
    # A nearly constant band has a usual reach of zero, so its largest reach is the unit instead.
    usual = np.where(usual > 0, usual, reach.max(axis=(0, 1)))
    return np.hstack(list(reach / np.maximum(usual, 1e-30)))


class Survey:
    """Makes mosaic tiles of the given height and width from a scene, which must have samples.

    Pieces that stand out from the rest are left out as outliers. `spared` is the largest share of
    the pieces that may be left out.
    """

    def __init__(self, scene: Scene, height: int, width: int, spared: float) -> None:
        self._scene = scene
        self._tile = Window(0, 0, width, height)
        side = min(_PIECE_SIDE, 2 ** (min(height, width).bit_length() - 1))
        self._places = list(split(self._tile, side, side))
        pieces = []
        sample_numbers = []
        for number, values in enumerate(scene.samples):
            for top, left in product(range(0, values.shape[1], side), repeat=2):
                piece = values[:, top : top + side, left : left + side]
                if scene.valid(piece).any():
                    pieces.append(piece)
                    sample_numbers.append(number)
        reach = _reach(pieces)
        furthest = reach.max(axis=1)
        # Four may be left out even if the share is less, since one spot can touch four pieces.
        most_outliers = min(max(4, int(spared * len(pieces))), len(pieces) // 4)
        limit = _OUTLIER_FACTOR * np.sort(furthest)[-1 - most_outliers]
        kept = np.random.default_rng(0).permutation(np.flatnonzero(furthest <= limit))
        self._pieces = [pieces[index] for index in kept]
        self._reach = reach[kept]
        samples_with_outliers = set(np.compress(furthest > limit, sample_numbers))
        self.share_with_outliers = len(samples_with_outliers) / len(scene.samples)
        """The share of the samples that have a piece which is left out."""

    def _mosaic(self, pieces: list[Floats]) -> tuple[Floats, Mask]:
        """Return a tile of these pieces, repeated as needed, and which of its pixels are valid."""
        values = np.empty((len(pieces[0]), self._tile.height, self._tile.width), np.float32)
        for place, piece in zip(self._places, cycle(pieces)):
            values[within(place, self._tile)] = piece[:, : place.height, : place.width]
        return self._scene.feed(values, self._tile, self._tile), self._scene.valid(values)

    def ordinary(self) -> tuple[Floats, Mask]:
        """Return a tile of random pieces as the network's input, and which pixels are valid."""
        return self._mosaic(self._pieces)

    def expanses(self) -> Floats:
        """Return a tile of four uniform quarters, as the network's input.

        Each quarter repeats one of the four pieces that differ most from each other. A network
        responds more strongly to a wide cloud or a lake than to a small piece of it.
        """
        thinned = np.ma.masked_invalid([piece[:, ::8, ::8] for piece in self._pieces])
        means = thinned.mean(axis=(2, 3))
        standardised = ((means - means.mean(axis=0)) / means.std(axis=0)).filled(0)
        # Each choice is the piece that is furthest from the average and from the earlier choices.
        distances = np.square(standardised).sum(axis=1)
        chosen = []
        for _ in range(4):
            chosen.append(int(distances.argmax()))
            distances = np.minimum(
                distances, np.square(standardised - standardised[chosen[-1]]).sum(axis=1)
            )
        pieces = [self._pieces[chosen[self._quarter(place)]] for place in self._places]
        return self._mosaic(pieces)[0]

    def _quarter(self, place: Window) -> int:
        """Return the quarter of the tile in which a place begins, from 0 to 3, row by row."""
        row = 2 * place.row_off // self._tile.height
        column = 2 * place.col_off // self._tile.width
        return int(2 * row + column)

    def extremes(self, tiles: int) -> list[Floats]:
        """Return this many tiles of the most unusual pieces, as inputs of the network.

        A piece also counts as unusual if an optional band has a gap in it.
        """
        optional = ~self._scene.required
        gaps = [
            (np.isnan(piece[optional]) & self._scene.valid(piece)).any(axis=(1, 2))
            for piece in self._pieces
        ]
        reach = np.hstack([self._reach, gaps])
        chosen = list[int]()
        covered = np.zeros(reach.shape[1])
        distances = np.full(len(reach), np.inf)
        for _ in range(min(tiles * len(self._places), len(reach))):
            # The pieces that hold a band's extreme are chosen first. After them come the pieces
            # that are least like any that is already chosen.
            is_extreme = (reach == reach.max(axis=0)) & (reach > covered)
            gains = np.where(is_extreme, reach - covered, 0).sum(axis=1)
            chosen.append(int(np.argmax(gains if gains.any() else distances)))
            covered = np.maximum(covered, reach[chosen[-1]])
            distances = np.minimum(distances, np.square(reach - reach[chosen[-1]]).sum(axis=1))
        pieces = [self._pieces[index] for index in chosen]
        return [self._mosaic(pieces[number::tiles] or pieces)[0] for number in range(tiles)]
