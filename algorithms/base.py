"""A Processing algorithm that is made from a job, and run by the engine."""

from __future__ import annotations

import html
from typing import Any, ClassVar

from qgis import core
from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingFeedback,
)
from qgis.PyQt.QtGui import QIcon

from ..jobs.errors import ImpossibleOutput, Refusal
from ..jobs.job import Job, Results
from . import client, environment
from .definitions import output_definition, parameter_definition
from .layers import InputLayer, is_temporary
from .messages import with_labels
from .processes import Cancelled
from .styling import present
from .text import icon, icon_path, tr
from .values import engine_destination, read_destination, read_input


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
        for extra in self.job.extra_results:
            self.addOutput(output_definition(extra))

    def checkParameterValues(self, parameters: Any, context: Any) -> tuple[bool, str]:
        """The job checks its values when it runs, in a workflow too, and says more than QGIS would."""
        return True, ""

    def prepareAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> bool:
        """Layers belong to the main thread, so what is needed of them is taken here."""
        inputs = [spec for spec in self.job.parameters() if not spec.is_output]
        self._inputs = {spec.name: read_input(self, spec, parameters, context) for spec in inputs}
        return True

    def processAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> Results:
        feedback = feedback or QgsProcessingFeedback()
        self._destinations = {
            spec.name: destination
            for spec in self.job.parameters()
            if spec.is_output and (destination := read_destination(self, spec, parameters, context))
        }
        self.layer_names: dict[str, str] = {}
        """The name in the project of each source that the engine is given."""
        try:
            values = {name: self.resolve(name, raw, feedback) for name, raw in self._inputs.items()}
            results = self._execute_what_is_possible(values, context, feedback)
            self.finish(results, parameters, context, feedback)
        except Cancelled:
            feedback.pushInfo(tr("Cancelled."))
            self._load_only({}, context)
            return {}
        except Refusal as refusal:
            self._load_only({}, context)  # QGIS would show an older file as if it were the result.
            provider: Any = self.provider()
            if isinstance(refusal, environment.EngineMissing) and provider is not None:
                provider.engineMissing.emit()
            message = with_labels(str(refusal), self.job, self.layer_names.values())
            raise core.QgsProcessingException(message) from None  # type: ignore[attr-defined]
        return results

    def resolve(self, name: str, value: Any, feedback: QgsProcessingFeedback) -> Any:
        """The value with each layer as something that the engine can open."""
        if isinstance(value, list):
            return [self.resolve(name, item, feedback) for item in value]
        if not isinstance(value, InputLayer):
            return value
        # The engine guards its inputs, but of an exported layer it sees only the copy.
        for destination in self._destinations.values():
            if value.is_replaced_by(destination):
                message = tr("{} is an input of this job; give the output another name.")
                raise Refusal(message.format(destination))
        source = value.resolve(feedback)
        self.layer_names[source] = value.name
        return source

    def _execute_what_is_possible(
        self, values: dict[str, Any], context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Results:
        """A layer that the dialog switched on by itself is left out if it cannot be made."""
        try:
            return self.execute(self.job.from_values({**values, **self._destinations}), feedback)
        except ImpossibleOutput as impossible:
            suggested = {spec.name: spec for spec in self.job.parameters() if spec.suggested}
            path = self._destinations.get(impossible.name, "")
            is_shown = path in map(engine_destination, context.layersToLoadOnCompletion())
            if not (impossible.name in suggested and is_temporary(path) and is_shown):
                raise
            label = tr(suggested[impossible.name].label).lower()
            feedback.pushWarning(tr("There is no {}, because {}.").format(label, impossible.cause))
            others = {name: own for name, own in self._destinations.items() if own != path}
            return self.execute(self.job.from_values({**values, **others}), feedback)

    def execute(self, job: Job, feedback: QgsProcessingFeedback) -> Results:
        return client.run(job, environment.interpreter(), feedback, self.layer_names)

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
        for source in self._load_only(results, context):
            present(source, self.layer_names, context, feedback)

    def _load_only(self, results: Results, context: QgsProcessingContext) -> list[str]:
        """Make QGIS load only those of this job's outputs that were made, and return them.

        Each is loaded as the engine names it, which tells a GeoPackage's layers apart.
        """
        names = {destination: name for name, destination in self._destinations.items()}
        own: dict[Any, Any] = {}
        of_other_steps: dict[Any, Any] = {}
        for destination, details in context.layersToLoadOnCompletion().items():
            name = names.get(engine_destination(destination))
            if name is None:
                of_other_steps[destination] = details
            elif name in results:
                own[results[name]] = details
        context.setLayersToLoadOnCompletion({**of_other_steps, **own})
        return list(own)
