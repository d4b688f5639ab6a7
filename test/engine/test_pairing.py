"""Each scene gets the labels of its own date, and predictor layers are not taken for scenes."""

import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import shapely
from affine import Affine
from made import NOWHERE, UTM, close, logged, noise, raster, refused, smooth, vector

import terrasigma
from terrasigma.engine.data.pairing import Located
from terrasigma.engine.data.periods import period_in
from terrasigma.engine.data.scenes import refuse_layers_as_scenes

SIDE = 40
GROUND = smooth(SIDE, SIDE)


def at(column):
    return {"transform": UTM["transform"] @ Affine.translation(column, 0)}


def files(levels, **options):
    """Rasters of the same pattern, each raised to its own level."""
    return [raster(f"{name}.tif", GROUND + level, **options) for name, level in levels.items()]


def scored(**options):
    """The number of scored pixels, and their bias."""
    terrasigma.evaluate(**options, scores="scores.json")
    scores = json.loads(Path("scores.json").read_text())[0]
    return scores["count"], round(scores["bias"], 3)


@pytest.mark.parametrize(
    ("name", "start", "days"),
    [
        ("labels_2020", "2020-01-01", 366),
        ("lidar2019-2021", "2019-01-01", 1096),
        ("s2_20200615", "2020-06-15", 1),
        ("ndvi 15.06.2020", "2020-06-15", 1),
        ("chm_June_2020", "2020-06-01", 30),
        ("rain_2020-12", "2020-12-01", 31),
        ("LC08_L2SP_201012_20230601_20230607_02_T1", "2023-06-01", 1),
        ("MOD13A2.A2018032.h09v05", "2018-02-01", 1),
        ("T33TWK_20230520T104629_B04_10m", "2023-05-20 10:46:29", 1 / 86400),
        ("gmi_2022010112", "2022-01-01 12:00", 1 / 24),
        ("tile_2020_01", "2020-01-01", 366),
    ],
)
def test_dates_are_read_from_names(name, start, days):
    period = period_in(name)
    expected = (datetime.fromisoformat(start) - datetime.min) / timedelta(days=1)
    assert (period.start, period.end) == pytest.approx((expected, expected + days), abs=1e-7, rel=0)


@pytest.mark.parametrize("name", ["dem_2000m", "tile_520200", "MLBS_10", "32633_0412"])
def test_other_numbers_are_no_dates(name):
    assert period_in(name) is None


@pytest.mark.parametrize(
    ("own", "other", "label"),
    [
        ("scene_2020", "scene_2024", "labels_2020"),
        ("s2_20200615", "s2_20240615", "labels_2020"),
        ("s2_20200615", "s2_20200616", "radar_2020-06-15"),
        ("scene_2020", "scene_2024", "lidar_2021"),
        ("before", "after", "height_before"),
        ("2020/scene", "2024/scene", "2020/labels"),
    ],
)
def test_a_label_raster_goes_only_to_the_scene_of_its_date(own, other, label):
    means = files({other: 70, own: 20})
    assert scored(means=means, labels=files({label: 19})) == (SIDE**2, 1)


@pytest.mark.parametrize("label", ["lidar", "lidar_1m", "chm_v2", "lidar_2019", "lidar_2020"])
def test_labels_that_prefer_no_scene_serve_all(label):
    means = files({"pass_1_20200115": 20, "pass_2_20201015": 22})
    assert scored(means=means, labels=files({label: 19})) == (2 * SIDE**2, 2)
    means = files({"pass_1": 20, "pass_2": 22})
    assert scored(means=means, labels=files({label: 19})) == (2 * SIDE**2, 2)


def test_a_years_labels_serve_all_its_scenes():
    means = files({"s2_20200615": 20, "s2_20200815": 20, "s2_20240615": 70})
    labels = files({"labels_2024": 69, "labels_2022": 0, "labels_2020": 19})
    assert scored(means=means, labels=labels) == (3 * SIDE**2, 1)


def test_a_place_with_one_scene_takes_labels_of_any_year():
    means = [*files({"a_2020": 20, "a_2024": 70}), *files({"b_2024": 20}, **at(SIDE))]
    labels = raster("labels_2020.tif", np.hstack([GROUND, GROUND]) + 19)
    assert scored(means=means, labels=labels) == (2 * SIDE**2, 1)


