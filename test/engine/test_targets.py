"""Target variables are matched by their names, never silently by their order."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from made import (
    UTM,
    box,
    card,
    close,
    graph,
    identity,
    logged,
    noise,
    predict,
    raster,
    read,
    refused,
    rows,
    smooth,
    vector,
)

import terrasigma

SIDE = 24
HEIGHT, BIOMASS = 20 + smooth(SIDE, SIDE), 200 + 10 * smooth(SIDE, SIDE, seed=1)
ONES = np.ones_like(HEIGHT)


def model(path, *names):
    """Returns its bands as the means, and a hundredth of them as the variances."""
    shape = f"float[N,{len(names)},H,W]"
    body = "mean = Identity(x) variance = Mul(x, k)"
    graph("plain.onnx", f"({shape} x) => ({shape} mean, {shape} variance)", body, k=0.01)
    return terrasigma.importmodel(input="plain.onnx", target_names=names, model=path)["MODEL"]


def layers(prefix, **bands):
    """TerraSigma's own layers of these targets."""
    paths = {
        role: f"{prefix}_{role}.tif" for role in ("mean", "variance", "quantiles", "exceedance")
    }
    scene = raster("scene.tif", [HEIGHT, BIOMASS])
    options = {"bands": list(bands.values()), "thresholds": [100], **paths}
    terrasigma.predict(input=scene, models=model(f"{prefix}.onnx", *bands), **options)
    return paths


def plots(**fields):
    rows, columns = np.indices((SIDE, SIDE)).reshape(2, -1)
    points = shapely.points(*UTM["transform"] @ (columns + 0.5, rows + 0.5))
    return vector("plots.gpkg", points, **{name: values.ravel() for name, values in fields.items()})


def evaluate(**options):
    terrasigma.evaluate(**options, scores="scores.json")
    return json.loads(Path("scores.json").read_text())


def biases(**options):
    return [(scores["target"], round(scores["bias"], 3)) for scores in evaluate(**options)]


@pytest.mark.parametrize("field", [["biomass", "height"], ["biomass"], ["AGB", "CanopyHeight"]])
def test_each_field_is_scored_against_its_own_bands(field):
    own, turned = layers("a", height=1, biomass=2), layers("b", biomass=2, height=1)
    points = plots(height=HEIGHT - 1, CanopyHeight=HEIGHT - 1, biomass=BIOMASS - 2, AGB=BIOMASS - 2)
    other = raster("other.tif", [BIOMASS + 5, HEIGHT + 5], names=["agbd", "chm"])
    for spread in (own, turned):
        scores = evaluate(
            means=own["mean"],
            variances=spread["variance"],
            quantiles=spread["quantiles"],
            exceedance=spread["exceedance"],
            baselines=other,
            points=points,
            field=field,
        )
        close(
            [entry["bias"] for entry in scores], [2, 1][: len(field)] + [7, 6][: len(field)], 1e-4
        )
        close(scores[0]["spread_error_ratio"], np.sqrt(BIOMASS.mean() / 100) / 2, 1e-3)
        close(scores[0]["width_90"], 3.29 * np.sqrt(BIOMASS / 100).mean(), 1e-2)
        assert scores[0]["thresholds"][0]["brier"] == 0


def test_label_rasters_are_matched_by_their_bands_units_or_file_names():
    mean = raster("m.tif", [HEIGHT, BIOMASS], names=["height", "biomass"], units=["m", "Mg/ha"])
    both = raster("y.tif", [BIOMASS - 2, HEIGHT - 1], names=["biomass", "height"])
    assert biases(means=mean, labels=both) == [("biomass", 2), ("height", 1)]
    assert biases(means=layers("a", height=1)["mean"], labels=both) == [("height", 1)]
    assert biases(means=mean, labels=raster("biomass.tif", BIOMASS - 2)) == [("biomass", 2)]
    assert biases(means=mean, labels=raster("biomass_north.tif", BIOMASS - 2)) == [(None, 2)]
    assert biases(means=mean, labels=raster("y.tif", BIOMASS - 2, units=["Mg/ha"])) == [(None, 2)]


def test_quantiles_from_elsewhere_are_matched_by_name():
    mean = raster("m.tif", [HEIGHT, BIOMASS], names=["height", "biomass"])
    names = ["biomass_q05", "height_q05", "biomass_q95", "height_q95"]
    quantiles = raster("q.tif", [BIOMASS - 9, HEIGHT - 2, BIOMASS + 9, HEIGHT + 2], names=names)
    options = {"quantiles": quantiles, "quantile_levels": [0.05, 0.95]}
    scores = evaluate(means=mean, labels=mean, **options)
    close([entry["width_90"] for entry in scores], [4, 18])


def test_one_band_and_bands_without_names_need_no_match():
    points = plots(biomass=BIOMASS - 2, height=HEIGHT - 1)
    for name in ("agb", "prediction", "rf", None):
        mean = raster("m.tif", BIOMASS, names=[name])
        assert biases(means=mean, points=points, field="biomass") == [("biomass", 2)]
    for names in (None, ["Band 1", "Band 2"]):
        mean = raster("m.tif", [BIOMASS, HEIGHT], names=names)
        found = biases(means=mean, points=points, field=["biomass", "height"])
        assert found == [("biomass", 2), ("height", 1)]


def test_a_further_band_is_scored_only_by_its_name():
    tags = {"TERRASIGMA_ROLE": "mean"}
    mean = raster("m.tif", [HEIGHT, ONES], names=["1 mean", "p rain mean"], tags=tags)
    points = plots(rain=HEIGHT - 1, p_rain=ONES - 0.5)
    assert biases(means=mean, points=points, field="rain") == [("rain", 1)]
    assert biases(means=mean, points=points, field="p_rain") == [("p_rain", 0.5)]


