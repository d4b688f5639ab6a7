"""One member while it learns: its crops, its optimiser, and the running average of its weights."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softshrink

from ...models.networks.architectures import Architecture
from ...models.networks.pruning import prune
from ..data.batches import Batch, Crop
from ..data.cells import LabelRows
from ..data.chips import Chips
from ..data.folds import Folds
from ..families.family import AnyMember, Objective
from ..support.arrays import Floats, Mask
from .averaging import WeightAverage
from .devices import Device
from .stopping import Phase

_WARM_UP_STEPS = 30
"""The learning rate rises linearly to its full value over this many steps."""

_AVERAGE_MEMORY = 0.15
"""The average of the weights reaches back over about this share of the steps so far."""

_CELLS_PER_CROP = 4
"""A crop is at least this many of the map's cells wide."""

_FEWEST_CROPS = 8

_VALIDATION_SIDE = 64
_VALIDATION_CROPS = 96
_VALIDATION_BATCH_SIZE = 8

# A channel is pruned only if it never fires in a number of batches, which grows with the steps
# taken. After too short a training, nothing is pruned.
_STEPS_PER_PRUNING_BATCH = 4
_FEWEST_PRUNING_BATCHES, _MOST_PRUNING_BATCHES = 25, 500

_ACTIVATION_CEILING = 12.0
_ACTIVATION_PENALTY = 0.1

_LABELS_SEARCHED_PER_SQUARE = 50
"""To find squares with held-out labels, this many labels are looked at for each one wanted."""


@dataclass(frozen=True)
class TrainingRun:
    """What all the members of one training share."""

    chips: Chips
    folds: Folds
    device: Device
    seed: int

    @property
    def batch_factor(self) -> int:
        """The factor on the number of crops in a batch. A GPU takes more in the same time."""
        return 4 if self.device.kind == "cuda" else 1

    @property
    def labels_per_batch(self) -> int:
        """The loss is taken on at most this many of a batch's labels."""
        return 1 << 17 if self.device.kind == "cuda" else 4096


def _activation_penalty(levels: Sequence[Tensor]) -> Tensor:
    """Return a penalty on activations above a ceiling, which prepares the weights for int8.

    Without it a few activations grow to hundreds, and int8's 256 steps must span those too.
    """
    excesses = [softshrink(level, _ACTIVATION_CEILING) for level in levels]
    squares = [excess.square().mean(dtype=torch.float32) for excess in excesses]
    return _ACTIVATION_PENALTY * sum(squares, torch.zeros(()))


def averaged(outputs: Tensor, rows: LabelRows) -> Tensor:
    """Return the mean over each label's pixels of some outputs, which are (pixel, output)."""
    chosen = outputs.index_select(0, torch.from_numpy(rows.pixels).to(outputs.device)).float()
    if len(chosen) == len(rows):
        return chosen
    sizes = torch.from_numpy(rows.sizes).to(outputs.device)
    sums = chosen.new_zeros(len(rows), chosen.shape[1])
    return sums.index_add(0, torch.repeat_interleave(sizes), chosen) / sizes[:, None]


