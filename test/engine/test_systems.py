"""What differs between systems: paths, code pages and starting the engine. `make test-windows` matters most here."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import netCDF4
import numpy as np
import rasterio
from made import close, identity, raster, read

import terrasigma
from terrasigma.algorithms.processes import Process
from terrasigma.jobs import JOBS
from terrasigma.jobs.protocol import decode_event, encode_job


def test_a_netcdf_in_a_folder_of_any_letters():
    with netCDF4.Dataset("a.nc", "w") as file:
        for name, values in {"lat": [41, 42], "lon": [5, 6, 7]}.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
        for name in ("rain", "snow"):
            file.createVariable(name, "f4", ("lat", "lon"))[:] = np.arange(6).reshape(2, 3)
    os.mkdir("Gaël 数据")
    path = os.path.abspath(shutil.move("a.nc", "Gaël 数据/pluie été.nc"))
    terrasigma.stack(inputs=path, variables="rain", output="s.tif")
    with rasterio.open("s.tif") as file:
        assert (file.crs, file.descriptions) == ("EPSG:4326", ("rain",))
    close(read("s.tif"), [[3, 4, 5], [0, 1, 2]])


def test_help_is_printed_in_any_code_page():
    command = [
        sys.executable,
        "-c",
        "from terrasigma.engine.host.cli import main; main(['zonal', '--help'])",
    ]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert b"(in m?)" in b" ".join(printed.split())


def test_the_plugins_process_runs_a_job_in_the_engine(root):
    values = {
        "INPUT": raster("数据.tif", np.float32([[1, 2]])),
        "MODELS": identity(),
        "MEAN": "carte é.tif",
    }
    engine = Process([sys.executable, "-I", str(root / "engine" / "__main__.py"), str(os.getpid())])
    try:
        engine.send(encode_job(JOBS["predict"].from_values(values), None))
        for event, value in map(decode_event, engine.lines(bool)):  # noqa: B007
            if event == "release":
                engine.send("\n")
            elif event in ("result", "error"):
                break
    finally:
        engine.stop()
    assert event == "result", value
    assert Path(value["MEAN"]).name == "carte é.tif"
    close(read("carte é.tif"), [[1, 2]])
