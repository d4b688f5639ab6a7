"""After the fit: predict the held-out labels, and find out which bands matter.

Labels are predicted at sites. A site is a square of held-out labels in the middle of a larger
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
from ..data.cells import LabelRows
from ..data.chips import Chips
from ..data.held_out import HeldOut
from ..io.rasters.grid import overlap, relative, within
from ..statistics.importance import permutation_importance
from ..support.arrays import Floats, Mask
from ..support.names import distinct
from .crops import unit_groups
from .devices import member_threads
from .learner import Learner

SITE_SIDE, CROP_SIDE = 64, 96

_MOST_LABELS = 60_000
"""The table keeps about this many held-out labels at most, over all members."""

_SITES_AT_ONCE = 4
_MOST_DATED_SITES = 48
_MOST_BAND_GROUPS = 16


@dataclass(frozen=True)
class _Sites:
    """One member's sites."""

    crops: list[Crop]
    batch: Batch
    rows: LabelRows
    """The labels of the batch that go into the table."""

    def are_among_first(self, count: int) -> Mask:
        """Return which rows lie in the first `count` sites."""
        return self.rows.middles < count * CROP_SIDE**2

    def first(self, count: int) -> _Sites:
        rows = self.rows.where(self.are_among_first(count))
        return _Sites(self.crops[:count], self.batch[:count], rows)


def _label_rows(batch: Batch, is_wanted: Mask, cell: int) -> LabelRows:
    """Return the labels at the wanted pixels. `cell` is the side of the map's cells."""
    is_label = is_wanted & batch.is_labelled
    if cell == 1:
        pixels = np.flatnonzero(is_label)
        return LabelRows(pixels, np.ones(len(pixels), np.int64))
    tensors = unit_groups(torch.from_numpy(batch.units), torch.from_numpy(is_label), cell)
    groups, is_usable = (tensor.numpy() for tensor in tensors)
    pixels = np.flatnonzero(is_usable[groups])
    sizes = np.bincount(groups[pixels])
    return LabelRows(pixels[np.argsort(groups[pixels], kind="stable")], sizes[sizes > 0])


