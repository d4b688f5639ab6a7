"""`predictlayers` in Processing: one bad layer does not stop the others, and results can be loaded."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingContext, QgsProcessingFeedback, QgsProcessingParameterBoolean

from ..jobs.errors import Refusal
from ..jobs.job import Job, Results
from ..jobs.predictlayers import PredictLayers
from .base import JobAlgorithm
from .text import tr


class PredictLayersAlgorithm(JobAlgorithm):
    job = PredictLayers

    def initAlgorithm(self, configuration: Any = None) -> None:
        super().initAlgorithm(configuration)
        load = QgsProcessingParameterBoolean("LOAD", tr("Add the results to the project"), True)
        load.setHelp(tr("Load the mean and variance layers when the run has ended."))
        self.addParameter(load)
        self._refused: list[str] = []

    def resolve(self, name: str, value: Any, feedback: QgsProcessingFeedback) -> Any:
        if name != "INPUTS" or not isinstance(value, list):
            return super().resolve(name, value, feedback)
        self._refused, good = [], []
        for layer in value:
            try:
                good.append(super().resolve(name, layer, feedback))
            except Refusal as refusal:
                self._refused.append(str(refusal))
        if self._refused and not good:
            raise Refusal(" ".join(self._refused))
        return good

    def execute(self, job: Job, feedback: QgsProcessingFeedback) -> Results:
        try:
            results = super().execute(job, feedback)
        except Refusal as refusal:
            raise type(refusal)(" ".join([*self._refused, str(refusal)])) from None
        if self._refused:
            raise Refusal(" ".join([*self._refused, tr("The other layers were written.")]))
        return results

    def finish(
        self,
        results: Results,
        parameters: Any,
        context: QgsProcessingContext,
        feedback: QgsProcessingFeedback,
    ) -> None:
        if context.project() and self.parameterAsBoolean(parameters, "LOAD", context):
            for path in results["MEANS"] + results["VARIANCES"]:
                details = QgsProcessingContext.LayerDetails(Path(path).stem, context.project())
                details.forceName = True
                context.addLayerToLoadOnCompletion(path, details)
        super().finish(results, parameters, context, feedback)
