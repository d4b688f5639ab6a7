"""Made-up ground with a known truth, labelled in the awkward ways that people have their labels.

Each function writes a scene `a.tif` and its labels, and returns what is true. The benchmark and the
tests both train on these.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from affine import Affine
from scipy.ndimage import gaussian_filter

import terrasigma

SIDE, CRS = 240, "EPSG:32633"
TRANSFORM = Affine(10, 0, 500_000, 0, -10, 5_000_000)
_Z_90 = 1.645


@dataclass(frozen=True)
class Ground:
    """The truth at every pixel of `a.tif`, and the parameters that give its labels to Train."""

    truth: np.ndarray
    labels: dict[str, Any]


@dataclass(frozen=True)
class Map:
    """A model's layers for `a.tif`, and the truth averaged over the same pixels."""

    truth: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def is_covered(self) -> np.ndarray:
        return np.asarray((self.low <= self.truth) & (self.truth <= self.high))

    def coverage_of_fifths(self) -> tuple[float, float]:
        """Return the coverage in the lowest and in the highest fifth of the map."""
        low, high = np.quantile(self.mean, (0.2, 0.8))
        return self.is_covered[self.mean < low].mean(), self.is_covered[self.mean > high].mean()


def _field(generator: np.random.Generator, width: float) -> np.ndarray:
    """Return noise with a variance of 1, smoothed over about this many pixels."""
    values = gaussian_filter(generator.normal(size=(SIDE, SIDE)), width, mode="wrap")
    return np.asarray((values - values.mean()) / values.std())


def _write(path: str, values: np.ndarray, cell: int = 1) -> str:
    count, height, width = values.shape
    transform = TRANSFORM @ Affine.scale(cell)
    with rasterio.open(path, "w", "GTiff", width, height, count, CRS, transform, "float32") as file:
        file.write(values.astype("float32"))
    return path


def _scene(seed: int) -> tuple[np.random.Generator, np.ndarray]:
    """Write four bands with some texture. Return them, and a signal that depends on three."""
    generator = np.random.default_rng(seed)
    bands = np.array([_field(generator, 4) + 0.3 * _field(generator, 0.5) for _ in range(4)])
    _write("a.tif", 1000 + 200 * bands)
    return generator, 0.8 * bands[0] + 0.6 * np.tanh(2 * bands[1]) + 0.3 * np.abs(bands[2])


def _features(shapes: np.ndarray, values: np.ndarray, path: str = "plots.gpkg") -> dict[str, Any]:
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), [values], ["v"], geometry_type="Unknown", crs=CRS
    )
    return {"points": path, "field": "v"}


def points(rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> dict[str, Any]:
    return _features(shapely.points(*TRANSFORM @ (columns + 0.5, rows + 0.5)), values)


def _squares(rows: np.ndarray, columns: np.ndarray, side: int) -> np.ndarray:
    corners = *TRANSFORM @ (columns, rows), *TRANSFORM @ (columns + side, rows + side)
    return np.asarray(shapely.box(*corners))


def block_means(values: np.ndarray, side: int) -> np.ndarray:
    count = len(values) // side
    return np.asarray(
        values[: count * side, : count * side].reshape(count, side, count, side).mean((1, 3))
    )


def clusters(seed: int) -> Ground:
    """200 plots in five clusters, with errors that are shared over 100 m."""
    generator, signal = _scene(seed)
    truth = 100 + 20 * signal + 10 * _field(generator, 5) + 3 * _field(generator, 0)
    middles = np.array([[40, 40], [40, 200], [120, 120], [200, 40], [200, 200]])
    middles += generator.integers(-15, 16, middles.shape)
    places = middles[:, None] + generator.integers(-12, 13, (5, 40, 2))
    rows, columns = places.reshape(-1, 2).T
    return Ground(truth, points(rows, columns, truth[rows, columns]))


def _rough_truth(seed: int) -> tuple[np.random.Generator, np.ndarray]:
    generator, signal = _scene(seed)
    return generator, 100 + 20 * signal + 4 * _field(generator, 3) + 12 * _field(generator, 0)


def coarse_labels(seed: int) -> Ground:
    """Labels of 80 m on the western half of a scene of 10 m."""
    _, truth = _rough_truth(seed)
    labels = block_means(truth, 8)
    labels[:, len(labels) // 2 :] = np.nan
    return Ground(truth, {"labels": _write("labels.tif", labels[None], 8)})


def large_plots(seed: int) -> Ground:
    """300 plots of 50 m, which do not line up with the map's pixels."""
    generator, truth = _rough_truth(seed)
    rows, columns = np.divmod(generator.choice((SIDE // 8) ** 2, 300, replace=False), SIDE // 8)
    rows, columns = 8 * np.array([rows, columns]) + generator.integers(4, size=(2, 300))
    means = [truth[r : r + 5, c : c + 5].mean() for r, c in zip(rows, columns, strict=True)]
    return Ground(truth, _features(_squares(rows, columns, 5), np.array(means)))


def _scattered(generator: np.random.Generator, is_allowed: np.ndarray, count: int) -> np.ndarray:
    return np.asarray(generator.choice(np.argwhere(is_allowed), count, replace=False).T)


def mistyped_label(seed: int, factor: float = 100) -> Ground:
    """300 plots, of which the first has been multiplied by `factor`."""
    generator, signal = _scene(seed)
    truth = 100 + 20 * signal + 8 * _field(generator, 0)
    rows, columns = _scattered(generator, np.isfinite(truth), 300)
    return Ground(truth, points(rows, columns, truth[rows, columns] * np.r_[factor, np.ones(299)]))


def skewed(seed: int) -> Ground:
    """600 plots of a lognormal target, whose errors grow with its value."""
    generator, signal = _scene(seed)
    truth = np.exp(3 + 0.7 * signal + 0.35 * _field(generator, 0))
    rows, columns = _scattered(generator, np.isfinite(truth), 600)
    return Ground(truth, points(rows, columns, truth[rows, columns]))


def mild_stations(seed: int) -> Ground:
    """Temperatures that were measured only where there was no frost."""
    generator, signal = _scene(seed)
    truth = 5 + 4 * signal + 0.5 * _field(generator, 0)
    rows, columns = _scattered(generator, truth > 0.5, 300)
    return Ground(truth, points(rows, columns, truth[rows, columns]))


def predicted(ground: Ground, model: str) -> Map:
    """Predict `a.tif`, and leave `mean.tif` and `variance.tif` behind."""
    paths = {name: f"{name}.tif" for name in ("mean", "sd", "quantiles", "variance")}
    terrasigma.predict(input="a.tif", models=model, quantile_levels=[0.05, 0.95], **paths)
    layers: list[np.ndarray] = []
    for name in ("mean", "sd", "quantiles"):
        with rasterio.open(paths[name]) as file:
            layers += [*file.read()]
    return Map(block_means(ground.truth, SIDE // len(layers[0])), *layers)


def zone_coverage(ground: Ground, side: int = 20) -> float:
    """Return how often the 90 % interval of a square's mean holds the truth, after `predicted`."""
    rows, columns = np.mgrid[:SIDE:side, :SIDE:side].reshape(2, -1)
    _features(_squares(rows, columns, side), rows, "zones.gpkg")
    terrasigma.zonal(
        mean="mean.tif",
        variance="variance.tif",
        zones="zones.gpkg",
        per="pixel",
        output="sums.gpkg",
    )
    means, sds = pyogrio.raw.read("sums.gpkg", columns=["mean", "mean_sd"])[3]
    return float((np.abs(means - block_means(ground.truth, side).ravel()) <= _Z_90 * sds).mean())
