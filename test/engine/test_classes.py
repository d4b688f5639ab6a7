"""Classes: their labels, folds, layers and scores."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from in_training import chips_of
from made import (
    LEFT,
    TOP,
    Log,
    box,
    card,
    close,
    graph,
    identity,
    logged,
    noise,
    raster,
    read,
    refused,
    smooth,
    vector,
)
from scipy.special import entr, softmax
from sklearn import metrics

import terrasigma
from terrasigma.engine.data.class_folds import assign_classes
from terrasigma.engine.data.fields import join_fields
from terrasigma.engine.data.folds import NEVER_HELD_OUT
from terrasigma.engine.data.held_out import HeldOut
from terrasigma.engine.data.labels.classes import open_class_truth, read_legend
from terrasigma.engine.data.labels.settings import LabelSettings
from terrasigma.engine.data.pairing import Located
from terrasigma.engine.io.legends import Legend
from terrasigma.engine.io.rasters.legends import legend_of
from terrasigma.engine.statistics.class_calibration import calibrated_out_of_fold
from terrasigma.models.graphs.sessions import Session

SIDE = 120
NAMES = ["crops", "Forest", "water <b>"]


def labels_on(scene, labels=(), points=None, legend=None):
    """The class of each pixel of the scene, and the legend."""
    located, legend = Located.of(scene), read_legend(legend)
    truth = open_class_truth(
        LabelSettings(labels, points, ["v"], (), 0.5), [located], legend, Log()
    )
    with truth.on(0, located.grid) as samples:
        return samples(located.grid.window).as_array(*read(scene).shape[-2:])[0], legend


def test_finer_labels_go_onto_the_grid_by_majority():
    fine = np.tile([[1, 1, 9], [9, 9, 1], [5, 9, 0]], (2, 2)).astype("uint8")
    fine[:3, 3:], fine[3:, :3] = (
        [[0, 0, 0], [0, 1, 1], [1, 9, 9]],
        [[0, 0, 0], [0, 0, 1], [1, 1, 1]],
    )
    labels = raster("y.tif", fine, nodata=0, transform=Affine(10 / 3, 0, LEFT, 0, -10 / 3, TOP))
    close(labels_on(raster("a.tif", noise(2, 2)), [labels])[0], [[9, 1], [np.nan, 9]])


def test_points_in_one_pixel_vote_and_names_are_coded_alphabetically():
    names = ["water", "Forest", "forest ", "Forest", "bare_soil", "", "NA", "water", "crops"]
    places = [(0, 0), (0, 0), (0, 0), (1, 0), (0, 1), (1, 1), (1, 1), (2, 0), (2, 0)]
    points = vector("p.gpkg", [box(x, y, x + 1, y + 1).centroid for x, y in places], v=names)
    found, legend = labels_on(raster("a.tif", noise(2, 3)), points=points)
    assert legend.names == {1: "bare_soil", 2: "crops", 3: "Forest", 4: "water"}
    close(found, [[3, 3, 4], [1, np.nan, np.nan]])


@pytest.mark.parametrize(
    "table",
    [
        "code,name,colour\n7,pine,#010203\n9,oak,\n",
        "My classes\n\nValue;Class;Color\n7;pine;010203\n9;oak;\n",
        "CLASS,Label,Red,Green,Blue\n7,pine,1,2,3\n9,oak,,,\n",
    ],
)
def test_a_table_of_classes_gives_codes_names_and_colours(table):
    Path("t.csv").write_text(table)
    points = vector(
        "p.gpkg", [box(0, 0, 1, 1), box(1, 0, 2, 1), box(2, 0, 3, 1)], v=["Oak", "ash", "pine"]
    )
    found, legend = labels_on(raster("a.tif", noise(1, 3)), points=points, legend="t.csv")
    close(found, [[9, 10, 7]])
    pine, oak = legend.classes([7, 9])
    assert (pine.name, pine.colour, oak.name) == ("pine", "#010203", "oak")


@pytest.mark.parametrize(
    "band",
    [
        "<CategoryNames><Category/><Category>pine</Category><Category>oak</Category></CategoryNames>",
        """<GDALRasterAttributeTable tableType="thematic">
        <FieldDefn index="0"><Name>Value</Name><Type>0</Type><Usage>5</Usage></FieldDefn>
        <FieldDefn index="1"><Name>Class_Name</Name><Type>2</Type><Usage>2</Usage></FieldDefn>
        <Row index="0"><F>1</F><F>pine</F></Row><Row index="1"><F>2</F><F>oak</F></Row>
        </GDALRasterAttributeTable>""",
    ],
)
def test_a_rasters_own_names_and_colours_are_taken(band):
    labels = raster("y.tif", np.uint8([[1, 2]]))
    with rasterio.open(labels, "r+") as file:
        file.write_colormap(1, {1: (1, 2, 3), 2: (4, 5, 6)})
    Path("y.tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1">{band}</PAMRasterBand></PAMDataset>'
    )
    _, legend = labels_on(raster("a.tif", noise(1, 2)), [labels])
    assert [(c.name, c.colour) for c in legend.classes([1, 2])] == [
        ("pine", "#010203"),
        ("oak", "#040506"),
    ]
    refused(
        "has a legend of classes.*classtrain",
        "train",
        inputs="a.tif",
        labels=labels,
        model="m.onnx",
    )


def test_every_class_gets_a_colour_of_its_own():
    legend = Legend()
    legend.add(3, "Water", None), legend.add(4, "water body", None)
    colours = [own.colour for own in legend.classes(range(200))]
    assert (len(set(colours)), colours[3]) == (200, "#2b6cb0")


def test_each_kind_of_training_refuses_the_others_labels():
    scene, codes = raster("a.tif", noise(40, 40)), np.arange(1600).reshape(40, 40) % 3
    job = {"inputs": scene, "model": "m.onnx"}
    refused(
        "3 small whole numbers.*classtrain.*UNITS",
        "train",
        **job,
        labels=raster("y.tif", codes.astype("uint8")),
    )
    points = vector("p.gpkg", [box(0, 0, 9, 9), box(20, 20, 30, 30)], v=["oak", "ash"])
    refused("holds text.*classtrain", "train", **job, points=points, field="v")
    refused("two or more places", "classtrain", **job, points=points, field="v")
    refused("no class codes.*train", "classtrain", **job, labels=raster("h.tif", noise(40, 40)))
    refused(
        "only the class", "classtrain", **job, labels=raster("o.tif", np.ones((40, 40), "uint8"))
    )
    refused("value -1", "classtrain", **job, labels=raster("n.tif", (codes - 1).astype("int16")))
    refused(
        "one band of class codes",
        "classtrain",
        **job,
        labels=raster("c.tif", np.uint8([codes] * 3)),
    )


def fields_in(side, spacing, width):
    """Squares of three classes in turn. One of them straddles the border of two chips."""
    labels, numbers = np.zeros((side, side), "uint8"), np.zeros((side, side), int)
    corners = [
        (y, x) for y in range(0, side - width, spacing) for x in range(0, side - width, spacing)
    ]
    for number, (y, x) in enumerate(corners, 1):
        labels[y : y + width, x : x + width], numbers[y : y + width, x : x + width] = (
            1 + number % 3,
            number,
        )
    return labels, numbers


def test_a_field_is_one_unit_in_one_fold_and_every_member_learns_every_class(tmp_path):
    labels, numbers = fields_in(640, 130, 115)
    labels[numbers == 1] = 4
    scene = raster("a.tif", numbers.astype("float32"))
    chips = chips_of(tmp_path, [scene], [raster("y.tif", labels, nodata=0)])
    assert join_fields(chips) == numbers.max() == 25
    folds, untested = assign_classes(chips, 5, 0, "y")
    known = ~np.isnan(chips.arrays["labels"][:, 0])
    columns = [
        chips.arrays[name][known].ravel() for name in ("predictors", "labels", "folds", "units")
    ]
    rows = np.unique(
        np.column_stack([*columns[:3], np.unique(columns[3], return_inverse=True)[1]]), axis=0
    )
    assert len(chips.chips) == 4
    assert (len(rows), folds.count, untested) == (25, 5, [4])
    assert rows[rows[:, 1] == 4, 2] == NEVER_HELD_OUT
    assert all(set(rows[rows[:, 1] == code, 2]) == set(range(5)) for code in (1, 2, 3))


def test_a_map_without_gaps_has_no_fields_and_a_class_in_one_spot_is_not_held_out(tmp_path):
    labels = (smooth(SIDE, SIDE) > 0).astype("uint8")
    labels[:4, :4] = 7
    chips = chips_of(tmp_path, [raster("a.tif", noise(SIDE, SIDE))], [raster("y.tif", labels)])
    assert join_fields(chips) == 0
    folds, untested = assign_classes(chips, 5, 0, "y")
    assert untested == [7]
    assert (folds.of_sample == NEVER_HELD_OUT).sum() == 16


def test_calibration_finds_a_known_sharpness_and_offsets():
    generator = np.random.default_rng(0)
    true = 1.5 * generator.standard_normal((8000, 3))
    truth = (true + generator.gumbel(size=true.shape)).argmax(axis=1)
    numbers = np.arange(len(truth))
    table = HeldOut(
        *[None] * 4, fold=numbers % 5, block=numbers, unit=numbers, scene=None, place=None
    )
    calibration, tested = calibrated_out_of_fold(
        3 * (true + np.array([0.5, 0, -0.5])), truth, table
    )
    assert calibration.sharpness == pytest.approx(1 / 3, abs=0.02)
    assert np.abs(tested - softmax(true, axis=1)).mean() < 0.01


def logits_model(path, weights, **metadata):
    """Its logits are its one band times the weights."""
    signature = f"(float[N,1,H,W] x) => (float[N,{len(weights)},H,W] y)"
    return graph(
        path, signature, "y = Conv(x, k)", metadata, k=np.reshape(weights, (-1, 1, 1, 1)) * 1.0
    )


def imported(weights, name="c.onnx", **options):
    return terrasigma.importmodel(
        input=logits_model("l.onnx", weights), class_output="logits", model=name, **options
    )["MODEL"]


@pytest.mark.parametrize("cog", [False, True])
def test_the_layers_of_two_members(cog):
    values = 2 * smooth(700, 600)
    values[5, 5] = np.nan
    weights = [[1, 0.2, -1], [2, 0, -0.5]]
    models = [imported(own, f"{i}.onnx", class_names=NAMES) for i, own in enumerate(weights)]
    layers = {
        name: f"{name}.tif" for name in ("classes", "probabilities", "confidence", "epistemic")
    }
    terrasigma.classpredict(
        input=raster("a.tif", values), models=models, tile_size=256, cog=cog, **layers
    )
    members = softmax(np.multiply.outer(weights, values), axis=1)
    mean = members.mean(axis=0)
    close(read("probabilities.tif"), mean)
    close(read("confidence.tif"), mean.max(axis=0))
    close(
        read("epistemic.tif"),
        (entr(mean).sum(0) - entr(members).sum(1).mean(0)) / np.log(2),
        1e-4,
    )
    np.testing.assert_array_equal(
        read("classes.tif"), np.where(np.isnan(values), 255, 1 + mean.argmax(0))
    )
    with rasterio.open("classes.tif") as file:
        assert (file.dtypes, file.nodata, file.colormap(1)[3]) == (
            ("uint8",),
            255,
            (43, 108, 176, 255),
        )
        assert file.overviews(1)
        assert set(np.unique(file.read(1, out_shape=(350, 300)))) == {
            1,
            3,
        }  # An average would give 2.
        assert list(legend_of(file).names.values()) == NAMES
        rasterio.shutil.copy(file, "other.vrt", driver="VRT")
    assert "<Category>water &lt;b&gt;</Category>" in Path("other.vrt").read_text()


def test_probabilities_are_blended_and_not_classes():
    """Each tile's logit is its own mean, so the tiles disagree where they overlap."""
    body = "m = ReduceMean<axes=[2,3]>(x) z = Mul(x, zero) y = Add(z, m)"
    graph("l.onnx", "(float[N,1,H,W] x) => (float[N,1,H,W] y)", body, zero=0.0)
    terrasigma.importmodel(input="l.onnx", class_output="logits", model="c.onnx")
    scene = raster("a.tif", np.repeat(np.float32([[-2, 0, 6]]), 8, axis=1).repeat(16, axis=0))
    options = {"tile_size": 16, "overlap": 8, "blend": "average"}
    terrasigma.classpredict(
        input=scene, models="c.onnx", classes="c.tif", probabilities="p.tif", **options
    )
    left, right = 1 / (1 + np.exp([1, -3]))
    close(read("p.tif")[1, 0, ::8], [left, (left + right) / 2, right])
    assert read("c.tif")[0, ::8].tolist() == [1, 2, 2]


