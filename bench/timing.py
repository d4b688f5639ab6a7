"""Time whole processes, and print what was measured."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TERRASIGMA = Path(sys.executable).with_name("terrasigma")
IN_QGIS = ROOT / ".qgis" / "newest" / "run"

# A child's peak memory starts at its parent's, so a small process stands in between.
_METER = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    log: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


def timed(command: Sequence[Any], variables: Mapping[str, str] | None = None) -> Timing:
    """With an empty cache, unless `variables` name one."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "TERRASIGMA_CACHE": cache, **(variables or {})}
        os.sync()  # or the last step's files would be written during this one
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", _METER, *map(str, command)],
            env=environment,
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return Timing(
        seconds, int(done.stdout) / (1 << 20 if sys.platform == "darwin" else 1 << 10), done.stderr
    )


def median_pair(
    baseline: Sequence[Any], command: Sequence[Any], variables: Mapping[str, str]
) -> tuple[Timing, Timing]:
    """Run the two in turn three times, and return the pair with the median ratio.

    A shared machine's speed drifts, and runs that follow each other drift together.
    """
    pairs = [(timed(baseline, variables), timed(command, variables)) for _ in range(3)]
    return sorted(pairs, key=lambda pair: pair[0].seconds / pair[1].seconds)[1]


def command(job: str, **values: Any) -> list[Any]:
    words: list[Any] = [TERRASIGMA, job]
    for name, value in values.items():
        words += [
            "--" + name.replace("_", "-"),
            *(value if isinstance(value, list | tuple) else [value]),
        ]
    return words


@cache
def only_avx2() -> dict[str, str] | None:
    """Return the variables that hold a whole process to AVX2, or None if this machine cannot.

    That needs Linux, a C compiler, and a processor that can make CPUID fault.
    """
    library, source = Path("only_avx2.so").absolute(), Path(__file__).with_name("only_avx2.c")
    variables = {"LD_PRELOAD": str(library)}
    try:
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        subprocess.run([sys.executable, "-c", ""], env={**os.environ, **variables}, check=True)
    except (OSError, subprocess.CalledProcessError):
        print("\nThis machine cannot be held to AVX2, so those runs are left out.")
        return None
    return variables


def run(job: str, **values: Any) -> Timing:
    """Through the command line."""
    return timed(command(job, **values))


def inference_seconds(scene: Path, model: Path) -> float:
    """What the networks alone take for the scene."""
    return float(
        timed([sys.executable, ROOT / "bench" / "inference.py", scene, model]).log.split()[-1]
    )


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(title: str, *header: str) -> None:
    print(f"\n{title}\n")
    row(*header)
    print("|" + "---|" * len(header))
