"""Write the texts of the dialogs as a file for Qt Linguist: `translations.py FILE`.

Qt's own extractor would miss most of them, which stand in `jobs/` without a call to `tr`.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

from terrasigma.jobs import JOBS

ROOT = Path(__file__).resolve().parent.parent


def _texts() -> Iterator[str]:
    for job in JOBS.values():
        yield from (job.title, job.help, job.example, *(extra.label for extra in job.extra_results))
        yield from (text for spec in job.parameters() for text in (spec.label, spec.help))
    for path in (ROOT / "plugin.py", *sorted((ROOT / "algorithms").glob("*.py"))):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            match node:
                case ast.Call(ast.Name("tr"), [ast.Constant(str(text))]):
                    yield text


def template() -> str:
    messages = "".join(
        f'<message><source>{escape(text)}</source><translation type="unfinished"/></message>\n'
        for text in dict.fromkeys(_texts())
    )
    head = '<?xml version="1.0" encoding="utf-8"?>\n<TS version="2.1" sourcelanguage="en">\n'
    return f"{head}<context><name>TerraSigma</name>\n{messages}</context>\n</TS>\n"


if __name__ == "__main__":
    Path(sys.argv[1]).parent.mkdir(parents=True, exist_ok=True)
    Path(sys.argv[1]).write_text(template(), "utf-8")
