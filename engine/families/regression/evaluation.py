"""One target's scores for a map and its baselines, on the pixels that all of them have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from rasterio.windows import Window

from ...data.labels.samples import Samples
from ...statistics.scores.bootstrap import Blocks
from ...statistics.scores.scorer import Scorer, plain
from ...statistics.scores.spectra import Coherence
from ...support.arrays import Floats
from ...support.reservoir import Reservoir
from .scored_maps import SceneMaps

SAMPLE = ("scene", "row", "column", "observed", "mean", "pit")
_KEPT = 200_000
_PIXELS_AT_ONCE = 1 << 17


class Evaluation:
    def __init__(
        self,
        target: int,
        names: Sequence[str],
        levels: Sequence[float],
        thresholds: Sequence[float],
        pixel: float,
        pixels: int,
    ) -> None:
        """`names` are the maps', `pixel` is a pixel's side, and `pixels` the size of all scenes."""
        self._target, self.names = target, names
        self.scorers = [Scorer(() if i else levels, thresholds) for i in range(len(names))]
        self.spectra = [Coherence(pixel) for _ in names]
        self._blocks = Blocks(pixels)
        self.sample = Reservoir(_KEPT)
        """For the charts: rows of the fields in `SAMPLE`."""
        self.unmapped = 0
        """Labels where one of the maps has no value."""

    def add(
        self, scene: int, window: Window, maps: SceneMaps, planes: Sequence[Floats], labels: Samples
    ) -> None:
        cells, observed = labels.rows * window.width + labels.columns, labels.values[self._target]
        values = np.array([plane.ravel().take(cells) for plane in planes])
        labelled = ~np.isnan(observed)
        known = labelled & ~np.isnan(values).any(axis=0)
        self.unmapped += int(labelled.sum() - known.sum())
        rows, columns = labels.rows + window.row_off, labels.columns + window.col_off
        if not known.all():
            values, observed, cells, rows, columns = (
                a[..., known] for a in (values, observed, cells, rows, columns)
            )
        reference = np.full((window.height, window.width), np.nan, np.float32)
        reference.ravel()[cells] = observed
        for spectrum, plane in zip(self.spectra, planes, strict=False):
            spectrum.add(plane, reference)
        for part in (slice(i, i + _PIXELS_AT_ONCE) for i in range(0, len(cells), _PIXELS_AT_ONCE)):
            forecasts = maps.forecasts(values[:, part], self._target)
            losses = [
                s.add(f, observed[part]) for s, f in zip(self.scorers, forecasts, strict=True)
            ]
            if len(losses) > 1:
                self._blocks.add(scene, rows[part], columns[part], np.array(losses))

        def rows_at(picks: Any) -> Floats:
            own = maps.forecasts(values[:, picks], self._target)[0]
            pit = self.scorers[0].pit(own, observed[picks])
            fields = rows[picks], columns[picks], observed[picks], own.mean
            return np.column_stack(
                [np.full(len(picks), scene), *fields, own.mean * np.nan if pit is None else pit]
            )

        self.sample.draw(len(cells), rows_at)

    def scores(self, target: str | None, length_unit: str) -> list[dict[str, Any]]:
        found = []
        for index, (name, scorer) in enumerate(zip(self.names, self.scorers, strict=True)):
            scores: dict[str, Any] = {"map": name, "target": target, **scorer.scores()}
            scores["effective_resolution"] = self.spectra[index].resolution()
            scores["effective_resolution_unit"] = length_unit
            scores["thresholds"] = [plain(event.scores()) for event in scorer.events]
            if index:
                scores["differences"] = {
                    k: plain(v) for k, v in self._blocks.differences(index).items()
                }
            found.append(plain(scores))
        return found
