"""Scores against other people's implementations."""

import importlib.util
import json
import re
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import scoringrules
import shapely
from affine import Affine
from made import UTM, logged, noise, not_on_windows, raster, read, refused, smooth, vector
from scipy.stats import norm
from sklearn import metrics

import terrasigma

LEVELS = np.arange(1, 20) / 20


@pytest.fixture(scope="module")
def satrain():
    """Its metrics alone: the rest of the package needs an older numpy."""
    folder = Path(importlib.util.find_spec("satrain").origin).parent
    spec = importlib.util.spec_from_file_location("satrain_metrics", folder / "metrics.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))

    def score(name, predicted, observed, **options):
        metric = getattr(module, name)(**options)
        metric.update(predicted, observed)
        result = metric.compute()
        metric.cleanup()
        return {key: value.data for key, value in result.items()}

    return score


def evaluate(**options):
    terrasigma.evaluate(**options, scores="scores.json")
    return json.loads(Path("scores.json").read_text())


def near(value):
    return pytest.approx(float(value), rel=1e-4, abs=1e-6)


def test_scores_pooled_over_scenes_agree_with_the_oracles(satrain):
    signal = smooth(2, 300, 270)
    observed = np.maximum(3 * signal + noise(2, 300, 270, seed=1), 0)
    mean, sd = np.maximum(2.7 * signal + 0.2, 0.01), 0.5 + np.abs(signal) / 2
    chance = norm.cdf((mean - 2) / sd).astype("float32")
    quality = np.random.default_rng(2).random(signal.shape, "float32")
    observed[0, :9], mean[1, :, :5] = np.nan, np.nan
    layers = {
        "means": mean,
        "variances": sd**2,
        "exceedance": chance,
        "labels": observed,
        "quality": quality,
    }
    places = UTM["transform"], UTM["transform"] @ Affine.translation(1000, 0)
    files = {
        k: [raster(f"{k}{i}.tif", v[i], transform=places[i]) for i in (0, 1)]
        for k, v in layers.items()
    }
    files["variances"].reverse(), files["labels"].reverse()
    [own] = evaluate(**files, thresholds=2)

    kept = (quality >= 0.5) & ~np.isnan(observed + mean)
    y, p, s, chance = (a[kept].astype(float) for a in (observed, mean, sd, chance))
    assert own["count"] == kept.sum()
    for key, name in {
        "bias_percent": "Bias",
        "mae": "MAE",
        "mse": "MSE",
        "smape": "SMAPE",
        "correlation": "CorrelationCoef",
    }.items():
        [expected] = satrain(name, p, y).values()
        assert own[key] == near(expected), key
    assert own["rmse"] == near(metrics.root_mean_squared_error(y, p))
    assert own["r2"] == near(metrics.r2_score(y, p))
    assert (own["crps"], own["crps_from"]) == (
        near(scoringrules.crps_normal(y, p, s).mean()),
        "mean and variance",
    )
    assert own["coverage_90"] == near((np.abs(y - p) <= norm.ppf(0.95) * s).mean())
    assert own["width_90"] == near(2 * norm.ppf(0.95) * s.mean())
    assert own["spread_error_ratio"] == near(np.sqrt((s**2).mean()) / own["rmse"])
    [event] = own["thresholds"]
    for key in ("pod", "far", "hss"):
        assert event[key] == near(satrain(key.upper(), chance >= 0.5, y >= 2)[key]), key
    assert event["average_precision"] == near(metrics.average_precision_score(y >= 2, chance))
    assert event["brier"] == near(metrics.brier_score_loss(y >= 2, chance))


def test_effective_resolution_agrees_with_satrain(satrain):
    """It draws its windows at random, so here only squares that stand apart are labelled."""
    observed = smooth(256, 256, reach=2)
    mean = observed + 0.5 * noise(256, 256, seed=1)
    apart = np.arange(256) % 64 >= 32
    observed[apart], observed[:, apart] = np.nan, np.nan
    [own] = evaluate(means=raster("m.tif", mean), labels=raster("y.tif", observed))
    expected = satrain(
        "SpectralCoherence", mean.astype(float), observed.astype(float), window_size=32, scale=10
    )
    assert own["effective_resolution"] == near(expected["effective_resolution"])
    assert own["effective_resolution_unit"] == "metre"


def test_the_crps_comes_from_enough_quantiles_at_points():
    mean, observed = noise(30, 30), noise(30, 30, seed=1)
    quantiles = (mean + norm.ppf(LEVELS)[:, None, None] * 2).astype("float32")
    rows, columns = np.indices((30, 30)).reshape(2, -1)
    vector(
        "p.gpkg",
        shapely.points(*UTM["transform"] @ (columns + 0.2, rows + 0.9)),
        y=observed.ravel(),
    )
    options = {
        "means": raster("m.tif", mean),
        "variances": raster("v.tif", mean * 0 + 1),
        "points": "p.gpkg",
        "field": "y",
    }
    [own] = evaluate(**options, quantiles=raster("q.tif", quantiles), quantile_levels=LEVELS)
    expected = scoringrules.crps_quantile(
        observed.ravel(), quantiles.reshape(19, -1).T, LEVELS
    ).mean()
    assert (own["crps"], own["crps_from"]) == (near(expected), "quantiles")
    assert own["coverage_90"] == near(
        ((quantiles[0] <= observed) & (observed <= quantiles[-1])).mean()
    )
    [own] = evaluate(
        **options, quantiles=raster("q.tif", quantiles[::9]), quantile_levels=LEVELS[::9]
    )
    assert own["crps_from"] == "mean and variance"
    refused("q.tif does not say what its 3 bands are", "evaluate", **options, quantiles="q.tif")


@not_on_windows("a file's name cannot hold < there")
def test_baselines_are_scored_on_the_same_pixels_with_intervals():
    observed = smooth(200, 200)
    own, worse, equal = (
        observed + f * smooth(200, 200, seed=s) for s, f in ((1, 1), (2, 2), (3, 1))
    )
    worse[:50] = np.nan
    maps = [
        raster(name, a)
        for name, a in (("<i>x<i>.tif", own), ("worse.tif", worse), ("equal.tif", equal))
    ]
    scores = evaluate(
        means=maps[0],
        variances=raster("v.tif", own * 0 + 1),
        baselines=maps[1:],
        labels=raster("y.tif", observed),
        thresholds=1,
        report="r.html",
    )
    assert [(s["map"], s["count"]) for s in scores] == [(name, 150 * 200) for name in maps]
    clear, unclear = (s["differences"]["rmse"] for s in scores[1:])
    assert clear["difference"] == near(scores[0]["rmse"] - scores[1]["rmse"])
    assert clear["low"] < clear["difference"] < clear["high"] < 0
    assert unclear["low"] < 0 < unclear["high"]
    page = Path("r.html").read_text("utf-8")
    assert "&lt;i&gt;x&lt;i&gt;.tif has a lower RMSE than worse.tif" in page
    assert "<i>x" not in page
    assert len(re.findall("data:image/png", page)) == 9


def test_an_undefined_score_is_null_with_its_reason():
    flat = np.zeros((5, 5), "float32")
    [own] = evaluate(
        means=raster("m.tif", flat + 1), labels=raster("y.tif", flat), thresholds=3, report="r.html"
    )
    assert (own["rmse"], own["r2"], own["bias_percent"], own["coverage_90"]) == (
        1,
        None,
        None,
        None,
    )
    assert own["undefined"]["r2"] == "the labels are constant"
    assert own["thresholds"][0]["undefined"]["pod"] == "the event never happens in the labels"
    assert {key for key, value in own.items() if value is None} - {"target"} == set(
        own["undefined"]
    )


def test_layers_that_do_not_fit_are_refused():
    mean, labels = raster("m.tif", noise(9, 9), units=["K"]), raster("y.tif", noise(9, 9))
    refused("no variance can have", "evaluate", means=mean, variances=labels, labels=labels)
    refused(
        "m.tif is in K and the labels in °C",
        "evaluate",
        means=mean,
        labels=raster("c.tif", noise(9, 9), units=["°C"]),
    )
    refused(
        "labels no pixel where the map has a value",
        "evaluate",
        means=mean,
        labels=raster("n.tif", noise(9, 9) * np.nan),
    )


def satrain_pair(stamp, channels, rain):
    """SatRain's layout: rising latitudes, channels last, and a quality index."""
    rain, quality = rain.copy(), np.ones_like(rain)
    rain[:4], quality[:4] = 500, 0.1
    contents = {
        "gmi": {"observations": channels.transpose(1, 2, 0)},
        "target": {"surface_precip": rain, "radar_quality_index": quality},
    }
    for kind, variables in contents.items():
        with netCDF4.Dataset(f"{kind}_{stamp}.nc", "w") as file:
            axes = "latitude", "longitude", "channel"
            for axis, size in zip(axes, (*rain.shape, len(channels)), strict=True):
                file.createDimension(axis, size)
            for axis, start, units in zip(
                axes, (40, -100), ("degrees_north", "degrees_east"), strict=False
            ):
                variable = file.createVariable(axis, "f8", (axis,))
                variable[:], variable.units = (
                    start + 0.036 * np.arange(len(file.dimensions[axis])),
                    units,
                )
            for name, values in variables.items():
                file.createVariable(name, "f4", axes[: values.ndim], fill_value=np.nan)[:] = values[
                    ::-1
                ]


def test_the_precipitation_workflow_on_satrains_layout(cases, steps):
    """The scene's upper and lower half stand for two overpasses of one place."""
    halves = {"20220101000000": 0, "20220102000000": 1}

    def half(part, stamp):
        values = read(cases / "rain" / part / "scene.tif").astype("float32")
        values[values == -99] = np.nan
        return np.split(values[..., : values.shape[-2] // 2 * 2, :], 2, axis=-2)[halves[stamp]]

    for part in ("train", "test"):
        Path(part).mkdir()
        for stamp in halves:
            channels = half("predictors", stamp)
            channels[3, :, ::4], channels[:, :, -3:] = np.nan, np.nan
            satrain_pair(stamp, channels, half(part, stamp))
            Path(f"target_{stamp}.nc").rename(f"{part}/target_{stamp}.nc")
            terrasigma.stack(
                inputs=f"gmi_{stamp}.nc", variables="observations", output=f"gmi_{stamp}.tif"
            )
            np.testing.assert_array_equal(read(f"gmi_{stamp}.tif"), channels)

    def truth(part):
        variables = {"labels": "surface_precip", "quality": "radar_quality_index"}
        return {
            key: [f'NETCDF:"{part}/target_{s}.nc":{name}' for s in halves]
            for key, name in variables.items()
        }

    inputs = [f"gmi_{stamp}.tif" for stamp in halves]
    steps(100)
    logged(
        "train", inputs=inputs, **truth("train"), architecture="residual", members=1, model="m.onnx"
    )
    made = terrasigma.predictlayers(
        inputs=inputs, models="m.onnx", layers="exceedance", thresholds=[0.1, 10], folder="maps"
    )
    [own] = evaluate(
        means=made["MEANS"],
        exceedance=sorted(Path("maps").glob("*exceedance.tif")),
        **truth("test"),
    )
    labelled = np.array([half("test", s) + 0 * half("predictors", s)[0] for s in halves])[
        :, 4:, :-3
    ]
    assert own["count"] == (~np.isnan(labelled)).sum()
    assert own["correlation"] > 0.3
    assert [(e["threshold"], e["probability_from"]) for e in own["thresholds"]] == [
        (0.1, "exceedance"),
        (10, "exceedance"),
    ]
    assert own["thresholds"][0]["average_precision"] > 1.3 * (labelled >= 0.1).sum() / own["count"]
