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
from .layers import InputLayer, is_temporary, layer_of, legend_from_style
from .messages import with_labels
from .processes import Cancelled
from .styling import present
from .text import icon, icon_path, tr
from .values import engine_destination, read_destination, read_input


class JobAlgorithm(QgsProcessingAlgorithm):
    """The base class of all TerraSigma's algorithms. A subclass sets `job` to its job class.

    A run reads the raw values, turns layers into files, runs the job in the engine, and styles the
    results. A subclass may override `resolve`, `execute` and `finish` to change the last three
    steps.
    """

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
        # The Toolbox sorts the groups by name, so the numbers put them in the order of the work.
        names = {
            "predictors": tr("1. Prepare predictors"),
            "maps": tr("2. Map a quantity"),
            "classes": tr("3. Map classes"),
            "scores": tr("4. Score, sum and estimate"),
            "stations": tr("Station forecasts"),
            "tools": tr("Tools for models, and set-up"),
        }
        return names[self.group_id]

    def icon(self) -> QIcon:
        return icon(self.job.id)

    def svgIconPath(self) -> str:
        return icon_path(self.job.id)

    def shortDescription(self) -> str:
        """Return the first sentence of the help."""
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
        """Accept all values, because the job checks them itself when it runs.

        The job's checks also work inside a workflow, and their messages say more than QGIS's.
        """
        return True, ""

    def prepareAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> bool:
        """Read the inputs. QGIS calls this on the main thread, where layers may be touched."""
        inputs = [spec for spec in self.job.parameters() if not spec.is_output]
        self._inputs = {spec.name: read_input(self, spec, parameters, context) for spec in inputs}
        if (
            self._inputs.get("LEGEND", "") is None
            and self._inputs["POINTS"]
            and self._inputs["FIELD"]
        ):
            field = self._inputs["FIELD"]
            layer = layer_of(self, "POINTS", parameters["POINTS"], context)
            if layer is not None:
                name = field[0] if isinstance(field, list) else field
                self._inputs["LEGEND"] = legend_from_style(layer, str(name))
        return True

    def processAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> Results:
        feedback = feedback or QgsProcessingFeedback()
        self._destinations = {
            spec.name: destination
            for spec in self.job.parameters()
            if spec.is_output and (destination := read_destination(self, spec, parameters, context))
        }
        self.layer_names: dict[str, str] = {}
        """For each source that the engine is given, the name of its layer in the project."""
        try:
            values = {name: self.resolve(name, raw, feedback) for name, raw in self._inputs.items()}
            results = self._execute_what_is_possible(values, context, feedback)
            self.finish(results, parameters, context, feedback)
        except Cancelled:
            feedback.pushInfo(tr("Cancelled."))
            self._take_layers_to_load(context)
            return {}
        except Refusal as refusal:
            # Load nothing, or QGIS would show an older file as if it were the result.
            self._take_layers_to_load(context)
            provider: Any = self.provider()
            if isinstance(refusal, environment.EngineMissing) and provider is not None:
                provider.engineMissing.emit()
            message = with_labels(str(refusal), self.job, self.layer_names.values())
            raise core.QgsProcessingException(message) from None  # type: ignore[attr-defined]
        return results

    def resolve(self, name: str, value: Any, feedback: QgsProcessingFeedback) -> Any:
        """Return a parameter's value, with each layer replaced by a source for the engine."""
        if isinstance(value, list):
            return [self.resolve(name, item, feedback) for item in value]
        if not isinstance(value, InputLayer):
            return value
        # The engine refuses to overwrite its inputs. But when a layer is exported, the engine
        # sees only the copy, so the original must be protected here.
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
        """Run the job. If a suggested output cannot be made, run the job again without it.

        That is done only if the output is as a new dialog has it: a temporary file that will be
        loaded. In any other case the user has asked for the output, and gets the error.
        """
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
            others = {name: other for name, other in self._destinations.items() if other != path}
            return self.execute(self.job.from_values({**values, **others}), feedback)

    def execute(self, job: Job, feedback: QgsProcessingFeedback) -> Results:
        """Run a job in the engine, and return its results."""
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
            feedback.pushInfo(
                tr("The model is in a temporary file, which is deleted when QGIS closes.")
            )
        # A result is loaded by the source that the engine returned, since that includes the name
        # of the layer in a GeoPackage.
        for name, details in self._take_layers_to_load(context).items():
            if name in results:
                present(results[name], details, self.layer_names, context, feedback)

    def _take_layers_to_load(self, context: QgsProcessingContext) -> dict[str, Any]:
        """Take this job's outputs off the list of layers that QGIS is going to load.

        Return the details of each, by the name of its parameter. The outputs of a workflow's other
        steps stay on the list.
        """
        parameter_names = {destination: name for name, destination in self._destinations.items()}
        of_this_job: dict[str, Any] = {}
        of_other_steps: dict[Any, Any] = {}
        for destination, details in context.layersToLoadOnCompletion().items():
            if name := parameter_names.get(engine_destination(destination)):
                of_this_job[name] = details
            else:
                of_other_steps[destination] = details
        context.setLayersToLoadOnCompletion(of_other_steps)
        return of_this_job
