"""The rows of `estimate`: areas and accuracies of classes, or a quantity by three estimators."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from ...models.format.card import MapClass
from ..support.arrays import Floats, Mask
from .estimators import UNKNOWN, Design, Estimated

Row = dict[str, Any]

_TOO_FEW = "Fewer than two points lie here, so the sample gives no estimate."
_MAY_BE_MISSED = (
    "A large stratum has no point of this class, but may still hold some of it. The true area can "
    "therefore lie above the interval. More points in the large strata would tell."
)


def _fields(name: str, estimated: Estimated, factor: float | None = None) -> Row:
    """Return a number with its standard error and, given the `factor` on that, its interval."""
    row = {name: estimated.value, f"{name}_se": estimated.error}
    if factor is None:
        return row
    margin = factor * estimated.error
    return row | {f"{name}_low": estimated.value - margin, f"{name}_high": estimated.value + margin}


@dataclass(frozen=True)
class Sample:
    """The usable units of a sample."""

    design: Design
    observed: Floats
    mapped: Floats
    level: float
    """The probability that an interval holds the truth."""

    def class_rows(
        self,
        classes: Sequence[MapClass],
        is_inside: Mask,
        hectares: float,
        mapped_shares: Mapping[int, float],
    ) -> list[Row]:
        """Return a row for each class, within a zone that holds some units and has this area."""
        z, has_enough = float(ndtri((1 + self.level) / 2)), is_inside.sum() >= 2

        def ratio(numerators: Mask, denominators: Mask) -> Estimated:
            if not has_enough:
                return UNKNOWN
            return self.design.ratio(
                numerators & denominators & is_inside, denominators & is_inside
            )

        overall = ratio(self.observed == self.mapped, is_inside)
        rows = []
        for own in classes:
            is_true, is_mapped = self.observed == own.code, self.mapped == own.code
            share, points = ratio(is_true, is_inside), int((is_true & is_inside).sum())
            note = None
            if not points:
                note = "No point has this class. Its area is too small for the sample to find."
            elif self.design.largest_unseen(is_true, is_inside) > share.error:
                note = _MAY_BE_MISSED
            rows.append(
                {"class": own.code, "name": own.name}
                | _fields("share", share)
                | _fields("area_ha", share.times(hectares), z)
                | _fields("users_accuracy", ratio(is_true, is_mapped))
                | _fields("producers_accuracy", ratio(is_mapped, is_true))
                | _fields("overall_accuracy", overall)
                | {"mapped_ha": mapped_shares.get(own.code, 0) * hectares, "points": points}
                | {"note": note if has_enough else _TOO_FEW}
            )
        return rows

    def number_rows(self, is_inside: Mask, map_mean: float, size: float) -> list[Row]:
        """Return a row for each estimator, within a zone. A mean times `size` is a total."""
        design, count = self.design, int(is_inside.sum())
        plots = assisted = UNKNOWN
        if count >= 2:
            plots = design.ratio(self.observed * is_inside, is_inside)
            assisted = design.assisted(self.observed, self.mapped, map_mean, is_inside)
        degrees = max(1, count - len(np.unique(design.strata[is_inside])))
        t = float(stdtrit(degrees, (1 + self.level) / 2))
        saved = (
            count * ((plots.error / assisted.error) ** 2 - 1) if assisted.error > 0 else math.nan
        )
        estimates = {"plots": plots, "map": Estimated(map_mean, math.nan), "assisted": assisted}
        notes = {"map": "The map alone may be biased, and the sample gives it no error bar."}
        return [
            {"estimator": name}
            | _fields("mean", own, t)
            | _fields("total", own.times(size), t)
            | {"points": count, "plots_saved": saved if name == "assisted" else math.nan}
            | {"note": notes.get(name, None if count >= 2 else _TOO_FEW)}
            for name, own in estimates.items()
        ]