def _with_other_dates(chips: Chips, squares: Sequence[Crop]) -> list[Crop]:
    """Return those of the squares whose ground another scene shows too, each followed by its twin."""
    scenes = np.array([chip.scene for chip in chips.chips])
    is_located = np.array([chips.grids[scene].crs is not None for scene in scenes])
    inverses = np.array([(~chip.ground)[:6] for chip in chips.chips]).reshape(-1, 2, 3)
    cores = np.array([relative(chip.core, chip.window).flatten() for chip in chips.chips])
    paired: list[Crop] = []
    for square in squares:
        chip = chips.chips[square.chip]
        site: Window = overlap(
            Window(square.left, square.top, SITE_SIDE, SITE_SIDE), relative(chip.core, chip.window)
        )
        middle = np.array([site.col_off + site.width // 2, site.row_off + site.height // 2])
        places = inverses @ [*chip.ground @ tuple(middle + 0.5), 1]
        is_inside = ((places >= cores[:, :2]) & (places < cores[:, :2] + cores[:, 2:])).all(axis=1)
        twins = np.flatnonzero(is_inside & is_located & (scenes != chip.scene))
        if is_located[square.chip] and len(twins):
            twin = int(twins[len(paired) // 2 % len(twins)])
            right, down = (places[twin].astype(int) - middle).tolist()
            paired += [square, Crop(twin, square.top + down, square.left + right)]
    return paired


def _pick_sites(learner: Learner[Any], squares: Sequence[Crop], most_labels: int) -> _Sites:
    """Return a member's sites at these squares, with an even sample of their label units."""
    chips = learner.run.chips
    margin = (CROP_SIDE - SITE_SIDE) // 2
    around = [Crop(square.chip, square.top - margin, square.left - margin) for square in squares]
    crops = [Crop(*fields) for fields in chips.moved_inside(around, CROP_SIDE).tolist()]
    batch = chips.batch(crops, CROP_SIDE)
    is_inside = np.zeros(batch.folds.shape, bool)
    for square, crop, is_in_site in zip(squares, crops, is_inside, strict=True):
        chip = chips.chips[crop.chip]
        site = Window(square.left, square.top, SITE_SIDE, SITE_SIDE)
        in_core = overlap(site, relative(chip.core, chip.window))
        is_in_site[within(in_core, Window(crop.left, crop.top, CROP_SIDE, CROP_SIDE))] = True
    rows = _label_rows(batch, batch.folds == learner.fold, chips.cell)
    if (has_middle_inside := rows.at_middles(is_inside)).any():
        rows = rows.where(has_middle_inside)
    # All dates of a unit are kept or dropped together.
    units, unit_of_row = np.unique(rows.at_middles(batch.units), return_inverse=True)
    draws = np.random.default_rng(learner.index).random(len(units))[unit_of_row]
    return _Sites(crops, batch, rows.where(draws < most_labels / max(most_labels, len(rows))))


@torch.no_grad()
def _predict(learner: Learner[Any], predictors: Floats, rows: LabelRows) -> Floats:
    """Return a member's outputs for some labels in these crops, as (label, output)."""
    parts = []
    group_of_row = rows.middles // (_SITES_AT_ONCE * CROP_SIDE**2)
    for group, first in enumerate(range(0, len(predictors), _SITES_AT_ONCE)):
        own = rows.where(group_of_row == group)
        own = replace(own, pixels=own.pixels - first * CROP_SIDE**2)
        outputs = learner.outputs(predictors[first : first + _SITES_AT_ONCE])
        parts.append(own.means(outputs.float().cpu().numpy()))
    return np.concatenate(parts)


@torch.no_grad()
def _loss(learner: Learner[Any], outputs: Floats, labels: Floats) -> float:
    """Return the sum of a member's loss over some labels and all targets."""
    raw = learner.average.as_tensor(outputs)
    sums, _ = learner.objective.losses(
        learner.average, raw, torch.from_numpy(labels).to(raw.device)
    )
    return float(sums.sum())


class Validator:
    """Predicts the held-out labels in up to `sites` sites of each member.

    The learners must be the first members of their ensemble, in order.
    """

    def __init__(
        self, learners: Sequence[Learner[Any]], sites: int, squares: Sequence[Sequence[Crop]] = ()
    ) -> None:
        """`squares` says where each member's sites lie. By default that is at random."""
        squares = squares or [own.sampler.held_out_squares(SITE_SIDE, sites) for own in learners]
        self._learners = learners
        self._chips = learners[0].run.chips
        labels_per_member = _MOST_LABELS // len(learners)
        self._sites = [
            _pick_sites(*pair, labels_per_member) for pair in zip(learners, squares, strict=True)
        ]
        with member_threads(len(learners)) as for_each:
            self.held_out = HeldOut.joined(for_each(self._table_of, learners))

    def _table_of(self, learner: Learner[Any]) -> HeldOut:
        """Return one member's rows of the table of held-out predictions."""
        sites = self._sites[learner.index]
        batch, labels = sites.batch, sites.rows
        chips = [self._chips.chips[crop.chip] for crop in sites.crops]
        corners = [
            (chip.window.row_off + crop.top, chip.window.col_off + crop.left)
            for chip, crop in zip(chips, sites.crops, strict=True)
        ]
        site, rows, columns = np.unravel_index(labels.middles, batch.folds.shape)
        units = labels.at_middles(batch.units)
        return HeldOut(
            labels=labels.means(batch.labels),
            predictors=labels.means(batch.predictors),
            outputs=_predict(learner, batch.predictors, labels),
            member=np.full(len(site), learner.index),
            fold=labels.at_middles(batch.folds),
            block=learner.run.folds.blocks_of(units),
            unit=units,
            scene=np.array([chip.scene for chip in chips])[site],
            place=np.array(corners)[site] + np.c_[rows, columns],
        )

    def losses_by_block(self, outputs: Floats) -> tuple[Floats, Floats]:
        """Return each block's sum of the loss for these outputs, and its number of labels."""
        table = replace(self.held_out, outputs=outputs)
        blocks, counts = np.unique(table.block, return_counts=True)
        sums = np.zeros(len(blocks))
        for member, block in np.unique(np.c_[table.member, table.block], axis=0):
            own = table.where((table.member == member) & (table.block == block))
            sums[blocks == block] += _loss(self._learners[member], own.outputs, own.labels)
        return sums, counts.astype(float)

    def shared(self, count: int) -> HeldOut:
        """Return the table for each member's first `count` sites, with all members' outputs."""
        first_sites = [sites.first(count) for sites in self._sites]

        def predict(learner: Learner[Any]) -> Floats:
            parts = [_predict(learner, own.batch.predictors, own.rows) for own in first_sites]
            return np.concatenate(parts)

        with member_threads(len(self._learners)) as for_each:
            outputs = for_each(predict, self._learners)
        rows = np.concatenate([sites.are_among_first(count) for sites in self._sites])
        return replace(self.held_out.where(rows), outputs_of_all=np.stack(outputs, axis=1))

    def band_importance(self, count: int) -> dict[str, float]:
        """Return each band's permutation importance, on each member's first `count` sites.

        A band's values are replaced by its values at another place. If there are many bands, the
        `band_groups` are replaced together.
        """
        first_sites = [sites.first(count) for sites in self._sites]
        replacements = [
            self._replacements(index, len(sites.crops)) for index, sites in enumerate(first_sites)
        ]

        def loss_of(learner: Learner[Any], is_replaced: Mask) -> float:
            sites = first_sites[learner.index]
            predictors = np.where(is_replaced, replacements[learner.index], sites.batch.predictors)
            outputs = _predict(learner, predictors, sites.rows)
            return _loss(learner, outputs, sites.rows.means(sites.batch.labels))

        with member_threads(len(self._learners)) as for_each:
            return permutation_importance(
                band_groups(self._chips.band_names),
                lambda mask: sum(for_each(partial(loss_of, is_replaced=mask), self._learners)),
            )

    def _replacements(self, seed: int, count: int) -> Floats:
        """Return the predictors around random labels, upside down so that none matches its site."""
        labels = np.random.default_rng(seed).choice(self._chips.label_sample, count)
        half = CROP_SIDE // 2
        crops = [
            Crop(label["chip"], label["row"] - half, label["column"] - half, quarter_turns=2)
            for label in labels
        ]
        return self._chips.batch(crops, CROP_SIDE).predictors


def dated_table(learners: Sequence[Learner[Any]], sites: int) -> HeldOut | None:
    """Return held-out labels of the same ground in several scenes, or None if no scenes share any."""
    chips = learners[0].run.chips
    own = [
        learner.sampler.held_out_squares(SITE_SIDE, min(sites, _MOST_DATED_SITES))
        for learner in learners
    ]
    paired = [list(dict.fromkeys(_with_other_dates(chips, squares))) for squares in own]
    if not any(paired):
        return None
    squares = [twins or alone[:1] for twins, alone in zip(paired, own, strict=True)]
    return Validator(learners, sites, squares).held_out


def band_groups(band_names: Sequence[str | None]) -> dict[str, Mask]:
    """Return a mask over the bands for each group, by a title such as "B2" or "B2 to B5"."""
    names = [name or f"band {number}" for number, name in enumerate(band_names, 1)]
    bands = np.arange(len(names))
    groups = np.array_split(bands, min(len(names), _MOST_BAND_GROUPS))
    titles = [" to ".join(dict.fromkeys([names[group[0]], names[group[-1]]])) for group in groups]
    return {
        title: np.isin(bands, group) for title, group in zip(distinct(titles), groups, strict=True)
    }
