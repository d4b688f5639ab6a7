"""The ZIP in a clean profile, through `qgis_process`."""

import configparser
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from in_qgis import STORED, close, engines, raster, read, refused
from make_zip import make_zip
from qgis import core


@pytest.fixture
def profile(tmp_path, monkeypatch):
    home = tmp_path / "é ก home"
    folder = home / "profiles" / "default"
    shutil.unpack_archive(make_zip(tmp_path), folder / "python" / "plugins")
    monkeypatch.setenv("QGIS_CUSTOM_CONFIG_PATH", str(home))
    monkeypatch.delenv("QGIS_PLUGINPATH")
    subprocess.run(
        ["qgis_process", "plugins", "enable", "terrasigma"], check=True, capture_output=True
    )
    return folder


def start(algorithm, **values):
    Path("job.json").write_text(
        json.dumps({"inputs": {k.upper(): v for k, v in values.items()}}, default=str)
    )
    with open("job.json") as job:
        pipes = {"stdin": job, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            ["qgis_process", "run", f"terrasigma:{algorithm}", "-"],
            text=True,
            start_new_session=True,
            **pipes,
        )


def process(algorithm, **values):
    running = start(algorithm, **values)
    output, errors = running.communicate()
    assert running.returncode == 0, errors
    return json.loads(output)["results"]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_zip_meets_the_repositorys_rules(tmp_path):
    with zipfile.ZipFile(path := make_zip(tmp_path)) as archive:
        names, metadata = archive.namelist(), configparser.ConfigParser()
        metadata.read_string(archive.read("terrasigma/metadata.txt").decode())
    general = metadata["general"]
    assert path.name == f"terrasigma-{general['version']}.zip"
    assert path.stat().st_size < 25e6
    assert {name.split("/")[0] for name in names} == {"terrasigma"}
    assert {"terrasigma/__init__.py", "terrasigma/LICENSE"} <= set(names)
    assert not {Path(name).suffix for name in names} & {
        ".pyc",
        ".sh",
        ".bat",
        ".so",
        ".dll",
        ".exe",
    }
    assert all(
        general[key] for key in ("name", "description", "qgisMinimumVersion", "author", "about")
    )
    assert (general["hasProcessingProvider"], general["qgisMaximumVersion"]) == ("yes", "4.99")


def test_tree_cover_is_trained_predicted_and_merged(profile, cases):
    [scene], folder = (cases / "tree_cover" / "predictors").glob("*.tif"), cases / "tree_cover"
    trained = process(
        "train",
        inputs=[scene],
        labels=[folder / "train" / scene.name],
        members=2,
        minutes=1,
        model="m.onnx",
        member_folder="each",
    )
    made = [
        process(
            "predict", input=scene, models=[model], mean=f"{model}.tif", variance=f"{model}v.tif"
        )
        for model in trained["MEMBER_MODELS"]
    ]
    process(
        "merge",
        means=[own["MEAN"] for own in made],
        variances=[own["VARIANCE"] for own in made],
        mean="m.tif",
        variance="v.tif",
    )
    process(
        "evaluate",
        means=["m.tif"],
        variances=["v.tif"],
        labels=[folder / "test" / scene.name],
        scores="s.json",
    )
    [scores] = json.loads(Path("s.json").read_text())
    assert scores["rmse"] < 6.8
    assert scores["crps"] < 3.7
    assert scores["coverage_90"] > 0.75


def test_no_engine_outlives_a_killed_qgis(profile, models):
    running = start(
        "predict",
        input=raster("a.tif", np.ones((1500, 1500))),
        models=[models["slow"]],
        tile_size=64,
        overlap=48,
        precision="float32",
        mean="b.tif",
    )
    wait_for(lambda: list(Path().glob(".terrasigma-partial*/b.tif")))
    [owner] = [int(folder.name.split("-")[3]) for folder in Path().glob(".terrasigma-partial*")]
    parent = int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(owner)]))
    assert engines(parent) == [owner]
    os.kill(parent, signal.SIGKILL), running.communicate()
    wait_for(lambda: not engines(parent), 10)
    assert not list(Path().glob(".terrasigma-partial*"))


