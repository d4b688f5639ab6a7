"""A Processing algorithm that is made from a job, and run by the engine."""

from __future__ import annotations

import html
import os
from typing import Any, ClassVar

from qgis import core
from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingFeedback,
)
from qgis.PyQt.QtGui import QIcon

from ..jobs.errors import Refusal
from ..jobs.job import Job, Results
from . import client, environment
from .definitions import output_definition, parameter_definition
from .layers import Source, is_temporary
from .processes import Cancelled
from .styling import present
from .text import icon, icon_path, tr
from .values import read_value


class JobAlgorithm(QgsProcessingAlgorithm):
    job: ClassVar[type[Job]]
    group_id: ClassVar[str] = "maps"

    def createInstance(self) -> JobAlgorithm:
        return type(self)()

    def name(self) -> str:
        return self.job.id

    def displayName(self) -> str:
        return tr(self.job.title)

    def groupId(self) -> str:
        return self.group_id

    def group(self) -> str:
        names = {
            "maps": tr("Make maps"),
            "scores": tr("Score and sum"),
            "stations": tr("Station forecasts"),
            "tools": tr("Models and set-up"),
        }
        return names[self.group_id]

    def icon(self) -> QIcon:
        return icon(self.job.id)

    def svgIconPath(self) -> str:
        return icon_path(self.job.id)

    def shortDescription(self) -> str:
        return tr(self.job.help).partition(". ")[0].rstrip(".") + "."

    def shortHelpString(self) -> str:
        text, example = (html.escape(tr(part)) for part in (self.job.help, self.job.example))
        return f"{text}\n<b>{tr('Example')}</b>\n{example}"

    def initAlgorithm(self, configuration: Any = None) -> None:
        for spec in self.job.parameters():
            self.addParameter(parameter_definition(spec))
        for product in self.job.products:
            self.addOutput(output_definition(product))

    def checkParameterValues(self, parameters: Any, context: Any) -> tuple[bool, str]:
        """The job checks its values when it runs, in a workflow too, and says more than QGIS would."""
        return True, ""

    def prepareAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> bool:
        """Layers belong to the main thread, so what is needed of them is taken here."""
        specs = self.job.parameters()
        self._values = {spec.name: read_value(self, spec, parameters, context) for spec in specs}
        return True

    def processAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> Results:
        feedback = feedback or QgsProcessingFeedback()
        try:
            values = {name: self.resolve(name, raw, feedback) for name, raw in self._values.items()}
            results = self.execute(self.job.from_values(values), feedback)
            self.finish(results, parameters, context, feedback)
        except Cancelled:
            feedback.pushInfo(tr("Cancelled."))
            return {}
        except Refusal as refusal:
            provider: Any = self.provider()
            if isinstance(refusal, environment.EngineMissing) and provider is not None:
                provider.engineMissing.emit()
            raise core.QgsProcessingException(str(refusal)) from None  # type: ignore[attr-defined]
        return results

    def resolve(self, name: str, value: Any, feedback: QgsProcessingFeedback) -> Any:
        """The value with each layer as something that the engine can open."""
        if isinstance(value, list):
            return [self.resolve(name, item, feedback) for item in value]
        if not isinstance(value, Source):
            return value
        # The engine guards its inputs, but of an exported layer it sees only the copy.
        for spec in self.job.parameters():
            path = self._values[spec.name] if spec.is_output else None
            both = path and os.path.exists(path) and os.path.exists(value.original)
            if path and both and os.path.samefile(path, value.original):
                raise Refusal(
                    tr("{} is an input of this job; give the output another name.").format(path)
                )
        return value.resolve(feedback)

    def execute(self, job: Job, feedback: QgsProcessingFeedback) -> Results:
        return client.run(job, environment.interpreter(), feedback)

    def finish(
        self,
        results: Results,
        parameters: Any,
        context: QgsProcessingContext,
        feedback: QgsProcessingFeedback,
    ) -> None:
        """Name and style the results that QGIS is going to load."""
        if is_temporary(results.get("MODEL", "")):
            feedback.pushInfo(tr("The model is in a temporary file, which goes when QGIS closes."))
        values = [value if isinstance(value, list) else [value] for value in results.values()]
        for path in context.layersToLoadOnCompletion():
            if any(os.path.abspath(path) in own for own in values):
                present(path, context, feedback)
