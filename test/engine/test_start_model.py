"""Training goes on from an earlier model."""

from pathlib import Path

import numpy as np
import pytest
import torch
from affine import Affine
from made import (
    UTM,
    card,
    close,
    identity,
    logged,
    noise,
    predict,
    raster,
    read,
    refused,
    rmse,
    smooth,
)

import terrasigma
from terrasigma.models.format.card import Band, Card, Target
from terrasigma.models.format.model import Model, to_file
from terrasigma.models.importers.loading import load
from terrasigma.models.networks import heads
from terrasigma.models.networks.architectures import ARCHITECTURES
from terrasigma.models.networks.export import export
from terrasigma.models.networks.member import RegressionMember
from terrasigma.models.networks.pruning import prune
from terrasigma.models.networks.recovery import recover
from terrasigma.models.scaling import Scaling


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_recovered_member_gives_the_same_values(name):
    def member(centre, codes):
        scaling = Scaling([centre, 0, 1], [3, 1, 2], {1: codes})
        return RegressionMember(
            ARCHITECTURES[name].build, heads.Normal, scaling, [2], Scaling([50], [7]), [Target()]
        )

    torch.manual_seed(0)
    sample = torch.tensor(3 * noise(1, 3, 32, 48))
    sample[:, 1] = (sample[:, 1] > 0) + 4.0
    old, new = member(2, [4, 5]), member(-9, [6, 5, 4])
    old(sample)  # This moves the statistics of batch norm.
    prune(old.eval().network, lambda: old(sample[..., :8, :8]))
    bands = [Band(), Band(categories=[4, 5]), Band(optional=True)]
    Path("m.onnx").write_bytes(
        to_file(
            Model("", Card(bands=bands, targets=[Target()]), export(old, old.outputs, sample))
        ).SerializeToString()
    )
    [found] = recover(load("m.onnx"), sample.numpy())
    assert found.architecture.name == name
    close(found.lines, [(7, 50)], 1e-2)
    found.give_to(new), found.give_output(new, 0, 0)
    sample[:, 2, :5] = np.nan
    close(new.eval()(sample)[0].detach(), old(sample)[0].detach())


@pytest.mark.parametrize("name", ["trained", "cells"])
def test_stored_models_are_recovered(root, name):
    model = load(str(root / "test" / "stored" / f"{name}.onnx"))
    sample = np.nan_to_num(read(root / "test" / "stored" / "scene.tif")[None].astype("float32"))
    members = recover(model, sample)
    assert len(members) == model.card.members > 1
    # All members have learnt with one scaling of the labels.
    np.testing.assert_allclose(members[0].lines, members[1].lines, rtol=0.02)


def region(name, seed, shift, labelled):
    bands = smooth(3, 96, 96, seed=seed, reach=2)
    truth = 50 + shift + 10 * np.abs(bands[0]) * np.sign(bands[1]) + 8 * np.sin(2 * bands[2])
    labels = np.where(
        np.random.default_rng(0).random((96, 96)) < labelled, truth + noise(96, 96, seed=7), np.nan
    )
    order = [2, 0, 1] if shift else [0, 1, 2]
    raster(f"{name}.tif", bands[order], [["a", "b", "c"][n] for n in order])
    return {
        "inputs": f"{name}.tif",
        "labels": raster(f"{name}_y.tif", np.float32(labels), units=["m"]),
    }, truth


