"""`predictlayers` in Processing: one bad layer does not stop the others, and results can be loaded."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingContext, QgsProcessingFeedback, QgsProcessingParameterBoolean

from ..jobs.errors import Refusal
from ..jobs.job import Job, Results
from ..jobs.predictlayers import PredictLayers
from .base import JobAlgorithm
from .styling import present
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
        self._scenes = job.values()["INPUTS"]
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
        if not (context.project() and self.parameterAsBoolean(parameters, "LOAD", context)):
            return
        for role, paths in (("mean", results["MEANS"]), ("variance", results["VARIANCES"])):
            for scene, path in zip(self._scenes, paths):
                # The files are named after the scenes' files, which may all be OUTPUT.tif.
                name = self.layer_names.get(scene)
                title = f"{name}_{role}" if name and name != Path(scene).stem else Path(path).stem
                details = QgsProcessingContext.LayerDetails(title, context.project())
                details.forceName = True
                context.addLayerToLoadOnCompletion(path, details)
                present(path, self.layer_names, context, feedback)
