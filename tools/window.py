"""Drive the real QGIS window from the ZIP and a clean profile: `window.py FOLDER`.

It saves screenshots, and fails if the window freezes or an engine outlives QGIS. The steps are in
`window_steps.py`, which runs inside QGIS.
"""

from __future__ import annotations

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

if __name__ == "__main__":
    pictures, tools = Path(sys.argv[1]).resolve(), Path(__file__).resolve().parent
    pictures.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="demo-") as home:
        profile = Path(home, "profiles", "default")
        shutil.unpack_archive(make_zip(Path(home)), profile / "python" / "plugins")
        (profile / "QGIS").mkdir()
        (profile / "QGIS" / "QGIS3.ini").write_text(_SETTINGS)
        for name in ("scene.tif", "trained.onnx"):
            shutil.copy(tools.parent / "test" / "stored" / name, home)
        variables = {key: value for key, value in os.environ.items() if key != "QGIS_PLUGINPATH"}
        variables |= {"ENGINE": variables.pop("TERRASIGMA_PYTHON"), "PICTURES": str(pictures)}
        variables["TERRASIGMA_CACHE"] = home
        options = [
            "--nologo",
            "--noversioncheck",
            "--profiles-path",
            home,
            "--code",
            str(tools / "window_steps.py"),
        ]
        with subprocess.Popen(["qgis", *options], env=variables, cwd=home) as qgis:
            qgis.wait()
        time.sleep(2)
        if str(profile) in subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True):
            sys.exit("An engine has outlived QGIS.")
        sys.exit(not Path(home, "passed").exists())
