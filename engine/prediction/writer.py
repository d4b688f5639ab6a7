"""Predict one scene into files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...jobs.errors import Refusal
from ..backends.opening import close_runtimes
from ..io.outputs import Outputs
from ..support.feedback import Feedback
from ..support.names import counted
from .plan import Plan
from .ranges import check_units, share_outside
from .task import Task
from .windows import Tally

_SMALLEST_RETRY_SIDE = 64
"""When memory runs out, no tiles are tried whose longer side is less than this."""

_MOST_SHRINK = 1 << 12
"""The largest divisor of the tile's side. It ends the search if a model fixes its tile size."""

_WARNING_SHARE = 0.2
"""It is a warning if more than this share of the pixels lies outside the training range."""


def predict_into(
    task: Task, paths: Mapping[str, str], feedback: Feedback, protected: Sequence[str] = ()
) -> None:
    """Predict the scene into files that appear whole. They spare its inputs, and the `protected`."""
    with Outputs([*protected, *task.files], feedback) as outputs:
        predict_scene(task, {key: outputs.stage(path) for key, path in paths.items()}, feedback)


def predict_scene(task: Task, paths: dict[str, Path], feedback: Feedback) -> None:
    """Predict the scene, and write each layer to its path.

    Whenever memory runs out, the prediction starts again with tiles of half the side.
    """
    scene = task.scene
    if scene.is_resampled and (size := scene.ensemble.pixel_size):
        across, down = (f"{side:.4g}" for side in size.sides)
        sides = across if across == down else f"{across} × {down}"
        feedback.info(f"{scene.raster.name} is resampled to the model's pixels of {sides} m.")
    if (cell := scene.ensemble.cell) > 1:
        feedback.info(f"Each pixel of the map joins {cell} × {cell} pixels, as the labels did.")
    if scene.has_samples and not task.settings.allow_out_of_range:
        check_units(scene, scene.sample_pixels())
    shrink = 1
    tiles = task.plan()
    while True:
        try:
            return _write(task, tiles, paths, feedback)
        except MemoryError:
            close_runtimes()
        failed = tiles.tile
        height, width = failed
        while tiles.tile == failed and shrink < _MOST_SHRINK:
            shrink *= 2
            tiles = task.plan(shrink)
        if tiles.tile == failed or max(tiles.tile) < _SMALLEST_RETRY_SIDE:
            raise Refusal(
                f"There is not enough memory to run {scene.ensemble.name} on tiles of {width} × "
                f"{height}; close other programs, or predict with fewer models at a time."
            )
        feedback.warning(
            f"Memory ran out on tiles of {width} × {height}, so smaller ones are tried."
        )


def _write(task: Task, tiles: Plan, paths: dict[str, Path], feedback: Feedback) -> None:
    """Predict with these tiles, on the cluster if the job names one, and otherwise here."""
    window = task.area(tiles)[0]
    grid = tiles.grid.cropped(window)
    if task.settings.scheduler:
        from .cluster import ClusterParts

        # The paths are temporary ones, in a subfolder of the folder that the outputs go to.
        parts = ClusterParts(task, tiles, next(iter(paths.values())).parents[1])
        with task.open_writers(paths, grid, task.settings.cog) as splicers:
            _report(task, parts.gather(splicers, feedback), feedback)
        parts.remove()
    else:
        chosen = task.choose_backend(tiles, feedback)
        with task.open_writers(paths, grid, task.settings.cog) as writers:
            task.scene.forget_samples()
            _report(task, task.write(tiles, chosen, window, writers, feedback), feedback)


def _report_precisions(tally: Tally, feedback: Feedback) -> None:
    total = tally.tiles.total()
    shares = [f"{100 * count / total:.3g}% in {name}" for name, count in tally.tiles.most_common()]
    feedback.info(f"{counted(total, 'tile')} went through the network: {', '.join(shares)}.")
    if tally.patched_shares:
        feedback.info(
            f"Outliers were found in {len(tally.patched_shares)} of the int8 tiles. "
            "The ground around them, "
            f"{100 * sum(tally.patched_shares) / total:.2g}% of all, was redone in float32."
        )


def _report(task: Task, tally: Tally, feedback: Feedback) -> None:
    """Log what was predicted, and compare the predictors with the training range.

    If the scene gave no samples, its units could not be checked before, so that is done here.
    """
    scene = task.scene
    if not tally.tiles:
        feedback.warning(
            f"In the area to predict, no pixel of {scene.raster.name} has all the bands that the "
            "model needs, so the outputs are all nodata."
        )
        return
    _report_precisions(tally, feedback)
    pixels = np.concatenate(tally.sampled_predictors, axis=1)
    if not pixels.size:
        return
    if not scene.has_samples and not task.settings.allow_out_of_range:
        check_units(scene, pixels)
    if (share := share_outside(scene, pixels)) is not None:
        say = feedback.warning if share > _WARNING_SHARE else feedback.info
        say(f"{share:.1%} of the pixels have a band outside the training range.")
    if task.outputs.with_unlikeness:
        share = float((scene.compare(pixels, is_exact=False)[1] > 0).mean())
        say = feedback.warning if share > _WARNING_SHARE else feedback.info
        say(
            f"{share:.1%} of the map is ground unlike any label. The error bars are widened there, "
            "up to the spread of the labels themselves."
        )
