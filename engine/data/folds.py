"""Split the labels into folds. A fold is made of blocks: groups of labels that lie together.

Neighbouring pixels share their errors, so validation on random pixels flatters a map (Ploton et
al. 2020). The blocks are made so large that held-out labels lie as far from the training labels as
the mapped ground does (after kNNDM, Linnenbrink et al. 2024). So a cluster of plots stays whole.
Blocks lie on the ground, so all the dates of one place are in one fold.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.cluster.hierarchy import fcluster, single, ward
from scipy.spatial import KDTree

from ...jobs.errors import Refusal
from ..support.arrays import Floats, Integers
from .chips import Chips

LEAST_LABELS = 30
"""Training needs labels at this many places or more, so that some can be held out."""

NEVER_HELD_OUT = 100
"""The fold of labels that every member learns from."""

_FEWEST_FOLDS, _MOST_FOLDS = 5, 10
_MOST_BLOCKS_PER_FOLD = 8

_ANCHORS = 2000
"""The blocks are made from this many label units. All other labels join the nearest of them."""

_MAPPED_PLACES, _MORE_PLACES = 2000, 100

_LEAST_UNLABELLED_SHARE = 0.05
"""With less unlabelled ground than this, the scenes do not show where the model will be used."""

_LARGEST_FOLD_SHARE = 0.4
"""No member should have to do without more than this share of the labels."""

_ALLOWED_SHORTFALL = 0.1
"""Held-out labels may lie nearer to the training labels than mapped ground, by this share."""

_MOST_SHORTFALL = math.log(4)
"""If mapped ground is four times as far from the labels as any folds can be, none imitate it."""

_ISLAND_GAP = 10
"""Labels lie on separate islands if the gap between them is this many times the anchors' spacing."""

_LEVELS = np.linspace(0.025, 0.975, 20)
"""Distances are compared at these quantiles."""


@dataclass(frozen=True)
class _Squares:
    """A grid of numbered squares on the ground."""

    origin: tuple[float, float]
    side: float

    def numbers(self, x: Floats, y: Floats) -> Integers:
        """Return the number of the square that each place lies in."""
        column = np.floor((x - self.origin[0]) / self.side).astype(np.int64)
        row = np.floor((y - self.origin[1]) / self.side).astype(np.int64)
        numbers: Integers = (column << 32) + row
        return numbers

    def middles(self, numbers: Integers) -> Floats:
        """Return the x and y of the middle of each square, as (square, 2)."""
        column = (numbers + (1 << 31)) >> 32
        middles: Floats = (np.c_[column, numbers - (column << 32)] + 0.5) * self.side + self.origin
        return middles


class Units:
    """The label units of a training. All the labels of a unit have one place, and one number."""

    def __init__(self, chips: Chips) -> None:
        x, y = chips.label_sample["x"], chips.label_sample["y"]
        self.pixel = abs(chips.chips[0].ground.determinant) ** 0.5
        origin = float(x.min()) - self.pixel / 4, float(y.min()) - self.pixel / 4
        self.squares = _Squares(origin, self.pixel / 2)
        self.of_sample = self.squares.numbers(x, y)
        _, firsts = np.unique(self.of_sample, return_index=True)
        self.count = len(firsts)
        self.anchors = self.squares.middles(self.of_sample[np.sort(firsts)[:_ANCHORS]])
        """The places of some random units, as (unit, 2)."""
        self._tree = KDTree(self.anchors)
        self.spacing = spacing = float(np.median(self._tree.query(self.anchors, [2])[0]))
        # Where labels are dense, the nearest anchor is looked up for small squares of them.
        is_dense = self.count > len(self.anchors)
        self._lookup = _Squares(origin, max(self.squares.side, spacing / 2 if is_dense else 0))

    def nearest_anchors(self, units: Integers) -> Integers:
        """Return the index of the anchor whose block each of these units belongs to."""
        squares = self._lookup.numbers(*self.squares.middles(units).T)
        distinct, inverse = np.unique(squares, return_inverse=True)
        anchors: Integers = self._tree.query(self._lookup.middles(distinct))[1][inverse]
        return anchors


