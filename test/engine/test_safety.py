"""Outputs are whole or absent, inputs are never lost, and nothing reaches the network."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from made import (
    COMMAND,
    close,
    deep,
    identity,
    noise,
    not_on_windows,
    predict,
    raster,
    read,
    refused,
)


def hidden():
    return list(Path().glob(".terrasigma-partial*"))


def slow_job():
    (
        raster("a.tif", noise(2000, 2000)),
        deep("m.onnx", width=64),
        raster("b.tif", np.ones((1, 1), "uint8")),
    )
    options = "predict --input a.tif --models m.onnx --mean b.tif --tile-size 64 --overlap 56"
    process = subprocess.Popen(COMMAND + options.split(), stderr=subprocess.DEVNULL)
    while not list(Path().glob(".terrasigma-partial*/b.tif")):
        assert process.poll() is None
        time.sleep(0.02)
    return process


@not_on_windows("Windows has no such signals")
@pytest.mark.parametrize("sign", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_an_interrupted_job_keeps_the_old_file(sign):
    process = slow_job()
    predict(raster("small.tif", noise(2, 2)), identity())
    assert len(hidden()) == 1  # a running job's files are no leftovers
    process.send_signal(getattr(signal, sign))
    assert process.wait() != 0
    close(read("b.tif"), 1)
    assert len(hidden()) == (sign == "SIGKILL")
    predict("small.tif", identity())
    assert not hidden()


@not_on_windows("Windows cannot limit a file's size")
@pytest.mark.parametrize("options", ["", "--cog"])
@pytest.mark.parametrize("share", [0.3, 0.995])
def test_a_full_disk_keeps_the_old_file(share, options):
    import resource

    predict(raster("a.tif", noise(600, 600)), identity(), cog=bool(options))
    room = int(os.path.getsize("mean.tif") * share)
    raster("mean.tif", np.ones((1, 1), "uint8"))
    done = subprocess.run(
        COMMAND + f"predict --input a.tif --models identity.onnx --mean mean.tif {options}".split(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "mean.tif could not be written" in done.stderr
    assert "Traceback" not in done.stderr
    close(read("mean.tif"), 1)
    assert not hidden()


@not_on_windows("a symbolic link needs special rights there")
def test_no_file_is_both_input_and_output_however_it_is_spelt():
    options = {"input": raster("a.tif", noise(3, 3)), "models": identity()}
    os.symlink("a.tif", "soft.tif"), os.link("a.tif", "hard.tif"), os.symlink(".", "here")
    for name in (
        "a.tif",
        "./a.tif",
        os.path.abspath("a.tif"),
        "soft.tif",
        "hard.tif",
        "here/a.tif",
        "new/../a.tif",
    ):
        refused("is an input of this job", "predict", mean=name, **options)
    for name in ("b.tif", "here/b.tif", "B.TIF"):
        refused("is named for two outputs", "predict", mean="b.tif", sd=name, **options)
    refused("cannot be written", "predict", mean="a.tif/b.tif", **options)


def test_an_old_outputs_sidecars_go_with_it():
    sidecars = [Path(f"mean.tif{suffix}") for suffix in ("", ".ovr", ".aux.xml", ".msk")]
    for path in sidecars:
        path.write_text("old")
    predict(raster("a.tif", noise(3, 3)), identity())
    assert [path.exists() for path in sidecars] == [True, False, False, False]


def test_the_command_line_prints_results_or_one_message():
    raster("a.tif", noise(2, 3, 3)), identity()
    command = [
        *COMMAND,
        "predict",
        "--input",
        "a.tif",
        "--models",
        "identity.onnx",
        "identity.onnx",
        "--mean",
        "b.tif",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert (
        done.stderr.removeprefix("Failed to create DXGI factory.\n")  # Wine has no graphics card.
        == "Error: a.tif has 2 bands; identity.onnx needs 1. Say in BANDS which to use, in that order.\n"
    )
    assert json.loads(subprocess.check_output([*command, "--bands", "2"])) == {"MEAN": "b.tif"}
    close(read("b.tif"), read("a.tif")[1])


@not_on_windows("Windows has no pseudo-terminals")
def test_a_terminal_shows_the_time_left():
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    raster("a.tif", noise(3, 3)), identity()
    subprocess.run(
        [*COMMAND, "predict", "--input", "a.tif", "--models", "identity.onnx", "--mean", "b.tif"],
        stderr=theirs,
        check=True,
    )
    assert b" left" in os.read(ours, 10_000)


SPY = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
int socket(int domain, int type, int protocol) {
    if (domain != AF_INET && domain != AF_INET6) return syscall(SYS_socket, domain, type, protocol);
    (void)!write(2, "INTERNET\n", 9); errno = EACCES; return -1;
}
int getaddrinfo(const char *n, const char *s, const struct addrinfo *h, struct addrinfo **r) {
    (void)!write(2, "INTERNET\n", 9); return EAI_FAIL;
}
"""
JOBS = """
import terrasigma
from terrasigma.engine.prediction import precision
precision.SMALL_JOB = precision.LARGE_JOB = 0
terrasigma.train(inputs="a.tif", labels="y.tif", members=1, minutes=0.02, model="m.onnx")
terrasigma.predict(input="a.tif", models="m.onnx", mean="b.tif", variance="v.tif")
terrasigma.merge(means=["b.tif"] * 2, variances=["v.tif"] * 2, mean="c.tif")
"""


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="the spy needs Linux and cc"
)
def test_jobs_open_no_internet_socket(tmp_path):
    """The spy sees native libraries too, and lets no socket be opened."""
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-o", "spy.so", "-"], input=SPY, text=True, check=True
    )
    raster("a.tif", noise(2, 64, 64)), raster("y.tif", noise(64, 64)), os.mkdir("home")
    bare = {
        "HOME": str(tmp_path / "home"),
        "LD_PRELOAD": str(tmp_path / "spy.so"),
        "PATH": os.defpath,
    }

    def run(code):
        return subprocess.run(
            [sys.executable, "-c", code], env=bare, capture_output=True, text=True
        )

    assert "INTERNET" in run("import socket; socket.socket()").stderr
    done = run(JOBS)
    assert (done.returncode, done.stderr.count("INTERNET")) == (0, 0), done.stderr
    close(read("c.tif"), read("b.tif"))
