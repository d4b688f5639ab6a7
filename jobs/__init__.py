"""The jobs that TerraSigma can do: one dataclass for each algorithm.

The QGIS dialogs, the command line, the Python functions and the reference page are all made from
these classes. They use only the standard library, so both QGIS and the engine can import them.
"""

from __future__ import annotations

from .change import Change
from .classevaluate import ClassEvaluate
from .classpredict import ClassPredict
from .classtrain import ClassTrain
from .composite import Composite
from .distill import Distill
from .estimate import Estimate
from .evaluate import Evaluate
from .importmodel import ImportModel
from .job import Job
from .merge import Merge
from .modelinfo import ModelInfo
from .predict import Predict
from .predictlayers import PredictLayers
from .sample import Sample
from .setup import Setup
from .stack import Stack
from .stationpredict import StationPredict
from .stationtrain import StationTrain
from .train import Train
from .uncertaintymap import UncertaintyMap
from .zonal import Zonal

JOBS: dict[str, type[Job]] = {
    job.id: job
    for job in (
        Train,
        Predict,
        PredictLayers,
        Change,
        UncertaintyMap,
        ClassTrain,
        ClassPredict,
        Merge,
        Stack,
        Composite,
        Evaluate,
        ClassEvaluate,
        Zonal,
        Sample,
        Estimate,
        StationTrain,
        StationPredict,
        Distill,
        ImportModel,
        ModelInfo,
        Setup,
    )
}
