"""What is new in each row, for the models and the tests that have no place for the past."""

import numpy as np

from causax.methods.dependence.examine import Dependence
from causax.methods.dependence.timeline import own_residuals
from causax.methods.dependence.unrolled import unrolled
from causax.tables import Table
from causax.tables.messages import listing

# A regression on all of the past needs this many rows for each term.
_ROWS_PER_TERM = 4


def innovations(table: Table, dependence: Dependence, rng: np.random.Generator) -> Table:
    """Regress levels, trends, seasons and lags out of every column."""
    stacked = unrolled(table, dependence, False, rng)
    table = without_past(stacked, suits_whole_past(stacked))
    found = table.rows_found | ({"innovations": True} if dependence.lags else {})
    return table.replaced(rows_found=found, notes=(*table.notes, *left_out(table, dependence)))


def suits_whole_past(stacked: Table) -> bool:
    """Whether there are rows enough to regress on every given column."""
    return len(stacked.rows) >= _ROWS_PER_TERM * stacked.given.sum()


def without_past(stacked: Table, whole: bool) -> Table:
    """Regress an unrolled table's own columns on the `whole` past, or else on their own."""
    present, past = stacked.values[:, ~stacked.given], stacked.values[:, stacked.given]
    names = stacked.names[: stacked.own]
    aside = {name: why for name, why in stacked.set_aside.items() if name in names}
    table = stacked.without(stacked.given, None).replaced(names=names, own=None, set_aside=aside)
    if not past.size:
        return table
    if whole:
        cells = _uncorrelated_residuals(present, past)
        table = table.at(np.arange(past.shape[1], len(past)))
    else:
        own = np.zeros((len(present), stacked.rows_found["lags"], present.shape[1]))
        for column, (name, lag) in enumerate(stacked.past.values()):
            own[:, lag - 1, table.variables.index(name)] = past[:, column]
        cells = own_residuals(present, own)
    every = np.ones(len(table.used), bool)
    if table.missing is not None:
        cells = np.where(table.missing, np.nan, cells)
    return table.as_amounts(every, untied=True).with_cells(cells, every)


def _uncorrelated_residuals(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return Theil's residuals. Each term takes one of the first rows, so the count is honest."""
    basis, terms = np.linalg.qr(x)[0], x.shape[1]
    errors, (left, sizes, right) = y - basis @ (basis.T @ y), np.linalg.svd(basis[:terms])
    return errors[terms:] - basis[terms:] @ (right.T / (1 + sizes) @ left.T @ errors[:terms])


def left_out(table: Table, dependence: Dependence) -> list[str]:
    """Return a note on the constants, for a method that has no fit between the units."""
    modelled = [] if dependence.between is None else dependence.between.used
    names = listing(repr(table.names[column]) for column in np.setdiff1d(modelled, table.used))
    return [f"This fit is within the units, so it leaves out {names}."] * bool(names)