def test_setup_can_be_interrupted_and_then_predicts(profile, monkeypatch):
    monkeypatch.delenv("TERRASIGMA_PYTHON")
    packages, home = Path(sysconfig.get_path("purelib")), profile / "terrasigma"
    before = sorted(os.listdir(packages))
    job = {"input": STORED / "scene.tif", "models": [STORED / "trained.onnx"], "mean": "b.tif"}

    running = start("setup", training=False)
    wait_for(lambda: list(home.glob("env*/bin/pip")))
    os.killpg(running.pid, signal.SIGKILL), running.communicate()
    assert "engine is not installed" in start("predict", **job).communicate()[1]

    (home / "environment").mkdir()  # the user's own
    made = process("setup", training=False, cluster=True)
    (home / "environment").rmdir()
    assert "\ndistributed 20" in made["TEXT"]
    assert Path(made["PYTHON"]).parents[2] == home
    assert "Training is not installed" in made["TEXT"]
    assert sorted(os.listdir(packages)) == before

    # A set-up that fails leaves the working one alone.
    with monkeypatch.context() as offline:
        offline.setenv("PIP_NO_INDEX", "1"), offline.setenv("PIP_CONFIG_FILE", os.devnull)
        offline.delenv("PIP_FIND_LINKS", raising=False)
        failed = start("setup", training=False, base_python=sys.executable).communicate()[1]
        assert "no build of it for this system. Nothing has been changed" in failed
    assert len(list(home.glob("env*"))) == 1
    process("predict", **job)
    close(read("b.tif"), read(STORED / "trained_mean.tif"))
    assert (
        "with Training"
        in start(
            "distill", models=job["models"], inputs=[job["input"]], model="m.onnx"
        ).communicate()[1]
    )

    with (profile / "python/plugins/terrasigma/resources/requirements/predict.txt").open(
        "a"
    ) as file:
        file.write("pillow\n")
    assert (
        "needs other packages; run Set up the engine again"
        in start("predict", **job).communicate()[1]
    )


def test_pip_gets_qgiss_proxy():
    from qgis.core import QgsNetworkAccessManager, QgsSettings

    from terrasigma.algorithms.proxy import proxy_variables

    proxy = {
        "Enabled": True,
        "Type": "HttpProxy",
        "Host": "proxy.invalid",
        "Port": 3128,
        "User": "a b",
        "Password": "p@ss",
    }
    try:
        for key, value in proxy.items():
            QgsSettings().setValue(f"proxy/proxy{key}", value)
        QgsNetworkAccessManager.instance().setupDefaultProxyAndCache()
        assert proxy_variables()["https_proxy"] == "http://a%20b:p%40ss@proxy.invalid:3128"
    finally:
        QgsSettings().remove("proxy")
        QgsNetworkAccessManager.instance().setupDefaultProxyAndCache()
    assert proxy_variables() == {}


@pytest.mark.parametrize(
    ("platform", "cuda", "build"),
    [
        ("linux", False, "cpu"),
        ("linux", True, None),
        ("win32", True, "cu130"),
        ("win32", False, None),
    ],
)
def test_torch_comes_in_the_build_for_the_system(platform, cuda, build):
    from terrasigma.algorithms.packages import torch_index
    from terrasigma.jobs.setup import Setup

    if cuda and sys.platform == "darwin":
        pytest.skip("CUDA is refused on macOS")
    index = torch_index(Setup(cuda=cuda), platform)
    assert (index and index.rpartition("/")[2]) == build


@pytest.mark.parametrize(
    ("answer", "obstacle"),
    [
        ("NVIDIA GeForce RTX 4060, 581.15, 8.9", None),
        ("NVIDIA GeForce GTX 1080, 581.15, 6.1", "GTX 1080 is too old"),
        ("NVIDIA RTX A2000, 537.13, 8.6", "has driver 537, and CUDA needs 580"),
    ],
)
def test_cuda_is_ticked_where_it_works_and_refused_where_it_cannot(answer, obstacle, monkeypatch):
    Path("nvidia-smi").write_text(f"#!/bin/sh\necho {answer}")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", os.getcwd(), os.pathsep)
    setup = core.QgsApplication.processingRegistry().createAlgorithmById("terrasigma:setup")
    assert setup.parameterDefinition("CUDA").defaultValue() is (obstacle is None)
    if obstacle:
        refused(obstacle, "setup", cuda=True)


def test_an_intel_mac_takes_torch_from_conda_forge():
    from terrasigma.algorithms.packages import python_command
    from terrasigma.jobs.setup import Setup

    assert python_command(Setup(), Path(), "osx-64")[-1].startswith("pytorch>=")
    assert python_command(Setup(), Path(), "osx-arm64")[-1] == "pip"
