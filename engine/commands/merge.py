"""The `merge` job: combine the members' layers into the ensemble's, one window at a time."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import combinations

import numpy as np
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.merge import Merge
from ...jobs.roles import ALEATORIC, MEAN, VARIANCE
from ...models.format import card as cards
from ..data.quantities import are_known_to_differ
from ..data.targets import (
    are_alike,
    band_targets,
    check_units,
    find_targets,
    is_named,
    select_like_mean,
    unmatched,
)
from ..families.regression.mapping import check_roles, moment_layer, targets_of
from ..io.outputs import Outputs
from ..io.rasters.chunks import CHUNK
from ..io.rasters.grid import split
from ..io.rasters.reading import Raster
from ..io.tags import Tags, check_alike
from ..statistics.correlation.function import decode_errors, pooled
from ..statistics.moments import merge_moments
from ..support.arrays import Floats
from ..support.feedback import Feedback
from ..support.threads import Pipeline, threads_for

_WINDOW_VALUES = 3 << 20
"""A window is made narrow enough to hold about this many values, counting all bands."""


def _check_members(means: Sequence[Raster], variances: Sequence[Raster]) -> None:
    """Refuse layers that do not match in their grids, roles or numbers of bands."""
    check_alike(
        {"MEANS": (means, [MEAN.name]), "VARIANCES": (variances, [VARIANCE.name, ALEATORIC.name])}
    )
    first = means[0]
    # TerraSigma's mean layers may have further bands, such as probabilities, that have no
    # variance. So TerraSigma's variance layers may have fewer bands than the means.
    variance_reference = first
    if variances and Tags.of(variances[0]).role and variances[0].count < first.count:
        variance_reference = variances[0]
    for reference, rasters in ((first, means), (variance_reference, variances)):
        for raster in rasters:
            if raster.count != reference.count:
                raise Refusal(
                    f"{raster.name} has {raster.count} bands and {reference.name} has "
                    f"{reference.count}; give layers with the same targets."
                )


def _check_same_targets(means: Sequence[Raster]) -> None:
    """Refuse mean layers of which any two show different variables, or are in different units."""
    members = [(mean.name, band_targets(mean), bool(Tags.of(mean).role)) for mean in means]
    for (first_name, wanted, first_is_own), (name, targets, is_own) in combinations(members, 2):
        if targets == wanted:
            continue
        for a, b in zip(wanted, targets, strict=True):
            # Other programs may name a band after its member, and not after its target.
            must_be_alike = first_is_own and is_own
            if are_known_to_differ(a.name, b.name) or (must_be_alike and not are_alike(a, b)):
                raise unmatched(name, targets, first_name, wanted)
        check_units(name, targets, first_name, wanted)


def _order_targets(
    means: Sequence[Raster], variances: Sequence[Raster], reference: Raster
) -> list[list[int]]:
    """Select the targets of `reference` in its order in all layers, or refuse them if they differ.

    The result holds, for each variance layer, the position in it of each selected band.
    """
    wanted = band_targets(reference)
    variance_positions = []
    for index, mean in enumerate(means):
        positions = find_targets(wanted, band_targets(mean), range(mean.count))
        if positions is None:
            raise unmatched(mean.name, band_targets(mean), reference.name, wanted)
        if variances:
            variance = variances[index]
            variance_positions.append(select_like_mean(variance, mean, positions[: variance.count]))
        mean.select([mean.bands[position] for position in positions])

    _check_same_targets(means)
    return variance_positions


def _pooled_errors(variances: Sequence[Raster], positions: Sequence[Sequence[int]]) -> str | None:
    """Return the tag for the members' error correlations, taken at these positions of each."""
    of_members = [
        [errors[position] for position in own] if errors and len(errors) > max(own) else None
        for errors, own in zip(map(decode_errors, variances), positions, strict=True)
    ]
    errors = pooled(of_members)
    return cards.encode(errors) if errors else None


def _read(rasters: Sequence[Raster], window: Window) -> Floats:
    """Read a window of each raster into one array of (member, target, row, column).

    The array is float32, or float64 if float32 would lose digits.
    """
    band_dtypes = [dtype for raster in rasters for dtype in raster.dataset.dtypes]
    dtype = np.result_type(np.float32, *band_dtypes)
    values = np.empty((len(rasters), rasters[0].count, window.height, window.width), dtype)
    for member, raster in zip(values, rasters, strict=True):
        member[:] = raster.read(window, dtype)
    return values


def _read_variances(rasters: Sequence[Raster], window: Window) -> Floats | None:
    """Read a window of the members' variances, if there are any, and refuse negative values."""
    if not rasters:
        return None
    values = _read(rasters, window)
    for member, raster in zip(values, rasters, strict=True):
        if (member < 0).any():
            raise Refusal(
                f"{raster.name} has negative values ({np.nanmin(member):g}), so it cannot be a "
                "variance; check that MEANS and VARIANCES are not swapped, and that its nodata "
                "value is set."
            )
    return values


def run(job: Merge, feedback: Feedback) -> Results:
    paths = job.layer_paths()
    check_roles(paths, len(job.means), None if job.variances else "no VARIANCES are given")
    with ExitStack() as stack:
        means = [stack.enter_context(Raster(path)) for path in job.means]
        variances = [stack.enter_context(Raster(path)) for path in job.variances]
        _check_members(means, variances)
        named = next((mean for mean in means if all(map(is_named, band_targets(mean)))), means[0])
        variance_positions = _order_targets(means, variances, named)
        grid = means[0].grid
        member_tags = [Tags.of(raster) for raster in means]
        if any(tags.members not in (None, "1") for tags in member_tags):
            feedback.warning(
                "Some of these layers come from whole ensembles. Each counts as one member here, "
                "and its total variance counts as that member's aleatoric variance."
            )
        errors = _pooled_errors(variances, variance_positions)
        tags = replace(member_tags[0], members=str(len(means)), errors=errors)
        input_files = [file for raster in means + variances for file in raster.files]
        outputs = stack.enter_context(Outputs(input_files, feedback))
        targets = targets_of(named)
        writers = {}
        for role, path in paths.items():
            layer = moment_layer(role, targets, variances[0].count if variances else 0)
            writers[role] = stack.enter_context(
                layer.open(outputs.stage(path), grid, tags, job.cog)
            )

        def merge(window: Window) -> tuple[Window, dict[str, Floats]]:
            moments = _read(means, window), _read_variances(variances, window)
            return window, merge_moments(*moments, paths)

        band_count = len(means + variances) * means[0].count
        width = CHUNK * max(1, _WINDOW_VALUES // (band_count * CHUNK * CHUNK))
        pixels_done = 0
        pipeline = stack.enter_context(Pipeline())
        threads = threads_for(16 * band_count * CHUNK * width)
        for window, merged in pipeline.map(merge, split(grid.window, width, CHUNK), threads):
            for role, values in merged.items():
                writers[role].write(window, values)
            pixels_done += window.width * window.height
            feedback.progress(pixels_done / (grid.width * grid.height))
    feedback.info(f"Merged {len(means)} members of {grid.width} × {grid.height} pixels.")
    return {role.upper(): path for role, path in paths.items()}