@pytest.mark.parametrize("last", ["Identity", "Softmax<axis=1>", "Sigmoid"])
def test_a_segmentor_for_deepness_works_as_it_is(last):
    signature, names = "(float[N,1,H,W] x) => (float[N,2,H,W] y)", {"0": "ground", "1": "roof"}
    metadata = {"model_type": "Segmentor", "class_names": names}
    graph(
        "d.onnx",
        signature,
        f"l = Conv(x, k, b) y = {last}(l)",
        metadata,
        k=[[[[0.0]]], [[[8.0]]]],
        b=[0.0, -4.0],
    )
    scene = raster("a.tif", np.uint8([[51, 204]]))
    terrasigma.classpredict(input=scene, models="d.onnx", classes="c.tif", probabilities="p.tif")
    roof = 1 / (1 + np.exp([2.4, -2.4]))
    close(read("p.tif")[1, 0], roof / (roof + 0.5) if last == "Sigmoid" else roof)
    with rasterio.open("c.tif") as file:
        assert (file.read(1).tolist(), legend_of(file).names) == (
            [[0, 1]],
            {0: "ground", 1: "roof"},
        )


def test_models_of_the_wrong_kind_are_refused():
    scene, model = raster("a.tif", noise(4, 4)), imported([1, -1])
    refused("is a classifier.*classpredict", "predict", input=scene, models=model, mean="m.tif")
    job = {"input": scene, "classes": "c.tif"}
    refused("CLASS_OUTPUT", "classpredict", **job, models=identity())
    refused(
        "differ in their classes",
        "classpredict",
        **job,
        models=[model, imported([1, 2], "o.onnx", class_names="a,b")],
    )
    refused("one member", "classpredict", **job, models=model, epistemic="e.tif")
    refused(
        "gives no sd layer", "predictlayers", inputs=scene, models=model, layers="sd", folder="out"
    )
    results = terrasigma.predictlayers(
        inputs=scene, models=model, layers="probabilities", folder="out"
    )
    close(read(results["CLASS_MAPS"][0]), 1 + (read(scene) < 0))
    close(read(results["CONFIDENCES"][0]), read("out/a_probabilities.tif").max(axis=0))


