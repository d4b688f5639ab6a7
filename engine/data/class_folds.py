"""Folds for classes. Every member must learn every class, and each class should be tested."""

from __future__ import annotations

import numpy as np
from scipy.cluster.hierarchy import cut_tree, ward

from ...jobs.errors import Refusal
from ..support.arrays import Floats, Integers
from .chips import Chips
from .folds import NEVER_HELD_OUT, Folds, Units, fold_count, spatial_folds, write_folds

_FEW_UNITS = 100
"""Up to this many label units are dealt to the folds class by class."""

_CONFINED_SHARE = 0.9
"""A class cannot be tested if one fold holds more than this share of its labels."""


def _deal_by_class(
    places: Floats, classes: Integers, count: int, seed: int
) -> tuple[Integers, Integers]:
    """Return each unit's block and fold. A class's neighbouring units form one block in each fold."""
    blocks, folds = np.empty((2, len(places)), np.int64)
    filled = np.random.default_rng(seed).random(count)  # The fractions decide between equal folds.
    block_count = 0
    codes, sizes = np.unique(classes, return_counts=True)
    for code in codes[np.argsort(-sizes, kind="stable")]:
        own = np.flatnonzero(classes == code)
        if len(own) == 1:
            blocks[own], folds[own] = block_count, NEVER_HELD_OUT
            block_count += 1
            continue
        groups = np.arange(len(own))
        if len(own) > count:
            groups = cut_tree(ward(places[own]), count)[:, 0]
        largest_first = np.argsort(-np.bincount(groups), kind="stable")
        for group, fold in zip(largest_first, np.argsort(filled), strict=False):
            members = own[groups == group]
            blocks[members], folds[members] = block_count, fold
            filled[fold] += len(members)
            block_count += 1
    return blocks, folds


def assign_classes(chips: Chips, members: int, seed: int, name: str) -> tuple[Folds, list[int]]:
    """Give every label its fold and its unit. Return those, and the codes of the untested classes.

    No member holds out a class that lies in one place only. Messages call the labels `name`.
    """
    units, count = Units(chips), fold_count(members)
    classes = chips.arrays["labels"][chips.sampled_rows(), 0].astype(np.int64)
    if units.count > _FEW_UNITS:
        blocks, folds, is_out_of_reach = spatial_folds(chips, units, count, seed)
    else:
        class_of_unit = np.empty(units.count, np.int64)
        class_of_unit[units.nearest_anchors(units.of_sample)] = classes
        blocks, folds = _deal_by_class(units.anchors, class_of_unit, count, seed)
        is_out_of_reach = False
    of_sample = folds[units.nearest_anchors(units.of_sample)]
    untested = []
    for code in np.unique(classes).tolist():
        _, sizes = np.unique(of_sample[classes == code], return_counts=True)
        is_confined = sizes.max() > _CONFINED_SHARE * sizes.sum() and units.count > _FEW_UNITS
        if is_confined or len(sizes) == 1:
            untested.append(code)
    is_tested = ~np.isin(classes, untested) & (of_sample != NEVER_HELD_OUT)
    used = np.unique(of_sample[is_tested])
    if len(np.unique(classes[is_tested])) < 2:
        raise Refusal(
            f"{name} has too few labels to test the map on: at least two classes must each lie in "
            "two or more places. Draw more polygons, three or more for each class."
        )
    # Folds that are left without labels are dropped.
    folds = np.where(np.isin(folds, used), np.searchsorted(used, folds), NEVER_HELD_OUT)
    write_folds(chips, units, folds)
    chips.arrays["folds"][np.isin(chips.arrays["labels"][:, 0], untested)] = NEVER_HELD_OUT
    of_sample = chips.arrays["folds"][chips.sampled_rows()].astype(np.int64)
    return Folds(len(used), of_sample, units, blocks, is_out_of_reach), untested
