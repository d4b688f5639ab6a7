"""Correlation functions: their values, their average, and their place in a raster's tags."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from ....jobs.errors import Refusal
from ....models.format.card import Correlation, Errors
from ...io.rasters.reading import Raster
from ...io.tags import Tags
from ...support.arrays import Floats


def at(correlation: Correlation, distances: Floats) -> Floats:
    values = np.full(distances.shape, correlation.constant)
    for share, reach in correlation.parts:
        values += share * np.exp(-distances / reach)
    return np.where(distances > 0, values, 1.0)


def _average(functions: Sequence[Correlation]) -> Correlation:
    if all(function == functions[0] for function in functions):
        return functions[0]
    shares: dict[float, float] = defaultdict(float)
    for share, reach in (part for function in functions for part in function.parts):
        shares[reach] += share / len(functions)
    constant = sum(function.constant for function in functions) / len(functions)
    return Correlation(
        constant, [(min(1, share), reach) for reach, share in sorted(shares.items())]
    )


def pooled(members: Sequence[list[Errors] | None]) -> list[Errors] | None:
    """The average over the members, per target. None unless all have one, in the same unit."""
    known = [errors for errors in members if errors]
    if not members or len(known) < len(members) or len({e.unit for own in known for e in own}) > 1:
        return None
    return [
        Errors(own[0].unit, _average([e.ensemble for e in own]), _average([e.member for e in own]))
        for own in zip(*known, strict=False)
    ]


def decode_errors(raster: Raster) -> list[Errors] | None:
    text = Tags.of(raster).errors
    try:
        return msgspec.json.decode(text, type=list[Errors]) if text else None
    except msgspec.MsgspecError as error:
        raise Refusal(
            f"The error correlation in {raster.name} is damaged ({error}); predict again."
        ) from error
