"""One member as it learns: its crops, its optimiser, and a running average of its weights.

The average is what is validated and kept. It does what a decaying learning rate would, without
needing to know when training will end.
"""

from __future__ import annotations

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softshrink

from ...models.heads import loss
from ...models.member import Member
from ...models.pruning import prune
from ..arrays import Floats
from .chips import Chips
from .devices import Device
from .folds import Folds

_CROP = 64
_WARM_UP = 30
_MEMORY = 0.15
"""The average reaches back over this share of the steps so far."""

_VALIDATION_CROPS = 96
_FEWEST_TRIALS, _MOST_TRIALS = 25, 500
"""How many batches a channel must sleep through to be pruned: one for every four steps taken."""

_CEILING, _EXCESS_WEIGHT = 12.0, 0.1


@dataclass(frozen=True)
class Recipe:
    loss: str
    rates: tuple[float, float]
    """For most weights, and for the kernels wider than a pixel."""
    batch: int
    pixels: int
    """The loss is taken on at most this many of a batch's labels."""


def recipe_for(architecture: str, loss: str, device: Device) -> Recipe:
    """A GPU takes a larger batch in the same time.

    A 3×3 kernel sums nine times as many steps as a 1×1. At the same rate, and without batch norm,
    it drives most of the coarse levels' channels to zero for good.
    """
    rates = (6e-3, 1.8e-3) if architecture == "lean" else (1e-3, 1e-3)
    return Recipe(loss, rates, *((32, 1 << 17) if device.kind == "cuda" else (8, 8192)))


def _excess(levels: Sequence[Tensor]) -> Tensor:
    """A penalty on activations above a ceiling, which prepares the weights for int8.

    Left alone, a few grow to hundreds, and int8's 256 steps must span those too.
    """
    squares = [softshrink(level, _CEILING).square().mean(dtype=torch.float32) for level in levels]
    return _EXCESS_WEIGHT * torch.stack(squares).sum()


