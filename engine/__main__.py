"""The engine's process: `python -I <plugin folder>/engine/__main__.py <parent's process id>`.

It runs the code of the folder that it is in, whatever that folder is called and whichever
`terrasigma` is installed, so the plugin and the engine cannot differ in version.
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
