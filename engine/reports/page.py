"""Write a report as an HTML page, with verdicts at the top and then tables and figures.

A verdict is a short paragraph that sums up the result. All text is escaped, so a name that the user
gave is never read as HTML.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

TEMPLATE = Path(__file__).parents[2] / "resources" / "report.html"


def number(value: float | None, percent: bool = False) -> str:
    """Return a number as text with about four digits, or a dash if it is undefined.

    With `percent`, the number is a share, and 0.5 is shown as 50.0 %.
    """
    if value is None or not math.isfinite(value):
        return "–"
    if percent:
        return f"{100 * value:.1f} %"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def with_margin(value: float | None, margin: float | None) -> str:
    """Return text such as "12,300 ± 800", rounded so that the margin keeps two digits."""
    if value is None or margin is None or not math.isfinite(value + margin) or margin <= 0:
        return number(value)
    places = min(12, 1 - math.floor(math.log10(margin)))
    return " ± ".join(f"{round(own, places) + 0:,.{max(0, places)}f}" for own in (value, margin))


@dataclass(frozen=True)
class ReportTable:
    """A table of text, with notes below it. It can be shown in a page or in the log."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        """Return the table as plain text, with its columns aligned."""
        rows = [row for row in (self.header, *self.rows) if row]
        widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([self.title, *(f"  {line}" for line in (*lines, *self.notes))])


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    """A sentence or two that tell the user how to read the picture."""
    png: str
    """The PNG file, encoded in base64."""


@dataclass(frozen=True)
class Section:
    title: str
    tables: Sequence[ReportTable] = ()
    pictures: Sequence[Picture] = ()
    paragraphs: Sequence[str] = ()


def write_page(
    path: Path, title: str, verdicts: Sequence[str], sections: Sequence[Section]
) -> None:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(TEMPLATE.read_text("utf-8"))
    page = template.render(title=title, verdicts=verdicts, sections=sections)
    path.write_text(page, "utf-8", errors="xmlcharrefreplace")