def test_swaths_that_overlap_in_part_keep_their_own_labels():
    means = [*files({"gmi_20220101": 20}), *files({"gmi_20220102": 70}, **at(30))]
    labels = [*files({"radar_20220101": 19}), *files({"radar_20220102": 69}, **at(30))]
    assert scored(means=means, labels=labels) == (2 * SIDE**2, 1)


def test_training_learns_only_from_the_scene_of_the_labels_date(steps):
    scenes = files({"scene_2020": 0, "scene_2024": 1})
    steps(1)
    log = logged(
        "train", inputs=scenes, labels=files({"labels_2020": 9}), members=1, model="m.onnx"
    )
    assert "There are no labels for scene_2024.tif" in log
    assert f"There are {SIDE**2:,} labelled pixels" in log


@pytest.mark.parametrize("place", [UTM, NOWHERE])
@pytest.mark.parametrize("scene", ["scene_2020", "s2_20200615"])
def test_a_scene_picks_one_of_two_surveys(scene, place):
    labels = files({"labels_2024": 69, "labels_2020": 19}, **place)
    assert scored(means=files({scene: 20}, **place), labels=labels) == (SIDE**2, 1)


def test_a_map_has_the_date_of_its_scene():
    mean = files({"mean": 20}, tags={"TERRASIGMA_SCENE": "s2_20210615.tif"})
    assert scored(means=mean, labels=files({"y_2024": 69, "y_2020": 19})) == (SIDE**2, 1)


@pytest.mark.parametrize(
    ("scene", "levels"),
    [
        ("scene", {"labels_2020": 19, "labels_2024": 19.05}),
        ("scene_2022", {"labels_2020": 19, "labels_2024": 69}),
        ("s2", {"labels_1": 19, "labels_2": 69}),
    ],
)
def test_two_surveys_are_never_averaged(scene, levels):
    options = {"labels": files(levels), "model": "m.onnx"}
    refused("different values for the same pixels", "train", inputs=files({scene: 0}), **options)


def test_two_variables_are_never_averaged():
    labels = files({"height": 19, "biomass": 150})
    message = "biomass.tif holds biomass and height.tif holds height.*Stack bands"
    refused(message, "train", inputs=files({"scene": 0}), labels=labels, model="m.onnx")


def test_a_stray_label_raster_does_not_go_to_a_scene_without_its_own():
    means = files({"gmi_20220101": 20, "gmi_20220102": 70})
    labels = files({"radar_20220101": 19, "radar_20220103": 5})
    assert scored(means=means, labels=labels[:1]) == (SIDE**2, 1)
    refused("unclear which scene radar_20220103.tif", "evaluate", means=means, labels=labels)


@pytest.mark.parametrize("scenes", [["scene"], ["scene_2020"], ["june", "july"]])
def test_strips_of_any_years_complete_each_other(scenes):
    """They have one box, and a fifth of each lies on its neighbour."""
    labels = []
    for year, columns in {2018: (0, 15), 2020: (12, 28), 2023: (25, 40)}.items():
        strip = np.full_like(GROUND, np.nan)
        strip[:, slice(*columns)] = GROUND[:, slice(*columns)] + 19
        labels.append(raster(f"strip_{year}.tif", strip + 0.1 * noise(SIDE, SIDE, seed=year)))
    count, bias = scored(means=files(dict.fromkeys(scenes, 20)), labels=labels)
    assert count == len(scenes) * SIDE**2
    close(bias, 1, 0.02)


def test_where_strips_overlap_the_scenes_own_year_counts():
    old, new = GROUND + 19, GROUND + 19
    old[:, 24:], new[:, :16], new[:, 16:24] = np.nan, np.nan, 500
    labels = [raster("lidar_2024.tif", new), raster("lidar_2020.tif", old)]
    assert scored(means=files({"scene_2020": 20}), labels=labels) == (SIDE**2, 1)


def test_passes_of_one_survey_are_averaged():
    scatter = 0.1 * noise(SIDE, SIDE)
    labels = [
        raster(f"pass_{n}.tif", GROUND + 19 + sign * scatter) for n, sign in ((1, 1), (2, -1))
    ]
    assert scored(means=files({"scene": 20}), labels=labels) == (SIDE**2, 1)


