"""`run.py [PART…]` prints tables in Markdown. Nothing else should be running."""

from __future__ import annotations

import contextlib
import importlib
import platform
import sys
import tempfile
import warnings

from terrasigma.engine.backends.openvino import precisions
from terrasigma.engine.support.threads import cores

PARTS = (
    "speed",
    "gpu",
    "cluster",
    "scale",
    "interfaces",
    "accuracy",
    "classes",
    "totals",
    "seasons",
    "error_bars",
    "stations",
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"There is no benchmark {', '.join(unknown)}; there are {', '.join(PARTS)}.")
    print(f"{platform.machine()}, {cores()} cores, computing in {', '.join(precisions())}")
    warnings.filterwarnings("ignore", "Dataset has no geotransform|'crs' was not provided")
    modules = [importlib.import_module(part) for part in sys.argv[1:] or PARTS]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for module in modules:
            module.main()
