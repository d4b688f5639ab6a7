"""After the fit: predict the held-out labels, and find out which bands matter.

Labels are predicted in cells. A cell is a square of held-out labels in the middle of a larger
crop, which gives the network its context.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from rasterio.windows import Window

from ..data.batches import Batch, Crop
from ..data.held_out import HeldOut
from ..io.rasters.grid import overlap, relative, within
from ..statistics.importance import permutation_importance
from ..support.arrays import Floats, Mask
from ..support.names import distinct
from .devices import member_threads
from .learner import Learner

CELL_SIDE, CROP_SIDE = 64, 96

_MOST_LABELS = 60_000
"""The table keeps about this many held-out labels at most, over all members."""

_CELLS_AT_ONCE = 4
_MOST_BAND_GROUPS = 16


@dataclass(frozen=True)
class _Cells:
    """One member's cells."""

    crops: list[Crop]
    batch: Batch
    is_picked: Mask
    """Which pixels of the batch hold a label that goes into the table."""

    def first(self, count: int) -> _Cells:
        return _Cells(self.crops[:count], self.batch[:count], self.is_picked[:count])


def _pick_cells(learner: Learner[Any], count: int, most_labels: int) -> _Cells:
    """Return up to `count` of a member's cells, with an even sample of their labels."""
    chips = learner.run.chips
    margin = (CROP_SIDE - CELL_SIDE) // 2
    squares = learner.held_out_squares(CELL_SIDE, count)
    crops = [
        chips.moved_inside(Crop(square.chip, square.top - margin, square.left - margin), CROP_SIDE)
        for square in squares
    ]
    batch = chips.batch(crops, CROP_SIDE)
    is_picked = np.zeros(batch.folds.shape, bool)
    for square, crop, is_in_cell in zip(squares, crops, is_picked, strict=True):
        chip = chips.chips[crop.chip]
        cell = Window(square.left, square.top, CELL_SIDE, CELL_SIDE)
        in_core = overlap(cell, relative(chip.core, chip.window))
        is_in_cell[within(in_core, Window(crop.left, crop.top, CROP_SIDE, CROP_SIDE))] = True
    is_picked &= (batch.folds == learner.fold) & batch.is_labelled
    label_count = int(is_picked.sum())
    draws = np.random.default_rng(learner.index).random(label_count)
    is_picked[is_picked.copy()] = draws < most_labels / max(most_labels, label_count)
    return _Cells(crops, batch, is_picked)


@torch.no_grad()
def _predict(learner: Learner[Any], predictors: Floats, is_picked: Mask) -> Floats:
    """Return a member's outputs at the picked pixels of some crops, as (label, output)."""
    parts = []
    for first in range(0, len(predictors), _CELLS_AT_ONCE):
        crops = slice(first, first + _CELLS_AT_ONCE)
        outputs = learner.outputs(predictors[crops]).float().cpu().numpy()
        parts.append(outputs[is_picked[crops].ravel()])
    return np.concatenate(parts)


class Validator:
    """Predicts the held-out labels in up to `cells` cells of each member."""

    def __init__(self, learners: Sequence[Learner[Any]], cells: int) -> None:
        self._learners = learners
        self._chips = learners[0].run.chips
        labels_per_member = _MOST_LABELS // len(learners)
        self._cells = [_pick_cells(learner, cells, labels_per_member) for learner in learners]
        with member_threads(len(learners)) as for_each:
            self.held_out = HeldOut.joined(for_each(self._table_of, learners))

    def _table_of(self, learner: Learner[Any]) -> HeldOut:
        """Return one member's rows of the table of held-out predictions."""
        cells = self._cells[learner.index]
        batch, is_picked = cells.batch, cells.is_picked
        chips = [self._chips.chips[crop.chip] for crop in cells.crops]
        corners = [
            (chip.window.row_off + crop.top, chip.window.col_off + crop.left)
            for chip, crop in zip(chips, cells.crops, strict=True)
        ]
        cell, rows, columns = np.nonzero(is_picked)
        return HeldOut(
            labels=batch.labels[is_picked],
            outputs=_predict(learner, batch.predictors, is_picked),
            member=np.full(len(cell), learner.index),
            fold=batch.folds[is_picked],
            unit=batch.units[is_picked],
            scene=np.array([chip.scene for chip in chips])[cell],
            place=np.array(corners)[cell] + np.c_[rows, columns],
        )

    def shared(self, count: int) -> HeldOut:
        """Return the table for each member's first `count` cells, with all members' outputs."""
        first_cells = [cells.first(count) for cells in self._cells]
        predictors = np.concatenate([cells.batch.predictors for cells in first_cells])
        is_picked = np.concatenate([cells.is_picked for cells in first_cells])
        predict = partial(_predict, predictors=predictors, is_picked=is_picked)
        with member_threads(len(self._learners)) as for_each:
            outputs = for_each(predict, self._learners)
        rows = np.concatenate([np.nonzero(cells.is_picked)[0] < count for cells in self._cells])
        return replace(self.held_out.where(rows), outputs_of_all=np.stack(outputs, axis=1))

    def band_importance(self, count: int) -> dict[str, float]:
        """Return each band's permutation importance, on each member's first `count` cells.

        A band's values are replaced by its values at another place. If there are many bands, groups
        of neighbouring bands are replaced together.
        """
        first_cells = [cells.first(count) for cells in self._cells]
        replacements = [
            self._replacements(index, len(cells.crops)) for index, cells in enumerate(first_cells)
        ]

        @torch.no_grad()
        def loss_of(learner: Learner[Any], is_replaced: Mask) -> float:
            cells = first_cells[learner.index]
            predictors = np.where(is_replaced, replacements[learner.index], cells.batch.predictors)
            outputs = learner.average.as_tensor(_predict(learner, predictors, cells.is_picked))
            labels = cells.batch.labels[cells.is_picked]
            return float(learner.objective.losses(learner.average, outputs, labels)[0].sum())

        with member_threads(len(self._learners)) as for_each:
            return permutation_importance(
                _band_groups(self._chips.band_names),
                lambda mask: sum(for_each(partial(loss_of, is_replaced=mask), self._learners)),
            )

    def _replacements(self, seed: int, count: int) -> Floats:
        """Return the predictors around random labels, upside down so that none matches its cell."""
        labels = np.random.default_rng(seed).choice(self._chips.label_sample, count)
        half = CROP_SIDE // 2
        crops = [
            Crop(label["chip"], label["row"] - half, label["column"] - half, quarter_turns=2)
            for label in labels
        ]
        return self._chips.batch(crops, CROP_SIDE).predictors


def _band_groups(band_names: Sequence[str | None]) -> dict[str, Mask]:
    """Return a mask over the bands for each group, by a title such as "B2" or "B2 to B5"."""
    names = [name or f"band {number}" for number, name in enumerate(band_names, 1)]
    bands = np.arange(len(names))
    groups = np.array_split(bands, min(len(names), _MOST_BAND_GROUPS))
    titles = [" to ".join(dict.fromkeys([names[group[0]], names[group[-1]]])) for group in groups]
    return {
        title: np.isin(bands, group) for title, group in zip(distinct(titles), groups, strict=True)
    }
