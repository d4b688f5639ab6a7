"""Score one target of a map and of its baselines, on the pixels where all of them have values.

A baseline is another product that the user's map is compared with.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rasterio.windows import Window

from ...data.labels.samples import Samples
from ...statistics.scores.bootstrap import BlockBootstrap
from ...statistics.scores.scorer import Scorer, for_json
from ...statistics.scores.spectra import Coherence
from ...support.arrays import Floats
from ...support.reservoir import Reservoir
from .scored_maps import SceneMaps

SAMPLE_FIELDS = ("scene", "row", "column", "observed", "mean", "pit")
"""The columns of `Evaluation.sample`. The last is the probability integral transform (PIT)."""

_SAMPLE_SIZE = 200_000
_PIXELS_AT_ONCE = 1 << 17


class Evaluation:
    """Gathers the scores of one target, window by window. Its lists begin with the user's map."""

    def __init__(
        self,
        target: int,
        names: Sequence[str],
        levels: Sequence[float],
        thresholds: Sequence[float],
        pixel: float,
        pixels: int,
    ) -> None:
        """`names` holds the name of the map, followed by the names of its baselines.

        `levels` are those of the map's quantiles. `pixel` is the side of a pixel, and `pixels` is
        the number of pixels in all scenes together.
        """
        self._arguments = target, names, levels, thresholds, pixel, pixels
        self._target = target
        self.names = names
        baseline_scorers = [Scorer((), thresholds) for _ in names[1:]]
        self.scorers = [Scorer(levels, thresholds), *baseline_scorers]
        self.spectra = [Coherence(pixel) for _ in names]
        self._bootstrap = BlockBootstrap(pixels)
        self.sample = Reservoir(_SAMPLE_SIZE)
        """A random sample of the scored pixels for the charts, with the `SAMPLE_FIELDS`."""
        self.unmapped = 0
        """The number of labels that were left out because one of the maps has no value there."""

    def score(
        self, scene: int, window: Window, maps: SceneMaps, planes: Sequence[Floats], labels: Samples
    ) -> Callable[[], None]:
        """Score the labels in one window. `planes` is the result of `maps.planes` for it.

        This may run in any thread. It returns a function that adds the scores to this evaluation,
        and those functions must be called in the windows' order.
        """
        own = Evaluation(*self._arguments)
        indices = labels.rows * window.width + labels.columns
        observed = labels.values[self._target]
        values = np.array([plane.ravel().take(indices) for plane in planes])
        labelled = ~np.isnan(observed)
        scored = labelled & ~np.isnan(values).any(axis=0)
        own.unmapped = int(labelled.sum() - scored.sum())
        rows, columns = labels.rows + window.row_off, labels.columns + window.col_off
        if not scored.all():
            values, observed, indices, rows, columns = (
                array[..., scored] for array in (values, observed, indices, rows, columns)
            )

        label_map = np.full((window.height, window.width), np.nan, np.float32)
        label_map.ravel()[indices] = observed
        for spectrum, mean in zip(own.spectra, planes, strict=False):  # The means come first.
            spectrum.add(mean, label_map)

        for start in range(0, len(indices), _PIXELS_AT_ONCE):
            batch = slice(start, start + _PIXELS_AT_ONCE)
            forecasts = maps.forecasts(values[:, batch], self._target)
            losses = [
                scorer.add(forecast, observed[batch])
                for scorer, forecast in zip(own.scorers, forecasts, strict=True)
            ]
            if len(losses) > 1:
                own._bootstrap.add(scene, rows[batch], columns[batch], np.array(losses))

        def sample_rows(picks: Any) -> Floats:
            forecast = maps.forecasts(values[:, picks], self._target)[0]
            pit = self.scorers[0].pit(forecast, observed[picks])
            if pit is None:
                pit = np.full_like(forecast.mean, np.nan)
            scenes = np.full(len(picks), scene)
            return np.column_stack(
                [scenes, rows[picks], columns[picks], observed[picks], forecast.mean, pit]
            )

        def add() -> None:
            self.unmapped += own.unmapped
            for scorer, window_scorer in zip(self.scorers, own.scorers, strict=True):
                scorer.absorb(window_scorer)
            for spectrum, window_spectrum in zip(self.spectra, own.spectra, strict=True):
                spectrum.absorb(window_spectrum)
            self._bootstrap.absorb(own._bootstrap)
            self.sample.draw(len(indices), sample_rows)

        return add

    def scores(self, target: str | None, length_unit: str) -> list[dict[str, Any]]:
        """Return the scores of the map and of each baseline, as they are written to JSON.

        `target` is the target's name, and `length_unit` is the unit of a pixel's side.
        """
        entries = []
        for index, (name, scorer) in enumerate(zip(self.names, self.scorers, strict=True)):
            scores: dict[str, Any] = {"map": name, "target": target, **scorer.scores()}
            scores["effective_resolution"] = self.spectra[index].resolution()
            scores["effective_resolution_unit"] = length_unit
            scores["thresholds"] = [for_json(event.scores()) for event in scorer.events]
            if index > 0:
                differences = self._bootstrap.differences(index)
                scores["differences"] = {key: for_json(differences[key]) for key in differences}
            entries.append(for_json(scores))
        return entries
