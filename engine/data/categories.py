"""Predictors that hold categories, such as geology, and labels that turn out to be classes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...jobs.errors import Refusal
from ...jobs.limits import MAX_CLASSES
from ..io.rasters.legends import holds_classes
from ..io.rasters.reading import Raster
from ..support.feedback import Feedback
from ..support.names import counted
from .chips import Chips
from .description import titles

_FEW_VALUES, _SMALL_VALUE = 20, 100
"""Labels look like class codes if they are at most that many whole numbers, from 0 to this."""

_FOR_CLASSES = (
    "Their average would mean nothing, so use “Train a classifier” (classtrain). If they are a "
    "quantity, give its UNITS."
)


def coded_positions(raster: Raster, chosen: Sequence[int] | None) -> list[int]:
    """Return the positions of the selected bands that the user or the file marks as categories."""
    if unused := set(chosen or ()) - set(raster.bands):
        raise Refusal(
            f"CATEGORICAL names band {min(unused)}, which is not among the bands of {raster.name} "
            "that are used; give the bands' numbers in that raster, counted from 1."
        )
    return [
        position
        for position, band in enumerate(raster.bands)
        if band in (chosen or ()) or holds_classes(raster.dataset, band)
    ]


def find_categories(chips: Chips, feedback: Feedback) -> None:
    """Give the chips the codes that the labels lie on, for each band of categories.

    The codes are listed in the order in which they are met, so renumbering them changes nothing.
    """
    predictors = chips.arrays["predictors"]
    for position in chips.coded:
        values = predictors[chips.sampled_rows(), position]
        codes, firsts = np.unique(values[~np.isnan(values)], return_index=True)
        name = chips.band_names[position] or f"Band {position + 1}"
        if len(codes) > MAX_CLASSES or (codes % 1 != 0).any():
            raise Refusal(
                f"{name} is marked as categories, but has {len(codes):,} different values such as "
                f"{codes[len(codes) // 2]:.6g}; categories are at most {MAX_CLASSES} whole numbers. "
                "Check CATEGORICAL, and resample categories only by nearest neighbour or majority."
            )
        if len(codes):
            chips.categories[position] = codes[np.argsort(firsts)].tolist()
            feedback.info(
                f"{name} holds categories. The labels lie on {counted(len(codes), 'code')}."
            )


def refuse_class_rasters(paths: Sequence[str]) -> None:
    """Refuse label rasters that say that they hold classes, unless they state their units."""
    for path in paths[:1]:
        with Raster(path) as raster:
            if holds_classes(raster.dataset) and not raster.units[0]:
                raise Refusal(f"{raster.name} has a legend of classes. {_FOR_CLASSES}")


def refuse_class_codes(chips: Chips, name: str) -> None:
    """Refuse labels without units that are a few small whole numbers. Messages call them `name`."""
    labels = chips.arrays["labels"][chips.sampled_rows()]
    for values, target, title in zip(labels.T, chips.targets, titles(chips.targets), strict=True):
        distinct = np.unique(values[~np.isnan(values)])
        are_codes = (distinct % 1 == 0) & (distinct >= 0) & (distinct <= _SMALL_VALUE)
        if not target.units and 1 < len(distinct) <= _FEW_VALUES and are_codes.all():
            raise Refusal(
                f"The labels of {title} in {name} are only {len(distinct)} small whole numbers, "
                f"which look like the codes of classes. {_FOR_CLASSES}"
            )
