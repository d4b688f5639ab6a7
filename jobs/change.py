"""The parameters of `change`, which maps the difference between two dates with its uncertainty."""

from __future__ import annotations

from dataclasses import dataclass

from .job import Job, parameter
from .kinds import Number, RasterDestination, RasterInput
from .predict import PredictionOptions, applicability_parameter


@dataclass(frozen=True)
class _Dates(Job):
    """The two scenes. They are in a base class so that the dialog lists them before the models."""

    before: str = parameter(
        RasterInput(),
        "Predictors before",
        "Give the predictors of the earlier date.",
        required=True,
    )
    after: str = parameter(
        RasterInput(),
        "Predictors after",
        "Give the predictors of the later date. The results have this raster's grid.",
        required=True,
    )


@dataclass(frozen=True)
class Change(PredictionOptions, _Dates):
    id = "change"
    title = "Map change"
    help = (
        "This algorithm predicts two dates with one ensemble, and maps their difference with its "
        "own error bar. A model's errors at one place partly persist between dates, and that part "
        "cancels. How much persists is known if the model was trained on two dates of the same "
        "ground. Otherwise none is assumed to, which is on the safe side."
    )
    example = (
        "Give Sentinel-2 composites of 2020 and 2025 and a model of biomass. Sum over polygons then "
        "says that a district lost 12,000 ± 3,000 Mg."
    )

    least_loss: float = parameter(
        Number(0),
        "Least loss",
        "The probability of a loss is that of a fall by more than this, in the map's units.",
        default=0.0,
    )
    mean: str = parameter(
        RasterDestination(),
        "Change",
        "This is the later value minus the earlier one, so a loss is negative.",
        required=True,
    )
    variance: str | None = parameter(
        RasterDestination(),
        "Variance of the change",
        "This is the total variance of the change, which Sum over polygons needs.",
        suggested=True,
    )
    sd: str | None = parameter(
        RasterDestination(),
        "Standard deviation of the change",
        "This is the error bar of the change.",
    )
    loss_probability: str | None = parameter(
        RasterDestination(),
        "Probability of a loss",
        "This is the probability, from 0 to 1, that the value has fallen by more than the least loss.",
    )
    applicability: str | None = applicability_parameter()
