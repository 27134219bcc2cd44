"""The page of a batch: what was fitted, and what needs a look."""

import pandas as pd

from causax.report.page import Bullets, Section, Table, page
from causax.tables.messages import count

_WHOLE = "datasets.csv has them all."


def render_batch(datasets: pd.DataFrame, title: str) -> str:
    """Return a short page, from the columns of a batch's `datasets.csv`."""
    marks = datasets.reindex(columns=["dataset", "error", "warnings"])
    failed, warned = (marks[marks[column].notna()] for column in ("error", "warnings"))
    fitted = datasets[marks["error"].isna()].drop(columns=["error", "warnings"], errors="ignore")
    fitted = fitted.convert_dtypes()
    found = [f"Fitted {len(fitted):,} of {count(len(datasets), 'table')}."]
    found += _findings(fitted) if len(fitted) else []
    unsettled = int(fitted["converged"].eq(False).sum()) if "converged" in fitted else 0
    troubles = {
        "could not be fitted": len(failed),
        "had warnings": len(warned),
        "had chains that did not converge, which makes the probabilities rough": unsettled,
    }
    caveats = [f"{count(tables, 'table')} {what}." for what, tables in troubles.items() if tables]
    lists = {
        "Failures": failed[["dataset", "error"]],
        "Warnings": warned[["dataset", "warnings"]],
        "Fits": fitted,
    }
    sections = [
        Section("Findings", [Bullets(found)], "findings"),
        Section("Caveats", [Bullets(caveats)] * bool(caveats), "caveats"),
        *(Section(name, [Table.of(own, _WHOLE)]) for name, own in lists.items() if len(own)),
    ]
    return page(title, "A batch of tables, each fitted by itself.", sections)


def _findings(fitted: pd.DataFrame) -> list[str]:
    found = []
    if "preferred" in fitted:
        for model, name in ("dag", "DAG"), ("factor", "factor model"):
            if len(own := fitted[fitted["preferred"] == model]):
                tables, decisive = count(len(own), "table"), int(own["decisive"].sum())
                found.append(f"The {name} is preferred for {tables}, decisively for {decisive:,}.")
    if "links" in fitted:
        links = fitted["links"]
        found.append(
            f"A table has from {links.min():,} to {count(links.max(), 'link')}; the median is"
            f" {links.median():g}. The false discovery rate is bounded for each table by itself."
        )
    return found
