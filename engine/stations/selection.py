"""Choose and fit the model that corrects station forecasts.

The methods are fitted on the earlier dates, and compared on the latest. The best of them are
blended, and the blend is calibrated on held-out rows. Then its methods are fitted on all dates.

`x` holds features, with the shape (row, feature), and `y` holds observations. The methods predict
knots, which are quantiles at fixed levels (see `models/format/knots.py`).
"""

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
from ..support.names import counted
from ..training.devices import member_threads
from .fitting import Data, Fitter

LEAST_ROWS = 50
"""This many rows are needed to train, and to calibrate unknown stations separately."""

_PERIODS = 5
"""The days are divided into this many periods, with about as many days in each."""

_ENOUGH_DAYS = 180
"""If a period has this many days, the latest period alone is used for calibration."""

_MOST_HELD_OUT_ROWS = 20_000
_MOST_IMPORTANCE_ROWS = 5000

_LEAST_WIDENING = 1.05
"""The spread factor of unknown stations is at least this many times that of known stations."""

_BLEND_PARTS = 4
"""The blend has this many equal parts. One method may fill several of them."""

_FITS_AT_ONCE = 4


@dataclass(frozen=True)
class Selected:
    """The final model, with the held-out results on which it was chosen."""

    model: Blend
    weights: dict[str, float]
    """The weight of each method that is in the blend."""
    rows: Integers
    """The indices of the rows that were held out to compare the methods."""
    forecasts: dict[str, Forecasts]
    """The forecasts for the held-out rows, by method. The calibrated blend's are under "blend"."""
    importance: dict[str, float]
    """By how many percent the CRPS rises when a feature is shuffled, by the feature's name."""


def _frame(x: Floats, y: Floats, root: bool, target: Target) -> Frame:
    """Return the scaling of the features and of the observations, which all methods share.

    Features are standardised, and a missing value counts as the average. A feature that never
    varies becomes zero, unless it is the ensemble's mean or spread. The spread is not centred, and
    is divided by the observations' scale. The station's number stays as it is.

    With `root`, the methods predict the square roots of the observations.
    """
    features = scaling(x)
    labels = scaling((np.sqrt(y) if root else y)[:, None])
    varies = np.fmax.reduce(x) > np.fmin.reduce(x)
    centre = np.array(features.centre)
    scale = np.where(varies, features.scale, np.inf)
    fill = np.zeros(len(centre))
    fill[SD] = centre[SD] / labels.scale[0]
    scale[MEAN] = features.scale[MEAN]
    centre[SD], scale[SD] = 0, labels.scale[0]
    centre[STATION], scale[STATION] = 0, 1
    return Frame(Scaling(centre.tolist(), scale.tolist()), fill.tolist(), labels, root, target)


def _periods(dates: Dates, table: str) -> tuple[Integers, int]:
    """Return each row's period, where 0 is the latest, and the number of days in a period."""
    days, day_of_row = np.unique(dates.astype("datetime64[D]"), return_inverse=True)
    if len(days) < _PERIODS or len(dates) < LEAST_ROWS:
        raise Refusal(
            f"{table} has {counted(len(dates), 'complete row')} on {counted(len(days), 'day')}; "
            f"at least {LEAST_ROWS} rows on {_PERIODS} days are needed, so that the latest days "
            "can be held out to test the model. Add more past forecasts with their observations."
        )
    return (len(days) - 1 - day_of_row) * _PERIODS // len(days), len(days) // _PERIODS


@dataclass(frozen=True)
class _Split:
    """The rows to train on, and the rows of one period that are held out."""

    training: Data
    held_out: Data
    """In these rows, a station that `training` lacks has the number 0, which means unknown."""
    held_out_indices: Integers


