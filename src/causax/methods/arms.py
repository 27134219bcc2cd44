"""Arms of an experiment whose levels differ for reasons that no intervention explains.

A batch effect or a drug's side effect shifts many variables at once, as a hidden cause would.
Taking each arm's means out removes it, and leaves every linear equation as it was.
"""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array
from scipy.special import chdtri

from causax.tables import Table

# Smaller arms count as one.
_LEAST_ROWS = 10
_FALSE_ALARMS = 0.002
# Clipping keeps one wild residual from passing for a shift.
_REACH = 2.5
# A column with less of its variance within the arms is part of the design, as a dose is.
_LEAST_WITHIN = 0.01


def shifted(
    table: Table, errors: Float[np.ndarray, "variable row"]
) -> Bool[np.ndarray, " variable"]:
    """Mark the variables whose standardised residuals have different means in different arms."""
    if table.arms is None:
        return np.zeros(len(errors), bool)
    errors = np.clip(errors.T, -_REACH, _REACH)
    _, rows, means = _arm_means(table.arms, errors - errors.mean(axis=0))
    limit = chdtri(max(len(rows) - 1, 1), _FALSE_ALARMS / errors.shape[1])
    return rows @ means**2 > limit * errors.var(axis=0)


def levelled(table: Table) -> Table:
    """Remove the differences between the arms' means, but for those that follow the design."""
    arm, rows, means = _arm_means(table.arms, table.values)  # type: ignore[arg-type]
    design = means[:, (table.values - means[arm]).var(axis=0) < _LEAST_WITHIN]
    root = np.sqrt(rows)[:, None]
    means -= design @ np.linalg.lstsq(root * design, root * means)[0]
    level = dataclasses.replace(table, values=table.values - means[arm])
    return level.select(np.arange(len(arm)))


def _arm_means(
    arms: Int[np.ndarray, " row"], values: Float[np.ndarray, "row variable"]
) -> tuple[Int[np.ndarray, " row"], Int[np.ndarray, " arm"], Float[np.ndarray, "arm variable"]]:
    """Return each row's arm, with the small ones joined, and each arm's rows and means."""
    joined = np.where(np.bincount(arms)[arms] < _LEAST_ROWS, -1, arms)
    _, arm, rows = np.unique(joined, return_inverse=True, return_counts=True)
    return arm, rows, csr_array((1 / rows[arm], (arm, np.arange(len(arm))))) @ values
