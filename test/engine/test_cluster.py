"""Prediction on a Dask cluster that the tests start on loopback."""

import os
from pathlib import Path

import distributed
import numpy as np
import psutil
import pytest
import rasterio
from made import Log, deep, logged, noise, not_on_windows, raster, read, refused

import terrasigma
from terrasigma.engine.prediction import cluster as clusters

pytestmark = not_on_windows("Dask's local cluster never starts under Wine")

LAYERS = "mean", "variance"


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as started:
        yield started


@pytest.fixture
def job(cluster, monkeypatch):
    """The options, after a run on this machine alone."""
    monkeypatch.setattr(clusters, "PART_TILES", (2, 2))
    values = noise(600, 1100)
    values[:300, :300] = np.nan
    options = {
        "input": raster("a.tif", values),
        "models": [deep(f"{n}.onnx", seed=n) for n in (0, 1)],
        "tile_size": 128,
        "overlap": 16,
    }
    terrasigma.predict(**options, **{role: f"local_{role}.tif" for role in LAYERS})
    return (
        options
        | {role: f"{role}.tif" for role in LAYERS}
        | {"scheduler": cluster.scheduler_address}
    )


def check():
    for role in LAYERS:
        np.testing.assert_array_equal(read(f"{role}.tif"), read(f"local_{role}.tif"))
    assert not list(Path().glob(".terrasigma*"))


class Midway(Log):
    def __init__(self, act):
        super().__init__()
        self.act = act

    def progress(self, fraction):
        if fraction > 0.3 and self.act:
            act, self.act = self.act, None
            act()


def test_a_lost_workers_parts_are_redone(cluster, job):
    killer = Midway(lambda: psutil.Process(cluster.workers[0].pid).kill())
    logged("predict", killer, **job)
    assert killer.act is None
    check()


def test_an_interrupted_job_goes_on_from_its_parts(job):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        logged("predict", Midway(interrupt), **job)
    assert not os.path.exists("mean.tif")
    assert "of 15 parts are there from an earlier run" in logged("predict", **job)
    check()


def test_damaged_parts_are_made_again(job):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        logged("predict", Midway(interrupt), **job)
    empty, cut, swapped, *whole = Path().glob(".terrasigma-parts-*/*.npz")
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:-100])
    swapped.write_bytes(whole[0].read_bytes())
    assert f"{len(whole)} of 15 parts are there" in logged("predict", **job)
    check()


@pytest.mark.parametrize(
    "extent", ["500370,509990,4994400,4999910", "505000,505400,4996000,4996300"]
)
@pytest.mark.parametrize("cog", [False, True])
def test_every_layer_is_that_of_one_machine(job, extent, cog):
    """Also where the outputs begin inside the scene, and where they are one part."""

    def layers(name, **options):
        paths = {role: f"{name}/{role}.tif" for role in (*LAYERS, "quantiles", "epistemic")}
        os.mkdir(name)
        terrasigma.predict(**job | paths | options, extent=extent, cog=cog, member_folder=name)
        return sorted(Path(name).iterdir())

    here, there = layers("here", scheduler=None), layers("there")
    assert len(here) == 8
    for first, second in zip(here, there, strict=True):
        with rasterio.open(first) as a, rasterio.open(second) as b:
            np.testing.assert_array_equal(a.read(), b.read())
            assert (a.transform, a.descriptions) == (b.transform, b.descriptions)
            assert [a.tags(i) for i in (0, *a.indexes)] == [b.tags(i) for i in (0, *b.indexes)]


def test_a_bigtiff_is_joined_too(job, monkeypatch):
    opened = rasterio.open

    def forced(*arguments, **options):
        return opened(*arguments, **options | {key: "yes" for key in options if key == "bigtiff"})

    monkeypatch.setattr(rasterio, "open", forced)
    terrasigma.predict(**job)
    assert Path("mean.tif").read_bytes()[:4] == b"II+\0"
    check()


def test_a_list_of_layers_runs_on_the_cluster(job):
    options = {key: job[key] for key in ("models", "tile_size", "overlap", "scheduler")}
    [mean] = terrasigma.predictlayers(inputs="a.tif", folder="new/maps", **options)["MEANS"]
    np.testing.assert_array_equal(read(mean), read("local_mean.tif"))


def test_a_scheduler_that_has_closed_is_named(job, monkeypatch):
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as closed:
        address = closed.scheduler_address
    monkeypatch.setattr(clusters, "_WAIT_SECONDS", 0.3)
    refused(f"No Dask scheduler answers at {address}", "predict", **job | {"scheduler": address})
