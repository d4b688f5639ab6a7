"""The training step: it can be recorded as a CUDA graph, and picks the right labels."""

import contextlib
import math
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from in_training import PHASES, TINY, chips_of, run_on
from made import Log, close, noise, raster, smooth
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from terrasigma.engine.families.regression.learning import RegressionLearning
from terrasigma.engine.support import threads
from terrasigma.engine.training import devices, progress, replaying
from terrasigma.engine.training.crops import Crops, PickedLabels
from terrasigma.engine.training.learner import Learner
from terrasigma.engine.training.stopping import StoppingRule
from terrasigma.models.format.card import Target
from terrasigma.models.networks.architectures import NEAR


class Operations(TorchDispatchMode):
    """Lists what a CUDA graph would fix: each operation, its shapes, and its plain numbers."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not str(function).startswith("profiler"):
            fixed = tree_map(lambda v: tuple(v.shape) if torch.is_tensor(v) else repr(v), args)
            self.seen.append((str(function), fixed))
        return function(*args, **kwargs or {})


def operations_of_two_steps(learner):
    learner.learn(replaying.PLAIN_STEPS, PHASES[0], math.inf)
    lists = []
    for arguments in zip(*learner.plan(2, PHASES[0]), strict=True):
        with Operations() as operations:
            learner.step(*arguments)
        lists.append(operations.seen)
    return lists


def assert_can_be_recorded(learner):
    first, second = operations_of_two_steps(learner)
    assert first == second
    names = {name.split(".")[1] for name, _ in first}
    assert "convolution_backward" in names
    assert not names & {"_local_scalar_dense", "nonzero", "masked_select", "index", "_unique2"}
    # Only the chips themselves come from arrays, and on a GPU they are there already.
    assert sum(name.startswith("aten.lift_fresh") for name, _ in first) == len(Crops._fields)


@pytest.mark.parametrize(
    ("architecture", "cell", "loss"), [(NEAR, 1, "crps"), (TINY, 3, "likelihood")]
)
def test_no_step_depends_on_the_host_or_on_its_labels(tmp_path, architecture, cell, loss):
    bands, labels = smooth(2, 96, 96), smooth(96, 96, seed=1).clip(0)
    bands[1, :40], labels[noise(96, 96) > 0] = np.nan, np.nan
    chips = chips_of(tmp_path, [raster("a.tif", bands)], [raster("y.tif", labels)])
    chips.cell = cell
    run = run_on(chips)
    learning = RegressionLearning(chips, [Target()], None, "auto", loss)
    assert learning.targets[0].low == 0
    assert chips.optional[1]
    assert_can_be_recorded(
        Learner(learning.new_member(architecture), 0, architecture, learning, run)
    )


def crops_with(labels, units=None):
    labels = torch.tensor(labels, dtype=torch.float32)[None, ..., None]
    units = torch.tensor(units or 0).expand(labels.shape[:3])
    return Crops(labels, labels, torch.zeros_like(units), units)


@pytest.mark.parametrize(
    ("count", "start", "expected"),
    [(8, 0.9, [0, 1, 2, 5, 7, 8, np.nan, np.nan]), (3, 0, [0, 2, 7]), (3, 0.9, [1, 5, 8])],
)
def test_slots_hold_every_label_or_evenly_spaced_ones(count, start, expected):
    crops = crops_with([[0, 1, 2], [np.nan, 4, 5], [np.nan, 7, 8]])
    picked = PickedLabels.of(crops, crops.labels[..., 0] != 4, 1, count, start)
    close(picked.labels(crops)[:, 0], expected)


def test_a_large_label_is_one_slot_unless_the_edge_cuts_it():
    units = [[1, 2, 2, 0], [1, 2, 2, 0], [0, 3, 3, 0], [0, 0, 0, 0]]
    crops = crops_with(np.where(units, 10.0 * np.array(units), np.nan), units)
    picked = PickedLabels.of(crops, crops.folds == 0, 2, 3, 0)
    close(picked.labels(crops)[:, 0], [20, 30, np.nan])
    close(picked.outputs(torch.arange(16.0)[:, None])[0, 0, :2], [3.5, 9.5])


def test_sparse_labels_get_crops_of_the_networks_reach(tmp_path):
    labels = np.full((400, 400), np.nan, "float32")
    labels[20::40, 20::40] = noise(10, 10)
    chips = chips_of(tmp_path, [raster("a.tif", smooth(400, 400))], [raster("y.tif", labels)])
    run, learning = run_on(chips), RegressionLearning(chips, [Target()], None, "normal", "crps")
    learner = Learner(learning.new_member(NEAR), 0, NEAR, learning, run)
    batch = chips.batch(learner.sampler.random_crops(np.random.default_rng(0), True), 5)
    assert learner.sampler.shape.side == 5
    assert batch.is_labelled[:, 2, 2].all()
    assert learner.validate()[1] == (run.folds.of_sample == 0).sum()
    far = Learner(learning.new_member(TINY), 0, replace(TINY, reach=None), learning, run)
    assert far.sampler.shape.side == TINY.crop_size


def test_a_step_that_cannot_be_recorded_goes_on_plainly(monkeypatch):
    """Without a GPU, making a CUDA graph fails as a failed recording does."""
    if torch.cuda.is_available():
        pytest.skip("recording works here")
    monkeypatch.setattr(torch, "empty_like", lambda own, device: own.clone())
    step = replaying.Replayed(lambda value: 2 * value)
    assert [float(step(torch.tensor(n))) for n in range(6)] == [0, 2, 4, 6, 8, 10]
    assert not step.is_recorded


@pytest.mark.parametrize(("chosen", "machine", "at_once"), [(1, 8, 1), (2, 8, 2), (2, 2, 5)])
def test_members_take_no_more_cores_than_the_user_allows(monkeypatch, chosen, machine, at_once):
    monkeypatch.setenv("TERRASIGMA_THREADS", str(chosen))
    monkeypatch.setattr(devices, "allowed_cores", lambda: machine)
    meeting = threading.Barrier(5)

    def member(_):
        with contextlib.suppress(threading.BrokenBarrierError):
            meeting.wait(0.3)
        return threading.get_ident(), torch.get_num_threads()

    with devices.member_threads(5) as for_each:
        seen = set(for_each(member, range(5)))
    assert (len(seen), {count for _, count in seen}, threads.cores()) == (at_once, {1}, chosen)


def test_the_time_left_counts_the_fit_that_follows(monkeypatch):
    now, log, rule = [0.0], Log(), StoppingRule()
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    followed = progress.Progress(math.inf, log)
    followed.later_step_seconds = 0.5
    rule.note(100, 1.0)
    now[0] = 20
    followed.report(rule, 1.0)
    steps = rule.expected_steps_left
    seconds = 0.2 * (steps + 60) + 0.5 * (100 + steps)
    assert f"About {round(seconds / 60)} minutes are left" in log.text
    close(log.fractions, [20 / (20 + seconds)])
