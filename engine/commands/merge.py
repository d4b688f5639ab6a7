"""The `merge` job: members' layers in, the ensemble's layers out, by windows."""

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


def _check_members(means: Sequence[Raster], variances: Sequence[Raster]) -> None:
    check_alike(
        {"MEANS": (means, [MEAN.name]), "VARIANCES": (variances, [VARIANCE.name, ALEATORIC.name])}
    )
    first = means[0]
    # Our own mean layers may have further bands, such as probabilities, that have no variance.
    fewer = variances and Tags.of(variances[0]).role and variances[0].count < first.count
    for peer, rasters in ((first, means), (variances[0] if fewer else first, variances)):
        for raster in rasters:
            if raster.count != peer.count:
                raise Refusal(
                    f"{raster.name} has {raster.count} bands and {peer.name} has {peer.count}; "
                    "give layers with the same targets."
                )
    for raster in means:
        for own, other in zip(raster.units, first.units, strict=True):
            if own and other and own != other:
                raise Refusal(
                    f"{raster.name} is in {own} and {first.name} in {other}; "
                    "give layers in the same units."
                )


def _read(rasters: Sequence[Raster], window: Window) -> Floats:
    """An array of (member, target, row, column), as float64 if float32 would lose digits."""
    dtype = np.result_type(np.float32, *(kind for r in rasters for kind in r.dataset.dtypes))
    values = np.empty((len(rasters), rasters[0].count, window.height, window.width), dtype)
    for member, raster in zip(values, rasters, strict=True):
        member[:] = raster.read(window, dtype)
    return values


def _read_variances(rasters: Sequence[Raster], window: Window) -> Floats | None:
    if not rasters:
        return None
    values = _read(rasters, window)
    for member, raster in zip(values, rasters, strict=True):
        if (member < 0).any():
            raise Refusal(
                f"{raster.name} has negative values ({np.nanmin(member):g}), so it is no variance; "
                "check that MEANS and VARIANCES are not swapped, and that its nodata value is set."
            )
    return values


def run(job: Merge, feedback: Feedback) -> Results:
    paths = job.layers()
    check_roles(paths, len(job.means), None if job.variances else "no VARIANCES are given")
    with ExitStack() as stack:
        means = [stack.enter_context(Raster(path)) for path in job.means]
        variances = [stack.enter_context(Raster(path)) for path in job.variances]
        _check_members(means, variances)
        grid, members = means[0].grid, [Tags.of(raster) for raster in means]
        if any(tags.members not in (None, "1") for tags in members):
            feedback.warning(
                "Some of these layers come from whole ensembles. Each counts as one member here, "
                "and its total variance as that member's aleatoric variance."
            )
        errors = pooled([decode_errors(raster) for raster in variances])
        tags = replace(
            members[0], members=str(len(means)), errors=cards.encode(errors) if errors else None
        )
        reads = [file for raster in means + variances for file in raster.files]
        outputs = stack.enter_context(Outputs(reads, feedback))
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

        layers = len(means + variances) * means[0].count
        width = CHUNK * max(1, _WINDOW_VALUES // (layers * CHUNK * CHUNK))
        done = 0
        pipeline = stack.enter_context(Pipeline())
        for window, merged in pipeline.map(merge, split(grid.window, width, CHUNK)):
            for role, values in merged.items():
                writers[role].write(window, values)
            done += window.width * window.height
            feedback.progress(done / (grid.width * grid.height))
    feedback.info(f"Merged {len(means)} members of {grid.width} × {grid.height} pixels.")
    return {role.upper(): path for role, path in paths.items()}
