"""Error bars on awkward labels with a known truth. `make bench` has the same with longer training."""

import json
from pathlib import Path

import known_truth
import numpy as np
import onnxruntime
import pytest
import rasterio
from made import card, close, logged, noise, predict, raster, read, refused, rmse, smooth
from scipy.ndimage import uniform_filter
from scipy.spatial.distance import cdist

import terrasigma


@pytest.fixture
def train(steps):
    """Trains briefly on some ground, and returns the log."""

    def run(ground, count=100, **options):
        steps(count)
        options = {"architecture": "near", "model": "m.onnx", **ground.labels, **options}
        return logged("train", inputs="a.tif", **options)

    return run


def test_five_clusters_of_plots_cover_pixels_and_zones(train):
    ground = known_truth.clusters(0)
    log = train(ground)
    assert known_truth.predicted(ground, "m.onnx").is_covered.mean() >= 0.85
    assert known_truth.zone_coverage(ground) >= 0.75
    assert "The labels are too few to tell whether its error bars hold" in log


@pytest.mark.parametrize(("labels", "metres"), [("coarse_labels", 80), ("large_plots", 50)])
def test_large_labels_give_a_map_of_their_own_size(train, labels, metres):
    ground = getattr(known_truth, labels)(0)
    assert f"the map will have pixels of {metres} m" in train(ground, members=3)
    mapped = known_truth.predicted(ground, "m.onnx")
    with rasterio.open("mean.tif") as file:
        assert file.transform == known_truth.TRANSFORM @ known_truth.Affine.scale(metres / 10)
    assert 0.83 <= mapped.is_covered.mean() <= 0.97
    assert rmse(mapped.mean, mapped.truth) < 6


def test_a_map_of_cells_learns_from_the_pixels_and_has_no_seams(steps):
    """The label is a cell's mean of |band|, about which the cell's mean band says nothing."""
    band = noise(203, 202) * (2 + smooth(1, 203, 202)[0].clip(-1.9))
    labels = np.abs(band[:200, :200]).reshape(50, 4, 50, 4).mean((1, 3))
    raster("a.tif", band), steps(100)
    raster("y.tif", labels, transform=known_truth.TRANSFORM @ known_truth.Affine.scale(4))
    terrasigma.train(inputs="a.tif", labels="y.tif", members=1, architecture="near", model="m.onnx")
    whole = predict("a.tif", "m.onnx", applicability="unlike.tif")
    assert whole.shape == read("unlike.tif").shape == (51, 50)
    assert rmse(whole[:50], labels) < 0.15 * labels.std()
    close(predict("a.tif", "m.onnx", tile_size=71, overlap=19, blend="feather"), whole, 1e-4)
    close(
        predict("a.tif", "m.onnx", extent="500400,500800,4999200,4999600"),
        whole[10:20, 10:20],
        1e-4,
    )
    [alone] = onnxruntime.InferenceSession("m.onnx").run(["mean"], {"predictors": band[None, None]})
    close(alone[0, 0, 2::4, 2::4], whole, 1e-4)

    band[8:12, 8], band[20:24, 20:24] = np.nan, np.nan
    with_gaps = predict(raster("gaps.tif", band), "m.onnx")
    assert np.argwhere(np.isnan(with_gaps)).tolist() == [[5, 5]]
    assert with_gaps[2, 2] == pytest.approx(np.abs(band[8:12, 9:12]).mean(), abs=0.3)

    steps(200), terrasigma.distill(models="m.onnx", inputs="a.tif", model="small.onnx")
    assert rmse(predict("a.tif", "small.onnx"), whole) < 0.4 * labels.std()


def test_a_mistyped_label_is_named_and_does_no_harm(train):
    ground = known_truth.mistyped_label(0)
    log = train(ground, 1000)
    assert "leaves out 1 label of v that must be mistaken: 11311.92 at 500395, 4998065" in log
    mapped = known_truth.predicted(ground, "m.onnx")
    assert np.median(mapped.sd) == pytest.approx(8.7, rel=0.15)


def test_a_skewed_target_is_covered_at_both_ends(train):
    ground = known_truth.skewed(0)
    train(ground)
    for share in known_truth.predicted(ground, "m.onnx").coverage_of_fifths():
        assert 0.85 <= share <= 0.95


def test_frost_is_mapped_although_no_label_has_it(train):
    ground = known_truth.mild_stations(0)
    train(ground, 300, members=1)
    mapped = known_truth.predicted(ground, "m.onnx")
    is_frost = ground.truth < -1.5
    assert mapped.mean[is_frost].mean() < -1
    assert mapped.is_covered[is_frost].mean() > 0.7

    train(ground, 25, members=1, lower_bound=0.25, upper_bound=12)
    mapped = known_truth.predicted(ground, "m.onnx")
    assert (mapped.low.min(), mapped.high.max()) == (0.25, 12)
    options = {"inputs": "a.tif", "model": "n.onnx", **ground.labels}
    refused("labels of v are below LOWER_BOUND, 273", "train", lower_bound=273, **options)
    refused(
        "LOWER_BOUND is not below UPPER_BOUND", "train", lower_bound=1, upper_bound=0, **options
    )
    refused("A normal distribution has no bounds", "train", lower_bound=0, loss="mse", **options)