@dataclass(frozen=True)
class Folds:
    """How the labels of one training are split into folds."""

    count: int
    of_sample: Integers
    """The fold of each label in `Chips.label_sample`."""
    units: Units
    block_of_anchor: Integers
    is_map_out_of_reach: bool
    """Whether most of the scenes lie much further from the labels than any held-out label can."""

    @property
    def block_count(self) -> int:
        return int(self.block_of_anchor.max()) + 1

    def of_member(self, member: int) -> int:
        """Return the fold that a member holds out."""
        return member % self.count

    def blocks_of(self, units: Integers) -> Integers:
        """Return the block of each of these label units."""
        return self.block_of_anchor[self.units.nearest_anchors(units)]


def effective_count(blocks: Integers) -> float:
    """Return how many blocks some labels fill, from the block of each.

    A block with few of the labels counts for little.
    """
    _, counts = np.unique(blocks, return_counts=True)
    return float(counts.sum() ** 2 / np.square(counts).sum())


def _blocks(tree: Floats, count: int) -> Integers:
    """Return each anchor's block, if Ward's tree of the anchors is cut into this many."""
    blocks: Integers = fcluster(tree, count, "maxclust").astype(np.int64) - 1
    return blocks


def units_and_blocks(chips: Chips) -> tuple[Integers, Integers]:
    """Return the unit of each label in the sample, and its block if those were the smallest."""
    units = Units(chips)
    if units.count < 2:
        return units.of_sample, units.of_sample
    blocks = _blocks(ward(units.anchors), _MOST_BLOCKS_PER_FOLD * _FEWEST_FOLDS)
    return units.of_sample, blocks[units.nearest_anchors(units.of_sample)]


def _deal(blocks: Integers, count: int, seed: int) -> Integers:
    """Return each anchor's fold. The large blocks go first, each to the emptiest fold."""
    sizes = np.bincount(blocks)
    folds, filled = np.empty(len(sizes), np.int64), np.zeros(count)
    jitter = np.random.default_rng(seed).uniform(0.5, 1, len(sizes))
    for block in np.argsort(-sizes * jitter):
        folds[block] = filled.argmin()
        filled[folds[block]] += sizes[block]
    return folds[blocks]


def _distances_of_unlabelled(chips: Chips, units: Units, places: Floats) -> Floats | None:
    """Return how far those of the places that have no label are from the nearest anchor."""
    sample = chips.label_sample
    gap = units.pixel * (chips.cell + 2 * math.sqrt(chips.label_count / len(sample)) - 2)
    to_labels, _ = KDTree(np.c_[sample["x"], sample["y"]], balanced_tree=False).query(places)
    is_unlabelled = to_labels > gap
    if is_unlabelled.sum() <= _LEAST_UNLABELLED_SHARE * len(places):
        return None
    distances: Floats = KDTree(units.anchors).query(places[is_unlabelled])[0]
    return distances


def _shortfall(anchors: Floats, folds: Integers, wanted: Floats) -> float:
    """Return by what share held-out anchors lie nearer to the others than the `wanted` distances."""
    distances = np.concatenate(
        [KDTree(anchors[folds != f]).query(anchors[folds == f])[0] for f in np.unique(folds)]
    )
    ratios = np.quantile(wanted, _LEVELS) / np.quantile(distances, _LEVELS)
    return float(np.log(np.maximum(ratios, 1)).mean())


def _shortfalls(
    chips: Chips, units: Units, candidates: dict[int, Integers], places: Floats
) -> dict[int, float]:
    """Return the shortfall of each candidate's folds, if the map is wanted at these places."""
    wanted = _distances_of_unlabelled(chips, units, places)
    if wanted is None:
        return {}
    return {key: _shortfall(units.anchors, folds, wanted) for key, folds in candidates.items()}


