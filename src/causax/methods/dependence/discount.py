"""When a DAG does better to count dependent rows for less than to regress them on their past."""

import numpy as np
from jaxtyping import Float

from causax.kernels.negentropy import EVEN_WEIGHT, GAUSSIAN_LOG_COSH, ODD_WEIGHT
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
    gain = _negentropy(present) - _negentropy(residuals(present, past - past.mean(axis=0)))
    chance = runs.inflation * (len(gain) + 4 * len(gain) ** 0.5 + 4)
    return runs.inflation * bool(len(present) * gain.sum() > chance)


def _negentropy(cells: Cells) -> Float[np.ndarray, " column"]:
    """Approximate the distance from a Gaussian as Hyvärinen (1998) does."""
    x = cells / (cells.std(axis=0) + 1e-12)
    even, odd = np.logaddexp(x, -x) - np.log(2) - GAUSSIAN_LOG_COSH, x * np.exp(-(x**2) / 2)
    return EVEN_WEIGHT * even.mean(axis=0) ** 2 + ODD_WEIGHT * odd.mean(axis=0) ** 2
