"""Decide whether a target has bounds, such as zero for rain.

Labels that merely happen to be positive, like a summer's temperatures, are no evidence. A wrong
bound makes a model sure that frost is impossible.
"""

from __future__ import annotations

import numpy as np
from msgspec import structs

from ...jobs.errors import Refusal
from ...models.format.card import Target
from ..support.arrays import Floats
from ..support.feedback import Feedback
from ..support.units import is_amount, same_units
from .quantities import is_never_negative, is_temperature

_LEAST_PILE = 5
"""A pile is at least this many equal labels."""

_CROWDING = 2.2
"""Labels crowd towards zero if their upper tail is this many times as long as the room below."""

_LEAST_CROWD = 100

_MOST_BEYOND_SHARE = 0.5


def _is_piled_at_lowest(values: Floats) -> bool:
    """Return whether the lowest value is clearly more common than the next ones."""
    _, counts = np.unique(values, return_counts=True)
    if len(counts) < 2:
        return False
    usual = counts[1:4].mean() if len(counts) > 2 else 0
    return bool(counts[0] >= max(_LEAST_PILE, 1.5 * usual, usual + 3 * np.sqrt(usual)))


def _crowds_towards_zero(values: Floats) -> bool:
    """Return whether positive values are squeezed against zero, as those of rain are."""
    median, high = np.percentile(values, (50, 95))
    return bool(len(values) >= _LEAST_CROWD and high - median > _CROWDING * median)


def _lower_bound(target: Target, values: Floats) -> tuple[float | None, str]:
    """Return the lower bound that there is evidence for, and that evidence in words."""
    lowest = float(values.min())
    if lowest >= 0 and is_amount(target.units):
        return 0.0, f"its units are {target.units}"
    if _is_piled_at_lowest(values):
        return lowest, "many labels have exactly that value"
    if lowest >= 0 and is_never_negative(target.name):
        return 0.0, "its name says so"
    if lowest >= 0 and not is_temperature(target) and _crowds_towards_zero(values):
        return 0.0, "the labels crowd towards that value"
    return None, ""


def _upper_bound(target: Target, values: Floats) -> tuple[float | None, str]:
    """Return the upper bound that there is evidence for, and that evidence in words."""
    highest = float(values.max())
    is_percent = is_amount(target.units) and same_units(target.units, "%")
    if is_percent and values.min() >= 0 and highest <= 100:
        return 100.0, f"its units are {target.units}"
    # Other piles at the top come from the limit of an instrument, and not of the ground.
    if highest in (0, 1, 100) and _is_piled_at_lowest(-values):
        return highest, "many labels have exactly that value"
    return None, ""


def with_bounds(
    target: Target,
    title: str,
    values: Floats,
    stated: tuple[float | None, float | None],
    feedback: Feedback,
) -> Target:
    """Return the target with the bounds that the user has `stated`, or that there is evidence for.

    `values` holds one label for each unit, and `title` is what messages call the target.
    """
    values = values[~np.isnan(values)]
    bounds = []
    sides = (_lower_bound, "LOWER_BOUND", "below", -1), (_upper_bound, "UPPER_BOUND", "above", 1)
    for bound, (infer, parameter, word, outwards) in zip(stated, sides, strict=True):
        if bound is None:
            bound, evidence = infer(target, values)
            if bound is not None:
                feedback.info(
                    f"The model takes it that {title} is never {word} {bound:g}, because "
                    f"{evidence}. If it can be, set {parameter}."
                )
        elif share := (outwards * (values - bound) > 0).mean():
            beyond = f"{share:.1%} of the labels of {title} are {word} {parameter}, {bound:g}"
            if share > _MOST_BEYOND_SHARE:
                raise Refusal(f"{beyond}; give the bound in the labels' units.")
            feedback.warning(f"{beyond}. They count as lying on that bound.")
        bounds.append(bound)
    return structs.replace(target, low=bounds[0], high=bounds[1])
