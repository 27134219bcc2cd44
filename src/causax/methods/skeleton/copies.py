"""Columns that are copies or functions of another, so that no test can tell which has a link."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from causax.fdr.hypotheses import Ends
from causax.tables import detect

# Nearly all pairs that are no functions show it in this many rows.
_SCREENED_ROWS = 512

Values = Float[np.ndarray, "variable row"]
Positions = Int[np.ndarray, " variable"]


def determines(values: Values, pairs: Ends) -> Bool[np.ndarray, " pair"]:
    """Mark the pairs whose second column is a function of the first, in the rows that have both."""
    steps = np.diff(values[:, :: 1 + values.shape[1] // _SCREENED_ROWS])
    same, changed = np.packbits(steps == 0, axis=1), np.packbits(np.abs(steps) > 0, axis=1)
    found = ~(same[pairs[0]] & changed[pairs[1]]).any(axis=1)
    for at in np.flatnonzero(found):
        both = values[pairs[:, at]]
        cause, effect = both.compress(~np.isnan(both).any(axis=0), axis=1)
        level, levels = pd.factorize(cause)
        usual = np.empty(len(levels))
        usual[level] = effect
        found[at] = (usual[level] == effect).all()
    return found


def rescaled(
    pair: Float[np.ndarray, "2 row"], mean: Float[np.ndarray, " 2"], scale: Float[np.ndarray, " 2"]
) -> bool:
    """Say whether two standardised columns differ only in units and rounding, as a DAG's would."""
    rounding = list(map(detect.rounding_variance, pair * scale[:, None] + mean[:, None], scale))
    return any(detect.combinations_among_gaps(pair, rounding.__getitem__))


def originals(copies: Ends, preferred: Positions) -> Positions:
    """Return the most `preferred` column that each repeats, or else itself.

    A copy of a copy is left alone, since a column with few cells can match two that differ.
    """
    rank, found = np.argsort(preferred), np.arange(len(preferred))
    for first, later in preferred[np.unique(np.sort(rank[copies], axis=0), axis=1)].T:
        if found[first] == first and found[later] == later:
            found[later] = first
    return found
