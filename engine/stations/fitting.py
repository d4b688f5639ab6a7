"""Fit one method of correcting station forecasts, by minimising the CRPS.

The CRPS (continuous ranked probability score) is the error of a whole distribution.
`models/networks/stations.py` defines the methods: EMOS (ensemble model output statistics) for all
stations or for each one, a linear network, and a network with a hidden layer. A method may train
several independent copies of itself at once, which are called runs.
"""

from __future__ import annotations

import copy
import math
import threading
from dataclasses import dataclass

import torch
from torch import Tensor

from ...models.format.station_card import LEAD, STATION
from ...models.networks import heads
from ...models.networks.stations import CorrectionNetwork, Emos, Frame, Method, averaged
from ..training.averaging import WeightAverage

_EMOS_STEPS = 400
"""EMOS always trains for this many steps."""

_LEAST_STEPS = 300
"""A network is first scored on the held-out rows after this many steps."""

_CHECK_EVERY = 50
"""A network is scored on the held-out rows at intervals of this many steps."""

_GAIN_FACTOR = 0.9995
"""A held-out score counts as better if it is below the best one times this factor."""

_PATIENCE = 400
"""Training ends when the held-out score has not become better for this many steps."""

_MOST_STEPS = 4000

_AVERAGE_MEMORY = 0.12
"""The average of the weights reaches back over about this share of the steps so far."""

_UNKNOWN_STATION_SHARE = 0.1
"""A network sees this share of the training rows as if their station were unknown."""

_MISSING_VALUE_SHARE = 0.08
"""A network sees this share of the further features' values as if they were missing."""

_HIDDEN_UNITS = 48
_HIDDEN_LAYER_RUNS = 10

_SEEDING = threading.Lock()
"""Fits run in several threads, but PyTorch draws all first weights from one random generator."""


@dataclass(frozen=True)
class Data:
    """The features and the observations of some rows. Indexing selects rows."""

    x: Tensor
    """The standardised features, with the shape (row, feature)."""
    y: Tensor
    """The observations, in their own units."""

    def __getitem__(self, rows: object) -> Data:
        return Data(self.x[rows], self.y[rows])  # type: ignore[index]

    def __len__(self) -> int:
        return len(self.y)


def _is_emos(name: str) -> bool:
    return name.endswith("emos")


def _rate_and_batch_size(name: str, rows: int) -> tuple[float, int]:
    """Return the learning rate and the batch size for a method that trains on this many rows."""
    if _is_emos(name):
        rate, batch_size = 0.02, 4096
    elif name == "linear":
        rate, batch_size = 0.01, 2048
    else:
        rate, batch_size = 0.004, max(128, min(1024, rows // 40))
    return rate, min(rows, batch_size)


def _with_dropout(x: Tensor, generator: torch.Generator) -> Tensor:
    """Return a batch of features in which some stations are unknown and some values are missing.

    Zero stands for both. The ensemble's mean and spread, and the lead time, are always kept.
    """
    dropped = torch.rand(x.shape, generator=generator) < _MISSING_VALUE_SHARE
    dropped[..., : LEAD + 1] = False
    dropped[..., STATION] = torch.rand(x.shape[:2], generator=generator) < _UNKNOWN_STATION_SHARE
    return x * ~dropped


@dataclass(frozen=True)
class Fitter:
    """Fits and scores methods, with the settings that all methods share."""

    frame: Frame
    """The scaling that standardises the features, and brings knots back to their real units."""
    stations: int
    """The number of known stations."""
    flexible: bool
    """Whether the networks predict free quantiles instead of a normal distribution."""
    scale: float
    """The standard deviation of the observations. The CRPS is divided by it."""

    def _untrained(self, name: str, features: int) -> Method:
        if _is_emos(name):
            return Emos(self.stations if name == "local_emos" else 0)
        head = heads.Quantile() if self.flexible else heads.Normal()
        hidden, runs = (_HIDDEN_UNITS, _HIDDEN_LAYER_RUNS) if name == "network" else (0, 1)
        return CorrectionNetwork(features, self.stations, head, hidden, runs)

    def crps(self, knots: Tensor, y: Tensor, shift: float = 0.5) -> Tensor:
        """Return the mean CRPS, divided by `scale`.

        The standardised `knots` have the shape (run, knot, row), and the observations `y` have the
        shape (run, row) or (row,). `shift`, from 0 to 1, moves the quantile levels that are used.
        """
        scores = self.frame.head.crps(self.frame.in_units(knots), y.unsqueeze(-2), shift)
        return scores.mean() / self.scale

    def fit(
        self, name: str, data: Data, steps: int | None = None, held_out: Data | None = None
    ) -> tuple[Method, int]:
        """Train the method called `name`. Return it, with the number of steps that it has had.

        A network trains for the given `steps`, or until its score on the `held_out` rows stops
        improving. EMOS ignores both. The returned weights are a running average over the steps.
        """
        is_emos = _is_emos(name)
        generator = torch.Generator().manual_seed(0)
        with _SEEDING, torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            method = self._untrained(name, data.x.shape[1])
        weight_average = WeightAverage(method, _AVERAGE_MEMORY)
        average = weight_average.network
        rate, batch_size = _rate_and_batch_size(name, len(data))
        optimiser = torch.optim.Adam(method.parameters(), rate, fused=True)
        last_step = _EMOS_STEPS if is_emos else (steps or _MOST_STEPS)
        best_score, best_step, best_method = math.inf, 0, average
        for step in range(1, last_step + 1):
            batch = data[torch.randint(len(data), (method.runs, batch_size), generator=generator)]
            x = batch.x if is_emos else _with_dropout(batch.x, generator)
            shift = float(torch.rand((), generator=generator))
            optimiser.zero_grad()
            knots = method(x)
            on_bound = self.frame.head.bound_score(self.frame.in_units(knots), batch.y[:, None])
            loss = self.crps(knots, batch.y, shift) + on_bound.mean() + method.penalty(len(data))
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            weight_average.update()
            if held_out and not is_emos and step >= _LEAST_STEPS and step % _CHECK_EVERY == 0:
                score = float(self.crps(averaged(average, held_out.x), held_out.y))
                if score < best_score * _GAIN_FACTOR:
                    best_score, best_step, best_method = score, step, copy.deepcopy(average)
                elif step - best_step >= _PATIENCE:
                    break
        return best_method, best_step or step
