"""Each label as predicted by a member that never saw it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from rasterio.windows import Window
from torch import Tensor

from ...models.distributions import Mixture
from ..arrays import Floats, Integers
from ..rasters.grid import overlap, within
from ..scores.forecasts import Forecasts
from .chips import Chips
from .devices import side_by_side
from .learner import Learner

CELL, SIDE = 64, 96
"""A cell of labels is predicted within a larger crop, which gives it context."""

_LABELS = 60_000
"""At most this many held-out labels are kept, over all members."""


@dataclass(frozen=True)
class Cell:
    crop: Floats
    picks: Integers
    """The held-out labels, as indices into the crop's pixels."""
    scene: int
    corner: tuple[int, int]
    """The crop's row and column in its scene."""


def cells_of(learner: Learner, chips: Chips, count: int, labels: int) -> list[Cell]:
    """Up to `count` cells, with an even sample of at most about that many `labels`."""
    found, margin = [], (SIDE - CELL) // 2
    for index, top, left in learner.held_out_cells(CELL, count):
        chip = chips.chips[index]
        row = max(0, min(top - margin, chip.window.height - SIDE))
        column = max(0, min(left - margin, chip.window.width - SIDE))
        crop = chips.crop(index, row, column, SIDE)
        corner = chip.window.row_off + row, chip.window.col_off + column
        cell = Window(chip.window.col_off + left, chip.window.row_off + top, CELL, CELL)
        own = np.zeros((SIDE, SIDE), bool)
        own[within(overlap(cell, chip.core), Window(*corner[::-1], SIDE, SIDE))] = True
        own &= (crop[..., -1] == learner.fold) & ~np.isnan(crop[..., chips.bands : -2]).all(axis=2)
        found.append(Cell(crop, np.flatnonzero(own), chip.scene, corner))
    share = labels / max(labels, sum(len(cell.picks) for cell in found))
    generator = np.random.default_rng(learner.index)
    return [replace(c, picks=c.picks[generator.random(len(c.picks)) < share]) for c in found]


@torch.no_grad()
def predict_cells(learner: Learner, cells: Sequence[Cell]) -> Tensor:
    """The network's outputs at the cells' labels, as (1, output, label)."""
    parts = []
    for first in range(0, len(cells), 4):
        batch = cells[first : first + 4]
        raw = learner.raw(learner.average, np.stack([cell.crop for cell in batch])).float().cpu()
        picks = np.concatenate([cell.picks + i * SIDE * SIDE for i, cell in enumerate(batch)])
        parts.append(raw[torch.from_numpy(picks)])
    return torch.cat(parts).T[None]


def labels_of(cells: Sequence[Cell], bands: int) -> Floats:
    """(target, label)."""
    return np.concatenate([c.crop.reshape(SIDE * SIDE, -1)[c.picks, bands:-2] for c in cells]).T


@dataclass(frozen=True)
class HeldOut:
    cells: list[list[Cell]]
    raw: list[Tensor]
    labels: list[Floats]
    """Each per member."""


def hold_out(learners: Sequence[Learner], chips: Chips, cells: int) -> HeldOut:
    """On at most that many cells per member."""
    own = [cells_of(learner, chips, cells, _LABELS // len(learners)) for learner in learners]
    with side_by_side(len(learners)) as each:
        raw = each(lambda learner: predict_cells(learner, own[learner.index]), learners)
    return HeldOut(own, raw, [labels_of(cells, chips.bands) for cells in own])


def forecasts(learners: Sequence[Learner], held: HeldOut, target: int) -> Forecasts:
    described = [learner.describe(raw) for learner, raw in zip(learners, held.raw, strict=True)]
    means, variances, knots = (np.concatenate(parts, 1) for parts in zip(*described, strict=True))
    truth = np.concatenate([own[target] for own in held.labels])
    known, bounds = ~np.isnan(truth), learners[0].average.targets[target]
    own = knots.reshape(len(means), -1, len(truth))[target][None, :, known]
    mixture = Mixture(own, bounds.low, bounds.high)
    return Forecasts(truth[known], means[target, known], variances[target, known], mixture)
