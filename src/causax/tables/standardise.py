"""Centre and scale columns, in place and in float64."""

import numpy as np
from jaxtyping import Float, Int

from causax.kernels.limits import LEAST_ARM
from causax.tables.detect import Extremes
from causax.tables.draft import Draft

# What centring leaves of a standardised column that is constant in each group is only rounding.
_FLAT_BELOW = 1e-9


def standardise(
    matrix: Float[np.ndarray, "variable row"], extremes: Extremes | None = None
) -> tuple[Float[np.ndarray, " variable"], Float[np.ndarray, " variable"]]:
    """Centre and scale in place, and return each variable's mean and standard deviation."""
    low, high, gaps = extremes or Extremes.of(matrix)
    span = high - low
    # Mapping to [0, 1] first removes a large offset exactly and keeps the squares in range.
    matrix -= low[:, None]
    matrix /= span[:, None]
    missing = np.divmod(np.flatnonzero(np.isnan(matrix) if gaps.any() else []), matrix.shape[1])
    seen = matrix.shape[1] - np.bincount(missing[0], minlength=len(matrix))
    matrix[missing] = 0
    mean = matrix.sum(axis=1) / seen
    matrix -= mean[:, None]
    matrix[missing] = 0
    scale = np.sqrt(np.einsum("vr,vr->v", matrix, matrix) / seen)
    matrix /= scale[:, None]
    matrix[missing] = np.nan
    return low + span * mean, span * scale


def centre_within_groups(draft: Draft, groups: Int[np.ndarray, " row"]) -> None:
    """Take each group's level from its rows in which nothing was set, if it has enough."""
    partly = [rows[draft.rows] for rows in draft.marked.values() if not rows.all()]
    plain = ~np.any([np.zeros(len(groups), bool), *partly], axis=0)
    basis = plain | (np.bincount(groups, plain) < LEAST_ARM)[groups]
    unordered = draft.unordered
    codes = draft.matrix[unordered]
    for column in draft.matrix:
        seen = ~np.isnan(column)
        seen &= basis | (np.bincount(groups, seen & basis) == 0)[groups]
        sums, rows = np.bincount(groups, np.where(seen, column, 0)), np.bincount(groups, seen)
        column -= (sums / np.maximum(rows, 1))[groups]
    flat = np.array([np.nanstd(column) < _FLAT_BELOW for column in draft.matrix])
    draft.matrix[unordered] = codes  # They were centred only to see if they vary in a group.
    draft.set_aside_where(flat, "it is constant in each group")
    draft.scale = draft.scale * standardise(draft.matrix)[1]