def test_few_new_labels_update_a_model_which_then_beats_the_old_and_a_fresh_one(steps):
    options = {"architecture": "near", "members": 3}
    steps(200)
    old, _ = region("old", 0, 0, 1)
    terrasigma.train(**old, **options, model="old.onnx")
    new, truth = region("new", 1, 6, 0.01)
    steps(75)
    log = logged(
        "train", **new, **options, start_model="old.onnx", model="new.onnx", report="r.html"
    )
    start = card("new.onnx")["training"]["start"]
    crps = {name: own[0]["crps"] for name, own in start["scores"].items()}
    assert start["kept"] == "updated"
    assert crps["updated"] < 0.7 * min(crps["fresh"], crps["unchanged"])
    assert "The updated model is kept" in log
    assert "after updating it" in Path("r.html").read_text("utf-8")
    assert start["scores"]["unchanged"][0]["bias"] == pytest.approx(-6, abs=1)
    assert rmse(mean := predict("new.tif", "new.onnx", sd="sd.tif"), truth) < 0.6 * rmse(
        predict("new.tif", "old.onnx"), truth
    )
    assert (np.abs(mean - truth) < 1.645 * read("sd.tif")).mean() > 0.85

    refused("already learnt", "train", **old, start_model="old.onnx", model="x.onnx")
    refused(
        "is in m and the labels in Mg/ha",
        "train",
        **new,
        units="Mg/ha",
        start_model="old.onnx",
        model="x.onnx",
    )
    refused("another program", "train", **new, start_model=identity(bands=3), model="x.onnx")


def test_a_classifier_goes_on_with_a_new_class(steps):
    steps(50)
    options = {"architecture": "pixel", "members": 2}
    for name, seed, breaks in (("old", 0, [0]), ("new", 1, [0, 1])):
        band = smooth(64, 64, seed=seed, reach=1)
        truth = np.uint8(1 + np.digitize(band, breaks))
        inputs = {"inputs": raster(f"{name}.tif", band), "labels": raster(f"{name}_y.tif", truth)}
        terrasigma.classtrain(**inputs, **options, model=f"{name}.onnx")
        options["start_model"] = "old.onnx"
    scores = card("new.onnx")["training"]["start"]["scores"]
    assert scores["updated"][0]["brier"] < scores["unchanged"][0]["brier"] < 0.35
    terrasigma.classpredict(input="new.tif", models="new.onnx", classes="c.tif")
    assert (read("c.tif") == truth).mean() > 0.95
    refused(
        "predicts classes", "train", **inputs, units="m", start_model="old.onnx", model="x.onnx"
    )


def test_resnet18_starts_from_the_weights_in_a_folder(steps):
    reason = "Wine 8 lacks a library that safetensors needs"
    save_file = pytest.importorskip(
        "safetensors.torch", reason=reason, exc_type=ImportError
    ).save_file
    steps(25)
    down, names = (
        ARCHITECTURES["resnet18"].build(3, 1).down,
        {"1.0": "conv1", "1.1": "bn1", "2.1": "layer1", "3": "layer2"},
    )
    weights = {
        f"{name}.{key}": own
        for place, name in names.items()
        for key, own in down.get_submodule(place).state_dict().items()
    }
    Path("weights").mkdir()
    job = {
        **region("a", 0, 0, 1)[0],
        "architecture": "resnet18",
        "members": 1,
        "pretrained": "weights",
        "model": "m.onnx",
    }
    refused("weights cannot be loaded", "train", **job)
    save_file(weights, "weights/model.safetensors")
    terrasigma.train(**job)
    [found] = recover(load("m.onnx"), read("a.tif")[None])
    assert (
        np.corrcoef(found.layers[1].weight[0].ravel(), weights["layer1.0.conv1.weight"][0].ravel())[
            0, 1
        ]
        > 0.9
    )


def test_a_few_whole_plots_are_held_out_whole(steps):
    """Each plot has an offset of its own, which a test inside the plot would not see."""
    steps(50)
    options, plots = {"architecture": "near", "members": 2}, {"inputs": [], "labels": []}
    terrasigma.train(**region("old", 0, 0, 1)[0], **options, model="old.onnx")
    for n in range(2):
        place = {"transform": UTM["transform"] @ Affine.translation(900 * n, 0)}
        plots["inputs"].append(raster(f"x/{n}.tif", n + 0.1 * smooth(3, 24, 24, seed=n), **place))
        plots["labels"].append(raster(f"y/{n}.tif", 70 - 30 * n + noise(24, 24), **place))
    terrasigma.train(**plots, **options, start_model="old.onnx", model="new.onnx")
    training = card("new.onnx")["training"]
    assert (training["provenance"]["blocks"], training["scores"][0]["rmse"] > 10) == (2, True)
