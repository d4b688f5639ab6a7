"""One Dask worker against two, each held to one core, on loopback."""

from __future__ import annotations

import os
import signal
import threading
from pathlib import Path

import distributed
import inputs
import numpy as np
import psutil
import rasterio
from timing import row, run, table

SIDE = 8192


def _same(first: str, second: str) -> bool:
    with rasterio.open(first) as a, rasterio.open(second) as b:
        return bool(np.array_equal(a.read(), b.read(), equal_nan=True))


def main() -> None:
    scene = inputs.write_scene(Path("cluster.tif"), inputs.chip(), SIDE, SIDE, compress="deflate")
    job, seconds = {"input": scene, "models": inputs.ensemble(), "variance": "v.tif"}, []
    table(
        f"Five members on {SIDE}² × 14, on a cluster",
        "workers",
        "time, the client's memory",
        "speed-up",
        "equal output",
    )
    for number, (workers, killed) in enumerate([(1, False), (2, False), (2, True)]):
        variables = {
            "TERRASIGMA_THREADS": "1",
            "TERRASIGMA_CACHE": os.path.abspath(f"cache{number}"),
        }
        options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
        with distributed.LocalCluster(
            n_workers=workers, threads_per_worker=1, env=variables, **options
        ) as cluster:
            for worker, core in zip(
                cluster.workers.values(), sorted(os.sched_getaffinity(0)), strict=False
            ):
                for thread in psutil.Process(worker.pid).threads():
                    os.sched_setaffinity(thread.id, [core])
            if killed:
                threading.Timer(
                    seconds[1] / 2, os.kill, (cluster.workers[0].pid, signal.SIGKILL)
                ).start()
            timing = run(
                "predict", **job, mean=f"{number}.tif", scheduler=cluster.scheduler_address
            )
        seconds.append(timing.seconds)
        equal = "yes" if _same("0.tif", f"{number}.tif") else "no"
        row(
            f"{workers}{', one killed' * killed}",
            timing,
            f"{seconds[0] / timing.seconds:.2f}",
            equal if number else "",
        )
    scene.unlink()
