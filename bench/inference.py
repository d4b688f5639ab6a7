"""`inference.py SCENE MODEL` prints how long the networks alone take for all the scene's tiles."""

from __future__ import annotations

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from terrasigma.engine.feedback import Feedback
from terrasigma.engine.prediction.plan import plan
from terrasigma.engine.prediction.products import Request
from terrasigma.engine.prediction.survey import Survey
from terrasigma.engine.prediction.task import Task
from terrasigma.engine.rasters.reading import Raster
from terrasigma.engine.runtimes.choice import open_runtime
from terrasigma.jobs import Predict

if __name__ == "__main__":
    job = Predict(input=sys.argv[1], models=sys.argv[2], mean="unused.tif")
    with Raster(job.input) as raster:
        task = Task(raster, job, Request(["mean", "variance"]))
        tiles = plan(task.scene, task.products.network.footprint, job)
        runtime = open_runtime(
            task.products.network, task.choose(tiles, Feedback()), tiles, raster.count
        )
        tile, _ = Survey(task.scene, *tiles.tile, spared=0.05).ordinary()
        fed = {"predictors": tile[None].repeat(runtime.batch, 0)}
    count = runtime.workers * max(2, tiles.count // (5 * runtime.workers))
    with ThreadPoolExecutor(runtime.workers) as pool:
        for calls in (runtime.workers, count):  # the first warm it up
            start = time.perf_counter()
            list(pool.map(lambda _: len(runtime.run(fed)), range(calls)))
    print((time.perf_counter() - start) * tiles.count / (count * runtime.batch))
