"""What labels are evidence for: bounds, mistakes, a spread, a verdict and a longer reach."""

import numpy as np
import pytest
from made import Log

from terrasigma.engine.data.bounds import with_bounds
from terrasigma.engine.data.wild_labels import plausible_range
from terrasigma.engine.reports.verdicts import training_verdicts
from terrasigma.engine.statistics.calibration import Calibrator
from terrasigma.engine.statistics.coverage import Evidence
from terrasigma.engine.statistics.mixtures import Mixture
from terrasigma.engine.statistics.scores.forecasts import Forecasts
from terrasigma.engine.training.choice import gain_of
from terrasigma.models.format.card import Band, Card, Target, Training
from terrasigma.models.format.knots import normal_knots

DRAWS = np.random.default_rng(0).normal(size=400)
MILD = 9 + 3 * DRAWS[DRAWS > -2.5]


@pytest.mark.parametrize(
    ("target", "values", "bounds"),
    [
        (Target(), MILD, (None, None)),
        (Target(), MILD.round(), (None, None)),
        (Target(), -MILD, (None, None)),
        (Target(), np.r_[5 * MILD, 100], (None, None)),
        (Target("t2m", "°C"), np.exp(DRAWS), (None, None)),
        (Target("biomass change"), MILD, (None, None)),
        (Target("v", "W/m2"), MILD, (None, None)),
        (Target("v", "m"), MILD, (None, None)),
        (Target("v", "Mg/ha"), MILD - 5, (None, None)),
        (Target("v", "Mg/ha"), MILD, (0, None)),
        (Target("v", "mm h-1"), MILD, (0, None)),
        (Target("v", "%"), MILD, (0, 100)),
        (Target("AGB"), MILD, (0, None)),
        (Target(), np.exp(DRAWS), (0, None)),
        (Target(), (DRAWS + 1).clip(0), (0, None)),
        (Target(), (50 + 40 * DRAWS).clip(0, 100).round(), (0, 100)),
        (Target(), (DRAWS > 0) * 1.0, (0, 1)),
    ],
)
def test_a_bound_needs_evidence(target, values, bounds):
    found = with_bounds(target, "v", values, (None, None), Log())
    assert (found.low, found.high) == bounds


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.lognormal(0, 1.5, 300),
        lambda random: random.gamma(0.4, 8, 300).round(1) * (random.random(300) < 0.3),
        lambda random: random.normal(size=40),
        lambda random: random.poisson(2, 300) * 1.0,
    ],
)
def test_real_tails_are_kept(draw):
    ranges = [plausible_range(draw(np.random.default_rng(seed))) for seed in range(200)]
    assert np.isfinite(ranges).any(axis=1).sum() <= 1


@pytest.mark.parametrize("mistakes", [[12_000], [15_000, 9_000, 11_000], [-14_000]])
def test_a_few_far_labels_are_mistakes(mistakes):
    for seed in range(50):
        values = np.random.default_rng(seed).gamma(4, 35, 300)
        low, high = plausible_range(np.r_[values, mistakes])
        assert low < values.min() < values.max() < high
        assert not any(low <= value <= high for value in mistakes)


def forecasts_of(means, labels):
    ones = np.ones_like(means)
    return Forecasts(labels, means, ones, Mixture(normal_knots(means, ones)[None]))


def test_the_spread_follows_the_level_and_the_side():
    random = np.random.default_rng(0)
    means, errors = random.uniform(0, 10, 20_000), random.normal(size=20_000)
    labels = means + errors * (1 + means / 5) * np.where(errors > 0, 2, 1)
    spread = Calibrator(
        forecasts_of(means, labels), np.arange(20_000) % 40, np.arange(20_000)
    ).fit()
    assert spread.factors == pytest.approx(np.outer([1, 2], 1 + spread.nodes / 5), rel=0.06)


def verdict_for(sd_of_block):
    blocks = np.arange(len(sd_of_block)).repeat(200)
    labels = np.random.default_rng(0).normal(size=len(blocks)) * np.take(sd_of_block, blocks)
    units = np.arange(len(blocks))
    tested = Calibrator(forecasts_of(0 * labels, labels), blocks, units).tested()
    evidence = Evidence.of(tested, blocks, units)
    scores = tested.scores() | {"independent_units": evidence.independent_units}
    scores["coverage_90_low"], scores["coverage_90_high"] = evidence.interval(scores["coverage_90"])
    training = Training("near", "crps", len(labels), 1, [scores])
    return training_verdicts(Card(bands=[Band()], targets=[Target()], training=training))[0], scores


def test_the_verdict_is_scored_on_other_blocks_than_the_spread_was_fitted_to():
    assert "Its error bars hold: 90 %" in verdict_for([3] * 40)[0]
    text, scores = verdict_for([1, 1, 1, 1, 8])
    assert scores["coverage_90"] < 0.87  # A spread that is fitted to all five covers 90 %.
    assert "too few to tell" in text
    assert scores["independent_units"] < 10


def test_the_verdict_can_say_no():
    scores = {"rmse": 1, "r2": 0.5, "independent_units": 300, "coverage_90": 0.8}
    scores["coverage_90_low"], scores["coverage_90_high"] = Evidence(300, 10_000).interval(0.8)
    training = Training("near", "crps", 300, 1, [scores])
    [text] = training_verdicts(Card(bands=[Band()], targets=[Target()], training=training))
    assert "too narrow: 80 % of the labels" in text
    assert "between 75 and 84 %. The labels count as 300 independent units." in text


@pytest.mark.parametrize(
    ("gains", "is_clear"),
    [([0.1, 0.12, 0.08] * 4, True), ([0.9] + [0] * 9, False), ([0.01] * 12, False), ([0.5], False)],
)
def test_a_gain_is_clear_only_if_it_is_large_and_many_blocks_share_it(gains, is_clear):
    ones = np.ones(len(gains))
    assert gain_of(ones, 1 - np.array(gains), ones, False) == (
        pytest.approx(np.mean(gains)),
        is_clear,
    )
