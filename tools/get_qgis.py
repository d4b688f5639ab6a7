"""Make a QGIS available under a prefix: `get_qgis.py PREFIX [VERSION]`.

PREFIX/run starts a command with that QGIS's `python3` and `qgis_process` on the path. Without
a VERSION, the machine's own QGIS serves if it is new enough; otherwise conda-forge's is installed.
"""

from __future__ import annotations

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve
from rattler.shell import ActivationVariables, Shell, activate

OLDEST = (3, 40)
PROBE = f"""
from qgis.core import Qgis, QgsApplication
assert Qgis.versionInt() >= {OLDEST[0] * 10000 + OLDEST[1] * 100}
print(QgsApplication([], False).pkgDataPath())
"""


def system_activation() -> str | None:
    """Shell lines that select the machine's own QGIS, if it has one that is new enough."""
    process = shutil.which("qgis_process")
    if process is None:
        return None
    folder = Path(process).parent
    if not (folder / "python3").exists():
        return None
    probe = subprocess.run(
        [folder / "python3", "-c", PROBE],
        env={**os.environ, "QT_QPA_PLATFORM": "offscreen"},
        capture_output=True,
        text=True,
        check=False,
    )
    if probe.returncode:
        return None
    python = Path(probe.stdout.strip()) / "python"
    path = shlex.quote(f"{python}:{python / 'plugins'}")
    return f'export PATH={shlex.quote(str(folder))}:"$PATH"\nexport PYTHONPATH={path}'


async def conda_activation(prefix: Path, version: str) -> str:
    """Install conda-forge's QGIS, and return the shell lines that select it."""
    records = await solve(
        ["conda-forge"], [f"qgis {version}"], virtual_packages=VirtualPackage.detect()
    )
    await install(records, prefix, show_progress=sys.stderr.isatty())
    script = activate(prefix, ActivationVariables(), Shell.bash).script
    return str(script)


def main(prefix: Path, version: str | None) -> None:
    activation = None if version else system_activation()
    if activation is None:
        print(f"Installing QGIS from conda-forge into {prefix}", flush=True)
        spec = f"{version}.*" if version else ">={}.{}".format(*OLDEST)
        activation = asyncio.run(conda_activation(prefix, spec))
    prefix.mkdir(parents=True, exist_ok=True)
    run = prefix / "run"
    run.write_text(f'#!/usr/bin/env bash\n{activation}\nexec "$@"\n')
    run.chmod(0o755)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2] if len(sys.argv) > 2 else None)
    sys.stdout.flush()
    os._exit(0)  # rattler's worker threads can crash the interpreter as it shuts down
