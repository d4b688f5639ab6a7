"""Jobs use every core, decode each chunk once, and give the same results on any number of threads."""

import json
import threading
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
from made import box, close, deep, identity, noise, raster, read, rows, smooth, vector
from rasterio.windows import Window

import terrasigma
from terrasigma.engine.io.rasters import decoded
from terrasigma.engine.io.rasters.grid import Grid
from terrasigma.engine.io.rasters.reading import Raster
from terrasigma.engine.io.rasters.writing import RasterWriter
from terrasigma.engine.prediction.task import Task

TILED = {"tiled": True, "blockxsize": 256, "blockysize": 256, "compress": "deflate"}


def test_every_job_gives_the_same_bytes_on_any_number_of_threads(monkeypatch):
    scene = raster("a.tif", smooth(2, 1100, 2600), **TILED)
    coarse = raster("c.tif", smooth(550, 1300), transform=rasterio.Affine(20, 0, 5e5, 0, -20, 5e6))
    labels = raster("y.tif", smooth(1100, 2600, seed=1))
    zones = vector(
        "z.gpkg", [box(1.5, 2, 2599, 1099), box(9, 9, 200.5, 300), box(1, 1, 9, 9)], n=[1, 2, 3]
    )
    model, results = deep("m.onnx", 2, width=4), []
    for threads in ("1", "7"):
        monkeypatch.setenv("TERRASIGMA_THREADS", threads)
        layers = {"mean": "mean.tif", "variance": "variance.tif"}
        terrasigma.predict(input=scene, models=model, tile_size=300, **layers)
        terrasigma.stack(inputs=[scene, coarse], output="stack.tif")
        terrasigma.merge(means=[labels, raster("b.tif", read("mean.tif"))], mean="merged.tif")
        terrasigma.evaluate(
            means="mean.tif", variances="variance.tif", labels=labels, thresholds=1, scores="s.json"
        )
        terrasigma.zonal(**layers, zones=zones, range=200, per="pixel", output=f"{threads}.gpkg")
        files = *layers.values(), "stack.tif", "merged.tif", "s.json"
        results.append([*(Path(name).read_bytes() for name in files), rows(f"{threads}.gpkg")])
    assert results[0] == results[1]
    [scores], mean, truth = json.loads(Path("s.json").read_text()), read("mean.tif"), read(labels)
    close(scores["correlation"], np.corrcoef(mean.ravel(), truth.ravel())[0, 1])
    assert scores["thresholds"][0]["events"] == (truth >= 1).sum()


@pytest.mark.parametrize("layout", [TILED, {**TILED, "blockxsize": 1024}, {"compress": "deflate"}])
def test_overlapping_tiles_decode_no_pixel_twice(monkeypatch, layout):
    monkeypatch.setenv("TERRASIGMA_THREADS", "8")
    values, times_read = noise(3, 1000, 2500), np.zeros((1000, 2500), int)
    read_chunk, lock = decoded.DecodedChunks.__init__, threading.Lock()

    def watched(self, dataset, read):
        def counted(bands, window):
            with lock:
                times_read[window.toslices()] += 1
            return read(bands, window)

        read_chunk(self, dataset, counted)

    monkeypatch.setattr(decoded.DecodedChunks, "__init__", watched)
    scene, model = raster("a.tif", values, **layout), identity(bands=3)
    terrasigma.predict(input=scene, models=model, tile_size=200, overlap=32, mean="b.tif")
    close(read("b.tif"), values[0])
    assert Counter(times_read.ravel().tolist()) == {1: 1000 * 2500}


def test_sixteen_threads_wait_for_a_slow_reader_and_backend_side_by_side(monkeypatch):
    """The throughput is the time that reading or inference slept, over the time that went by."""
    monkeypatch.setenv("TERRASIGMA_THREADS", "16")
    naps = {"reading": [], "inference": []}

    def sleepy(stage, function):
        def slow(*arguments):
            start = time.perf_counter()
            time.sleep(0.15)
            naps[stage].append((start, time.perf_counter()))
            return function(*arguments)

        return slow

    runtime = Task.runtime

    def slow_runtime(self, *arguments):
        source = self.scene.source
        monkeypatch.setattr(source._chunks, "_read", sleepy("reading", source._chunks._read))
        source._chunks.close()  # The samples are forgotten, so that every chunk is read now.
        own = runtime(self, *arguments)
        return replace(own, run=sleepy("inference", own.run))

    monkeypatch.setattr(Task, "runtime", slow_runtime)
    scene = raster("a.tif", np.ones((3072, 3072), "uint8"), **TILED)
    terrasigma.predict(input=scene, models=identity(), tile_size=256, overlap=0, mean="b.tif")
    times = np.array([*naps.values()])
    assert times.shape == (2, 144, 2)
    # One thread for each stage would take 144 naps.
    assert 144 * 0.15 / np.ptp(times) >= 10


def test_a_written_file_has_its_values_and_nodata_where_nothing_was_written():
    values, grid = noise(2, 300, 700), Grid(700, 600, rasterio.Affine(1, 0, 5, 0, -1, 9), None)
    with RasterWriter(Path("a.tif"), grid, ["a", "b"], [None] * 2, {}) as writer:
        writer.write(Window(0, 0, 700, 300), values)
    found = read("a.tif")
    np.testing.assert_array_equal(found[:, :300], values)
    assert np.isnan(found[:, 300:]).all()
    with rasterio.open("a.tif") as file:
        assert int(file.get_tag_item("BLOCK_SIZE_2_2", "TIFF", 2)) > 0


def test_closing_a_raster_frees_its_chunks_and_its_copies():
    with Raster(raster("a.tif", noise(600, 600), **TILED)) as opened:
        with opened._datasets.borrow(), opened._datasets.borrow() as copy:
            assert copy is not opened.dataset
        opened.read(opened.grid.window)
        assert decoded._cache._bytes >= 4 * 600**2
        held = decoded._cache._bytes
    assert copy.closed
    assert decoded._cache._bytes == held - 4 * 600**2
