"""One member while it learns: its step, its optimiser, and the running average of its weights."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softshrink

from ...models.networks.architectures import Architecture
from ...models.networks.pruning import prune
from ..data.chips import Chips
from ..data.folds import Folds
from ..families.family import AnyMember, DrawsUnevenly, Objective
from ..support.arrays import Floats
from .averaging import WeightAverage
from .crops import Crops, Cutter, PickedLabels
from .devices import Device
from .replaying import PLAIN_STEPS, Replayed
from .sampling import MOST_LABELS, Sampler
from .stopping import Phase

_WARM_UP_STEPS = 30
"""The learning rate rises linearly to its full value over this many steps."""

_AVERAGE_MEMORY = 0.15
"""The average of the weights reaches back over about this share of the steps so far."""

# A channel is pruned only if it never fires in a number of batches, which grows with the steps
# taken. After too short a training, nothing is pruned.
_STEPS_PER_PRUNING_BATCH = 4
_FEWEST_PRUNING_BATCHES, _MOST_PRUNING_BATCHES = 25, 250

_ACTIVATION_CEILING = 12.0
_ACTIVATION_PENALTY = 0.1


@dataclass(frozen=True)
class TrainingRun:
    """What all the members of one training share."""

    chips: Chips
    folds: Folds
    device: Device
    seed: int

    @cached_property
    def cutter(self) -> Cutter:
        return Cutter(self.chips, self.device.kind)


def _activation_penalty(levels: Sequence[Tensor]) -> Tensor | float:
    """Return a penalty on activations above a ceiling, which prepares the weights for int8.

    Without it a few activations grow to hundreds, and int8's 256 steps must span those too.
    """
    # With the axes in the order of memory, the gradients come in that order too, which is faster.
    excesses = [softshrink(level.permute(0, 2, 3, 1), _ACTIVATION_CEILING) for level in levels]
    return _ACTIVATION_PENALTY * sum(own.square().mean(dtype=torch.float32) for own in excesses)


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
        weigh = objective.drawing_weights if isinstance(objective, DrawsUnevenly) else None
        self.sampler = Sampler(run.chips, run.folds, self.fold, architecture, weigh)
        if isinstance(objective, DrawsUnevenly):
            labels = self.sampler.training_values
            objective.allow_for_drawing(
                member, labels, self.sampler.drawn_values(), self.sampler.shape.side
            )
        self._member: AnyMember = member.to(run.device.kind).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._average = WeightAverage(self._member, _AVERAGE_MEMORY)
        self.average = self._average.network
        """The member with its averaged weights. This is what gets validated and saved."""
        # Kernels that are wider than one pixel have a learning rate of their own.
        wide_kernels = [p for p in member.parameters() if p.shape[2:].numel() > 1]
        others = [p for p in member.parameters() if p.shape[2:].numel() <= 1]
        groups = [{"params": others}, {"params": wide_kernels}]
        on_gpu = run.device.kind == "cuda"
        self._optimiser = torch.optim.AdamW(
            groups, betas=(0.9, 0.99), weight_decay=0.01, fused=True, capturable=on_gpu
        )
        is_float16 = run.device.dtype == torch.float16
        self._scaler = torch.amp.GradScaler(run.device.kind, enabled=is_float16)
        self._own_stream = run.device.new_stream()
        self._replayed: Replayed | None = None
        if on_gpu:
            self._replayed = Replayed(self.step if run.cutter.device == "cuda" else self._step_on)

    @property
    def is_slowed_down(self) -> bool:
        """Whether the step runs on a GPU, but could not be recorded there."""
        return bool(self._replayed and not self._replayed.is_recorded and self.steps > PLAIN_STEPS)

    def _stateful_parts(self) -> list[Any]:
        return [self._member, self._average, self._optimiser, self._scaler]

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint must hold for `restore` to go on from this step."""
        return {
            "steps": self.steps,
            "parts": [part.state_dict() for part in self._stateful_parts()],
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a saved state. No step may have been taken yet."""
        self.steps = state["steps"]
        for part, saved in zip(self._stateful_parts(), state["parts"], strict=True):
            part.load_state_dict(saved)

    def plan(self, steps: int, phase: Phase) -> tuple[Tensor, Tensor]:
        """Draw all that is random in the next steps. Return the arguments of `step` for each."""
        generator = np.random.default_rng([self.run.seed, self.index, self.steps])
        crops = [self.sampler.random_crops(generator, phase.is_turned) for _ in range(steps)]
        layouts = self.run.chips.layout(np.concatenate(crops), self.sampler.shape.side)
        warm_up = np.minimum(1, (self.steps + 1 + np.arange(steps)) / _WARM_UP_STEPS)
        rates = self.architecture.rate, self.architecture.wide_kernel_rate
        numbers = np.c_[np.outer(phase.rate_factor * warm_up, rates), generator.random((steps, 2))]
        return (
            torch.unflatten(torch.from_numpy(layouts), 0, (steps, -1)).to(self.run.cutter.device),
            torch.from_numpy(numbers).float().to(self.run.device.kind),
        )

    def learn(self, steps: int, phase: Phase, deadline: float) -> float:
        """Take this many training steps, and return their mean loss.

        At the deadline, learning stops early, but at least one step is always taken.
        """
        step: Callable[[Tensor, Tensor], Tensor] = self._replayed or self.step
        if (replayed := self._replayed) and self.run.cutter.device == "cpu":

            def step(layout: Tensor, numbers: Tensor) -> Tensor:
                return replayed(numbers, *self.run.cutter.cut(layout, self.sampler.shape.side))

        losses: list[Tensor] = []
        with self._own_stream():
            for layout, numbers in zip(*self.plan(steps, phase), strict=True):
                losses.append(step(layout, numbers))
                self.steps += 1
                if time.monotonic() >= deadline:
                    break
            return float(torch.stack(losses).mean())

    def step(self, layout: Tensor, numbers: Tensor) -> Tensor:
        """Take one step on any device, and return its loss. All that varies is in the arguments."""
        return self._step_on(numbers, *self.run.cutter.cut(layout, self.sampler.shape.side))

    def _step_on(self, numbers: Tensor, *parts: Tensor) -> Tensor:
        crops = Crops(*parts)
        *rates, start, shift = numbers.unbind()
        picked = PickedLabels.of(
            crops, crops.folds != self.fold, self.run.chips.cell, self.sampler.label_slots, start
        )
        outputs, levels = self._forward(self._member, crops.predictors)
        sums, counts = self.objective.losses(
            self._member, picked.outputs(outputs), picked.labels(crops), shift
        )
        loss = (sums / counts.clamp(min=1)).mean()
        for group, rate in zip(self._optimiser.param_groups, rates, strict=True):
            group["lr"] = rate.clone()
        self._optimiser.zero_grad()
        self._scaler.scale(loss + _activation_penalty(levels)).backward()  # type: ignore[no-untyped-call]
        self._scaler.unscale_(self._optimiser)
        torch.nn.utils.clip_grad_norm_(self._member.parameters(), 1.0, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._average.update()
        return loss.detach()

    def _cut(self, layout: Any, side: int) -> Crops:
        """Return the crops of a `Chips.layout`, on the device that the member is on."""
        cutter = self.run.cutter
        crops = cutter.cut(torch.from_numpy(layout).to(cutter.device), side)
        return Crops(*(part.to(self.run.device.kind) for part in crops))

    @torch.no_grad()
    def validate(self) -> tuple[Floats, Floats]:
        """Return the sum of the loss on held-out labels, and their number, for each target."""
        outputs, labels = [], []
        with self._own_stream():
            for layout, side in self.sampler.validation_batches:
                crops = self._cut(layout, side)
                is_held_out = crops.folds == self.fold
                picked = PickedLabels.of(crops, is_held_out, self.run.chips.cell, MOST_LABELS, 0.5)
                outputs.append(picked.outputs(self.outputs(crops.predictors)))
                labels.append(picked.labels(crops))
            is_filled = ~torch.cat(labels).isnan().all(dim=1)
            sums, counts = self.objective.losses(
                self.average, torch.cat(outputs, 2)[..., is_filled], torch.cat(labels)[is_filled]
            )
            return sums.cpu().numpy(), counts.cpu().numpy()

    def prune(self) -> None:
        """Remove the averaged member's channels that never fire. It cannot learn after that."""
        generator = np.random.default_rng(self.index)
        batches = min(self.steps // _STEPS_PER_PRUNING_BATCH, _MOST_PRUNING_BATCHES)
        side = self.sampler.shape.side

        def run_on_training_data() -> None:
            for _ in range(batches):
                crops = self.sampler.random_crops(generator, is_turned=False)
                self.outputs(self._cut(self.run.chips.layout(crops, side), side).predictors)

        if self.architecture.can_be_pruned and batches >= _FEWEST_PRUNING_BATCHES:
            prune(self.average.network, run_on_training_data)

    def outputs(self, predictors: Floats | Tensor) -> Tensor:
        """Return the averaged network's outputs for a batch's predictors, as (pixel, output)."""
        return self._forward(self.average, torch.as_tensor(predictors).to(self.run.device.kind))[0]

    def _forward(self, member: AnyMember, predictors: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return a member's outputs as (pixel, output), and its coarse levels' activations."""
        standardised = member.standardise(predictors.permute(0, 3, 1, 2))
        with self.run.device.autocast():
            outputs, levels = member.network.levels(
                standardised.contiguous(memory_format=torch.channels_last)
            )
        return outputs.permute(0, 2, 3, 1).flatten(0, 2), levels