def test_scores_agree_with_scikit_learns():
    generator = np.random.default_rng(0)
    probabilities = softmax(2 * smooth(4, 300, 2300), axis=0)
    codes = np.uint8([2, 5, 6, 9])
    mapped = codes[probabilities.argmax(axis=0)]
    truth = codes[
        (0.6 * np.log(probabilities) + generator.gumbel(size=probabilities.shape)).argmax(axis=0)
    ]
    other = np.where(noise(300, 2300) > 1, 2, mapped).astype("uint8")
    layers = {
        "classes": raster("c.tif", mapped),
        "probabilities": raster("p.tif", probabilities),
        "baselines": raster("o.tif", other),
    }
    log = logged(
        "classevaluate", **layers, labels=raster("y.tif", truth), scores="s.json", report="r.html"
    )
    own, baseline = json.loads(Path("s.json").read_text())
    truth, mapped, by_label = truth.ravel(), mapped.ravel(), probabilities.reshape(4, -1).T
    assert own["confusion"] == metrics.confusion_matrix(truth, mapped).T.tolist()
    found = [
        [each[key] for each in own["classes"]]
        for key in ("users_accuracy", "producers_accuracy", "f1", "count")
    ]
    close(found, metrics.precision_recall_fscore_support(truth, mapped))
    close(own["f1"], metrics.f1_score(truth, mapped, average="macro"))
    close(
        own["brier"],
        sum(
            metrics.brier_score_loss(truth == code, p)
            for code, p in zip(codes, by_label.T, strict=True)
        ),
    )
    bins = (10 * by_label.max(axis=1)).astype(int)
    close(
        own["calibration_gap"],
        np.abs(np.bincount(bins, by_label.max(axis=1) - (truth == mapped))).sum() / len(truth),
    )
    close(
        baseline["differences"]["error"]["difference"],
        (other.ravel() == truth).mean() - own["accuracy"],
    )
    assert "It is too sure" in log
    assert "c.tif is better, by more than chance" in log
    assert "(estimate)" in Path("r.html").read_text("utf-8")


