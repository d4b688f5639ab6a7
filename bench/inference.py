"""`inference.py SCENE MODEL` prints how long the networks alone take for all the scene's tiles."""

from __future__ import annotations

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from terrasigma.engine.families.regression.mapping import RegressionRequest
from terrasigma.engine.io.rasters.reading import Raster
from terrasigma.engine.prediction.settings import PredictionSettings
from terrasigma.engine.prediction.survey import Survey
from terrasigma.engine.prediction.task import Order, Task
from terrasigma.engine.support.feedback import Feedback

if __name__ == "__main__":
    order = Order(PredictionSettings([sys.argv[2]]), RegressionRequest(["mean", "variance"]))
    with Raster(sys.argv[1]) as raster:
        task = Task(raster, order)
        tiles = task.plan()
        runtime = task.runtime(tiles, task.choose_backend(tiles, Feedback()))
        tile, _ = Survey(task.scene, *tiles.tile, spared=0.05).ordinary()
        fed = {"predictors": tile[None].repeat(runtime.batch, 0)}
    count = runtime.workers * max(2, tiles.count // (5 * runtime.workers))
    with ThreadPoolExecutor(runtime.workers) as pool:
        for calls in (runtime.workers, count):  # the first warm it up
            start = time.perf_counter()
            list(pool.map(lambda _: len(runtime.run(fed)), range(calls)))
    print((time.perf_counter() - start) * tiles.count / (count * runtime.batch))
