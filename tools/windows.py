"""Run the set-up and the tests on Windows's Python under Wine: `windows.py FOLDER [ARGUMENT…]`.

Any arguments name the tests to run. FOLDER takes about 5 GB, and later runs use what is installed there.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from terrasigma.algorithms.packages import python_command
from terrasigma.jobs.setup import Setup

ROOT = Path(__file__).resolve().parent.parent
HOME = "Gaël 数据"

_OWN_LIBRARIES = (
    "ucrtbase,msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait,vcruntime140,vcruntime140_1,"
    "vcomp140,concrt140"
)
"""Wine must take these from conda-forge's runtime, because its own lack functions."""

_WINE_8_LACKS = 'import _winapi; vars(_winapi).pop("CopyFile2", None)\n'

_SET_UP = """
import os, sys
from pathlib import Path
sys.path.insert(0, "..")
from terrasigma.algorithms import packages
from terrasigma.algorithms.processes import Process
from terrasigma.jobs.setup import Setup

def run(command):
    process = Process(command, os.environ)
    for line in process.lines(lambda: False):
        print(line.rstrip()[:150], flush=True)
    if process.stop(wait_seconds=60):
        sys.exit("".join(process.errors))

job, folder = Setup(cluster=True), Path("../engine").resolve()
for command in packages.pip_commands(job, folder):
    run([*command, "--no-compile"])
pip = [packages.python_in(folder), "-m", "pip", "install", "--quiet", "--no-compile"]
run([*pip, "hypothesis", "pytest", "scoringrules", "xarray"])
run([*pip, "--no-deps", "--editable", "."])
"""


def _wine(*command: str | Path, cwd: Path) -> int:
    """Python under Wine can write only to a pipe, and not to a file."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["wine", *command], cwd=cwd, **pipes) as process:  # type: ignore[call-overload]
        while text := process.stdout.read1():
            os.write(1, text)
    return int(process.returncode)


def _start_wine(folder: Path) -> None:
    if not shutil.which("wine"):
        apt = ["apt-get"] if os.geteuid() == 0 else ["sudo", "apt-get"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run(
            [*apt, "install", "-y", "--no-install-recommends", "wine", "wine64"], check=True
        )
    os.environ |= {
        "WINEPREFIX": str(folder),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": f"mscoree,mshtml,wbemprox,winedbg.exe=;{_OWN_LIBRARIES}=n,b",
        "LANG": "C.UTF-8",
        "KMP_AFFINITY": "disabled",
        "TERRASIGMA_CASES": "Z:"
        + os.environ.get("TERRASIGMA_CASES", str(ROOT.parent / "shared" / "data")),
    }
    folder.mkdir(parents=True, exist_ok=True)
    # Wine's services are started first, or they would hold the first command's pipe open.
    for command in (["wineserver", "-p"], ["wineboot", "-i"], ["winecfg", "-v", "win10"]):
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)


def _install_python(folder: Path) -> None:
    """Take the set-up's first step from Linux, since Wine 8 lacks a library that its installer needs."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(python_command(Setup(), folder, "win-64"), check=True)
    shutil.rmtree(folder / "download")
    (folder / "Lib" / "site-packages" / "wine.pth").write_text(_WINE_8_LACKS)


def _install_oracles(folder: Path) -> None:
    """They are pure Python, and one of them can be built only by Python 3.11."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    options = [
        "--target",
        str(folder / "Lib" / "site-packages"),
        "-r",
        str(ROOT / "tools/oracles.txt"),
    ]
    subprocess.run([*pip, *options], check=True)


def _copy_project(copy: Path) -> None:
    shutil.rmtree(copy, ignore_errors=True)
    listing = subprocess.check_output(["git", "ls-files", "-coz", "--exclude-standard"], cwd=ROOT)
    for name in filter(None, listing.decode().split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)


def _test(python: Path, project: Path, arguments: list[str]) -> int:
    """Run the tests in two halves side by side. pytest-xdist cannot start in a folder of this name."""
    folders = ("test", "test/engine", "test/jobs", "test/models")
    files = [
        f"{own}/{path.name}" for own in folders for path in sorted(project.glob(f"{own}/test_*.py"))
    ]

    def run(number: int, own: list[str]) -> int:
        folder = f"--basetemp=C:\\{HOME}\\tests{number}"
        return _wine(python, "-m", "pytest", "-q", "--tb=short", folder, *own, cwd=project)

    with ThreadPoolExecutor() as pool:
        return max(pool.map(run, (1, 2), [arguments] if arguments else [files[::2], files[1::2]]))


def main(folder: Path, arguments: list[str]) -> int:
    _start_wine(folder)
    home = folder / "drive_c" / HOME
    project, installed = home / "terrasigma", home / "installed"
    try:
        _copy_project(project)
        python = home / "engine" / "python.exe"
        if not installed.exists():
            if not python.exists():
                _install_python(python.parent)
            _install_oracles(python.parent)
            if failure := _wine(python, "-X", "utf8", "-c", _SET_UP, cwd=project):
                return failure
            installed.touch()
        return _test(python, project, arguments)
    finally:
        subprocess.run(["wineserver", "-k"], check=False)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
