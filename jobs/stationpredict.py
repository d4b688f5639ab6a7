"""The parameters of `stationpredict`, which corrects a table of station forecasts."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .evaluate import JSON
from .job import parameter
from .kinds import HTML, FileInput, Numbers, VectorDestination
from .limits import MAX_LEVELS, MAX_SCORED
from .nodata import TakesNodata
from .predict import LEVELS
from .stationtrain import TABLE


@dataclass(frozen=True)
class StationPredict(TakesNodata):
    id = "stationpredict"
    title = "Correct station forecasts"
    help = (
        "This algorithm gives every row of a forecast table a corrected mean, a standard "
        "deviation, quantiles and probabilities. If the table has observations, the corrected "
        "forecasts are also scored."
    )
    example = (
        "Give today's ensemble forecasts, the model and the threshold 10. For each station, you "
        "get the expected rain and the probability of 10 mm or more."
    )

    input: str = parameter(
        TABLE,
        "Table",
        "Give a table of forecasts with the fields that the model was trained on. It does not need "
        "observations.",
        required=True,
    )
    model: str = parameter(
        FileInput(),
        "Model",
        "Give a model that was made by Learn to correct station forecasts.",
        required=True,
    )
    quantile_levels: tuple[float, ...] = parameter(
        LEVELS,
        "Quantile levels",
        "Give the levels as fractions. Each level adds a field, such as q05 for 0.05 and q97_5 for "
        "0.975.",
        default=(0.05, 0.5, 0.95),
    )
    thresholds: tuple[float, ...] = parameter(
        Numbers(),
        "Thresholds",
        "Each threshold adds a field with the probability of that value or more, such as p_ge_10 "
        "for 10. A threshold of 0 adds p_gt_0, which is the probability of more than 0.",
        default=(),
    )
    nodata: tuple[float, ...] | None = parameter(
        Numbers(),
        "Missing values",
        "These values mean missing in the table, besides those that were given in training. If "
        "this is empty, codes such as -999 are missing where they lie far outside the other values "
        "and the range in training.",
        advanced=True,
    )
    output: str = parameter(
        VectorDestination(),
        "Corrected forecasts",
        "This table has every input row, in the same order, except totals and notes. The added "
        "fields are mean, sd, the quantiles, the probabilities and date_time.",
        required=True,
    )
    scores: str | None = parameter(
        JSON,
        "Scores",
        "If the table has observations, the scores of the corrected and the raw forecasts are "
        "saved to this JSON file.",
    )
    report: str | None = parameter(
        HTML,
        "Report",
        "If the table has observations, this web page shows the scores, with charts.",
    )

    def check(self) -> None:
        if len(self.quantile_levels) > MAX_LEVELS or len(self.thresholds) > MAX_SCORED:
            raise Refusal(
                f"At most {MAX_LEVELS} quantile levels and {MAX_SCORED} thresholds can be given."
            )
