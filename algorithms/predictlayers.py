"""The Processing algorithm for the `predictlayers` job.

A layer that cannot be read does not stop the others. Its error is raised after they have been
written. The extra parameter LOAD adds the results to the project.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingContext, QgsProcessingFeedback, QgsProcessingParameterBoolean

from ..jobs.errors import Refusal
from ..jobs.job import Job, Results
from ..jobs.predictlayers import LISTED_LAYERS, PredictLayers
from .base import JobAlgorithm
from .styling import present
from .text import tr


class PredictLayersAlgorithm(JobAlgorithm):
    job = PredictLayers

    def initAlgorithm(self, configuration: Any = None) -> None:
        super().initAlgorithm(configuration)
        load = QgsProcessingParameterBoolean("LOAD", tr("Add the results to the project"), True)
        load.setHelp(tr("When the run has ended, load the maps with their variance or confidence."))
        self.addParameter(load)
        self._refusals: list[str] = []

    def resolve(self, name: str, value: Any, feedback: QgsProcessingFeedback) -> Any:
        """Resolve a value. In INPUTS, skip the layers that are refused, and keep their messages."""
        if name != "INPUTS" or not isinstance(value, list):
            return super().resolve(name, value, feedback)
        self._refusals = []
        sources = []
        for layer in value:
            try:
                sources.append(super().resolve(name, layer, feedback))
            except Refusal as refusal:
                self._refusals.append(str(refusal))
        if self._refusals and not sources:
            raise Refusal(" ".join(self._refusals))
        return sources

    def execute(self, job: Job, feedback: QgsProcessingFeedback) -> Results:
        """Run the job, and then raise the errors of any layers that were skipped."""
        self._scenes = job.values()["INPUTS"]
        try:
            results = super().execute(job, feedback)
        except Refusal as refusal:
            if not self._refusals:
                raise
            raise Refusal(" ".join([*self._refusals, str(refusal)])) from None
        if self._refusals:
            raise Refusal(" ".join([*self._refusals, tr("The other layers were written.")]))
        return results

    def finish(
        self,
        results: Results,
        parameters: Any,
        context: QgsProcessingContext,
        feedback: QgsProcessingFeedback,
    ) -> None:
        """If LOAD is set, add each scene's mean and variance, or classes, to the project."""
        if not (context.project() and self.parameterAsBoolean(parameters, "LOAD", context)):
            return
        for role, result in LISTED_LAYERS.items():
            for scene, path in zip(self._scenes, results[result]):
                # The results are named after the scenes' files, which may all be OUTPUT.tif.
                # So the name of the scene's layer is used where it differs.
                name = self.layer_names.get(scene)
                title = f"{name}_{role}" if name and name != Path(scene).stem else Path(path).stem
                details = QgsProcessingContext.LayerDetails(title, context.project())
                details.forceName = True
                present(path, details, self.layer_names, context, feedback)
