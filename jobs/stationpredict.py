"""The `stationpredict` job."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .evaluate import JSON
from .job import Job, parameter
from .kinds import HTML, FileInput, Numbers, VectorDestination
from .limits import MAX_LEVELS, MAX_SCORED
from .predict import LEVELS
from .stationtrain import TABLE


@dataclass(frozen=True)
class StationPredict(Job):
    id = "stationpredict"
    title = "Correct station forecasts"
    help = (
        "Gives every row of a forecast table a corrected mean, a standard deviation, quantiles and "
        "probabilities. Where the table has observations, the result is scored too."
    )
    example = (
        "Give today's ensemble forecasts, the model and the threshold 10, and get for each station "
        "the rain to expect and the probability of 10 mm or more."
    )

    input: str = parameter(
        TABLE,
        "Table",
        "Forecasts with the fields that the model was trained on. Observations are not needed.",
        required=True,
    )
    model: str = parameter(FileInput(), "Model", "A model for station tables.", required=True)
    quantile_levels: tuple[float, ...] = parameter(
        LEVELS,
        "Quantile levels",
        "As fractions. Each gives a field: q05 for 0.05, and q97_5 for 0.975.",
        default=(0.05, 0.5, 0.95),
    )
    thresholds: tuple[float, ...] = parameter(
        Numbers(),
        "Thresholds",
        "Each gives a field with the probability of that value or more: p_ge_10 for 10. "
        "0 gives p_gt_0, the probability of more than 0.",
        default=(),
    )
    output: str = parameter(
        VectorDestination(),
        "Corrected forecasts",
        "Every input row, in order, with mean, sd, the quantiles, the probabilities and date_time.",
        required=True,
    )
    scores: str | None = parameter(
        JSON, "Scores", "Of the corrected and the raw forecasts, if there are observations."
    )
    report: str | None = parameter(HTML, "Report", "The same scores, with charts.")

    def check(self) -> None:
        if len(self.quantile_levels) > MAX_LEVELS or len(self.thresholds) > MAX_SCORED:
            raise Refusal(f"At most {MAX_LEVELS} levels and {MAX_SCORED} thresholds can be given.")
