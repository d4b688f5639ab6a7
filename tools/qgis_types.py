"""Link QGIS's type stubs into a folder, for MYPYPATH. Run it with QGIS's Python."""

import importlib.util
import sys
from pathlib import Path

folder = Path(sys.argv[1]).absolute()
folder.mkdir(exist_ok=True)
for name in ("qgis", "PyQt5"):
    (folder / name).unlink(missing_ok=True)
    if (spec := importlib.util.find_spec(name)) and spec.submodule_search_locations:
        (folder / name).symlink_to(spec.submodule_search_locations[0])
print(folder)
