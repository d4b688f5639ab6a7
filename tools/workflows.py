"""Write the example workflows: `workflows.py FOLDER`. Run it with QGIS's Python."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import headless
from qgis import core
from qgis.PyQt.QtCore import QPointF

Source = core.QgsProcessingModelChildParameterSource
_COLUMN, _ROW = 250, 110


class Ask(NamedTuple):
    """An input of the workflow, like the parameter that it first feeds."""

    name: str
    label: str | None = None
    default: Any = None
    required: bool = False


class From(NamedTuple):
    step: str
    output: str


class Show(NamedTuple):
    """An output of the workflow."""

    label: str


class Workflow:
    def __init__(self, name: str, description: str) -> None:
        self.model = core.QgsProcessingModelAlgorithm(name, "Example workflows", "examples")
        self.model.setHelpContent({"ALG_DESC": description, "SHORT_DESCRIPTION": description})
        self._asked: list[str] = []
        self._steps = 0

    def _ask(self, asked: Ask, like: Any, algorithm: dict[str, Any]) -> None:
        definition = like.clone()
        definition.setName(asked.name)
        definition.setDescription(asked.label or like.description())
        flags = definition.flags() & ~core.Qgis.ProcessingParameterFlag.Advanced
        optional = core.Qgis.ProcessingParameterFlag.Optional
        definition.setFlags(flags & ~optional if asked.required else flags)
        if asked.default is not None:
            definition.setDefaultValue(asked.default)
        if isinstance(definition, core.QgsProcessingParameterField):
            definition.setParentLayerParameterName(algorithm[like.parentLayerParameterName()].name)
        box = core.QgsProcessingModelParameter(asked.name)
        box.setPosition(QPointF(130, 40 + 60 * len(self._asked)))
        self.model.addModelParameter(definition, box)
        self._asked.append(asked.name)

    def ask_like(self, job: str, name: str, asked: Ask) -> None:
        self._ask(asked, _algorithm(job).parameterDefinition(name), {})

    def step(self, job: str, **values: Any) -> None:
        child = core.QgsProcessingModelChildAlgorithm(f"terrasigma:{job}")
        algorithm = _algorithm(job)
        child.setChildId(job)
        child.setDescription(algorithm.displayName())
        top = 60 + _ROW * self._steps
        child.setPosition(QPointF(130 + 1.3 * _COLUMN, top))
        outputs: dict[Any, Any] = {}
        for name, value in values.items():
            if isinstance(value, Show):
                output = core.QgsProcessingModelOutput(value.label, value.label)
                output.setChildOutputName(name)
                output.setChildId(job)
                output.setMandatory(True)
                output.setPosition(QPointF(130 + 2.5 * _COLUMN, top + 36 * len(outputs)))
                outputs[value.label] = output
                continue
            if isinstance(value, Ask) and value.name not in self._asked:
                self._ask(value, algorithm.parameterDefinition(name), values)
            child.addParameterSources(name, [_source(value)])
        child.setModelOutputs(outputs)
        self.model.addChildAlgorithm(child)
        self._steps += 1

    def save(self, path: Path) -> None:
        self.model.setParameterOrder(self._asked)
        self.model.updateDestinationParameters()
        if not self.model.toFile(str(path)):
            sys.exit(f"{path} could not be written.")


def _algorithm(job: str) -> Any:
    registry: Any = core.QgsApplication.processingRegistry()
    return registry.algorithmById(f"terrasigma:{job}")


def _source(value: Any) -> Any:
    if isinstance(value, Ask):
        return Source.fromModelParameter(value.name)
    if isinstance(value, From):
        return Source.fromChildOutput(*value)
    return Source.fromStaticValue(value)


def train_and_predict() -> Workflow:
    flow = Workflow("Train and predict", "Learns from a scene's labels, and maps the whole scene.")
    flow.ask_like("predict", "INPUT", Ask("SCENE"))
    flow.step(
        "train",
        INPUTS=Ask("SCENE"),
        LABELS=Ask("LABELS", required=True),
        MEMBERS=Ask("MEMBERS"),
        MINUTES=Ask("MINUTES"),
        MODEL=Show("Model"),
        REPORT=Show("Training report"),
    )
    flow.step(
        "predict",
        INPUT=Ask("SCENE"),
        MODELS=From("train", "MODEL"),
        MEAN=Show("Mean"),
        SD=Show("Standard deviation"),
    )
    return flow


def members_and_merge() -> Workflow:
    flow = Workflow("Predict members and merge", "Writes each member's layers, and merges those.")
    flow.step("predict", INPUT=Ask("SCENE"), MODELS=Ask("MODELS"), MEMBER_FOLDER=Show("Members"))
    flow.step(
        "merge",
        MEANS=From("predict", "MEMBER_MEANS"),
        VARIANCES=From("predict", "MEMBER_VARIANCES"),
        MEAN=Show("Mean"),
        VARIANCE=Show("Total variance"),
    )
    return flow


def biomass() -> Workflow:
    flow = Workflow(
        "Biomass per district", "From bands and field plots to totals with their errors."
    )
    flow.step("stack", INPUTS=Ask("BANDS", "Bands"))
    flow.step(
        "train",
        INPUTS=From("stack", "OUTPUT"),
        POINTS=Ask("PLOTS", "Field plots", required=True),
        FIELD=Ask("FIELD", "Biomass field", required=True),
        UNITS=Ask("UNITS", default="Mg/ha"),
        MEMBERS=Ask("MEMBERS"),
        MINUTES=Ask("MINUTES"),
        REPORT=Show("Training report"),
    )
    flow.step(
        "predict",
        INPUT=From("stack", "OUTPUT"),
        MODELS=From("train", "MODEL"),
        MEAN=Show("Biomass"),
        SD=Show("Standard deviation"),
    )
    flow.step(
        "zonal",
        MEAN=From("predict", "MEAN"),
        VARIANCE=From("predict", "VARIANCE"),
        ZONES=Ask("DISTRICTS", "Districts"),
        OUTPUT=Show("Totals"),
    )
    return flow


def change() -> Workflow:
    flow = Workflow(
        "Change per district",
        "From two years' images to each district's loss, checked on a sample.",
    )
    flow.ask_like("change", "BEFORE", Ask("BEFORE"))
    flow.ask_like("change", "AFTER", Ask("AFTER"))
    flow.step(
        "train",
        INPUTS=Ask("BEFORE"),
        POINTS=Ask("PLOTS", "Field plots of the earlier date", required=True),
        FIELD=Ask("FIELD", "Biomass field", required=True),
        UNITS=Ask("UNITS", default="Mg/ha"),
        MEMBERS=Ask("MEMBERS"),
        MINUTES=Ask("MINUTES"),
    )
    models = From("train", "MODEL")
    flow.step(
        "change", BEFORE=Ask("BEFORE"), AFTER=Ask("AFTER"), MODELS=models, MEAN=Show("Change")
    )
    flow.step(
        "zonal",
        MEAN=From("change", "MEAN"),
        VARIANCE=From("change", "VARIANCE"),
        ZONES=Ask("DISTRICTS", "Districts"),
        OUTPUT=Show("Totals"),
        REPORT=Show("Report of the totals"),
    )
    flow.step(
        "estimate",
        MAP=From("change", "MEAN"),
        POINTS=Ask("SAMPLE", "Random plots that were measured twice"),
        FIELD=Ask("CHANGE_FIELD", "Field of the change"),
        ZONES=Ask("DISTRICTS"),
        OUTPUT=Show("Estimates"),
        REPORT=Show("Report of the estimates"),
    )
    return flow


def rain() -> Workflow:
    flow = Workflow(
        "Rain from satellite", "Learns rain from radar, and scores it beside another product."
    )
    flow.ask_like("predict", "INPUT", Ask("CHANNELS", "Satellite channels"))
    flow.step(
        "train",
        INPUTS=Ask("CHANNELS"),
        LABELS=Ask("RADAR", "Radar to train on", required=True),
        UNITS="mm/h",
        MEMBERS=Ask("MEMBERS"),
        MINUTES=Ask("MINUTES"),
    )
    flow.step(
        "predict",
        INPUT=Ask("CHANNELS"),
        MODELS=From("train", "MODEL"),
        THRESHOLDS=Ask("THRESHOLDS", "Rain and heavy rain, in mm/h", "0.1, 10", True),
        QUANTILE_LEVELS=", ".join(f"{step / 20:g}" for step in range(1, 20)),
        MEAN=Show("Rain rate"),
        EXCEEDANCE=Show("Probabilities"),
    )
    flow.step(
        "evaluate",
        **{f"{name}S": From("predict", name) for name in ("MEAN", "VARIANCE")},
        **{name: From("predict", name) for name in ("QUANTILES", "EXCEEDANCE")},
        LABELS=Ask("CHECK", "Other radar to score on", required=True),
        BASELINES=Ask("PRODUCTS"),
        SCORES=Show("Scores"),
        REPORT=Show("Verification"),
    )
    return flow


def land_cover() -> Workflow:
    flow = Workflow(
        "Land cover from polygons", "Learns classes from drawn polygons, and maps them."
    )
    flow.ask_like("classpredict", "INPUT", Ask("SCENE"))
    flow.step(
        "classtrain",
        INPUTS=Ask("SCENE"),
        POINTS=Ask("POLYGONS", required=True),
        FIELD=Ask("FIELD", default="class", required=True),
        MEMBERS=Ask("MEMBERS"),
        MINUTES=Ask("MINUTES"),
        MODEL=Show("Model"),
        REPORT=Show("Training report"),
    )
    flow.step(
        "classpredict",
        INPUT=Ask("SCENE"),
        MODELS=From("classtrain", "MODEL"),
        CLASSES=Show("Land cover"),
        CONFIDENCE=Show("Confidence"),
    )
    return flow


def stations() -> Workflow:
    flow = Workflow(
        "Calibrate station forecasts", "Learns from past forecasts, and corrects new ones."
    )
    flow.step(
        "stationtrain",
        INPUT=Ask("PAST", "Past forecasts with observations"),
        OBSERVATION_FIELD=Ask("OBSERVATION_FIELD", default="observation"),
        DATE_FIELD=Ask("DATE_FIELD", default="date"),
        MEMBER_FIELDS=Ask("MEMBER_FIELDS", required=True),
        STATION_FIELD=Ask("STATION_FIELD", default="station"),
        PREDICTOR_FIELDS=Ask("PREDICTOR_FIELDS"),
        MODEL=Show("Model"),
        REPORT=Show("Training report"),
    )
    flow.step(
        "stationpredict",
        INPUT=Ask("NEW", "New forecasts"),
        MODEL=From("stationtrain", "MODEL"),
        THRESHOLDS=Ask("THRESHOLDS"),
        OUTPUT=Show("Corrected forecasts"),
    )
    return flow


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as profile:
        headless.start(Path(profile))
        for make in (
            train_and_predict,
            members_and_merge,
            biomass,
            change,
            land_cover,
            rain,
            stations,
        ):
            make().save(folder / f"{make.__name__}.model3")
