"""The core of training, part by part: batches, folds, stopping, averaging and the held-out table."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from in_training import PHASES, TINY, chips_of, run_on
from made import Log, box, close, noise, raster, read, smooth, vector

from terrasigma.engine.backends.tolerance import Compared
from terrasigma.engine.data.batches import Crop
from terrasigma.engine.data.folds import assign
from terrasigma.engine.families.regression.learning import RegressionLearning
from terrasigma.engine.io.rasters.reading import Raster
from terrasigma.engine.io.tags import Layer
from terrasigma.engine.prediction.settings import PredictionSettings
from terrasigma.engine.prediction.task import Order, Task
from terrasigma.engine.prediction.writer import predict_scene
from terrasigma.engine.reports.correlation import correlation_in_words
from terrasigma.engine.statistics.importance import permutation_importance
from terrasigma.engine.training import stopping
from terrasigma.engine.training.averaging import WeightAverage
from terrasigma.engine.training.budget import TimeBudget
from terrasigma.engine.training.checkpoints import Checkpoint
from terrasigma.engine.training.ensemble import train_ensemble
from terrasigma.engine.training.fitting import fit
from terrasigma.engine.training.learner import Learner
from terrasigma.engine.training.progress import Progress
from terrasigma.engine.training.validation import Validator
from terrasigma.models.format.card import Correlation, Target
from terrasigma.models.format.model import as_ensemble, to_file
from terrasigma.models.graphs.tensors import MEANS
from terrasigma.models.networks import unets
from terrasigma.models.networks.member import Member
from terrasigma.models.scaling import Scaling

SIDE = 160


@pytest.fixture
def numbered(tmp_path):
    """One chip. Its two bands are a pixel's row and column, and its label is made of both."""
    places = np.indices((SIDE, SIDE), "float32")
    labels = raster("y.tif", 1000 * places[0] + places[1])
    return chips_of(tmp_path, [raster("a.tif", places)], [labels])


def whole(chips, index=0):
    return chips.batch([Crop(index, 0, 0)], SIDE)


def test_a_batchs_parts_stay_together_when_crops_are_turned(numbered):
    assign(numbered, 5, 0, "y")
    upright = whole(numbered)
    for turns, is_flipped in [(0, False), (1, False), (3, True)]:
        batch = numbered.batch([Crop(0, 150, -7, turns, is_flipped)], 20)
        for name, part in vars(batch).items():
            expected = getattr(upright, name)[0, 140:, :20][:: -1 if is_flipped else 1]
            np.testing.assert_array_equal(part[0], np.rot90(expected, turns))
    close(upright.labels[..., 0], upright.predictors @ [1000, 1])


def test_a_crop_larger_than_its_chip_has_no_labels_in_its_padding(numbered):
    assign(numbered, 5, 0, "y")
    batch = numbered.batch([Crop(0, 0, 0, 1)], SIDE + 8)
    assert batch.is_labelled.sum() == (batch.folds >= 0).sum() == SIDE**2
    assert np.isnan(batch.predictors[~batch.is_labelled]).all()


@pytest.mark.parametrize(("members", "count"), [(1, 5), (7, 7), (30, 10)])
def test_folds_are_even_and_made_of_about_eight_whole_blocks(numbered, members, count):
    folds = assign(numbered, members, 0, "y")
    everything = whole(numbered)
    found, blocks = (
        everything.folds[0],
        folds.blocks_of(everything.units.ravel()).reshape(SIDE, SIDE),
    )
    assert np.bincount(found.ravel()) / SIDE**2 == pytest.approx([1 / count] * count, rel=0.15)
    assert len(np.unique(blocks)) == len(np.unique(100 * blocks + found)) == 8 * count
    # Square blocks of that size would part this share of all neighbours.
    assert (np.diff(blocks) != 0).mean() < 1.5 * math.sqrt(8 * count) / SIDE
    sample = numbered.label_sample
    np.testing.assert_array_equal(folds.of_sample, found[sample["row"], sample["column"]])
    assert [folds.of_member(member) for member in (0, count - 1, count)] == [0, count - 1, 0]


def test_the_seed_sets_the_folds_and_assigning_twice_does_no_harm(numbered):
    found = []
    for seed in (1, 2, 1):
        assign(numbered, 5, seed, "y")
        found.append(whole(numbered).folds)
    np.testing.assert_array_equal(found[0], found[2])
    assert (found[0] != found[1]).mean() > 0.3


