"""Arms of an experiment whose levels differ for reasons that no intervention explains.

A batch effect or a drug's side effect shifts many variables at once, as a hidden cause would.
Taking each arm's means out removes it, and leaves every linear equation as it was.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.kernels.limits import LEAST_ARM
from causax.methods.constraints import parentless
from causax.results.regression import Block, Regression
from causax.results.sample import Regressions, Sample
from causax.tables import Table

Values = Float[np.ndarray, "row variable"]
Labels = Int[np.ndarray, " row"]

# The level of the test, over all variables.
_FALSE_ALARMS = 0.002
# Clipping keeps one wild residual from passing for a shift.
_REACH = 2.5
# A spline may miss this share of a shift that a curve has made.
_LEFT_BY_CURVES = 0.1
# A smaller variance is only rounding.
_ROUNDING = 1e-9


def could_shift(table: Table) -> bool:
    """Whether the table has arms. Groups are level already."""
    return table.arms is not None and (table.forced is not None or table.groups is None)


def shifted(
    table: Table,
    residuals: Float[np.ndarray, "variable row"],
    parents: Bool[np.ndarray, "source target"],
) -> Bool[np.ndarray, " variable"]:
    """Mark the variables whose equations fit better with an intercept for each arm.

    The slopes are fitted anew, because a false edge from a variable that was set can hide a shift.
    """
    from scipy.special import chdtri  # Slow to import.

    found = np.zeros(len(residuals), bool)
    arms, forced = _arms(table)[0], _forced(table)
    for target in np.flatnonzero(~parentless(table)):
        free = ~forced[:, target]
        errors, labels = np.clip(residuals[target, free], -_REACH, _REACH), arms[free]
        sources = (table.values[free, source] for source in np.flatnonzero(parents[:, target]))
        columns = np.column_stack([errors, *sources]).astype(float, copy=False)
        rows, means = np.bincount(labels), _means(labels, columns)
        products, level = columns.T @ columns, rows @ means / len(labels)
        pooled = _unexplained(products - len(labels) * np.outer(level, level), len(labels))
        apart = _unexplained(products - means.T * rows @ means, len(labels))
        limit = chdtri(max(np.count_nonzero(rows) - 1, 1), _FALSE_ALARMS / len(found))
        found[target] = len(labels) * (pooled - apart) > limit * pooled
    return found


def levelled(table: Table) -> Table:
    """Remove the differences between the arms' means, but for those that follow a dose."""
    (arms, large), treatments = _arms(table), parentless(table)
    offsets = _means(arms[large], table.values[large])
    present, first, rows = np.unique(arms[large], return_index=True, return_counts=True)
    # Only arms in which the same equations hold can be compared.
    patterns = (_forced(table) & ~treatments)[large][first]
    kinds = np.unique(patterns, return_inverse=True, axis=0)[1].ravel()
    squares = _means(arms[large], (table.values[large] - offsets[arms[large]]) ** 2)
    for kind in np.flatnonzero(np.bincount(kinds) > 1):
        alike, share = present[kinds == kind], rows[kinds == kind] / rows[kinds == kind].sum()
        gaps, within = offsets[alike] - share @ offsets[alike], share @ squares[alike]
        # A dose hardly varies within the arms, so only their means can show its effect.
        doses = gaps[:, share @ gaps**2 > within / np.where(treatments, 1, _ROUNDING) + _ROUNDING]
        root = np.sqrt(share)[:, None]
        offsets[alike] -= doses @ np.linalg.lstsq(root * doses, root * gaps)[0]
    values = table.values - offsets[arms]
    values = np.where(values[large].var(axis=0) > _ROUNDING, values, table.values)
    return table.with_values(values)


def only_curved(
    table: Table, graph: Bool[np.ndarray, "column column"], columns: Sequence[int]
) -> bool:
    """Whether curves in their parents account for these columns' shifts, as straight lines do not.

    An intervention that moves a cause along a curve leaves a line's residuals off their level.
    """
    from scipy.special import chdtri  # Slow to import.

    regressions, arms = Regressions(sample := Sample(table)), _arms(table)[0]
    levels = Block(1.0 * (arms == np.unique(arms)[1:, None]), len(np.unique(arms)) - 1)

    def shift(column: int, curved: bool) -> float:
        parents = np.flatnonzero(graph[:, column]).tolist()
        rows = sample.free([column]) & sample.recorded([column, *parents])
        blocks, cells = regressions.blocks(parents, 0, curved), sample.cells(column)[None]
        # Every term is kept, so that the arms cannot take a curve's place.
        blocks = [Block(terms, len(terms)) for terms, _ in blocks]
        errors = (Regression.of(own, cells, rows).errors for own in (blocks, [*blocks, levels]))
        return -rows.sum() * np.diff([np.log(np.vdot(own, own)) for own in errors]).item()

    limit = chdtri(levels.straight, _FALSE_ALARMS)
    shifts = np.array([[shift(column, curved) for curved in (False, True)] for column in columns])
    return bool((shifts[:, 1] < np.maximum(limit, _LEFT_BY_CURVES * shifts[:, 0])).all())


def _arms(table: Table) -> tuple[Labels, Bool[np.ndarray, " row"]]:
    """Return each row's arm, with the baseline for a small one, and the rows that keep theirs."""
    arms = np.asarray(table.arms)
    rows = np.bincount(arms)[arms]
    baseline = arms[np.lexsort((rows, table.observational & (rows >= LEAST_ARM)))[-1]]
    large = (rows >= LEAST_ARM) | (arms == baseline)
    return np.where(large, arms, baseline), large


def _forced(table: Table) -> Bool[np.ndarray, "row variable"]:
    return np.zeros(table.values.shape, bool) if table.forced is None else table.forced


def _means(arms: Labels, values: Values) -> Float[np.ndarray, "arm variable"]:
    rows = np.maximum(np.bincount(arms), 1)
    return np.column_stack([np.bincount(arms, column) / rows for column in values.T])


def _unexplained(gram: Float[np.ndarray, "column column"], rows: int) -> float:
    """Return the first column's sum of squares, less what the others explain."""
    ridge = _ROUNDING * rows * np.eye(len(gram) - 1)
    return float(gram[0, 0] - gram[0, 1:] @ np.linalg.solve(gram[1:, 1:] + ridge, gram[0, 1:]))
