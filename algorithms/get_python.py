"""Install a Python from conda-forge: `get_python.py FOLDER CHANNEL PLATFORM PACKAGE…`.

QGIS's own Python runs this as a program, so it uses only what Python 3.9 has. That may lack pip, so
the installer, py-rattler, is fetched from PyPI as a wheel, and is unpacked into FOLDER/download.
"""

from __future__ import annotations

import asyncio
import hashlib
import importlib
import io
import json
import os
import platform
import ssl
import sys
import zipfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import Request, urlopen

_INDEX = "https://pypi.org/simple/py-rattler/"

_WHEEL = "py_rattler-0.9.1-cp38-abi3-"
"""Later releases need a newer Python than QGIS 3.40 has on macOS."""

_TIMEOUT_SECONDS = 120

CERTIFICATES = "certificates.pem"
"""A file of this name in FOLDER holds further certificates to trust. QGIS's Python may have none."""


def _download(address: str, folder: Path) -> bytes:
    context = ssl.create_default_context()
    if (folder / CERTIFICATES).exists():
        context.load_verify_locations(cadata=(folder / CERTIFICATES).read_text())
    request = Request(address, headers={"Accept": "application/vnd.pypi.simple.v1+json"})
    with urlopen(request, timeout=_TIMEOUT_SECONDS, context=context) as response:
        return bytes(response.read())


def _unpack_installer(folder: Path) -> None:
    machine = platform.machine().lower()
    system = {"win32": "win_", "darwin": "macosx"}.get(sys.platform, "manylinux")
    for file in json.loads(_download(_INDEX, folder))["files"]:
        if file["filename"].startswith(_WHEEL + system) and f"{machine}." in file["filename"]:
            content = _download(urljoin(_INDEX, file["url"]), folder)
            if hashlib.sha256(content).hexdigest() != file["hashes"]["sha256"]:
                raise OSError(f"{file['filename']} arrived damaged")
            with zipfile.ZipFile(io.BytesIO(content)) as wheel:
                wheel.extractall(folder / "download")
            return
    raise OSError(f"there is no installer for {sys.platform} on {machine}")


async def _install(folder: Path, channel: str, target: str, packages: list[str]) -> None:
    sys.path.insert(0, str(folder / "download"))
    rattler = importlib.import_module("rattler")
    records = await rattler.solve(
        [channel],
        packages,
        gateway=rattler.Gateway(cache_dir=folder / "download" / "index"),
        platforms=[target, "noarch"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    print(f"Installing Python, in {len(records)} packages.", flush=True)
    await rattler.install(
        records,
        folder,
        cache_dir=folder / "download" / "packages",
        platform=rattler.Platform(target),
        show_progress=False,
    )


def main(folder: str, channel: str, target: str, *packages: str) -> int:
    try:
        print("Looking for Python on conda-forge.", flush=True)
        _unpack_installer(Path(folder))
        asyncio.run(_install(Path(folder), channel, target, list(packages)))
    except Exception as error:  # The installer's exceptions share no other base class.
        print(f"ERROR: {' '.join(str(error).split())}", file=sys.stderr, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # The installer's threads can crash Python as it shuts down.
