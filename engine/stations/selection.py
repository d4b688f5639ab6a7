"""Compare the methods on later dates, blend and calibrate them there, then fit on all dates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ...jobs.errors import Refusal
from ...models.format.card import Target
from ...models.format.station_card import MEAN, SD, STATION
from ...models.networks.stations import Blend, Frame, Method, averaged
from ...models.scaling import Scaling
from ..data.description import scaling
from ..io.tables.dates import Dates
from ..statistics.calibration import spread_factor
from ..statistics.importance import permutation_importance
from ..statistics.mixtures import Mixture
from ..statistics.scores.forecasts import Forecasts
from ..support.arrays import Floats, Integers, Mask
from ..support.feedback import Feedback
from ..training.devices import member_threads
from .fitting import Data, Fitter

LEAST_ROWS = 50
_PERIODS, _ENOUGH_DAYS = 5, 180
_HELD_OUT_ROWS = 20_000
_LEAST_WIDENING = 1.05
_BLEND_PARTS = 4
_FITS_AT_ONCE = 4


@dataclass(frozen=True)
class Selected:
    model: Blend
    weights: dict[str, float]
    rows: Integers
    """Those that were held out."""
    forecasts: dict[str, Forecasts]
    """For them: by each method, and by the `blend`."""
    importance: dict[str, float]


def _frame(x: Floats, y: Floats, root: bool, target: Target) -> Frame:
    """The ensemble's mean and spread are scaled like the observations, so no correction is zero."""
    features, labels = scaling(x), scaling((np.sqrt(y) if root else y)[:, None])
    varies = np.fmax.reduce(x) > np.fmin.reduce(x)
    centre, scale = np.array(features.centre), np.where(varies, features.scale, np.inf)
    fill = np.zeros(len(centre))
    fill[SD] = centre[SD] / labels.scale[0]
    scale[[MEAN, SD, STATION]] = features.scale[MEAN], labels.scale[0], 1
    centre[[SD, STATION]] = 0
    return Frame(Scaling(centre.tolist(), scale.tolist()), fill.tolist(), labels, root, target)


def _periods(dates: Dates, table: str) -> tuple[Integers, int]:
    """Each row's fifth of the days, from 0 for the latest; and how many days a fifth has."""
    days, index = np.unique(dates.astype("datetime64[D]"), return_inverse=True)
    if len(days) < _PERIODS or len(dates) < LEAST_ROWS:
        raise Refusal(
            f"{table} has {len(dates)} complete rows on {len(days)} days; at least {LEAST_ROWS} rows "
            f"on {_PERIODS} days are needed, so that the latest can be held out."
        )
    return (len(days) - 1 - index) * _PERIODS // len(days), len(days) // _PERIODS


@dataclass(frozen=True)
class _Split:
    training: Data
    held_out: Data
    rows: Integers
    """Those of `held_out`. It has stations that `training` lacks, as unknown ones."""