class Learner(Generic[AnyMember]):
    """Trains one member on the labels outside its fold, and validates it on those inside."""

    def __init__(
        self,
        member: AnyMember,
        index: int,
        architecture: Architecture,
        objective: Objective[AnyMember],
        run: TrainingRun,
    ) -> None:
        """`index` is the member's number in the ensemble, from 0."""
        self.index = index
        self.fold = run.folds.of_member(index)
        self.steps = 0
        self.objective = objective
        self.run = run
        self.architecture = architecture
        self._member: AnyMember = member.to(run.device.kind).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._average = WeightAverage(self._member, _AVERAGE_MEMORY)
        self.average = self._average.network
        """The member with its averaged weights. This is what gets validated and saved."""
        # Kernels that are wider than one pixel have a learning rate of their own.
        wide_kernels = [p for p in member.parameters() if p.shape[2:].numel() > 1]
        others = [p for p in member.parameters() if p.shape[2:].numel() <= 1]
        groups = [{"params": others}, {"params": wide_kernels}]
        self._optimiser = torch.optim.AdamW(
            groups, betas=(0.9, 0.99), weight_decay=0.01, fused=True
        )
        is_float16 = run.device.dtype == torch.float16
        self._scaler = torch.amp.GradScaler(run.device.kind, enabled=is_float16)
        is_held_out = run.folds.of_sample == self.fold
        self._training_labels = run.chips.label_sample[~is_held_out]
        self._held_out_labels = run.chips.label_sample[is_held_out]

    def _stateful_parts(self) -> list[Any]:
        return [self._member, self._average.with_state, self._optimiser, self._scaler]

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint must hold for `restore` to go on from this step."""
        return {
            "steps": self.steps,
            "parts": [part.state_dict() for part in self._stateful_parts()],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for part, saved in zip(self._stateful_parts(), state["parts"], strict=True):
            part.load_state_dict(saved)

    def learn(self, steps: int, phase: Phase, deadline: float) -> float:
        """Take this many training steps, and return their mean loss.

        At the deadline, learning stops early, but at least one step is always taken.
        """
        generator = np.random.default_rng([self.run.seed, self.index, self.steps])
        rates = self.architecture.rate, self.architecture.wide_kernel_rate
        losses: list[Tensor] = []
        while len(losses) < steps and (not losses or time.monotonic() < deadline):
            self.steps += 1
            for group, rate in zip(self._optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * phase.rate_factor * min(1, self.steps / _WARM_UP_STEPS)
            losses.append(self._step(self._random_batch(generator, phase.is_turned), generator))
        return float(torch.stack(losses).mean())

    def _step(self, batch: Batch, generator: np.random.Generator) -> Tensor:
        outputs, levels = self._forward(self._member, batch.predictors)
        outputs, labels = self._at_labels(outputs, batch, batch.folds != self.fold, generator)
        sums, counts = self.objective.losses(self._member, outputs, labels, generator.random())
        loss = (sums / counts.clamp(min=1)).mean()
        self._optimiser.zero_grad()
        self._scaler.scale(loss + _activation_penalty(levels)).backward()  # type: ignore[no-untyped-call]
        self._scaler.unscale_(self._optimiser)
        torch.nn.utils.clip_grad_norm_(self._member.parameters(), 1.0, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._average.update()
        return loss.detach()

    @torch.no_grad()
    def validate(self) -> tuple[Floats, Floats]:
        """Return the sum of the loss on held-out labels, and their number, for each target."""
        crops = self.held_out_squares(_VALIDATION_SIDE, _VALIDATION_CROPS)
        batch_losses = []
        for first in range(0, len(crops), _VALIDATION_BATCH_SIZE):
            batch_crops = crops[first : first + _VALIDATION_BATCH_SIZE]
            batch = self.run.chips.batch(batch_crops, _VALIDATION_SIDE)
            outputs = self.outputs(batch.predictors)
            generator = np.random.default_rng(0)  # Every validation draws the same labels.
            outputs, labels = self._at_labels(outputs, batch, batch.folds == self.fold, generator)
            batch_losses.append(self.objective.losses(self.average, outputs, labels))
        sums, counts = (
            torch.stack(parts).sum(0).cpu().numpy() for parts in zip(*batch_losses, strict=True)
        )
        return sums, counts

    def prune(self) -> None:
        """Remove the averaged member's channels that never fire. It cannot learn after that."""
        generator = np.random.default_rng(self.index)
        batches = min(self.steps // _STEPS_PER_PRUNING_BATCH, _MOST_PRUNING_BATCHES)

        def run_on_training_data() -> None:
            for _ in range(batches):
                self.outputs(self._random_batch(generator, is_turned=False).predictors)

        if self.architecture.can_be_pruned and batches >= _FEWEST_PRUNING_BATCHES:
            prune(self.average.network, run_on_training_data)

    def held_out_squares(self, side: int, limit: int) -> list[Crop]:
        """Return up to `limit` squares that hold held-out labels, in random order."""
        labels = self._held_out_labels[: _LABELS_SEARCHED_PER_SQUARE * limit]
        squares = np.c_[
            labels["chip"], labels["row"] // side * side, labels["column"] // side * side
        ]
        _, firsts = np.unique(squares, axis=0, return_index=True)
        return [Crop(*square) for square in squares[np.sort(firsts)[:limit]].tolist()]

    def outputs(self, predictors: Floats) -> Tensor:
        """Return the averaged network's outputs for a batch's predictors, as (pixel, output)."""
        return self._forward(self.average, predictors)[0]

    def _forward(self, member: AnyMember, predictors: Floats) -> tuple[Tensor, list[Tensor]]:
        """Return a member's outputs as (pixel, output), and its coarse levels' activations."""
        inputs = torch.from_numpy(predictors).to(self.run.device.kind).permute(0, 3, 1, 2)
        standardised = member.standardise(inputs).contiguous(memory_format=torch.channels_last)
        with self.run.device.autocast():
            outputs, levels = member.network.levels(standardised)
        return outputs.permute(0, 2, 3, 1).flatten(0, 2), levels

    def _random_batch(self, generator: np.random.Generator, is_turned: bool) -> Batch:
        """Return crops around random training labels, which may be turned and flipped at random."""
        cell = self.run.chips.cell
        side = max(self.architecture.crop_size, _CELLS_PER_CROP * cell)
        crops = self.architecture.batch_size * (self.architecture.crop_size / side) ** 2
        count = max(_FEWEST_CROPS, round(crops * self.run.batch_factor))
        labels = self._training_labels[generator.integers(len(self._training_labels), size=count)]
        # A large label must not be cut by the edge of its crop.
        down, across = generator.integers(cell - 1, side - cell + 1, (2, count))
        turns, flips = generator.integers([[4], [2]], size=(2, count)) * is_turned
        places = np.c_[
            labels["chip"], labels["row"] - down, labels["column"] - across, turns, flips
        ]
        return self.run.chips.batch([Crop(*place) for place in places.tolist()], side)

    def _at_labels(
        self, outputs: Tensor, batch: Batch, wanted: Mask, generator: np.random.Generator
    ) -> tuple[Tensor, Floats]:
        """Return the outputs and the labels at the wanted pixels, shaped for `Objective.losses`."""
        rows = LabelRows.of(batch, wanted, self.run.chips.cell)
        if len(rows) > self.run.labels_per_batch:
            rows = rows.where(generator.random(len(rows)) < self.run.labels_per_batch / len(rows))
        return averaged(outputs, rows).T.contiguous()[None], rows.means(batch.labels)
