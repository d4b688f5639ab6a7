"""Labels of which only a part is used: some of their targets, or only on some of the scenes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from rasterio.windows import Window

from ...io.rasters.grid import Grid
from ...support.arrays import Floats
from ...support.feedback import Feedback
from ...support.names import listed
from ..file_names import periods_of, stem
from ..outlines import SAME_PLACE_SHARE, outlines_of, overlapping
from ..pairing import Located, are_located
from ..periods import period_in
from .samples import Samples, SceneLabels
from .settings import LabelSettings
from .truth import Truth, open_truth


class Subset:
    """The `Truth` in the targets at these `positions` of another, without some of the scenes."""

    def __init__(
        self,
        truth: Truth,
        positions: Sequence[int],
        without_scenes: Collection[int] = (),
        convert: Callable[[Floats], Any] | None = None,
    ) -> None:
        """`convert` changes the labels' values, if it is given."""
        self._convert = convert
        self._truth = truth
        self._positions = list(positions)
        self._without_scenes = without_scenes
        self.name, self.files = truth.name, truth.files
        self.targets = [truth.targets[position] for position in positions]

    @contextmanager
    def on(self, scene: int, grid: Grid) -> Iterator[SceneLabels]:
        """Yield a function that returns the labels in any window of this grid."""
        if scene in self._without_scenes:
            yield lambda window: None
            return
        with self._truth.on(scene, grid) as labels_in:

            def samples(window: Window) -> Samples | None:
                if not (found := labels_in(window)):
                    return None
                values = found.values[self._positions]
                if self._convert:
                    values = np.where(np.isnan(values), np.nan, self._convert(values))
                return replace(found, values=values)

            yield samples

    def side_on(self, scene: int, grid: Grid) -> float | None:
        return self._truth.side_on(scene, grid)

    def hashes(self) -> list[str]:
        return self._truth.hashes()

    def summarise(self, feedback: Feedback) -> None:
        self._truth.summarise(feedback)


def open_dated_truth(
    settings: LabelSettings, scenes: Sequence[Located], feedback: Feedback
) -> Truth:
    """Open labels that are numbers, for the scenes `of_own_date`."""
    return of_own_date(open_truth(settings, scenes, feedback), settings, scenes, feedback)


def of_own_date(
    truth: Truth, settings: LabelSettings, scenes: Sequence[Located], feedback: Feedback
) -> Truth:
    """Return the labels. Points with a date in their name label only that date of a place.

    The date is that of the fields, as in agb_2020, or else that of the layer, as in plots_2020.
    """
    if not settings.points or not are_located(scenes):
        return truth
    periods = {period_in(field) for field in settings.field} - {None}
    if not periods:
        periods = {period_in(settings.points.partition("|")[2]) or period_in(stem(settings.points))}
    if len(periods) > 1 or (period := periods.pop()) is None:
        return truth

    [dates] = periods_of(scenes)
    fitting = [index for index, date in enumerate(dates) if date and date.overlaps(period)]
    others = np.array([i for i, date in enumerate(dates) if date and not date.overlaps(period)])
    if not fitting or not len(others):
        return truth
    outlines = outlines_of([scene.grid for scene in scenes])
    pairs = overlapping(outlines[others], outlines[fitting], SAME_PLACE_SHARE)
    left_out = sorted({int(others[index]) for index, _ in pairs})
    if left_out:
        feedback.warning(
            f"{truth.name} labels only the scenes of its own date, and not these: "
            f"{listed([scenes[index].name for index in left_out])}. If the labels hold for those "
            "too, remove the date from the name of the layer or its field."
        )
    return Subset(truth, range(len(truth.targets)), set(left_out))
