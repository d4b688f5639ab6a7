"""Run tests inside the real QGIS window: `window.py PYTEST_ARGUMENT…`, with QGIS's Python.

The plugin is installed from its ZIP into a clean profile. If the variable PICTURES names a
folder, the tests save the manual's screenshots there.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from make_zip import make_zip

_SETTINGS = """[PythonPlugins]
terrasigma=true
[core]
NewsFeed\\httpsfeedqgisorg\\disabled=true
[qgis]
checkVersion=false
[fonts]
downloadMissingFonts=false
"""


def run_in_window(arguments: list[str]) -> int:
    """Start QGIS, let it run pytest with these arguments, and return pytest's exit code."""
    with tempfile.TemporaryDirectory(prefix="demo-") as home:
        profile = Path(home, "profiles", "default")
        shutil.unpack_archive(make_zip(Path(home)), profile / "python" / "plugins")
        (profile / "QGIS").mkdir()
        (profile / "QGIS" / "QGIS3.ini").write_text(_SETTINGS)
        outcome = Path(home, "outcome")
        variables = {key: value for key, value in os.environ.items() if key != "QGIS_PLUGINPATH"}
        # QGIS treats a file in its temporary folder in another way than one that the user saved.
        variables["TMPDIR"] = tempfile.mkdtemp(dir=home)
        arguments = [*arguments, "--basetemp", str(Path(home, "tests"))]
        variables["WINDOW_TESTS"] = json.dumps({"arguments": arguments, "outcome": str(outcome)})
        variables.setdefault("DISPLAY", "none")  # QGIS asks for one even when it draws off screen
        options = ["--nologo", "--noversioncheck", "--profiles-path", home]
        script = Path(__file__).resolve().with_name("window_pytest.py")
        subprocess.run(["qgis", *options, "--code", script], env=variables, check=False)
        time.sleep(2)
        if str(profile) in subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True):
            sys.exit("An engine has outlived QGIS.")
        if not outcome.exists():
            sys.exit("QGIS ended before its tests did.")
        return int(outcome.read_text())


if __name__ == "__main__":
    sys.exit(run_in_window(sys.argv[1:]))
