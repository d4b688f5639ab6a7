"""Chips, runs and a tiny architecture, for tests of the parts of training."""

import math
from dataclasses import replace

import torch
from made import Log

from terrasigma.engine.data.chips import Chips
from terrasigma.engine.data.cutting import SceneReading
from terrasigma.engine.data.folds import assign
from terrasigma.engine.data.labels.settings import LabelSettings
from terrasigma.engine.data.labels.truth import open_truth
from terrasigma.engine.data.pairing import Located
from terrasigma.engine.io.rasters.pixel_sizes import PixelSize
from terrasigma.engine.io.rasters.reading import Raster
from terrasigma.engine.training import stopping
from terrasigma.engine.training.devices import Device
from terrasigma.engine.training.learner import TrainingRun
from terrasigma.models.networks import unets
from terrasigma.models.networks.architectures import LEAN


def chips_of(folder, scenes, labels=(), points=None):
    located = [Located.of(path) for path in scenes]
    truth = open_truth(LabelSettings(labels, points, ["v"], (), 0.5), located, Log())
    with Raster(scenes[0]) as first:
        reading = SceneReading(first.names, None, first.name, PixelSize.of(first.grid))
    chips = Chips(reading, located, truth, folder)
    chips.read(math.inf, Log())
    return chips


def run_on(chips, seed=0):
    return TrainingRun(chips, assign(chips, 5, seed, "y"), Device("cpu", torch.float32), seed)


PHASES = stopping.Phase(1, True, 0.003), stopping.Phase(0.3, False, 0.003)


TINY = replace(LEAN, name="tiny", build=lambda a, b: unets.lean(a, b, (8, 8)), crop_size=16)
