"""What `evaluate` and `classevaluate` share: going through the labels, and checking them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from rasterio.windows import Window

from ...jobs.errors import Refusal
from ..data.labels.samples import Samples
from ..data.labels.truth import Truth
from ..io.rasters.chunks import CHUNK
from ..io.rasters.grid import Grid, split
from ..io.rasters.reading import Raster
from ..io.tags import Tags
from ..support.feedback import Feedback
from ..support.threads import Pipeline, threads_for

Scored = TypeVar("Scored")

_WINDOW_VALUES = 8 << 20
"""A window is made narrow enough to hold about this many values, counting all bands."""

_MOST_CHUNKS_ACROSS = 8
"""A window is one chunk high, and at most this many chunks wide."""

_BYTES_PER_LABEL, _BYTES_PER_VALUE = 100, 12


def scored_windows(
    truth: Truth,
    scene: int,
    grid: Grid,
    bands: int,
    score: Callable[[Window, Samples], Scored],
    feedback: Feedback,
) -> Iterator[Scored]:
    """Score each window of a scene that has labels, on all cores, and yield the results in order.

    `bands` is the number of bands that `score` reads.
    """
    width = CHUNK * max(1, min(_MOST_CHUNKS_ACROSS, _WINDOW_VALUES // (bands * CHUNK * CHUNK)))
    threads = threads_for((_BYTES_PER_LABEL + _BYTES_PER_VALUE * bands) * width * CHUNK)
    with truth.on(scene, grid) as labels, Pipeline() as pipeline:

        def work(window: Window) -> tuple[Window, list[Scored]]:
            samples = labels(window)
            return window, [score(window, samples)] if samples else []

        for window, results in pipeline.map(work, split(grid.window, width, CHUNK), threads):
            yield from results
            feedback.progress(window.row_off / grid.height)


def check_scored(
    truth: Truth, is_scored: bool, unmapped: int, has_baselines: bool, feedback: Feedback
) -> None:
    """Refuse the job if nothing `is_scored`, and log how many labels were used and left out."""
    truth.summarise(feedback)
    if not is_scored:
        maps_have = "all the maps have" if has_baselines else "the map has"
        raise Refusal(
            f"{truth.name} labels no pixel where {maps_have} a value; "
            "check that the layers overlap, and that each has the right CRS."
        )
    if unmapped:
        feedback.info(f"{unmapped:,} labels are left out, because a map has no value there.")


def training_label_warnings(truth: Truth, map_path: str, feedback: Feedback) -> list[str]:
    """Log and return a warning if the map's model was trained on these labels, or on some of them."""
    with Raster(map_path) as raster:
        trained_on = (Tags.of(raster).label_hashes or "").split()
    is_known = [own in trained_on for own in truth.hashes()] if trained_on else []
    if not any(is_known):
        return []
    part = "" if all(is_known) else f"{sum(is_known)} of the {len(is_known)} layers or fields in "
    warning = (
        f"The model was trained on {part}{truth.name}, so these scores flatter the map. Score it on "
        "labels that training has not seen, or quote the held-out scores of its training."
    )
    feedback.warning(warning)
    return [warning]
