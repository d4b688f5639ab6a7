import numpy as np
import pytest
import scoringrules
import torch
from made import close, noise
from scipy import special, stats

from terrasigma.engine.statistics.mixtures import Mixture
from terrasigma.engine.statistics.scores.formulas import crps_normal
from terrasigma.models.errors import ModelError
from terrasigma.models.format.knots import KNOTS, SCORES, interpolation
from terrasigma.models.networks import architectures, heads
from terrasigma.models.networks.export import export

LEVELS = (np.arange(20_000) + 0.5) / 20_000
RAW, LABELS = torch.from_numpy(noise(1, KNOTS, 30)), torch.from_numpy(noise(1, 1, 30, seed=1))
BOUNDS = [(None, None), (0.0, None), (-0.5, 1.0)]


def draws(knots, low=None, high=None):
    """Evenly spread values of each pixel's distribution, as (draw, pixel)."""
    return (interpolation(special.ndtri(LEVELS)) @ knots).clip(low, high)


def test_the_normal_scores_agree_with_scoringrules():
    head, raw = heads.Normal(), RAW[:, :2]
    mean, variance = (part.numpy() for part in head.moments(raw))
    expected = scoringrules.crps_normal(LABELS.numpy(), mean, variance**0.5)
    close(head.crps(raw, LABELS), expected)
    close(crps_normal(mean, variance**0.5, LABELS.numpy()), expected)
    close(head.likelihood(raw, LABELS), -stats.norm.logpdf(LABELS, mean, variance**0.5), 1e-4)


def test_even_knots_are_a_normal_distribution():
    knots = torch.from_numpy(3 + 2 * SCORES).float().view(1, -1, 1).expand(1, -1, 30)
    close([part[0, 0, 0] for part in heads.Knots().moments(knots)], [3, 4])
    close(heads.Knots().likelihood(knots, 5 * LABELS), -stats.norm.logpdf(5 * LABELS, 3, 2))


@pytest.mark.parametrize(("low", "high"), BOUNDS)
def test_the_quantile_head_agrees_with_numerical_integration(low, high):
    head, labels = heads.Quantile(low, high), LABELS.clamp(low or -9 if low is None else low, high)
    values = draws(head.knots(RAW)[0].numpy(), low, high)
    errors = labels[0].numpy() - values
    expected = 2 * np.maximum(LEVELS[:, None] * errors, (LEVELS[:, None] - 1) * errors).mean(0)
    found = np.mean(
        [head.crps(RAW, labels, shift)[0, 0] for shift in np.linspace(0.05, 0.95, 10)], 0
    )
    close(found, expected, 4e-3)
    mean, variance = (part[0, 0].numpy() for part in head.moments(RAW))
    tolerance = 1e-3 if low is None else 0.08
    close(mean, values.mean(0), tolerance)
    close(variance**0.5, values.std(0), tolerance)


def test_the_likelihood_of_a_mass_at_zero_is_its_probability():
    head = heads.Quantile(0.0)
    dry = 1 - Mixture(head.knots(RAW).numpy(), 0.0).exceedance(0)
    close(torch.exp(-head.likelihood(RAW, 0 * LABELS))[0, 0], dry, 1e-4)


@pytest.mark.parametrize(("low", "high"), BOUNDS)
def test_a_mixtures_quantiles_and_exceedance(low, high):
    knots = heads.Quantile().knots(torch.from_numpy(noise(4, KNOTS, 30))).numpy()
    mixture, values = (
        Mixture(knots, low, high),
        np.concatenate([draws(own, low, high) for own in knots]),
    )
    levels = np.array([0.002, 0.05, 0.3, 0.5, 0.95, 0.998])
    for level, found in zip(levels, mixture.quantiles(levels), strict=True):
        slack = 0.04 * min(level, 1 - level)
        assert ((values < found - 1e-5).mean(0) <= level + slack).all()
        assert ((values <= found + 1e-5).mean(0) >= level - slack).all()
    for threshold in (-2, -0.5, 0.3, 1, 3):
        close(mixture.exceedance(threshold), (values >= threshold).mean(0), 1e-3)
    close(mixture.exceedance(0), (values > 0).mean(0), 1e-3)


def test_a_pixels_quantiles_do_not_depend_on_its_neighbours():
    """Members far apart, so that some pixels take many steps."""
    knots = heads.Quantile().knots(torch.from_numpy(noise(2, KNOTS, 300))).numpy()
    knots += 4 * noise(2, 1, 300, seed=2)
    levels = [0.05, 0.5, 0.9]
    alone = np.hstack([Mixture(knots[..., [pixel]]).quantiles(levels) for pixel in range(300)])
    np.testing.assert_array_equal(Mixture(knots).quantiles(levels), alone)
    for level, found in zip(levels, alone, strict=True):
        close(Mixture(knots).below(found), level, 2e-3)


def test_the_architectures_have_their_published_sizes():
    def size(name, bands, outputs):
        return sum(
            p.numel() for p in architectures.ARCHITECTURES[name].build(bands, outputs).parameters()
        )

    assert size("biomass", 14, 2) == 17_250_818
    assert round(size("residual", 13, 3) / 1e6, 1) in (8.1, 8.2, 8.3)
    assert round(size("lean", 14, 2) / 1e6, 2) == 0.15


def test_an_export_that_differs_from_torch_is_not_saved():
    class Baked(torch.nn.Module):
        def forward(self, x):
            return (x * int(x.shape[3]),)

    with pytest.raises(ModelError, match="differs from PyTorch's in mean"):
        export(Baked(), ["mean"], torch.ones(1, 1, 20, 20))