def test_labels_are_matched_with_the_map_by_name():
    """The test polygons lack the first class, and have one that the map does not know."""
    scene = raster("a.tif", np.float32([[5, -5, -5, 5]]))
    terrasigma.classpredict(
        input=scene, models=imported([0, 1, -1], class_names=NAMES), classes="c.tif"
    )
    points = vector(
        "p.gpkg",
        [box(x, 0, x + 1, 1) for x in range(4)],
        v=["forest", "Water <b>", "forest", "ice"],
    )
    terrasigma.classevaluate(
        classes="c.tif", points=points, field="v", scores="s.json", report="r.html"
    )
    [scores] = json.loads(Path("s.json").read_text())
    assert [own["name"] for own in scores["classes"]] == ["Forest", "water <b>", "ice"]
    assert scores["confusion"] == [[1, 0, 1], [1, 1, 0], [0, 0, 0]]
    assert "water <b>" not in Path("r.html").read_text("utf-8")
    job = {"classes": raster("bare.tif", read("c.tif")), "points": points, "field": "v"}
    refused("has none of them.*LEGEND", "classevaluate", **job)
    Path("t.csv").write_text("value,class\n2,Forest\n3,water <b>\n")
    terrasigma.classevaluate(**job, legend="t.csv", scores="again.json")
    assert json.loads(Path("again.json").read_text())[0]["confusion"] == scores["confusion"]


