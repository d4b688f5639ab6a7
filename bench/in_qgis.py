"""`in_qgis.py FILE` runs a JSON file's jobs in Processing, and replaces them by their costs."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "tools"))

import headless


def engine_megabytes() -> float:
    listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "rss=,args="], text=True)
    own = [line for line in listing.splitlines() if line.endswith(f"__main__.py {os.getpid()}")]
    return sum(int(line.split()[0]) for line in own) / 1024


if __name__ == "__main__":
    file, costs = Path(sys.argv[1]), []
    with tempfile.TemporaryDirectory() as profile:
        headless.start(Path(profile))
        import processing

        for job, values in json.loads(file.read_text()):
            start = time.perf_counter()
            processing.run(
                f"terrasigma:{job}", {name.upper(): value for name, value in values.items()}
            )
            costs.append([time.perf_counter() - start, engine_megabytes()])
    file.write_text(json.dumps(costs))
