"""What else the held-out labels tell: how errors are correlated, and which bands matter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ...models.card import Errors
from ..correlation.fitting import Pairs
from ..names import distinct
from ..rasters.ground import Ground
from .chips import Chips
from .devices import side_by_side
from .learner import Learner
from .validation import SIDE, Cell, HeldOut, labels_of, predict_cells

_GROUPS = 16


def _thinned(held: HeldOut, cells: int) -> list[list[Cell]]:
    return [own[:cells] for own in held.cells]


@torch.no_grad()
def error_correlation(
    learners: Sequence[Learner], held: HeldOut, chips: Chips, cells: int
) -> list[Errors]:
    """Every member predicts that many of each member's held-out cells, to give the ensemble's mean."""
    own = _thinned(held, cells)
    every = [cell for cells in own for cell in cells]
    with side_by_side(len(learners)) as each:
        raw = each(lambda learner: predict_cells(learner, every), learners)
    described = [learner.describe(outputs) for learner, outputs in zip(learners, raw, strict=True)]
    means, variances = (np.array([parts[i] for parts in described], float) for i in (0, 1))
    tester = np.repeat(range(len(own)), [sum(len(cell.picks) for cell in cells) for cells in own])
    tested = np.take_along_axis(means, tester[None, None], 0)[0]
    sd = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
    lone_sd = np.sqrt(np.take_along_axis(variances, tester[None, None], 0)[0])
    errors = tested - labels_of(every, chips.bands)

    grids = {scene: chips.grids[scene] for scene in {cell.scene for cell in every}}
    in_metres = all(grid.pixel_size for grid in grids.values())
    steps = {
        s: Ground(grid, 3).steps(grid.window) if in_metres else (1, 1) for s, grid in grids.items()
    }
    places = np.concatenate(
        [
            np.add(np.divmod(c.picks, SIDE), np.c_[[*c.corner]])[::-1].T * steps[c.scene]
            for c in every
        ]
    )
    scenes = np.repeat([cell.scene for cell in every], [len(cell.picks) for cell in every])
    found = []
    for target, known in enumerate(~np.isnan(errors)):
        pairs = Pairs(places[known], scenes[known], min(steps[every[0].scene]))
        error, alone = errors[target, known], (tested - means.mean(axis=0))[target, known]
        ensemble = pairs.fit(error / sd[target, known], alone / sd[target, known])
        found.append(
            Errors(
                "metre" if in_metres else "pixel",
                ensemble,
                pairs.fit(error / lone_sd[target, known]),
            )
        )
    return found


@torch.no_grad()
def band_importance(
    learners: Sequence[Learner], held: HeldOut, chips: Chips, cells: int
) -> dict[str, float]:
    """The rise of the held-out loss in percent, when a band comes from elsewhere (Breiman 2001).

    Many bands are taken in groups of neighbours.
    """
    groups = np.array_split(np.arange(chips.bands), min(chips.bands, _GROUPS))
    own = _thinned(held, cells)

    def losses(learner: Learner) -> list[float]:
        generator, member = np.random.default_rng(learner.index), learner.average
        cells = own[learner.index]
        labels = labels_of(cells, chips.bands).T
        donors = [
            np.rot90(
                chips.crop(int(p["chip"]), p["row"] - SIDE // 2, p["column"] - SIDE // 2, SIDE), 2
            )
            for p in generator.choice(chips.pool, len(cells))
        ]
        found = []
        for group in (groups[0][:0], *groups):
            swapped = np.isin(np.arange(donors[0].shape[2]), group)
            changed = [
                replace(c, crop=np.where(swapped, d, c.crop))
                for c, d in zip(cells, donors, strict=True)
            ]
            raw = predict_cells(learner, changed).to(learner.device.kind)
            found.append(float(learner.losses(member, raw, labels, 0.5)[0].sum()))
        return found

    with side_by_side(len(learners)) as each:
        base, *others = np.sum(each(losses, learners), axis=0)
    names = [name or f"band {number}" for number, name in enumerate(chips.names, 1)]
    titles = [" to ".join(dict.fromkeys(names[i] for i in group[[0, -1]])) for group in groups]
    return dict(
        zip(distinct(titles), (100 * (np.array(others) - base) / abs(base)).tolist(), strict=True)
    )
