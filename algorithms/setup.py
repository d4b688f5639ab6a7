"""The Processing algorithm for the `setup` job.

It installs a new environment beside the one in use, checks it, and only then switches to it.
"""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from qgis.core import QgsProcessingFeedback
from qgis.PyQt.QtCore import QLockFile

from ..jobs.errors import Refusal
from ..jobs.job import Job, Results
from ..jobs.setup import Setup
from . import client, environment
from .base import JobAlgorithm
from .installer import install
from .text import tr

_MARKER_FILE = "made-by-terrasigma"
"""Only environments that hold this file are deleted, because users may keep their own there too."""


class SetupAlgorithm(JobAlgorithm):
    job = Setup
    group_id = "tools"

    def execute(self, job: Job, feedback: QgsProcessingFeedback) -> Results:
        if not isinstance(job, Setup) or job.check_only:
            return super().execute(job, feedback)
        home = environment.home()
        home.mkdir(parents=True, exist_ok=True)
        lock = QLockFile(str(home / "setup.lock"))
        lock.setStaleLockTime(0)  # The lock is stale only when its process has ended.
        if not lock.tryLock(0):
            raise Refusal(tr("Another set-up is running; wait for it to finish."))
        try:
            folder = Path(tempfile.mkdtemp(prefix="env", dir=home))
            # Both the new and the old environment are marked. At the end, the one that is not
            # in use is deleted.
            for ours in (folder, environment.in_use()):
                if ours is not None and ours.is_dir():
                    (ours / _MARKER_FILE).touch()
            install(job, folder, feedback)
            results = client.run(job, environment.python_in(folder), feedback)
            environment.record(folder, job)
        finally:
            client.stop_idle()
            for other in [marker.parent for marker in home.glob(f"env*/{_MARKER_FILE}")]:
                if other != environment.in_use():
                    shutil.rmtree(other, ignore_errors=True)
            lock.unlock()
        if environment.chosen():
            message = tr("{} names another engine, which stays in use until you clear it.")
            feedback.pushWarning(message.format(environment.SETTING))
        return results