def test_a_plot_is_one_unit_in_one_fold_on_all_dates(tmp_path):
    corners = [(x, y) for x in range(0, SIDE, 16) for y in range(0, SIDE, 16)]
    plots = vector("p.gpkg", [box(x, y, x + 13, y + 13) for x, y in corners], v=np.arange(100.0))
    dates = [raster(f"{date}.tif", noise(SIDE, SIDE, seed=date)) for date in (1, 2)]
    chips = chips_of(tmp_path, dates, points=plots)
    assign(chips, 5, 0, "p")
    batch = chips.batch([Crop(0, 0, 0), Crop(1, 0, 0)], SIDE)
    known = batch.is_labelled
    rows = np.c_[batch.labels[known][:, 0], batch.units[known], batch.folds[known]]
    assert known.sum() == 2 * 100 * 13**2
    assert len(np.unique(rows, axis=0)) == len(np.unique(batch.units[known])) == 100


def follow(rule, losses):
    """The rate's factor after each round of 50 steps, and 0 once training should end."""
    factors = []
    for number, loss in enumerate(losses, 1):
        rule.note(50 * number, loss)
        factors.append(0 if rule.reason_to_stop else rule.phase.rate_factor)
    return factors


@pytest.mark.parametrize(
    ("rule", "losses", "factors"),
    [
        ({}, [1] * 7, [1, 1, 1, 0.3, 0.3, 0.3, 0]),
        ({}, [1, 0.9, 0.8, 0.7, 0.6, 0.5], [1] * 6),
        ({}, [1, 1, 1, 0.9, 1, 1, 1], [1] * 6 + [0.3]),  # A gain starts the patience anew.
        ({}, [1, 1, 1, 1, 0.9, 1, 1, 1], [1, 1, 1, 0.3, 0.3, 0.3, 0.3, 0]),
        ({}, [1, 0.9995, 0.999, 0.998], [1, 1, 1, 0.3]),  # These gains are too small.
        ({}, [100, 99.9, 99.8, 99.75], [1, 1, 1, 0.3]),
        ({"is_logarithmic": True}, [100, 99.9, 99.8, 99.75], [1] * 4),
        ({"waiting_since": 200}, [1] * 7, [1] * 6 + [0.3]),
    ],
)
def test_a_phase_ends_at_each_stall_and_training_ends_with_the_last(rule, losses, factors):
    assert follow(stopping.StoppingRule(phases=PHASES, **rule), losses) == factors


def learner_on(run, index=0):
    learning = RegressionLearning(run.chips, [Target()], None, "normal", "crps")
    return Learner(learning.new_member(TINY), index, TINY, learning, run), learning


def test_a_fit_cuts_the_optimisers_rate_and_keeps_the_best_weights(numbered, monkeypatch):
    """The held-out loss is given: it is best at step 50, and never gets better again."""
    run = run_on(numbered)
    (learner, learning), rates, weights = learner_on(run), {}, {}

    def validate():
        rates[learner.steps] = [float(group["lr"]) for group in learner._optimiser.param_groups]
        weights[learner.steps] = learner.average.network.last.weight.clone()
        return np.array([1.0 if learner.steps == 50 else 2.0]), np.ones(1)

    monkeypatch.setattr(learner, "validate", validate)
    monkeypatch.setattr(Learner, "prune", lambda self: None)
    log, checkpoint = Log(), Checkpoint(run, learning, [])
    history = fit(
        [learner], stopping.StoppingRule(phases=PHASES), checkpoint, Progress(math.inf, log)
    )
    checkpoint.remove()
    assert (history.steps[-1], history.best_step) == (350, 50)
    close([rates[25], rates[200], rates[250]], np.outer([25 / 30, 1, 0.3], [6e-3, 1.8e-3]), 1e-9)
    assert torch.equal(learner.average.network.last.weight, weights[50])
    assert not torch.equal(weights[350], weights[50])
    assert "stopped at step 350, because the error on held-out labels stopped falling" in log.text


def test_a_member_learns_from_no_label_of_its_own_fold(numbered, monkeypatch):
    run = run_on(numbered)
    (learner, learning), folds, seen = learner_on(run, 2), whole(numbered).folds[0], []
    losses = learning.losses

    def watched(member, outputs, labels, *rest):
        known = labels[~labels.isnan()].numpy()
        seen.append(set(folds[divmod(known.astype(int), 1000)].tolist()))
        return losses(member, outputs, labels, *rest)

    monkeypatch.setattr(learning, "losses", watched)
    learner.learn(20, PHASES[0], math.inf)
    assert set().union(*seen) == {0, 1, 3, 4}
    seen.clear(), learner.validate()
    assert set().union(*seen) == {2}


