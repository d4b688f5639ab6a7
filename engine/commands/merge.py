"""The `merge` job: combine the members' layers into the ensemble's, one window at a time."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.merge import Merge
from ...jobs.roles import ALEATORIC, MEAN, VARIANCE
from ...models.format import card as cards
from ..families.regression.mapping import check_roles, moment_layer, targets_of
from ..io.outputs import Outputs
from ..io.rasters.grid import split
from ..io.rasters.reading import Raster
from ..io.rasters.writing import CHUNK, RasterWriter
from ..io.tags import Tags, check_alike
from ..statistics.correlation.function import decode_errors, pooled
from ..statistics.moments import merge_moments
from ..support.arrays import Floats
from ..support.feedback import Feedback
from ..support.threads import Pipeline

_WINDOW_VALUES = 6 << 20
"""A window is made narrow enough to hold about this many values, counting all bands."""


def _check_members(means: Sequence[Raster], variances: Sequence[Raster]) -> None:
    """Refuse layers that do not match in their grids, roles, numbers of bands or units."""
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
    for raster in means:
        for units, first_units in zip(raster.units, first.units, strict=True):
            if units and first_units and units != first_units:
                raise Refusal(
                    f"{raster.name} is in {units} and {first.name} in {first_units}; "
                    "give layers in the same units."
                )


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
    paths = job.layers()
    check_roles(paths, len(job.means), None if job.variances else "no VARIANCES are given")
    with ExitStack() as stack:
        means = [stack.enter_context(Raster(path)) for path in job.means]
        variances = [stack.enter_context(Raster(path)) for path in job.variances]
        _check_members(means, variances)
        grid = means[0].grid
        member_tags = [Tags.of(raster) for raster in means]
        if any(tags.members not in (None, "1") for tags in member_tags):
            feedback.warning(
                "Some of these layers come from whole ensembles. Each counts as one member here, "
                "and its total variance counts as that member's aleatoric variance."
            )
        errors = pooled([decode_errors(raster) for raster in variances])
        tags = replace(
            member_tags[0], members=str(len(means)), errors=cards.encode(errors) if errors else None
        )
        input_files = [file for raster in means + variances for file in raster.files]
        outputs = stack.enter_context(Outputs(input_files, feedback))
        targets = targets_of(means[0])
        writers = {}
        for role, path in paths.items():
            layer = moment_layer(role, targets, variances[0].count if variances else 0)
            writers[role] = stack.enter_context(
                layer.open(RasterWriter, outputs.stage(path), grid, tags, job.cog)
            )

        def merge(window: Window) -> tuple[Window, dict[str, Floats]]:
            moments = _read(means, window), _read_variances(variances, window)
            return window, merge_moments(*moments, paths)

        band_count = len(means + variances) * means[0].count
        width = CHUNK * max(1, _WINDOW_VALUES // (band_count * CHUNK * CHUNK))
        pixels_done = 0
        pipeline = stack.enter_context(Pipeline())
        for window, merged in pipeline.map(merge, split(grid.window, width, CHUNK)):
            for role, values in merged.items():
                writers[role].write(window, values)
            pixels_done += window.width * window.height
            feedback.progress(pixels_done / (grid.width * grid.height))
    feedback.info(f"Merged {len(means)} members of {grid.width} × {grid.height} pixels.")
    return {role.upper(): path for role, path in paths.items()}
