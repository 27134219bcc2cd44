"""Find a table's ties, at little cost if it has none."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float

from causax.kernels.ties import Ties, may_be_tied, sampled_rows

# Counting ties takes several copies of the cells, so a wide table goes in blocks of this many.
_BLOCK_COLUMNS = 32


def find_ties(
    matrix: Float[np.ndarray, "variable row"],
    scale: Float[np.ndarray, " variable"],
    forced: Mapping[int, Bool[np.ndarray, " row"]],
) -> Ties | None:
    """Look at standardised columns, without their missing cells and those that were `forced`."""
    rows = sampled_rows(matrix.shape[1])
    sample = matrix[:, rows].copy() if forced else matrix[:, rows]
    for column, marked in forced.items():
        if not marked.all():
            sample[column, marked[rows]] = np.nan
    # Equal cells stay equal in float32, which sorts several times as quickly.
    ranked = sample.astype(np.float32, order="C")
    ranked.sort(axis=1)
    equal = ranked[:, 1:] == ranked[:, :-1]
    repeating = np.flatnonzero(equal.any(axis=1))
    counts = equal[repeating].sum(axis=1), (~np.isnan(ranked[repeating])).sum(axis=1)
    repeating = repeating[may_be_tied(*counts)]
    del ranked, equal
    ties = Ties(*np.zeros((2, len(matrix)), bool), *np.zeros((2, len(matrix))))
    for first in range(0, len(repeating), _BLOCK_COLUMNS):
        cells = sample[block := repeating[first : first + _BLOCK_COLUMNS]].T
        for field, found in zip(ties, Ties.of(cells, ~np.isnan(cells)), strict=True):
            field[block] = found
    return ties_among(ties._replace(step=ties.step * scale), np.s_[:])


def ties_among(ties: Ties | None, variables: slice | np.ndarray) -> Ties | None:
    """Keep some columns' ties; None if none of those is tied."""
    if ties is None or not ties.tied[variables].any():
        return None
    return Ties(*(field[variables] for field in ties))