def test_the_held_out_table_has_each_label_once_with_its_place_and_its_member(numbered):
    run = run_on(numbered)
    learners = [learner_on(run, index)[0] for index in range(5)]
    validator = Validator(learners, 128)
    table, everything = validator.held_out, whole(numbered)
    assert len(table) == len(np.unique(table.labels)) == len(np.unique(table.unit)) == SIDE**2
    close(table.labels[:, 0], table.place @ [1000, 1])
    np.testing.assert_array_equal(table.fold, everything.folds[0][*table.place.T])
    np.testing.assert_array_equal(table.member, table.fold)
    outputs = [own.outputs(everything.predictors).reshape(SIDE, SIDE, -1) for own in learners]
    close(table.outputs, np.array(outputs)[table.member, *table.place.T], 1e-4)
    shared = validator.shared(2)
    assert 0 < len(shared) < len(table)
    close(shared.outputs_of_all, np.stack(outputs, axis=2)[*shared.place.T], 1e-4)


def test_the_weight_average_forgets_at_the_stated_pace():
    network = torch.nn.Linear(1, 1)
    average, found = WeightAverage(network, memory=0.5), []
    for weight in (6, 12, 4):
        network.weight.data.fill_(weight)
        average.update()
        found.append(float(average.network.weight))
    close(found, [6, 6 + (12 - 6) / 1.5, 10 + (4 - 10) / 2])


def test_importance_is_the_rise_of_the_loss_also_where_that_is_negative():
    groups = {"a": np.array([True, False, False]), "b and c": np.array([False, True, True])}
    found = permutation_importance(groups, lambda replaced: replaced @ [1, 0.1, 0.1] - 2)
    assert found == pytest.approx({"a": 50, "b and c": 10})


def test_a_time_limit_is_shared_out():
    budget = TimeBudget.starting_now(10)
    assert budget.reading_deadline - budget.start == pytest.approx(240)
    assert budget.fitting_deadline(5, has_report=True) - budget.start == pytest.approx(497, abs=0.5)
    assert TimeBudget.starting_now(None).fitting_deadline(5, has_report=True) == math.inf


def test_a_correlation_is_told_in_plain_words():
    found = correlation_in_words(Correlation(0.07, [(0.679, 358), (0.251, 1920)]), "metre")
    assert found.startswith("Errors are correlated over about 400 m, and more weakly up to 2 km.")
    assert "shares 7% of their variance" in found


class OddsMember(Member):
    outputs = (MEANS,)

    def forward(self, predictors):
        return (self.network(self.standardise(predictors)),)


@dataclass
class YesOrNo:
    """A small second family, with the learning and the mapping in one: the chance of a yes."""

    targets = (Target("yes", has_variance=False),)
    loss, is_logarithmic = "cross-entropy", True

    def new_member(self, architecture):
        return OddsMember(architecture.build, Scaling([0, 0], [1, 1]), [], 1)

    def losses(self, member, outputs, labels, shift=0.5):
        is_known = ~labels.T.isnan()
        each = torch.nn.BCEWithLogitsLoss(reduction="none")(outputs[0], labels.T.nan_to_num())
        return (each * is_known).sum(1), is_known.sum(1)

    def calibrate(self, members, held_out, feedback):
        accuracy = float(((held_out.outputs > 0) == held_out.labels).mean())
        return [{"accuracy": accuracy}], accuracy

    def complete(self, card, members, shared):
        return card

    def maker(self, models, name):
        self.outputs = {MEANS: sum(model.card.members for model in models)}
        self.layers = {"chance": Layer("chance", ["yes"], [None])}
        return self

    @staticmethod
    def merge(outputs):
        return {"chance": (1 / (1 + np.exp(-outputs[MEANS]))).mean(axis=0, keepdims=True)}

    @staticmethod
    def tolerance(outputs):
        chance = YesOrNo.merge(outputs)["chance"]
        return Compared(chance, np.full_like(chance, 0.01))

    def check(self, outputs):
        assert np.isfinite(outputs[MEANS]).all()


def test_another_family_and_mixed_architectures_need_no_change_to_the_core(
    tmp_path, steps, large_job
):
    bands = smooth(2, SIDE, SIDE)
    truth = (bands[0] > 0.3).astype("float32")
    run = run_on(chips_of(tmp_path, [raster("a.tif", bands)], [raster("y.tif", truth)]))
    steps(150)
    wider = replace(TINY, name="wider", build=lambda a, b: unets.lean(a, b, (16, 8, 8)), overlap=24)
    trained = train_ensemble(
        YesOrNo(), [TINY, wider], run, TimeBudget.starting_now(None), True, Log()
    )
    assert trained.validation > 0.95
    assert (trained.card.training.architecture, trained.card.overlap) == ("tiny, wider", 24)
    assert trained.band_importance["band 1"] > 100 > 10 * trained.band_importance["band 2"]

    Path("m.onnx").write_bytes(to_file(as_ensemble(trained.members)).SerializeToString())
    with Raster("a.tif") as scene:
        order = Order(PredictionSettings(["m.onnx"], tile_size=64), YesOrNo())
        predict_scene(Task(scene, order), {"chance": Path("chance.tif")}, Log())
    assert ((read("chance.tif") > 0.5) == truth).mean() > 0.95