class Learner:
    def __init__(
        self, member: Member, index: int, chips: Chips, folds: Folds, recipe: Recipe, device: Device
    ) -> None:
        self.index, self.fold, self.steps = index, folds.of_member(index), 0
        self._chips, self._recipe, self.device = chips, recipe, device
        self._member = member.to(device.kind).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average: Member = copy.deepcopy(self._member).eval().requires_grad_(False)
        groups = [
            {"params": [p for p in member.parameters() if (p.shape[2:].numel() > 1) == wide]}
            for wide in (False, True)
        ]
        self._optimiser = torch.optim.AdamW(
            groups, betas=(0.9, 0.99), weight_decay=0.01, fused=True
        )
        self._scaler = torch.amp.GradScaler(device.kind, enabled=device.numbers == torch.float16)
        self._parts: list[Any] = [self._member, self.average, self._optimiser, self._scaler]
        self._teaching = chips.pool[folds.of_pool != self.fold]
        self._held_out = chips.pool[folds.of_pool == self.fold]

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, "parts": [part.state_dict() for part in self._parts]}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for part, saved in zip(self._parts, state["parts"], strict=True):
            part.load_state_dict(saved)

    def learn(self, steps: int, pace: float, seed: int, deadline: float) -> float:
        """Take steps at `pace` times the recipe's rate, and return their average loss."""
        recipe, losses = self._recipe, list[Tensor]()
        generator = np.random.default_rng([seed, self.index, self.steps])
        own, averaged = (
            [t for t in model.network.state_dict().values() if t.is_floating_point()]
            for model in (self._member, self.average)
        )
        while len(losses) < steps and (not losses or time.monotonic() < deadline):
            self.steps += 1
            for group, rate in zip(self._optimiser.param_groups, recipe.rates, strict=True):
                group["lr"] = rate * pace * min(1, self.steps / _WARM_UP)
            crops = self._batch(generator)
            raw, levels = self._levels(self._member, crops)
            total, count = self._loss(self._member, crops, raw, generator)
            value = (total / count.clamp(min=1)).mean()
            self._optimiser.zero_grad()
            self._scaler.scale(value + _excess(levels)).backward()  # type: ignore[no-untyped-call]
            self._scaler.unscale_(self._optimiser)
            torch.nn.utils.clip_grad_norm_(self._member.parameters(), 1.0, foreach=True)
            self._scaler.step(self._optimiser)
            self._scaler.update()
            torch._foreach_lerp_(averaged, own, 1 / (1 + _MEMORY * (self.steps - 1)))
            losses.append(value.detach())
        return float(torch.stack(losses).mean())

    def prune(self) -> None:
        """Remove the channels that never fire in the averaged weights. That ends learning."""
        generator = np.random.default_rng(self.index)

        def exercise() -> None:
            for _ in range(min(self.steps // 4, _MOST_TRIALS)):
                self.raw(self.average, self._batch(generator))

        if self.steps >= 4 * _FEWEST_TRIALS:
            prune(self.average.network, exercise)

    def _batch(self, generator: np.random.Generator) -> Floats:
        """Crops around random labels, each turned and flipped at random."""
        side, crops = _CROP, []
        for label in self._teaching[
            generator.integers(len(self._teaching), size=self._recipe.batch)
        ]:
            down, across, turns, flip = generator.integers([side, side, 4, 2]).tolist()
            crop = self._chips.crop(
                label["chip"], label["row"] - down, label["column"] - across, side
            )
            crops.append(np.rot90(crop[::-1] if flip else crop, turns))
        return np.stack(crops)

    def raw(self, member: Member, crops: Floats) -> Tensor:
        """The network's outputs for (crop, row, column, plane), as (pixel, output)."""
        return self._levels(member, crops)[0]

    def _levels(self, member: Member, crops: Floats) -> tuple[Tensor, list[Tensor]]:
        predictors = torch.from_numpy(crops).to(self.device.kind)[..., : self._chips.bands]
        standardised = member.standardise(predictors.permute(0, 3, 1, 2))
        with self.device.autocast():
            raw, levels = member.network.levels(
                standardised.contiguous(memory_format=torch.channels_last)
            )
        return raw.permute(0, 2, 3, 1).flatten(0, 2), levels

    @torch.no_grad()
    def describe(self, raw: Tensor) -> list[Floats]:
        """The averaged member's means, variances and knots, each as (channel, label)."""
        return [part[0].cpu().numpy() for part in self.average.describe(raw.to(self.device.kind))]

    def _loss(
        self, member: Member, crops: Floats, raw: Tensor, generator: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Per target, the loss's sum and the number of labels. Without a generator, the held-out."""
        planes = crops.reshape(-1, crops.shape[-1])
        labels = planes[:, self._chips.bands : -2]
        wanted = (planes[:, -1] == self.fold) == (generator is None)
        places = np.flatnonzero(wanted & ~np.isnan(labels).all(axis=1))
        if len(places) > self._recipe.pixels:
            chooser = generator or np.random.default_rng(0)
            places = chooser.choice(places, self._recipe.pixels, replace=False, shuffle=False)
        chosen = torch.from_numpy(places).to(self.device.kind)
        raw = raw.index_select(0, chosen).float().T.contiguous()[None]
        return self.losses(member, raw, labels[places], generator.random() if generator else 0.5)

    def losses(
        self, member: Member, raw: Tensor, labels: Floats, shift: float
    ) -> tuple[Tensor, Tensor]:
        """The same, for outputs as (1, output, label) and labels as (label, target)."""
        standardised = ((labels - member.labels.centre) / member.labels.scale).T
        truth = torch.from_numpy(standardised).float().to(raw.device)
        losses = [
            loss(self._recipe.loss, head, own, values.nan_to_num()[None, None], shift)[0, 0]
            for head, own, values in zip(member.heads, raw.chunk(len(truth), 1), truth, strict=True)
        ]
        known = ~truth.isnan()
        return (torch.stack(losses) * known).sum(1), known.sum(1)

    def held_out_cells(self, side: int, limit: int) -> Sequence[tuple[int, int, int]]:
        """Squares that hold held-out labels, as (chip, top, left), in random order."""
        pool = self._held_out
        cells = np.c_[pool["chip"], pool["row"] // side * side, pool["column"] // side * side]
        _, first = np.unique(cells[: 50 * limit], axis=0, return_index=True)
        return [(chip, top, left) for chip, top, left in cells[np.sort(first)[:limit]].tolist()]

    @torch.no_grad()
    def validate(self) -> tuple[Floats, Floats]:
        """Per target, the sum of the averaged weights' loss on held-out labels, and their number."""
        cells = self.held_out_cells(_CROP, _VALIDATION_CROPS)
        batches = (
            np.stack([self._chips.crop(*c, _CROP) for c in cells[i : i + 8]])
            for i in range(0, len(cells), 8)
        )
        sums = [self._loss(self.average, b, self.raw(self.average, b), None) for b in batches]
        total, count = (
            torch.stack(parts).sum(0).cpu().numpy() for parts in zip(*sums, strict=True)
        )
        return total, count
