"""No file of the user's is lost: not in a GeoPackage, not beside an output, and not in the cache."""

import errno
import itertools
import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyogrio
import pytest
from like_windows import refusing_open_files
from made import (
    Log,
    box,
    close,
    identity,
    logged,
    noise,
    not_on_windows,
    raster,
    read,
    refused,
    rows,
    vector,
)

import terrasigma
from terrasigma.engine.support.cache import cache_folder


def sums(value, output, zones=None):
    """The parameters of a `zonal` job whose one zone has this mean."""
    ones = np.ones((2, 2), "float32")
    return {
        "mean": raster("m.tif", value * ones, units=["Mg/ha"]),
        "variance": raster("v.tif", ones),
        "zones": zones or vector("z.gpkg", [box(0, 0, 2, 2)]),
        "range": 10,
        "output": output,
    }


def field(path, layer, name):
    return pyogrio.read_arrow(path, layer=layer)[1][name].to_pylist()


def layers(path):
    return sorted(pyogrio.list_layers(path)[:, 0])


@pytest.fixture
def project():
    """A user's GeoPackage, with a raster, polygons, a plain table and a saved style."""
    raster("project.gpkg", noise(4, 4), driver="GPKG", RASTER_TABLE="terrain")
    shapes = pa.table({"name": ["north"], "geom": [box(0, 0, 2, 2).wkb]})
    spatial = {"geometry_name": "geom", "geometry_type": "Polygon", "crs": "EPSG:32633"}
    pyogrio.write_arrow(shapes, "project.gpkg", layer="districts", **spatial)
    pyogrio.write_arrow(pa.table({"note": ["keep"]}), "project.gpkg", layer="diary")
    pyogrio.write_arrow(pa.table({"styleQML": ["<qgis/>"]}), "project.gpkg", layer="layer_styles")
    yield "project.gpkg"
    close(read("project.gpkg"), noise(4, 4))
    assert field("project.gpkg", "districts", "name") == ["north"]
    assert field("project.gpkg", "diary", "note")[0] == "keep"
    assert field("project.gpkg", "layer_styles", "styleQML") == ["<qgis/>"]
    with closing(sqlite3.connect("project.gpkg")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_geopackage_keeps_its_other_layers(project):
    for value in (3, 5):
        made = terrasigma.zonal(**sums(value, project))
        assert made["OUTPUT"] == "project.gpkg|layername=project"
        close(field(project, "project", "mean"), [value])
    assert layers(project) == ["diary", "districts", "layer_styles", "project"]


def test_a_layer_is_named_and_replaced_in_any_letter_case(project):
    zones = f"{project}|layername=districts"
    terrasigma.zonal(**sums(3, f"{project}|layername=Totals 2026 é", zones))
    made = terrasigma.zonal(**sums(5, f"{project}|layername=totals 2026 é", zones))
    assert made["OUTPUT"] == f"{project}|layername=totals 2026 é"
    assert layers(project) == ["diary", "districts", "layer_styles", "totals 2026 é"]
    close(field(project, "totals 2026 é", "mean"), [5])


def test_a_new_geopackage_takes_a_layers_name():
    assert (
        terrasigma.zonal(**sums(3, "new/a.gpkg|layername=x"))["OUTPUT"] == "new/a.gpkg|layername=x"
    )
    assert layers("new/a.gpkg") == ["x"]


def test_corrected_forecasts_join_a_geopackage_too(project, root):
    stored = root / "test" / "stored"
    files = {"input": stored / "forecasts.csv", "model": stored / "station.onnx"}
    terrasigma.stationpredict(**files, output=f"{project}|layername=today")
    expected = [float(row["mean"]) for row in rows(stored / "station.csv")]
    close(field(project, "today", "mean"), expected, 1e-4)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("project.gpkg|layername=DISTRICTS", "is an input of this job"),
        ("project.gpkg|layername=terrain", "already has a raster called terrain"),
        ("project.gpkg|layername=layer_styles", "which a GeoPackage cannot have"),
        ("project.gpkg|layername=qgis_projects", "which a GeoPackage cannot have"),
        ("table.csv|layername=x", "can name a layer only in a GeoPackage"),
        pytest.param(
            "totals!.gpkg",
            "rename it without ! and ;",
            marks=not_on_windows("that name works there"),
        ),
    ],
)
def test_a_layer_that_is_not_free_is_refused(project, output, message):
    refused(message, "zonal", **sums(3, output, f"{project}|layername=districts"))


@pytest.mark.parametrize("kind", ["TABLE", "VIEW"])
def test_a_table_or_view_that_is_not_a_layer_is_never_replaced(project, kind):
    with closing(sqlite3.connect(project)) as database:
        database.execute(f"CREATE {kind} notes AS SELECT 'keep'")
    refused("already has a .* called notes", "zonal", **sums(3, f"{project}|layername=notes"))


@pytest.mark.parametrize("name", ["sqlite_totals", "rtree_totals", "layer_styles"])
def test_a_file_may_have_a_name_that_a_layer_may_not(name):
    terrasigma.zonal(**sums(3, f"{name}.gpkg"))
    close(field(f"{name}.gpkg", f"_{name}", "mean"), [3])


def test_a_replaced_layer_keeps_its_place():
    """Programs that are given the path alone open the first layer."""
    for output in ("o.gpkg", "o.gpkg|layername=other", "o.gpkg"):
        terrasigma.zonal(**sums(3, output))
    assert pyogrio.list_layers("o.gpkg")[:, 0].tolist() == ["o", "other"]