def test_quality_rasters_are_chosen_by_date_too():
    good = np.ones_like(GROUND)
    half = np.where(np.arange(SIDE) < 10, good, 0)
    options = {"means": files({"scene": 20}), "labels": files({"labels_2020": 19})}
    quality = [raster("quality_2024.tif", good), raster("quality_2020.tif", half)]
    assert scored(**options, quality=quality) == (10 * SIDE, 1)
    quality = [raster("q.tif", good), raster("r.tif", half)]
    refused("q.tif and r.tif in QUALITY have different", "evaluate", **options, quality=quality)


def test_several_baselines_may_show_one_place():
    terrasigma.evaluate(
        means=files({"map_20200615": 20, "map_20240615": 70}),
        labels=files({"y_2020": 19, "y_2024": 69}),
        baselines=files({"a_2020": 21, "a_2024": 71, "b_2024": 72, "b_2020": 22}),
        scores="scores.json",
    )
    close([scores["bias"] for scores in json.loads(Path("scores.json").read_text())], [1, 2, 3])


@pytest.mark.parametrize(
    ("layer", "field", "expected"),
    [
        ("plots_2020", "v", (SIDE, 1)),
        ("plots", "v_2020", (SIDE, 1)),
        ("plots", "v", (2 * SIDE, 26)),
    ],
)
def test_points_with_a_date_label_only_that_date(layer, field, expected):
    points = shapely.points(*UTM["transform"] @ (np.arange(SIDE) + 0.5, np.full(SIDE, 0.5)))
    plots = vector(f"{layer}.gpkg", points, **{field: GROUND[0] + 19})
    means = files({"scene_2020": 20, "scene_2024": 70})
    assert scored(means=means, points=plots, field=field) == expected


def layers(stems, count=1, **options):
    """Rasters of one place whose values differ, but have one distribution."""
    return [
        raster(f"{name}.tif", 5 + smooth(count, SIDE, SIDE, seed=seed), **options)
        for seed, name in enumerate(stems)
    ]


def refused_as_layers(inputs, reason, **options):
    options |= {"labels": raster("y.tif", GROUND), "model": "m.onnx"}
    refused(
        f"different predictors, because {reason}.*Stack bands", "train", inputs=inputs, **options
    )


@pytest.mark.parametrize(
    "names",
    [
        ["elevation", "wetness", "slope"],
        ["red", "green", "nir"],
        ["T33_20230520_B04", "T33_20230520_B08"],
        ["wc2.1_bio_1", "wc2.1_bio_12"],
        ["dem_2015", "slope_2016"],
        ["ndvi_2020", "ndvi_2021", "evi_2021"],
        ["s1_vv", "s1_vh"],
    ],
)
def test_predictor_layers_are_not_taken_for_scenes(names):
    refused_as_layers(layers(names), "")


def test_predictor_layers_are_known_by_their_bands_and_values():
    named = [raster(f"{n}.tif", GROUND + n, names=[name]) for n, name in enumerate(["tpi", "tri"])]
    refused_as_layers(named, "they have different bands")
    refused_as_layers(named, "they have different bands", bands=1)
    refused_as_layers([*layers(["optical"], 4), *layers(["dem"])], "they have different bands")
    refused_as_layers(files({"1": 500, "2": 10}), "their values are not alike")
    terrain = raster("terrain.tif", 900 + smooth(3, SIDE, SIDE))
    refused_as_layers([*layers(["photo"], 3), terrain], "their values are not alike")


def test_scenes_of_the_same_predictors_are_kept():
    def accepted(paths, labels=None):
        refuse_layers_as_scenes([Located.of(path) for path in paths], None, labels)

    accepted(files({"rain_20200101": 0, "rain_20200102": 500}))
    accepted(files({"lst_winter": 260, "lst_summer": 300}))
    accepted(layers(["S2A_20200615_ndvi", "S2B_20200620_ndvi"]))
    accepted(layers(["scene1", "scene2", "scene3"]))
    accepted(layers(["clear", "hazy"], 4))
    accepted(layers(["clear", "hazy"], names=["ndvi"]))
    accepted(layers(["clear", "hazy"]), [["clear_labels.tif"], ["hazy_labels.tif"]])
    accepted([*files({"north": 0}), *files({"south": 500}, **at(SIDE - 4))])
    accepted([*files({"whole": 0}), raster("clip.tif", GROUND[:20, :20])])
