"""Find labels that lie so far beyond all others that they must be mistakes, as 15000 for 150.00.

A real heavy tail, as that of rain, thins out at a steady pace. So the gap to a suspect is judged
by the gaps between the next highest labels (the Hill estimator), and not by a fixed limit.
"""

from __future__ import annotations

import numpy as np

from ..support.arrays import Floats
from ..support.feedback import Feedback
from ..support.names import counted
from .chips import Chips
from .description import titles

_TAIL_LABELS, _FEWEST_TAIL_LABELS = 30, 8
"""The pace of the tail is measured on this many labels."""

_MOST_WILD, _MOST_WILD_SHARE = 10, 0.02
"""More far labels than this are a kind of ground of their own, and not mistakes."""

_USUAL_GAPS = 5
"""A gap is a mistake's if it is this many times as wide as the tail makes likely."""

_LEAST_RATIO = 4
"""A mistake also lies at least this many times as far from the median as any other label."""

_MOST_NAMED = 5


def _upper_limit(values: Floats) -> float:
    """Return the highest of the values that is no mistake."""
    centre = np.median(values)
    highest = np.unique(values[values > centre])[::-1]
    logs = np.log(highest - centre)
    most_wild = min(_MOST_WILD, max(1, int(_MOST_WILD_SHARE * len(values))))
    for count in range(most_wild, 0, -1):
        tail = logs[count:][: min(_TAIL_LABELS, len(logs) // 2)]
        if len(tail) < _FEWEST_TAIL_LABELS or (values > highest[count]).sum() > most_wild:
            continue
        least_gap = max(_USUAL_GAPS * (tail[:-1] - tail[-1]).mean(), np.log(_LEAST_RATIO))
        if logs[count - 1] - logs[count] > least_gap:
            return float(highest[count - 1] + highest[count]) / 2
    return np.inf


def plausible_range(values: Floats) -> tuple[float, float]:
    """Return the limits beyond which these labels are mistakes. Mostly they are infinite."""
    known = values[~np.isnan(values)].astype(float)
    if not len(known):
        return -np.inf, np.inf
    return -_upper_limit(-known), _upper_limit(known)


def leave_out_wild_labels(chips: Chips, feedback: Feedback) -> None:
    """Remove the labels that must be mistakes from the chips, and name them in the log."""
    labels = chips.unit_labels()
    for target, title in enumerate(titles(chips.targets)):
        # The sample may lack the extremes.
        extremes = np.setdiff1d([chips.lowest[target], chips.highest[target]], labels[:, target])
        low, high = plausible_range(np.r_[labels[:, target], extremes])
        if low < chips.lowest[target] and chips.highest[target] < high:
            continue
        wild = chips.remove_beyond(target, low, high)
        named = "; ".join(f"{value:.7g} at {place}" for value, place in wild[:_MOST_NAMED])
        feedback.warning(
            f"Training leaves out {counted(len(wild), 'label')} of {title} that must be mistaken: "
            f"{named}. All others run from {chips.lowest[target]:.4g} to "
            f"{chips.highest[target]:.4g}. Check the value, its decimal point and its units."
        )
