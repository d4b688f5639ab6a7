"""Predict one scene into files."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ...jobs.errors import Refusal
from ..backends.opening import close_runtimes
from ..io.rasters.writing import RasterWriter
from ..support.feedback import Feedback
from ..support.names import counted
from .plan import Plan
from .ranges import check_units, share_outside
from .task import Task
from .windows import Tally

_SMALLEST_RETRY = 64


def predict_scene(task: Task, paths: dict[str, Path], feedback: Feedback) -> None:
    """Write each layer to its path. Tiles are halved for as long as memory runs out."""
    scene = task.scene
    if scene.source is not scene.raster and (size := scene.grid.pixel_size):
        feedback.info(f"{scene.raster.name} is resampled to the model's pixels of {size[0]:.4g} m.")
    if scene.has_samples and not task.settings.allow_out_of_range:
        check_units(scene, scene.sample_pixels())
    shrink, tiles = 1, task.plan()
    while True:
        try:
            return _write(task, tiles, paths, feedback)
        except MemoryError:
            close_runtimes()
        height, width = failed = tiles.tile
        while tiles.tile == failed and shrink < 1 << 12:
            shrink *= 2
            tiles = task.plan(shrink)
        if tiles.tile == failed or max(tiles.tile) < _SMALLEST_RETRY:
            raise Refusal(
                f"There is not enough memory to run {scene.ensemble.name} on tiles of {width} × "
                f"{height}; close other programs, or predict with fewer models at a time."
            )
        feedback.warning(f"Memory ran out on tiles of {width} × {height}; trying smaller ones.")


def _write(task: Task, tiles: Plan, paths: dict[str, Path], feedback: Feedback) -> None:
    window = task.area(tiles)[0]
    files = paths, tiles.grid.cropped(window), task.settings.cog
    if task.settings.scheduler:
        from ..io.rasters.splicing import SplicingWriter
        from .cluster import ClusterParts

        # Staged files lie one folder below their destination.
        parts = ClusterParts(task, tiles, next(iter(paths.values())).parents[1])
        with task.open_writers(SplicingWriter, *files) as splicers:
            _report(task, parts.gather(splicers, feedback), feedback)
        parts.remove()
    else:
        chosen = task.choose_backend(tiles, feedback)
        task.scene.forget_samples()
        with task.open_writers(RasterWriter, *files) as writers:
            _report(task, task.write(tiles, chosen, window, writers, feedback), feedback)


def _report_precisions(tally: Tally, feedback: Feedback) -> None:
    total = tally.tiles.total()
    shares = [f"{100 * count / total:.3g}% in {name}" for name, count in tally.tiles.most_common()]
    feedback.info(f"{counted(total, 'tile')} went through the network: {', '.join(shares)}.")
    if tally.patched:
        feedback.info(
            f"Outliers lay in {len(tally.patched)} of the int8 tiles. The ground around them, "
            f"{100 * sum(tally.patched) / total:.2g}% of all, was redone in float32."
        )


def _report(task: Task, tally: Tally, feedback: Feedback) -> None:
    scene = task.scene
    if not tally.tiles:
        feedback.warning(
            f"No pixel of {scene.raster.name} that was asked for has all the bands that the model "
            "needs, so the outputs are all nodata."
        )
        return
    _report_precisions(tally, feedback)
    seen = np.concatenate(tally.seen, axis=1)
    if not seen.size:
        return
    if not scene.has_samples and not task.settings.allow_out_of_range:
        check_units(scene, seen)
    if (share := share_outside(scene, seen)) is not None:
        say = feedback.warning if share > 0.2 else feedback.info
        say(f"{share:.1%} of the pixels have a band outside the training range.")