def _split(data: Data, periods: Integers, period: int) -> _Split:
    """Hold out a period, and a tenth of the stations, to show how much worse unknown ones fare."""
    generator, stations = np.random.default_rng(period), data.x[:, STATION].numpy()
    count = int(stations.max())
    hidden = np.isin(stations, 1 + generator.permutation(count)[: count // 10])
    taught = (periods != period) & ~hidden
    training = data[taught if taught.any() else periods != period]
    rows = generator.permutation(np.flatnonzero(periods == period))[:_HELD_OUT_ROWS]
    held_out = data[rows]
    held_out.x[:, STATION] *= torch.isin(
        held_out.x[:, STATION], torch.unique(training.x[:, STATION])
    )
    return _Split(training, held_out, rows)


def _spreads(blend: Blend, standard: Tensor, data: Data) -> Tensor:
    """The calibration for unknown stations and for known ones, from held-out standard knots."""

    def spread(rows: Tensor) -> float:
        knots, part = standard[..., rows], data[rows]

        def forecast(factor: float) -> Forecasts:
            blend.spreads.fill_(factor)
            return _forecasts(blend.frame, blend.calibrated(knots, part.x), part.y)

        return spread_factor(forecast)

    is_known = data.x[:, STATION] > 0
    if not is_known.any():
        return torch.full((2,), spread(~is_known))
    known, others = spread(is_known), spread(~is_known) if (~is_known).sum() >= LEAST_ROWS else 0
    return torch.tensor([max(others, _LEAST_WIDENING * known), known])


def _weights(fitter: Fitter, knots: dict[str, Tensor], y: Tensor) -> dict[str, float]:
    """Add the method that helps most, a few times over (Caruana et al. 2004)."""
    chosen: list[str] = []

    def loss(names: Sequence[str]) -> float:
        return float(fitter.crps(torch.stack([knots[name] for name in names]).mean(0), y))

    while len(chosen) < _BLEND_PARTS:
        chosen.append(min(knots, key=lambda name: loss([*chosen, name])))
    return {name: count / len(chosen) for name, count in Counter(chosen).items()}


def _forecasts(frame: Frame, knots: Tensor, y: Tensor) -> Forecasts:
    mean, variance = (part[0, 0].numpy() for part in frame.head.moments(knots))
    return Forecasts(
        y.numpy(), mean, variance, Mixture(knots.numpy(), frame.head.low, frame.head.high)
    )


def _importance(
    fitter: Fitter, blend: Blend, held_out: Data, names: Sequence[str]
) -> dict[str, float]:
    """The rise of the CRPS in percent when a feature is shuffled among the rows (Breiman 2001)."""
    data = held_out[:5000]
    shuffled = data.x[torch.randperm(len(data), generator=torch.Generator().manual_seed(0))]

    def loss_with(is_replaced: Mask) -> float:
        x = torch.where(torch.from_numpy(is_replaced), shuffled, data.x)
        return float(fitter.crps(blend.standard(x), data.y))

    used = {name for name, column in zip(names, data.x.T, strict=True) if column.std() > 0}
    return permutation_importance(
        {name: np.array(names) == name for name in sorted(used)}, loss_with
    )


def select(
    methods: Sequence[str],
    names: Sequence[str],
    x: Floats,
    y: Floats,
    dates: Dates,
    frame_of: tuple[bool, bool, Target],
    table: str,
    feedback: Feedback,
) -> Selected:
    """`x` is (row, feature). `frame_of` says: on square roots, flexible, and the target."""
    root, flexible, target = frame_of
    (periods, days), frame = _periods(dates, table), _frame(x, y, root, target)
    fitter = Fitter(frame, int(x[:, STATION].max()), flexible, float(y.std()) or 1.0)
    data = Data(frame.standardise(torch.from_numpy(x)), torch.from_numpy(y).float())
    # A few weeks may all have had the same weather, so then every period helps to calibrate.
    splits = [
        _split(data, periods, period) for period in range(1 if days >= _ENOUGH_DAYS else _PERIODS)
    ]
    training, held_out = splits[0].training, splits[0].held_out
    with member_threads(_FITS_AT_ONCE) as each:
        fits = dict(
            zip(
                methods,
                each(lambda name: fitter.fit(name, training, None, held_out), methods),
                strict=True,
            )
        )
        feedback.progress(0.4)
        knots = {name: averaged(method, held_out.x) for name, (method, _) in fits.items()}
        weights = _weights(fitter, knots, held_out.y)

        def refit(task: tuple[Data, str]) -> Method:
            rows, name = task
            return fitter.fit(name, rows, round(fits[name][1] * len(rows) / len(training)))[0]

        sets = [*(split.training for split in splits[1:]), data]
        fitted = [fits[name][0] for name in weights] + each(refit, product(sets, weights))
    size, shares = len(weights), list(weights.values())
    *trials, model = (
        Blend(frame, fitted[i : i + size], shares) for i in range(0, len(fitted), size)
    )
    standard = [
        trial.standard(split.held_out.x) for trial, split in zip(trials, splits, strict=True)
    ]
    pooled = Data(
        *(torch.cat([getattr(split.held_out, part) for split in splits]) for part in "xy")
    )
    model.spreads.copy_(_spreads(model, torch.cat(standard, 2), pooled))
    forecasts = {
        name: _forecasts(frame, frame.in_units(own), held_out.y) for name, own in knots.items()
    }
    forecasts["blend"] = _forecasts(frame, model.calibrated(standard[0], held_out.x), held_out.y)
    return Selected(
        model, weights, splits[0].rows, forecasts, _importance(fitter, trials[0], held_out, names)
    )