def test_a_dozen_polygons_give_a_map_and_a_report(steps):
    truth = np.add.outer(np.arange(SIDE) // 30, np.arange(SIDE) // 40) % 3
    bands = np.eye(3, dtype="float32")[truth].transpose(2, 0, 1) + 0.2 * noise(3, SIDE, SIDE)
    corners = [(x, y) for x in range(10, SIDE, 40) for y in range(8, SIDE, 30)]
    polygons = vector(
        "p.gpkg",
        [box(x, y, x + 14, y + 12) for x, y in corners],
        v=[NAMES[truth[y, x]] for x, y in corners],
    )
    steps(50)
    log = logged(
        "classtrain",
        inputs=raster("a.tif", bands),
        points=polygons,
        field="v",
        model="m.onnx",
        report="r.html",
    )
    terrasigma.classpredict(input="a.tif", models="m.onnx", classes="c.tif", applicability="p.tif")
    assert (read("c.tif") == truth + 1).mean() > 0.99
    assert (read("p.tif") < 1.5).mean() > 0.99
    assert [own["name"] for own in card("m.onnx")["classes"]] == NAMES
    assert "With only 12 polygons" in log
    assert "random forest" in Path("r.html").read_text("utf-8")
    assert "Producer's accuracy" in terrasigma.modelinfo(model="m.onnx")["TEXT"]


def test_a_rare_class_is_found_with_its_true_probability(steps):
    values = smooth(300, 300, reach=2)
    chance = 1 / (1 + np.exp(-3 * (values - 2.2)))
    labels = (np.random.default_rng(0).random(chance.shape) < chance).astype("uint8")
    steps(200)
    terrasigma.classtrain(
        inputs=raster("a.tif", values),
        labels=raster("y.tif", labels),
        architecture="pixel",
        members=2,
        model="m.onnx",
    )
    terrasigma.classpredict(input="a.tif", models="m.onnx", classes="c.tif", probabilities="p.tif")
    assert labels.mean() < 0.035
    assert read("p.tif")[1].mean() == pytest.approx(labels.mean(), rel=0.12)
    assert np.abs(read("p.tif")[1] - chance)[chance > 0.2].mean() < 0.05


def test_categories_are_learnt_whatever_their_codes(steps):
    geology = np.add.outer(np.arange(SIDE) // 8, np.arange(SIDE) // 8) % 4
    slope = smooth(SIDE, SIDE)
    labels = raster("y.tif", np.float32([5, 0, 9, 2])[geology] + slope + 0.1 * noise(SIDE, SIDE))
    steps(100)
    maps = []
    for codes in ([1, 2, 3, 4], [70, 3, 500, 11]):
        bands = np.array([slope, np.take(codes, geology)], "float32")
        job = {"architecture": "near", "members": 1, "categorical": 2, "model": "m.onnx"}
        terrasigma.train(inputs=raster("a.tif", bands), labels=labels, **job)
        bands[1, 60, 60] = 6
        layers = {"mean": "m.tif", "applicability": "p.tif", "variance": "v.tif"}
        terrasigma.predict(input=raster("b.tif", bands), models="m.onnx", **layers)
        maps.append(read("m.tif"))
    np.testing.assert_array_equal(*maps)
    assert np.abs(maps[0] - read(labels)).mean() < 0.4
    assert read("p.tif")[60, 60] >= 2 > 1 > np.median(read("p.tif"))
    elsewhere = Session(onnx.load("m.onnx"), "m")({"predictors": bands[None]})["variance"]
    close(elsewhere[0, 0], read("v.tif"), 2e-2)
    assert read("v.tif")[60, 60] > read(labels).var()
