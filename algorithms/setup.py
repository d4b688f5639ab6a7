"""The Processing algorithm for the `setup` job.

It installs a new environment beside the one in use, checks it, and only then switches to it.
"""

from __future__ import annotations

import secrets
import shutil
from typing import Any

from qgis.core import QgsProcessingFeedback
from qgis.PyQt.QtCore import QLockFile

from ..jobs.errors import Refusal
from ..jobs.job import Job, Results
from ..jobs.setup import Setup
from . import client, environment
from .base import JobAlgorithm
from .graphics_card import first_card
from .installer import install
from .packages import python_in
from .text import tr

_MARKER_FILE = "made-by-terrasigma"
"""Only environments that hold this file are deleted, because users may keep their own there too."""


def _check_gpu(job: Setup, feedback: QgsProcessingFeedback) -> None:
    """Say what the GPU can do. Refuse a download of gigabytes that it could not use."""
    if (card := first_card()) is None:
        if job.cuda:
            feedback.pushWarning(tr("No NVIDIA GPU with a driver was found on this computer."))
    elif card.obstacle and job.cuda:
        raise Refusal(tr("{} To work on the CPU, untick CUDA.").format(card.obstacle))
    elif not job.cuda:
        unused = tr("{} stays unused, because CUDA is not ticked.").format(card.name)
        feedback.pushInfo(card.obstacle or unused)


class SetupAlgorithm(JobAlgorithm):
    job = Setup
    group_id = "tools"
    _is_for_use = False

    def initAlgorithm(self, configuration: Any = None) -> None:
        """Tick CUDA where it will work. The GPU is not asked when QGIS only lists the algorithms."""
        super().initAlgorithm(configuration)
        if self._is_for_use and (card := first_card()) and not card.obstacle:
            definition: Any = self.parameterDefinition("CUDA")
            definition.setDefaultValue(True)

    def createInstance(self) -> SetupAlgorithm:
        instance = type(self)()
        instance._is_for_use = True
        return instance

    def execute(self, job: Job, feedback: QgsProcessingFeedback) -> Results:
        if not isinstance(job, Setup) or job.check_only:
            return super().execute(job, feedback)
        _check_gpu(job, feedback)
        home = environment.home()
        home.mkdir(parents=True, exist_ok=True)
        lock = QLockFile(str(home / "setup.lock"))
        lock.setStaleLockTime(0)  # The lock is stale only when its process has ended.
        if not lock.tryLock(0):
            raise Refusal(tr("Another set-up is running; wait for it to finish."))
        try:
            folder = home / f"env{secrets.token_hex(3)}"
            folder.mkdir()
            # Both the new and the old environment are marked. At the end, the one that is not
            # in use is deleted.
            for ours in (folder, environment.in_use()):
                if ours is not None and ours.is_dir():
                    (ours / _MARKER_FILE).touch()
            install(job, folder, feedback)
            results = client.run(job, python_in(folder), feedback)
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