def _choose_blocks(chips: Chips, units: Units, count: int, seed: int) -> tuple[Integers, bool]:
    """Return each anchor's block, and whether most of the scenes lie too far away to be imitated.

    The blocks are the smallest that lie far enough apart.
    """
    tree = ward(units.anchors)
    most = min(_MOST_BLOCKS_PER_FOLD * count, units.count)
    candidates = {}
    for block_count in range(count, most + 1):
        folds = _deal(_blocks(tree, block_count), count, seed)
        shares = np.bincount(folds, minlength=count) / len(folds)
        if shares.min() > 0 and shares.max() <= _LARGEST_FOLD_SHARE:
            candidates[block_count] = folds
    places = chips.random_places(_MAPPED_PLACES)
    shortfalls = _shortfalls(chips, units, candidates, places)
    is_out_of_reach = min(shortfalls.values(), default=0) > _MOST_SHORTFALL
    if is_out_of_reach:  # Then the folds imitate the ground between the labels.
        outline = shapely.convex_hull(shapely.multipoints(units.anchors))
        places = chips.random_places(_MAPPED_PLACES * _MORE_PLACES)
        between = places[shapely.contains_xy(outline, *places.T)][:_MAPPED_PLACES]
        shortfalls = _shortfalls(chips, units, candidates, between)
    limit = min(shortfalls.values(), default=0) + _ALLOWED_SHORTFALL
    chosen = max((key for key, own in shortfalls.items() if own <= limit), default=most)
    return _blocks(tree, chosen), is_out_of_reach


def _islands(chips: Chips, units: Units) -> Integers | None:
    """Return each anchor's island, if the scenes are a few that lie apart and are wholly labelled.

    The map is then wanted on other scenes, so a scene must not be tested by parts of itself.
    """
    if _distances_of_unlabelled(chips, units, chips.random_places(_MAPPED_PLACES)) is not None:
        return None
    gap = _ISLAND_GAP * units.spacing
    islands: Integers = fcluster(single(units.anchors), gap, "distance").astype(np.int64) - 1
    is_usable = 1 < islands.max() + 1 < _MOST_BLOCKS_PER_FOLD * _FEWEST_FOLDS
    return islands if is_usable and effective_count(islands) > 1.5 else None


def fold_count(members: int) -> int:
    return min(max(members, _FEWEST_FOLDS), _MOST_FOLDS)


def spatial_folds(
    chips: Chips, units: Units, count: int, seed: int
) -> tuple[Integers, Integers, bool]:
    """Return each anchor's block and fold, and `Folds.is_map_out_of_reach`."""
    blocks, is_out_of_reach = _choose_blocks(chips, units, count, seed)
    return blocks, _deal(blocks, count, seed), is_out_of_reach


def write_folds(chips: Chips, units: Units, folds: Integers) -> None:
    """Give every label in the chips its unit, and the fold of its anchor."""
    for chip in range(len(chips.chips)):
        numbers = units.squares.numbers(*chips.unit_places(chip))
        is_label = ~np.isnan(chips.chip_array("labels", chip)).all(axis=-1)
        own_folds = np.full(numbers.shape, NEVER_HELD_OUT)
        own_folds[is_label] = folds[units.nearest_anchors(numbers[is_label])]
        chips.set_folds(chip, own_folds, numbers)


def assign(chips: Chips, members: int, seed: int, name: str, goes_on: bool = False) -> Folds:
    """Give every label in the chips its fold and its unit. Messages call the labels `name`.

    If training `goes_on` from a model, a member can do without a large share of the new labels.
    """
    units = Units(chips)
    if units.count < LEAST_LABELS:
        raise Refusal(
            f"{name} has labels at only {units.count} places on the scenes; at least "
            f"{LEAST_LABELS} are needed, so that some can be held out to measure the error."
        )
    count = fold_count(members)
    if goes_on and (blocks := _islands(chips, units)) is not None:
        count, is_out_of_reach = min(count, int(blocks.max()) + 1), False
        folds = _deal(blocks, count, seed)
    else:
        blocks, folds, is_out_of_reach = spatial_folds(chips, units, count, seed)
    write_folds(chips, units, folds)
    of_sample = folds[units.nearest_anchors(units.of_sample)]
    return Folds(count, of_sample, units, blocks, is_out_of_reach)
