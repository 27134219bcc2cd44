"""Two signs in a DAG's residuals that the table breaks the model, and how much to give way.

Under the model the residuals are independent, however heavy their tails. Both checks look only
for dependence, so they leave such a table alone.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import gammainc

from causax.tables import Table, screens

Residuals = Float[np.ndarray, "variable row"]

# A residual is extreme this many robust standard deviations from its median.
_EXTREME = 5.5
_FALSE_ALARMS = 0.01
_LEAST_SHARED = 3
_MOST_DROPPED = 0.4
# Chosen on distorted simulations and public tables: less keeps false edges, more loses true ones.
_LEAKAGE = 1 / 8
_IGNORED_BELOW = 1.2


def residuals(table: Table, weights: Float[np.ndarray, "source target"]) -> Residuals:
    """Return what the weights leave unexplained, standardised."""
    left = (np.eye(len(weights)) - weights.T) @ table.values.T
    return _standardised(left.astype(np.float32))


def outlying_rows(table: Table, errors: Residuals) -> Bool[np.ndarray, " row"]:
    """Mark the rows to leave out, if extreme residuals share rows more than chance allows.

    A wrong cell upsets its children's residuals as well as its own, where a large draw of honest
    noise upsets one. Then every row with an extreme residual goes, as that keeps the rest
    independent; or, if those are too many, the rows that showed the fault.
    """
    size, rows = errors.shape
    distance = np.abs(errors - _quantile(errors, 0.5))
    extreme = distance > _EXTREME / 1.28 * _quantile(distance, 0.8)
    none = np.zeros(rows, bool)
    if np.count_nonzero(extreme.sum(axis=0) > 1) < _LEAST_SHARED:
        return none
    extreme[_has_rare_levels(table)] = False
    cells, counts = extreme.astype(np.float32), extreme.sum(axis=1)
    shared, expected = cells @ cells.T, np.outer(counts, counts) / rows
    linked = (shared >= np.maximum(_LEAST_SHARED, 2 * expected)) & ~np.eye(size, dtype=bool)
    linked[linked] = gammainc(shared[linked], expected[linked]) < _FALSE_ALARMS / size**2
    if not linked.any():
        return none
    for marked in extreme.any(axis=0), ((linked @ cells > 0) & extreme).any(axis=0):
        if marked.mean() <= _MOST_DROPPED and not screens.constants(table.values[~marked].T).any():
            return marked
    return none


def misfit(errors: Residuals) -> float:
    """Return how many times less the data should count, from tests that ought to find nothing.

    Each tests one residual against a bent copy of another. Nonlinearity, rounding and hidden
    causes pass these as readily as they pass the test for a faint edge.
    """
    size, rows = errors.shape
    clipped, squares = _standardised(np.clip(errors, -2.5, 2.5)), 0
    for bent in np.minimum(np.abs(errors), 2.5), np.clip(errors, -1, 1):
        bent = _standardised(bent - errors * (bent * errors).mean(axis=1, keepdims=True))
        squares += (bent @ clipped.T) ** 2 / (2 * rows)
    # By chance the excess is about 0.2 a variable, whatever their number.
    excess = np.maximum(squares - 1.7 - np.log(size), 0)
    factor = (1 + _LEAKAGE * float(excess.sum() - excess.trace()) / size) ** 0.5
    return factor if factor > _IGNORED_BELOW else 1.0


def _has_rare_levels(table: Table) -> Bool[np.ndarray, " variable"]:
    """Mark the columns that are mostly one value, or few: their rare values are no outliers."""
    columns = table.values.T
    marked = (columns == _quantile(columns, 0.5)).mean(axis=1) > 0.5
    marked[[index for index, _ in screens.few_valued(columns)]] = True
    return marked


def _quantile(values: Residuals, share: float) -> Float[np.ndarray, "variable 1"]:
    place = int(share * values.shape[1])
    return np.partition(values, place, axis=1)[:, place, None]


def _standardised(values: Residuals) -> Residuals:
    values = values - values.mean(axis=1, keepdims=True)
    spread = np.sqrt(np.einsum("vr,vr->v", values, values) / values.shape[1])
    return values / np.maximum(spread, 1e-12)[:, None]