def _split(data: Data, periods: Integers, period: int) -> _Split:
    """Hold out one period, and hide a tenth of the stations from training.

    The hidden stations show how much larger the errors are at stations that the model has not seen.
    """
    generator = np.random.default_rng(period)
    stations = data.x[:, STATION].numpy()
    count = int(stations.max())
    is_hidden = np.isin(stations, 1 + generator.permutation(count)[: count // 10])
    is_training = (periods != period) & ~is_hidden
    if not is_training.any():
        is_training = periods != period
    training = data[is_training]
    indices = generator.permutation(np.flatnonzero(periods == period))[:_MOST_HELD_OUT_ROWS]
    held_out = data[indices]
    is_known = torch.isin(held_out.x[:, STATION], torch.unique(training.x[:, STATION]))
    held_out.x[~is_known, STATION] = 0
    return _Split(training, held_out, indices)


def _spread_factors(blend: Blend, standard_knots: Tensor, held_out: Data) -> Tensor:
    """Return the factors that calibrate the spread: for unknown stations, then for known ones.

    `standard_knots` are the standardised knots that were predicted for the held-out rows. The
    search overwrites `blend.spreads`.
    """

    def factor_for(rows: Tensor) -> float:
        knots, data = standard_knots[..., rows], held_out[rows]

        def forecast(factor: float) -> Forecasts:
            blend.spreads.fill_(factor)
            return _forecasts(blend.frame, blend.calibrated(knots, data.x), data.y)

        return spread_factor(forecast)

    is_known = held_out.x[:, STATION] > 0
    if not is_known.any():
        return torch.full((2,), factor_for(~is_known))
    for_known = factor_for(is_known)
    for_unknown = _LEAST_WIDENING * for_known
    if (~is_known).sum() >= LEAST_ROWS:
        for_unknown = max(factor_for(~is_known), for_unknown)
    return torch.tensor([for_unknown, for_known])


def _blend_weights(fitter: Fitter, knots: dict[str, Tensor], y: Tensor) -> dict[str, float]:
    """Return the weight of each method in the blend, given the methods' held-out knots.

    The parts of the blend are chosen one by one. Each goes to the method that gives the lowest CRPS
    together with the parts before it (Caruana et al. 2004).
    """
    chosen: list[str] = []

    def loss(names: Sequence[str]) -> float:
        return float(fitter.crps(torch.stack([knots[name] for name in names]).mean(0), y))

    while len(chosen) < _BLEND_PARTS:
        chosen.append(min(knots, key=lambda name: loss([*chosen, name])))
    return {name: count / len(chosen) for name, count in Counter(chosen).items()}


def _forecasts(frame: Frame, knots: Tensor, y: Tensor) -> Forecasts:
    """Return the forecasts for knots that are in the observations' units."""
    mean, variance = (moment[0, 0].numpy() for moment in frame.head.moments(knots))
    return Forecasts(
        y.numpy(), mean, variance, Mixture(knots.numpy(), frame.head.low, frame.head.high)
    )


def _importance(
    fitter: Fitter, blend: Blend, held_out: Data, names: Sequence[str]
) -> dict[str, float]:
    """Return by how many percent the CRPS rises when a feature is shuffled (Breiman 2001).

    Features with the same name are shuffled together. Features that do not vary are left out.
    """
    data = held_out[:_MOST_IMPORTANCE_ROWS]
    shuffled = data.x[torch.randperm(len(data), generator=torch.Generator().manual_seed(0))]

    def loss_with(is_replaced: Mask) -> float:
        x = torch.where(torch.from_numpy(is_replaced), shuffled, data.x)
        return float(fitter.crps(blend.standard(x), data.y))

    varying = {name for name, column in zip(names, data.x.T, strict=True) if column.std() > 0}
    return permutation_importance(
        {name: np.array(names) == name for name in sorted(varying)}, loss_with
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
    """Compare the `methods`, and return a calibrated blend of the best, fitted on all rows.

    `names` holds the name of each feature, and `table` is what messages call the table. `frame_of`
    holds three settings: whether to work on square roots, whether the networks predict free
    quantiles instead of a normal distribution, and the target.
    """
    root, flexible, target = frame_of
    periods, days_per_period = _periods(dates, table)
    frame = _frame(x, y, root, target)
    fitter = Fitter(frame, int(x[:, STATION].max()), flexible, float(y.std()) or 1.0)
    data = Data(frame.standardise(torch.from_numpy(x)), torch.from_numpy(y).float())
    # A short period may have had one kind of weather. Then every period is held out in turn, and
    # all of them are used for calibration.
    split_count = 1 if days_per_period >= _ENOUGH_DAYS else _PERIODS
    splits = [_split(data, periods, period) for period in range(split_count)]
    training, held_out = splits[0].training, splits[0].held_out

    with member_threads(_FITS_AT_ONCE) as parallel_map:
        results = parallel_map(lambda name: fitter.fit(name, training, None, held_out), methods)
        fits = dict(zip(methods, results, strict=True))
        feedback.progress(0.4)
        knots = {name: averaged(method, held_out.x) for name, (method, _) in fits.items()}
        weights = _blend_weights(fitter, knots, held_out.y)

        def refit(task: tuple[Data, str]) -> Method:
            """Fit a method on other rows, for a number of steps in proportion to those rows."""
            rows, name = task
            _, steps = fits[name]
            method, _ = fitter.fit(name, rows, round(steps * len(rows) / len(training)))
            return method

        further_sets = [*(split.training for split in splits[1:]), data]
        fitted = [fits[name][0] for name in weights]
        fitted += parallel_map(refit, product(further_sets, weights))

    # `fitted` now holds the blend's methods for each split in turn, and last for all the rows.
    *split_blends, model = (
        Blend(frame, fitted[start : start + len(weights)], list(weights.values()))
        for start in range(0, len(fitted), len(weights))
    )
    standard_knots = [
        blend.standard(split.held_out.x) for blend, split in zip(split_blends, splits, strict=True)
    ]
    all_held_out = Data(
        torch.cat([split.held_out.x for split in splits]),
        torch.cat([split.held_out.y for split in splits]),
    )
    model.spreads.copy_(_spread_factors(model, torch.cat(standard_knots, 2), all_held_out))

    forecasts = {name: _forecasts(frame, frame.in_units(knots[name]), held_out.y) for name in knots}
    calibrated = model.calibrated(standard_knots[0], held_out.x)
    forecasts["blend"] = _forecasts(frame, calibrated, held_out.y)
    importance = _importance(fitter, split_blends[0], held_out, names)
    return Selected(model, weights, splits[0].held_out_indices, forecasts, importance)