def test_an_unclear_or_a_wrong_target_is_refused():
    both, height = layers("a", height=1, biomass=2), layers("b", height=1)
    points = plots(biomass=BIOMASS, u=HEIGHT, w=BIOMASS)
    message = r"a_mean.tif has 2 bands \(height, biomass\) and"
    refused(message, "evaluate", means=both["mean"], points=points, field="u")
    refused(message, "evaluate", means=both["mean"], points=points, field=["u", "w"])
    refused(message, "evaluate", means=both["mean"], labels=raster("y.tif", BIOMASS))
    options = {"points": points, "field": "biomass"}
    refused(r"b_mean.tif has 1 band \(height\)", "evaluate", means=height["mean"], **options)
    options["means"] = both["mean"]
    refused("b_variance.tif has 1 band", "evaluate", variances=height["variance"], **options)
    refused("b_mean.tif has 1 band", "evaluate", baselines=height["mean"], **options)


def test_zonal_takes_the_labels_and_the_variance_of_its_band():
    mean = raster("m.tif", [HEIGHT, BIOMASS], names=["height", "biomass"])
    options = {"zones": vector("z.gpkg", [box(0, 0, SIDE, SIDE)]), "output": "o.gpkg"}
    points = plots(height=HEIGHT + 2 * noise(SIDE, SIDE), biomass=BIOMASS + 3 * smooth(SIDE, SIDE))

    def sd(**more):
        terrasigma.zonal(**options, **more)
        return rows("o.gpkg")[0]["mean_sd"]

    alone = {"mean": raster("b.tif", BIOMASS), "variance": raster("b_v.tif", 9 * ONES)}
    expected = sd(**alone, points=points, field="biomass")
    variance = raster("v.tif", [9 * ONES, 4 * ONES], names=["biomass_var", "height_var"])
    options |= {"mean": mean, "variance": variance, "band": 2, "points": points}
    close([sd(field=["biomass", "height"]), sd(field="biomass")], expected)
    refused("BAND 2 of m.tif holds biomass, but", "zonal", **options, field="height")


@pytest.mark.parametrize("names", [("height", "biomass"), ("zinc", "copper"), ("rh50", "rh98")])
def test_models_of_different_targets_do_not_join(names):
    first, second = (layers(name, **{name: 1}) for name in names)
    models = [identity(), *(f"{name}.onnx" for name in names)]
    message = rf"differ in their target variables \({names[1]} and {names[0]}\)"
    refused(message, "predict", input="scene.tif", bands=1, models=models, mean="m.tif")
    refused(message, "distill", inputs="scene.tif", bands=1, models=models, model="s.onnx")
    means = [raster("plain.tif", HEIGHT), first["mean"], second["mean"]]
    refused(rf"1 band \({names[1]}\) and .* \({names[0]}\)", "merge", means=means, mean="m.tif")


def test_members_of_one_target_join_whatever_they_call_it():
    names = "biomass", "AGB", "biomass_2020", "b1"
    means = [layers(name, **{name: 2})["mean"] for name in names]
    close(predict("scene.tif", *(f"{name}.onnx" for name in names), bands=2), BIOMASS)
    means += [raster(f"{name}.tif", BIOMASS + 6, names=[name]) for name in ("forest", "boosting")]
    terrasigma.merge(means=means, mean="m.tif")
    close(read("m.tif"), BIOMASS + 2)


def test_a_model_is_named_after_its_label_file(steps):
    steps(1)
    options = {"inputs": raster("a.tif", HEIGHT), "members": 1, "model": "m.onnx"}
    for name, target in (("canopy_height_2020", "canopy height"), ("sand_island", None)):
        logged("train", labels=raster(f"{name}.tif", BIOMASS), **options)
        assert card("m.onnx")["targets"][0]["name"] == target


def test_merge_puts_the_targets_in_one_order():
    members = layers("a", height=1, biomass=2), layers("b", biomass=2, height=1)
    means, variances = ([member[role] for member in members] for role in ("mean", "variance"))
    terrasigma.merge(means=means, variances=variances[::-1], mean="m.tif", variance="v.tif")
    close(read("m.tif"), [HEIGHT, BIOMASS])
    close(read("v.tif"), [HEIGHT / 100, BIOMASS / 100])
    with rasterio.open("m.tif") as file:
        assert file.descriptions == ("height mean", "biomass mean")


def test_merge_refuses_a_variance_or_a_foreign_map_of_another_target():
    height, biomass = layers("a", height=1), layers("b", biomass=2)
    options = {"means": height["mean"], "variances": biomass["variance"], "mean": "m.tif"}
    refused(r"b_variance.tif has 1 band \(biomass\)", "merge", **options)
    means = [raster(f"{name}.tif", HEIGHT, names=[name]) for name in ("height", "biomass")]
    refused(r"biomass.tif has 1 band \(biomass\)", "merge", means=means, mean="m.tif")


def test_units_may_be_spelt_in_any_way():
    spellings = "mm/hr", "mm h-1"
    maps = [raster(f"{n}.tif", HEIGHT, units=[units]) for n, units in enumerate(spellings)]
    terrasigma.merge(means=maps, mean="m.tif")
    assert biases(means="m.tif", baselines=maps[1], labels=maps) == [(None, 0), (None, 0)]
    for n, units in enumerate(spellings):
        terrasigma.importmodel(input=identity(), units=units, model=f"{n}.onnx")
    close(predict(maps[0], "0.onnx", "1.onnx"), HEIGHT)
    daily = raster("daily.tif", HEIGHT, units=["mm/day"])
    refused("daily.tif is in mm/day", "evaluate", means=maps[0], baselines=daily, labels=maps[1])
