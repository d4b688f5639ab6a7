"""Write the algorithm reference from the jobs: `reference.py FILE`."""

from __future__ import annotations

import sys
from pathlib import Path

from terrasigma.jobs import JOBS, kinds
from terrasigma.jobs.job import Job, Parameter

_HEAD = """# Algorithms

<!-- Generated from jobs/ by `make docs`. -->

Each algorithm has three forms, with the same parameters. [Scripts](scripts.md) has examples.

| where | form |
|---|---|
| QGIS | Toolbox ▸ TerraSigma; the id is `terrasigma:predict` and a parameter is `TILE_SIZE` |
| command line | `terrasigma predict --tile-size 256 …`, with spaces between the entries of a list |
| Python | `terrasigma.predict(tile_size=256, …)` |

**Bold** parameters are required. An output that is not named is not made. In the dialog, those
marked ⚙ are under Advanced.
"""
_KINDS = {
    kinds.RasterInput: "raster",
    kinds.VectorInput: "layer",
    kinds.FileInput: "file",
    kinds.Fields: "field",
    kinds.Choice: "choice",
    kinds.Number: "number",
    kinds.Numbers: "numbers",
    kinds.Names: "names",
    kinds.Flag: "true or false",
    kinds.Extent: "extent",
    kinds.Text: "text",
    kinds.FolderDestination: "folder",
}


def _kind(kind: kinds.Kind) -> str:
    suffixes = ", ".join(f"`{suffix}`" for suffix in getattr(kind, "suffixes", ()))
    return suffixes or _KINDS[type(kind)] + "s" * getattr(kind, "many", False)


def _row(spec: Parameter) -> str:
    name = (
        f"**{spec.name}**"
        if spec.required
        else spec.name + " ⚙" * (spec.advanced and not spec.is_output)
    )
    values = spec.default if isinstance(spec.default, tuple) else [spec.default]
    default = ", ".join(str(value).lower() for value in values if value is not None)
    meaning = f"*{spec.label}.* {spec.help}" + f" Default: {default}." * bool(default)
    return f"| {name} | {_kind(spec.kind)} | {meaning} |"


def _section(job: type[Job]) -> list[str]:
    lines = [f"## {job.id}", "", f"**{job.title}.** {job.help}", "", f"*Example.* {job.example}"]
    inputs, outputs = (
        [_row(s) for s in job.parameters() if s.is_output == is_output]
        for is_output in (False, True)
    )
    outputs += [
        f"| {own.name} | {_kind(own.kind)} | *{own.label}.* Returned. |"
        for own in job.extra_results
    ]
    for title, rows in (("input", inputs), ("output", outputs)):
        lines += ["", f"| {title} | kind | meaning |", "|---|---|---|", *rows]
    return [*lines, ""]


def reference() -> str:
    contents = " · ".join(f"[{name}](#{name})" for name in JOBS)
    return "\n".join(
        [_HEAD, contents, "", *(line for job in JOBS.values() for line in _section(job))]
    )


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference(), "utf-8")
