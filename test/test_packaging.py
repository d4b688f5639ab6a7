"""pip gives a working command, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from made import close, not_on_windows, read

PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.fixture
def source(root):
    """A copy of the project, so that building leaves nothing in it."""
    shutil.copytree(
        root,
        "source",
        ignore=shutil.ignore_patterns(".*", "build", "dist", "docs", "*.egg-info", "__pycache__"),
    )
    return Path("source").absolute()


def wheel(source):
    subprocess.run([*PIP, "wheel", "--no-deps", source], check=True)
    return next(Path().glob("*.whl"))


def git_url(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
        subprocess.run(git + words, check=True)
    return f"git+{source.as_uri()}"


@not_on_windows("it makes its environment of symbolic links")
@pytest.mark.parametrize("form", [wheel, git_url])
def test_an_installed_copy_predicts_without_torch(root, source, form):
    """Its dependencies are links to this environment's, less torch and the project itself."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    subprocess.run(
        [*PIP, "--python", "env/bin/python", "install", "--no-deps", form(source)], check=True
    )
    [packages] = Path("env").glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(word in entry.name for word in ("torch", "terrasigma", "__pycache__")):
            os.symlink(entry, packages / entry.name)
    shutil.rmtree(source)
    stored = root / "test" / "stored"
    files = [
        "--input",
        stored / "scene.tif",
        "--models",
        stored / "trained.onnx",
        "--mean",
        "b.tif",
    ]
    subprocess.run(["env/bin/terrasigma", "predict", *files], check=True)
    subprocess.run(
        [
            "env/bin/terrasigma",
            "modelinfo",
            "--model",
            stored / "trained.onnx",
            "--report",
            "r.html",
        ],
        check=True,
    )
    close(read("b.tif"), read(stored / "trained_mean.tif"), 1e-4)
    assert b"Training is not installed" in subprocess.check_output(["env/bin/terrasigma", "setup"])
