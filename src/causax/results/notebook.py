"""A little HTML for a notebook. Every name in it is escaped."""

from html import escape
from typing import Any

import pandas as pd

# How a table's numbers are written, in a terminal and in a notebook.
TABLE_STYLE: dict[str, Any] = {
    "index": False,
    "na_rep": "-",
    "float_format": "{:.3g}".format,
    "formatters": dict.fromkeys(["probability", "reverse"], "{:.2f}".format),
}
# About what fits on a screen.
MOST_ROWS, _MOST_REMARKS = 20, 8


def cell(html: str) -> str:
    """Wrap a cell's output."""
    # Both classes tell MathJax, old and new, that a dollar in a name starts no formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def headline(shown: object) -> str:
    """Return the first line of what a terminal shows."""
    return repr(shown).split("\n")[0]


def block(title: str, table: pd.DataFrame, rows: int, remarks: list[str]) -> str:
    """Return a title, the start of a table of `rows` rows, and the first remarks."""
    html = f"<p><strong>{escape(title)}</strong></p>"
    if rows:
        html += table.head(MOST_ROWS).to_html(border=0, escape=True, **TABLE_STYLE)
    if rows > MOST_ROWS:
        html += f"<p>… and {rows - MOST_ROWS:,} more</p>"
    remarks = list(dict.fromkeys(remarks))
    if len(remarks) > _MOST_REMARKS:
        remarks[_MOST_REMARKS:] = [f"… and {len(remarks) - _MOST_REMARKS:,} more"]
    items = "".join(f"<li>{escape(remark)}</li>" for remark in remarks)
    return html + f"<ul>{items}</ul>" * bool(items)
