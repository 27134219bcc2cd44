"""Results as a little HTML, for a notebook."""

from html import escape
from typing import Any

import pandas as pd

from causax.results.base import TABLE_STYLE, Result
from causax.results.comparison import Comparison
from causax.results.dag import DagResult
from causax.results.factors import FactorResult
from causax.results.many import FailedFit, Fits
from causax.results.skeleton import SkeletonResult

_MOST_ROWS, _MOST_REMARKS = 20, 8


def as_html(result: Result | Fits) -> str:
    """Return a result's headline, its main table and its caveats, with every name escaped."""
    # Both classes tell MathJax, old and new, that a dollar in a name starts no formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{_body(result)}</div>'


def _body(result: Result | Fits) -> str:
    if isinstance(result, Comparison):
        return f"<p>{escape(repr(result))}</p>{_body(result.dag)}{_body(result.factors)}"
    if isinstance(result, Fits):
        rows = [(name, _headline(fit)) for name, fit in list(result.items())[:_MOST_ROWS]]
        table = pd.DataFrame(rows, columns=["dataset", "result"])
        remarks = [f"{fit.name}: {fit.reason}" for fit in result.failed]
        return _block(_headline(result), table, len(result), remarks)
    if isinstance(result, SkeletonResult):
        table, remarks = result.edges(), result.cautions
    elif isinstance(result, DagResult):
        table, remarks = result.summary(), result.cautions
    elif isinstance(result, FactorResult):
        table, remarks = result.table(0.5), []
    else:
        raise TypeError(f"Only the result of a fit can be shown, not a {type(result).__name__}")
    failed = [check.message for check in getattr(result, "checks", ()) if not check.passed]
    return _block(_headline(result), table, len(table), [*remarks, *failed, *result.notes])


def _headline(result: Any) -> str:
    return (
        f"Failed: {result.reason}" if isinstance(result, FailedFit) else repr(result).split("\n")[0]
    )


def _block(title: str, table: pd.DataFrame, rows: int, remarks: list[str]) -> str:
    html = f"<p><strong>{escape(title)}</strong></p>"
    if rows:
        html += table.head(_MOST_ROWS).to_html(border=0, escape=True, **TABLE_STYLE)
    if rows > _MOST_ROWS:
        html += f"<p>… and {rows - _MOST_ROWS:,} more</p>"
    remarks = list(dict.fromkeys(remarks))
    if len(remarks) > _MOST_REMARKS:
        remarks[_MOST_REMARKS:] = [f"… and {len(remarks) - _MOST_REMARKS:,} more"]
    items = "".join(f"<li>{escape(remark)}</li>" for remark in remarks)
    return html + f"<ul>{items}</ul>" * bool(items)
