"""The script that the plugin runs to start the engine in a process of its own.

Usage: `python -I <plugin folder>/engine/__main__.py <parent's process id>`

The script imports the plugin folder as the package `terrasigma`, whatever the folder is called and
even if another `terrasigma` is installed. So the plugin and the engine cannot differ in version.
"""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    root = Path(__file__).resolve().parent.parent
    spec = importlib.util.spec_from_file_location("terrasigma", root / "__init__.py")
    if spec is None or spec.loader is None:
        sys.exit(f"{root} is not the TerraSigma plugin.")
    sys.modules["terrasigma"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    importlib.import_module("terrasigma.engine.host.server").serve(int(sys.argv[1]))