def test_a_damaged_geopackage_is_left_as_it_is():
    damaged = Path(vector("o.gpkg", [box(0, 0, 1, 1)])).read_bytes()[:5000]
    Path("o.gpkg").write_bytes(damaged)
    refused("cannot be written into .*o.gpkg", "zonal", **sums(3, "o.gpkg"))
    assert Path("o.gpkg").read_bytes() == damaged


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_a_program_that_has_the_geopackage_open_loses_no_edit(project, journal):
    """It saves before the job, while the job's layer is on its way, and afterwards."""
    with closing(sqlite3.connect(project, isolation_level=None)) as other:
        other.execute(f"PRAGMA journal_mode={journal}")

        class Editing(Log):
            def replacing(self, sources):
                other.execute("INSERT INTO diary (note) VALUES ('meanwhile')")
                return super().replacing(sources)

        logged("zonal", Editing(), **sums(3, f"{project}|layername=totals"))
        close(other.execute("SELECT mean FROM totals").fetchall(), [[3]])
        other.execute("INSERT INTO diary (note) VALUES ('afterwards')")
    assert field(project, "diary", "note") == ["keep", "meanwhile", "meanwhile", "afterwards"]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_an_old_write_ahead_log_is_not_replayed_onto_a_new_result(is_deleted):
    """QGIS leaves one when it crashes, and the user may or may not delete the old result."""
    terrasigma.zonal(**sums(3, "live.gpkg|layername=o"))
    with closing(sqlite3.connect("live.gpkg", isolation_level=None)) as crashed:
        crashed.execute("PRAGMA journal_mode=WAL")
        for name in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):
            crashed.create_function(name, 1, lambda geometry: 0)  # The index's triggers name them.
        crashed.execute("UPDATE o SET mean = 4")
        for ending in ("-wal", "-shm") if is_deleted else ("", "-wal", "-shm"):
            shutil.copy(f"live.gpkg{ending}", f"o.gpkg{ending}")
    terrasigma.zonal(**sums(5, "o.gpkg"))
    close(field("o.gpkg", "o", "mean"), [5])
    assert list(Path().glob("o.gpkg*")) == [Path("o.gpkg")]


def test_cleaning_the_cache_deletes_only_its_own_old_files(monkeypatch):
    monkeypatch.setenv("TERRASIGMA_CACHE", "project")
    own = cache_folder("training") / f"{'a' * 32}.pt"
    users = [Path("project/training/plots.csv"), Path("project/training", f"{'b' * 32}.pt")]
    users += [own.with_name("notes.txt"), Path("project/compiled/1.blob")]
    for file in (own, *users):
        file.parent.mkdir(exist_ok=True)
        file.write_text("old")
        os.utime(file, (time.time() - 30 * 86_400,) * 2)
    for name in ("training", "compiled", "verdicts"):
        cache_folder(name)
    assert [file.exists() for file in (own, *users)] == [False, True, True, True, True]


@pytest.fixture
def second_run():
    """A job with three outputs, of which two are there from an earlier run."""
    job = {"input": raster("a.tif", noise(3, 3)), "models": identity()}
    for name in ("mean.tif", "variance.tif", "variance.tif.ovr"):
        Path(name).write_text(f"the old {name}")
    return job | {role: f"{role}.tif" for role in ("mean", "variance", "sd")}


def folder():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("held", ["variance.tif", "variance.tif.ovr"])
def test_an_output_that_is_in_use_is_refused_before_the_work(second_run, monkeypatch, held):
    for name in ("rename", "replace") if os.name != "nt" else ():
        monkeypatch.setattr(os, name, refusing_open_files(getattr(os, name)))
    before, log = folder(), Log()
    with open(held), pytest.raises(terrasigma.Refusal, match=f"{held} cannot be replaced"):
        logged("predict", log, **second_run)
    assert (log.text, log.fractions) == ("", [])
    assert folder() == before


@pytest.mark.parametrize("error", [PermissionError(errno.EACCES, "in use"), KeyboardInterrupt()])
def test_outputs_are_replaced_all_or_none(second_run, monkeypatch, error):
    """Each of the moves fails in its turn, until there is none left to fail."""
    before, replace = folder(), os.replace
    for failing in itertools.count():
        calls = itertools.count()

        def flaky(source, destination, failing=failing, calls=calls):
            if next(calls) == failing:
                raise error
            replace(source, destination)

        monkeypatch.setattr(os, "replace", flaky)
        try:
            terrasigma.predict(**second_run)
        except (terrasigma.Refusal, KeyboardInterrupt):
            assert folder() == before
        else:
            break
    assert failing >= 3
    close([read(f"{role}.tif") for role in ("variance", "sd")], np.ones((2, 3, 3)))
    assert sorted(os.listdir()) == ["a.tif", "identity.onnx", "mean.tif", "sd.tif", "variance.tif"]


def test_a_locked_geopackage_keeps_the_jobs_other_outputs_as_they_were(project, root, monkeypatch):
    from terrasigma.engine.io import geopackages

    monkeypatch.setattr(geopackages, "_WAIT_SECONDS", 0.1)
    Path("scores.json").write_text("old")
    stored = root / "test" / "stored"
    job = {"input": stored / "forecasts.csv", "model": stored / "station.onnx"}
    with closing(sqlite3.connect(project, isolation_level=None)) as other:

        class LockingAtTheEnd(Log):
            def replacing(self, sources):
                if len(sources) == 2:
                    other.execute("BEGIN IMMEDIATE")
                return super().replacing(sources)

        with pytest.raises(terrasigma.Refusal, match="database is locked"):
            logged("stationpredict", LockingAtTheEnd(), **job, output=project, scores="scores.json")
    assert Path("scores.json").read_text() == "old"
    assert layers(project) == ["diary", "districts", "layer_styles"]
