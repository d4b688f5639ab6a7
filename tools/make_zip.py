"""Pack the plugin for QGIS's plugin manager: `make_zip.py FOLDER`."""

from __future__ import annotations

import configparser
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FILES = ("__init__.py", "plugin.py", "metadata.txt", "LICENSE", "README.md")
CODE = ("algorithms", "jobs", "engine", "models")


def make_zip(folder: Path) -> Path:
    metadata = configparser.ConfigParser()
    metadata.read(ROOT / "metadata.txt", "utf-8")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"terrasigma-{metadata['general']['version']}.zip"
    files = [ROOT / name for name in FILES]
    files += [file for package in CODE for file in (ROOT / package).rglob("*.py")]
    files += [f for f in (ROOT / "resources").rglob("*.*") if not f.name.endswith(".aux.xml")]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(files):
            archive.write(file, "terrasigma" / file.relative_to(ROOT))
    return path


if __name__ == "__main__":
    print(make_zip(Path(sys.argv[1])))
