"""The parts of a page, and their way into HTML. Only a drawing's own markup escapes escaping."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from causax.version import __version__


class Name(str):
    """A variable's name, which stands out in a sentence."""


Sentence = str | Sequence[str]
# The headings of an interval's ends.
BOUNDS = {"lower": "90% from", "upper": "to"}


class Bullets(NamedTuple):
    """A list of sentences."""

    sentences: Sequence[Sentence]


class Drawing(NamedTuple):
    """A figure as inline SVG, `width` pixels wide, and its description for a screen reader."""

    svg: str
    width: int
    description: str


class Table(NamedTuple):
    """Rows of text, each with a remark to go below it. `numeric` columns align on the right."""

    header: list[str]
    numeric: list[bool]
    rows: list[tuple[list[str], Sentence]]
    note: str

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        whole: str = "",
        most: int = 200,
        remarks: Iterable[Sentence] = (),
        **formats: Any,
    ) -> "Table":
        """Take the first rows. `whole` says where the rest are, and `formats` go by column."""
        shown, remarks = frame.head(most), iter(remarks)
        columns = [
            [
                "" if pd.isna(own) else formats.get(str(name), cell)(own)
                for own in shown[name].tolist()
            ]
            for name in shown
        ]
        note = f"Only the first {most:,} of {len(frame):,} rows are listed. {whole}"
        return cls(
            [str(name).replace("_", " ") for name in frame],
            [kind.kind in "iuf" for kind in frame.dtypes],
            [(list(row), next(remarks, "")) for row in zip(*columns, strict=True)],
            note.strip() * (len(frame) > most),
        )


class Section(NamedTuple):
    """A heading and what follows it. A plain string is a paragraph."""

    title: str
    blocks: Sequence[str | Bullets | Drawing | Table]
    tone: str = ""


def cell(value: Any) -> str:
    """Write a value for a reader."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 99.95 <= abs(value) < 1e6 else f"{value:#.3g}" if value else "0"
    return str(value)


def chance(probability: float) -> str:
    """Write a probability, without the certainty that a finite sample cannot give."""
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"


def page(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    """Return the whole document."""
    filled = [section for section in sections if section.blocks]
    html = _template().render(title=title, subtitle=subtitle, sections=filled, version=__version__)
    # A file name that is not UTF-8 reaches Python with surrogates, which cannot be written.
    return html.encode(errors="replace").decode()


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("causax.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["a"] = lambda value, kind: type(value).__name__ == kind
    return environment.get_template("page.html")
