"""Find the fields in a raster of classes: patches of one class that lie among unlabelled ground.

Such a patch was drawn as a whole, and its pixels are much alike. If some were learnt and the others
held out, a network that knows the field by heart would seem to be right.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import combinations

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..io.rasters.grid import overlap, within
from ..support.arrays import Floats, Integers
from .chips import Chips

_LEAST_OPEN_SHARE = 1 / 3
"""At least this share of a field's outline borders on unlabelled ground."""

_LARGEST_SHARE = 0.25
"""A patch with more than this share of all labels is a background, and not a field."""

_MOSTLY_FIELDS = 0.5
"""Unless fields hold this share of the labels, the raster is a map, and has no fields."""


def _patches(labels: Floats) -> Integers:
    """Return the number of each pixel's patch, from 1, with 0 for unlabelled pixels."""
    patches = np.zeros(labels.shape, np.int64)
    for code in np.unique(labels[~np.isnan(labels)]):
        own, _ = ndimage.label(labels == code)
        patches = np.where(own > 0, own + patches.max(), patches)
    return patches


def _measures(chips: Chips, index: int, patches: Integers) -> Floats:
    """Return each patch's area, outline, open outline, and sums of columns and rows in the scene.

    Only the chip's core is counted, so that the chips' measures add up.
    """
    chip = chips.chips[index]
    core = within(chip.core, chip.window)
    padded = np.pad(patches, 1, mode="edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    rows, columns = np.indices(patches.shape)
    per_pixel = (
        np.ones(patches.shape),
        np.sum([own != patches for own in neighbours], axis=0),
        np.sum([own == 0 for own in neighbours], axis=0),
        columns + chip.window.col_off,
        rows + chip.window.row_off,
    )
    count = patches.max() + 1
    sums: Floats = np.array(
        [np.bincount(patches[core].ravel(), own[core].ravel(), count) for own in per_pixel]
    )
    sums[:, 0] = 0
    return sums


def join_fields(chips: Chips) -> int:
    """Make each field one label unit, by giving its labels one place. Return the number of fields."""

    def patches_of(index: int) -> Integers:
        return _patches(chips.chip_array("labels", index)[..., 0])

    # Only the rims of the chips are kept, where their neighbours overlap them.
    overlaps = defaultdict(list)
    by_scene = defaultdict(list)
    for index, chip in enumerate(chips.chips):
        by_scene[chip.scene].append(index)
    for pair in (pair for indexes in by_scene.values() for pair in combinations(indexes, 2)):
        if shared := overlap(*(chips.chips[index].window for index in pair)):
            for index in pair:
                overlaps[index].append((pair, shared))
    measures, firsts, rims = [], [0], defaultdict(list)
    for index, chip in enumerate(chips.chips):
        patches = patches_of(index)
        measures.append(_measures(chips, index, patches))
        for pair, shared in overlaps[index]:
            rim = patches[within(shared, chip.window)].ravel()
            rims[pair].append(np.where(rim > 0, rim + firsts[-1], -1).astype(np.int32))
        firsts.append(firsts[-1] + measures[-1].shape[1])
    links = np.hstack([np.empty((2, 0), np.int32), *map(np.array, rims.values())])
    links = links[:, (links >= 0).all(axis=0)]
    graph = coo_array((np.ones(links.shape[1], bool), links), shape=(firsts[-1],) * 2)
    _, whole_of = connected_components(graph, directed=False)
    area, outline, open_outline, *sums = (np.bincount(whole_of, own) for own in np.hstack(measures))
    is_field = (area > 0) & (open_outline >= _LEAST_OPEN_SHARE * outline)
    is_field &= area <= _LARGEST_SHARE * area.sum()
    if area[is_field].sum() < _MOSTLY_FIELDS * area.sum():
        return 0
    middles = np.floor(np.transpose(sums / np.maximum(area, 1)) + 0.5) + 0.5
    for index, chip in enumerate(chips.chips):
        wholes = whole_of[patches_of(index) + firsts[index]]
        corner = chip.window.col_off, chip.window.row_off
        chips.move_places(index, is_field[wholes], middles[wholes[is_field[wholes]]] - corner)
    return int(is_field.sum())
