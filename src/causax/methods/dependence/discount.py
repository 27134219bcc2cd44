"""When a DAG does better to count dependent rows for less than to regress them on their past."""

import numpy as np

from causax.kernels.negentropy import negentropy
from causax.methods.dependence.sequence import Runs
from causax.methods.dependence.timeline import JUDGED_ROWS, Cells, Timeline, residuals

# Past this, too little would be left of the rows, and they may not even be stationary.
_MOST_INFLATION = 6


def discount(
    cells: Cells, discrete: np.ndarray, timeline: Timeline, lags: int, runs: Runs
) -> float:
    """Return how many rows are to count as one, or zero if the past should be modelled.

    Rows that merely lie together have no lags to learn, and discrete columns lose much to them.
    And in a smoothed record, such as a brain scan, only the levels' noise shows any direction.
    """
    if not (lags and 1 < runs.inflation <= _MOST_INFLATION):
        return 0
    if runs.reversible and discrete.any():
        return runs.inflation
    present, *past = cells[:, ~discrete][timeline.windows(lags, JUDGED_ROWS)]
    present, past = present - present.mean(axis=0), np.hstack(past)
    # An autoregression averages its noise, which leaves the levels nearer to a Gaussian.
    gain = negentropy(present) - negentropy(residuals(present, past - past.mean(axis=0)))
    chance = runs.inflation * (len(gain) + 4 * len(gain) ** 0.5 + 4)
    return runs.inflation * bool(len(present) * gain.sum() > chance)
