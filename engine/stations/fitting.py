"""Fit one post-processing method by CRPS."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ...models.format.station_card import LEAD, STATION
from ...models.networks import heads
from ...models.networks.stations import CorrectionNetwork, Emos, Frame, Method, averaged
from ..training.averaging import WeightAverage

_CHECK_EVERY, _PATIENCE, _MOST_STEPS = 50, 400, 4000
_LEAST_STEPS, _EMOS_STEPS = 300, 400
_AVERAGE_MEMORY = 0.12
_UNKNOWN, _MISSING = 0.1, 0.08
"""The shares of rows that train without their station, and of values that train as missing."""


@dataclass(frozen=True)
class Data:
    x: Tensor
    """Standardised, as (row, feature)."""
    y: Tensor

    def __getitem__(self, rows: object) -> Data:
        return Data(self.x[rows], self.y[rows])  # type: ignore[index]

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True)
class Fitter:
    frame: Frame
    stations: int
    flexible: bool
    scale: float
    """Of the observations; losses are divided by it."""

    def _fresh(self, name: str, features: int) -> Method:
        if name.endswith("emos"):
            return Emos(self.stations if name == "local_emos" else 0)
        head = heads.Quantile() if self.flexible else heads.Normal()
        hidden, runs = (48, 10) if name == "network" else (0, 1)
        return CorrectionNetwork(features, self.stations, head, hidden, runs)

    def crps(self, knots: Tensor, y: Tensor, shift: float = 0.5) -> Tensor:
        """For standard knots as (run, knot, row), and observations as (run, row) or (row,)."""
        return (
            self.frame.head.crps(self.frame.in_units(knots), y.unsqueeze(-2), shift).mean()
            / self.scale
        )

    def fit(
        self, name: str, data: Data, steps: int | None = None, held_out: Data | None = None
    ) -> tuple[Method, int]:
        """For so many steps, or while the `held_out` rows improve. Returns the steps too."""
        is_emos, generator = name.endswith("emos"), torch.Generator().manual_seed(0)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            method = self._fresh(name, data.x.shape[1])
        weight_average = WeightAverage(method, _AVERAGE_MEMORY)
        average = weight_average.network
        rate = 0.02 if is_emos else 0.01 if name == "linear" else 0.004
        optimiser = torch.optim.Adam(method.parameters(), rate, fused=True)
        batch = min(
            len(data),
            4096 if is_emos else 2048 if name == "linear" else max(128, min(1024, len(data) // 40)),
        )
        best, best_step, kept = math.inf, 0, average
        for step in range(1, 1 + (_EMOS_STEPS if is_emos else steps or _MOST_STEPS)):
            drawn = data[torch.randint(len(data), (method.runs, batch), generator=generator)]
            x = drawn.x
            if not is_emos:
                dropped = torch.rand(x.shape, generator=generator) < _MISSING
                dropped[..., : LEAD + 1] = False
                dropped[..., STATION] = torch.rand(x.shape[:2], generator=generator) < _UNKNOWN
                x = x * ~dropped
            shift = float(torch.rand((), generator=generator))
            optimiser.zero_grad()
            knots = method(x)
            on_bound = self.frame.head.bound_score(self.frame.in_units(knots), drawn.y[:, None])
            loss = self.crps(knots, drawn.y, shift) + on_bound.mean() + method.penalty(len(data))
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            weight_average.update()
            if held_out and not is_emos and step >= _LEAST_STEPS and step % _CHECK_EVERY == 0:
                score = float(self.crps(averaged(average, held_out.x), held_out.y))
                if score < best * 0.9995:
                    best, best_step, kept = score, step, copy.deepcopy(average)
                elif step - best_step >= _PATIENCE:
                    break
        return kept, best_step or step
