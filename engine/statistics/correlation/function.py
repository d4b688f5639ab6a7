"""Evaluate and average correlation functions, and read them from a raster's tags."""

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


def correlation_at(correlation: Correlation, distances: Floats) -> Floats:
    """Return the correlation of errors at these distances. It is 1 at a distance of zero."""
    values = np.full(distances.shape, correlation.constant)
    for share, reach in correlation.parts:
        values += share * np.exp(-distances / reach)
    return np.where(distances > 0, values, 1.0)


def _average(functions: Sequence[Correlation]) -> Correlation:
    if all(function == functions[0] for function in functions):
        return functions[0]
    share_by_range: dict[float, float] = defaultdict(float)
    for function in functions:
        for share, reach in function.parts:
            share_by_range[reach] += share / len(functions)
    constant = sum(function.constant for function in functions) / len(functions)
    parts = [(min(1, share), reach) for reach, share in sorted(share_by_range.items())]
    return Correlation(constant, parts)


def pooled(members: Sequence[list[Errors] | None]) -> list[Errors] | None:
    """Return each target's error correlation, averaged over the members.

    Each member gives a list with one entry for each target. The result is None if a member has no
    correlation, or if the ranges are not all in the same unit.
    """
    given = [member for member in members if member]
    units = {errors.unit for member in given for errors in member}
    if not members or len(given) < len(members) or len(units) > 1:
        return None
    return [_pooled_target(of_target) for of_target in zip(*given, strict=False)]


def _pooled_target(members: Sequence[Errors]) -> Errors:
    """Pool one target's errors. They persist only if all members say so, and as little as any says."""
    ensemble, member = ([getattr(own, name) for own in members] for name in ("ensemble", "member"))
    errors = Errors(members[0].unit, _average(ensemble), _average(member))
    persistences = [own.persistence for own in members if own.persistence is not None]
    changes = [own.change for own in members if own.change]
    if len(persistences) == len(changes) == len(members):
        return msgspec.structs.replace(
            errors, persistence=min(persistences), change=_average(changes)
        )
    return errors


def decode_errors(raster: Raster) -> list[Errors] | None:
    """Return each target's error correlation from a raster's tags, or None if it has none."""
    text = Tags.of(raster).errors
    try:
        return msgspec.json.decode(text, type=list[Errors]) if text else None
    except msgspec.MsgspecError as error:
        raise Refusal(
            f"The error correlation that is stored in {raster.name} is damaged ({error}). "
            "Run the prediction again to make a new file."
        ) from error
