"""Take levels, trends and seasons out of a table that has its past beside it."""

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.methods.chained import imputations
from causax.methods.dependence import panels
from causax.methods.dependence.timeline import (
    Cells,
    Kept,
    Timeline,
    own_residuals,
    residuals,
    thinned,
)
from causax.tables import Table

Windows = Int[np.ndarray, "lag row"]
Marked = Bool[np.ndarray, " column"]

# Terms that take a smaller share of the rows than this leave the tests as they are.
_FEW_TERMS = 0.02
# Rows are weighted once their noise differs so many times over the table, by this chi-square.
_UNEVEN, _SURELY = 4, 25


def imputed(
    table: Table,
    stacked: Table,
    timeline: Timeline,
    windows: Windows,
    changed: Marked,
    rng: np.random.Generator,
) -> Cells:
    """Fill the missing cells in. Those that will be `changed` are drawn as deviations."""
    base = np.hstack([*timeline.baseline(table.with_gaps())[windows]]) * changed
    deviations = stacked.as_amounts(changed).replaced(values=stacked.values - base)
    cells = deviations.values.copy()
    cells[stacked.missing] = imputations(deviations, 1, rng)[0]
    return cells + base


def adjusted(
    cells: Cells, timeline: Timeline, windows: Windows, changed: Marked, forced: np.ndarray | None
) -> Kept:
    """Return rows that are as independent as they are many, and the places of those that stay."""
    size, present = cells.shape[1] // len(windows), windows[0]
    if timeline.units is not None and changed.all():
        moved, kept = timeline.adjusted(cells, present)
        share = timeline.spent / len(kept)
        free = 1.0 if forced is None else 1 - forced.mean(axis=0)
        moved, some = panels.unbiased(moved, size, timeline, present, kept, free)
        kept = kept[some]
    else:
        moved, kept = timeline.centred(cells, present), np.arange(len(cells))
        share = (timeline.spent + timeline.levels(present)) / len(kept)
        if changed.all() and not timeline.shocks:
            moved = _evened(cells, moved, size, timeline, present)
    moved = np.where(changed, moved, cells[kept])
    count = round(len(kept) * (1 - share))
    if share > _FEW_TERMS and count > 2 * changed.sum() > 0:
        fewer, some = thinned(moved[:, changed], count)
        moved, kept = moved[some], kept[some]
        moved[:, changed] = fewer
    return moved, kept


def _evened(
    cells: Cells, centred: Cells, size: int, timeline: Timeline, rows: Int[np.ndarray, " row"]
) -> Cells:
    """Divide each row by the noise of its time, if that drifts in all columns, as under growth.

    A row's equations still hold, and a few late rows no longer decide every test.
    """
    step = timeline.step[rows]
    errors = own_residuals(centred[:, :size], centred[:, size:].reshape(len(rows), -1, size))
    logs = np.log(errors**2 + 1e-6 * errors.var(axis=0) + 1e-30).mean(axis=1)
    curve = np.polynomial.legendre.legvander(2 * step / max(step.max(), 1) - 1, 2)
    left = residuals(logs[:, None], curve)[:, 0]
    spread = np.exp((logs - left - logs.mean()) / 2)[:, None]
    if spread.max() < _UNEVEN * spread.min() or len(rows) * (logs.var() / left.var() - 1) < _SURELY:
        return centred
    terms = (
        np.ones((len(rows), 1))
        if timeline.terms is None
        else np.c_[curve[:, 0], timeline.terms[rows]]
    )
    return residuals(cells / spread, terms / spread)


def trends(
    cells: Cells, timeline: Timeline, rows: Int[np.ndarray, " row"]
) -> Float[np.ndarray, "row trend"]:
    """Return the levels and trends of those standardised columns that have any, with no repeats."""
    fitted, terms = cells - timeline.centred(cells, rows), timeline.spent + timeline.levels(rows)
    kept: list[int] = []
    # Chance explains about one row's worth for each term.
    for column in np.flatnonzero((fitted**2).sum(axis=0) > terms + 3 * (2 * terms) ** 0.5).tolist():
        if np.linalg.matrix_rank(fitted[:, [*kept, column]], 0.03 * len(rows) ** 0.5) > len(kept):
            kept.append(column)
    return fitted[:, kept] / fitted[:, kept].std(axis=0)