def test_ground_unlike_any_label_is_as_uncertain_as_the_labels(train):
    ground = known_truth.mistyped_label(0, factor=1)
    train(ground, members=2)
    bands = read("a.tif")
    bands[:, :48] = np.reshape([1400, 100, 100, 1000], (4, 1, 1))  # a lake
    paths = {role: f"{role}.tif" for role in ("mean", "sd", "epistemic", "quantiles")}
    log = logged("predict", input=raster("b.tif", bands), models="m.onnx", **paths)
    [target] = card("m.onnx")["targets"]
    assert target["label_sd"] == pytest.approx(ground.truth.std(), rel=0.1)
    sd, (low, _, high) = read("sd.tif"), read("quantiles.tif")
    assert read("epistemic.tif")[:48].min() >= target["label_sd"] ** 2
    assert ((high - low) / 3.29 / sd)[:48] == pytest.approx(1, abs=0.1)
    assert np.quantile(sd[50:], 0.95) < 0.7 * target["label_sd"]
    assert float(
        log.split("% of the map is ground unlike any label")[0].split()[-1]
    ) == pytest.approx(20, abs=1.5)
    close(predict("b.tif", "m.onnx"), read(paths["mean"]))


@pytest.mark.parametrize("window", [1, 21])
def test_a_long_reach_is_used_only_where_the_labels_reward_it(steps, window):
    """With the small window the truth is the pixel's own, and a felling changes nothing around."""
    band = noise(192, 192)
    signal = uniform_filter(band, window)
    raster("a.tif", band), raster("y.tif", signal / signal.std() + 0.3 * noise(192, 192, seed=1))
    steps(150), terrasigma.train(inputs="a.tif", labels="y.tif", members=1, model="m.onnx")
    before = predict("a.tif", "m.onnx")
    band[80:100, 80:100] -= 1
    change = predict(raster("felled.tif", band), "m.onnx") - before
    assert change[80:100, 80:100].mean() < -0.8
    change[78:102, 78:102] = 0
    assert (np.abs(change).max() > 1e-4) == (window > 1)
    assert card("m.onnx")["training"]["architecture"] == ("lean" if window > 1 else "near")

    steps(10), terrasigma.distill(models="m.onnx", inputs="a.tif", model="small.onnx")
    change = predict("felled.tif", "small.onnx") - predict("a.tif", "small.onnx")
    change[78:102, 78:102] = 0
    assert (np.abs(change).max() > 1e-6) == (window > 1)


def test_the_card_gives_no_plot_away_and_scoring_knows_the_training_labels(train):
    generator = np.random.default_rng(0)
    truth = known_truth.mistyped_label(0).truth
    rows, columns = generator.integers(known_truth.SIDE, size=(2, 80))
    ground = known_truth.Ground(truth, known_truth.points(rows, columns, truth[rows, columns]))
    log = train(ground, 50, members=2, report="r.html", minutes=30)
    assert "Time ran out" not in log
    area = card("m.onnx")["applicability"]
    pixels = (read("a.tif").reshape(4, -1).T - area["centre"]) / area["scale"]
    found = cdist(area["samples"], pixels).argmin(axis=1)
    assert len(found) <= 80 / 5
    assert not set(found) & set(rows * known_truth.SIDE + columns)
    assert area["scale"][3] > 1.5 * area["scale"][0]  # The last band says nothing about the truth.
    assert "that of a random forest on the same folds" in Path("r.html").read_text("utf-8")

    predict("a.tif", "m.onnx")
    Path("copy.gpkg").write_bytes(Path("plots.gpkg").read_bytes())
    log = logged("evaluate", means="mean.tif", points="copy.gpkg", field="v", scores="s.json")
    assert "The model was trained on copy.gpkg, so these scores flatter the map" in log
    others = known_truth.points(columns, rows, truth[columns, rows])
    assert "flatter" not in logged("evaluate", means="mean.tif", **others, scores="s.json")
    assert json.loads(Path("s.json").read_text())[0]["count"] == 80


def test_the_verdict_says_when_time_ran_out_and_a_label_raster_is_known_again():
    ground = known_truth.coarse_labels(0)
    log = logged("train", inputs="a.tif", **ground.labels, members=1, minutes=0.02, model="m.onnx")
    assert "Time ran out before training had ended by itself" in log
    predict("a.tif", "m.onnx")
    assert "flatter the map" in logged(
        "evaluate", means="mean.tif", **ground.labels, report="r.html"
    )
    assert "flatter the map" in Path("r.html").read_text("utf-8")


def test_constant_labels_and_a_target_in_one_corner_get_a_model_and_a_report(steps):
    bands = smooth(2, 64, 64)
    labels = np.array([np.full((64, 64), 7.0), np.full((64, 64), np.nan)])
    labels[1, :6, :6] = bands[0, :6, :6]
    raster("a.tif", bands), raster("y.tif", labels), steps(25)
    options = {"architecture": "near", "model": "m.onnx", "report": "r.html"}
    terrasigma.train(inputs="a.tif", labels="y.tif", **options)
    assert predict("a.tif", "m.onnx")[0] == pytest.approx(7, rel=0.1)
    assert Path("r.html").read_text("utf-8").count("Against a random forest") == 2
