"""The command line: `terrasigma <id> --parameter-name value…`."""

from __future__ import annotations

import argparse
import io
import json
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NoReturn

from tqdm import tqdm

from ...jobs import JOBS, kinds
from ...jobs.errors import Refusal
from ...jobs.job import Parameter
from ..support.feedback import Feedback
from .dispatch import run
from .streams import claim_standard_output


class _TerminalFeedback(Feedback):
    """Prints the log and a progress bar to standard error. The bar shows only on a terminal."""

    def __init__(self, bar: tqdm[NoReturn]) -> None:
        self._bar = bar

    def progress(self, fraction: float) -> None:
        self._bar.update(fraction - self._bar.n)

    def info(self, text: str) -> None:
        tqdm.write(text, file=sys.stderr)

    def warning(self, text: str) -> None:
        self.info(f"Warning: {text}")


class _Parser(argparse.ArgumentParser):
    """A parser that reports a mistake in one line, without the usage text."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See {self.prog} --help.\n")


def _add_option(parser: argparse.ArgumentParser, spec: Parameter) -> None:
    """Add the option for one parameter of a job. TILE_SIZE becomes `--tile-size`."""
    options: dict[str, Any] = {}
    if isinstance(spec.kind, kinds.Flag):
        options.update(nargs="?", const=True, metavar="true|false")
    elif isinstance(spec.kind, kinds.Numbers) or getattr(spec.kind, "many", False):
        options.update(nargs="+", action="extend")
    has_default = spec.default not in (None, "", ()) and spec.default is not False
    default = f" Default: {spec.default}." if has_default else ""
    parser.add_argument(
        "--" + spec.name.lower().replace("_", "-"),
        required=spec.required,
        help=(spec.help + default).replace("%", "%%"),
        **options,
    )


def build_parser() -> argparse.ArgumentParser:
    """Return a parser that has one subcommand for each job."""
    parser = _Parser(prog="terrasigma", description="Maps with error bars.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=version("terrasigma"))
    commands = parser.add_subparsers(dest="job", required=True, metavar="algorithm")
    for job in JOBS.values():
        command = commands.add_parser(
            job.id, help=job.title, description=job.help, allow_abbrev=False
        )
        for spec in job.parameters():
            _add_option(command, spec)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one job, print its results as JSON, and return the exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A Windows code page may lack a letter.
            stream.reconfigure(errors="replace")
    values = vars(build_parser().parse_args(arguments))
    job_class = JOBS[values.pop("job")]
    output = claim_standard_output()
    # SIGTERM acts like Ctrl+C, so that unfinished files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    style = "{percentage:3.0f} % |{bar}| {elapsed} done, {remaining} left"
    try:
        with tqdm(total=1.0, bar_format=style, disable=None, leave=False, smoothing=0.05) as bar:
            results = run(job_class.from_values(values), _TerminalFeedback(bar))
    except Refusal as refusal:
        print(f"Error: {refusal}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Cancelled.", file=sys.stderr)
        return 130
    print(json.dumps(results, indent=2), file=output, flush=True)
    return 0
