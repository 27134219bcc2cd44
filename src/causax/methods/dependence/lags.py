"""How many lags a table needs."""

import numpy as np

from causax.methods.dependence import panels
from causax.methods.dependence.sequence import MARGIN
from causax.methods.dependence.timeline import Cells, Timeline, own_residuals, residuals

MOST_LAGS = 8
# The search ends after this many lags in a row that add nothing.
_PATIENCE = 2
# Once the rows are known to depend on each other, a lag too many costs only time.
_LATER_MARGIN = 5
_JUDGED_ROWS = 8192
# A regression on all of the past needs this many rows for each term.
_ROWS_PER_TERM = 4
# Wider tables are judged by each column's own past alone.
_MOST_COLUMNS = 500
# Residuals count for at most so many standard deviations, or two wild ones would make a lag.
_REACH = 3


def lag_order(cells: Cells, timeline: Timeline, most: int) -> int:
    """Return the last lag at which some column bears on some other, given the nearer past.

    A criterion for whole matrices, such as BIC, would miss a lag that has only one edge.
    """
    chosen, size = 0, cells.shape[1]
    for lag in range(1, min(most, MOST_LAGS) + 1):
        if lag > chosen + _PATIENCE or timeline.windows(lag).shape[1] < len(cells) / 3:
            break
        windows = timeline.windows(lag, _JUDGED_ROWS)
        stacked, kept = timeline.adjusted(np.hstack([*cells[windows]]), windows[0])
        if len(kept) < _ROWS_PER_TERM * (lag + 1):
            break
        if timeline.units is not None:
            stacked = panels.unbiased(stacked, size, timeline.units[windows[0, kept]])
        squares = _squared_scores(stacked, size)
        if squares.max() > 2 * np.log(squares.size * lag) + (_LATER_MARGIN if chosen else MARGIN):
            chosen = lag
    return chosen


def _squared_scores(stacked: Cells, size: int) -> np.ndarray:
    """Test the last of the lags against the present, given those between."""
    ends, between, rows = (
        (stacked[:, :size], stacked[:, -size:]),
        stacked[:, size:-size],
        len(stacked),
    )
    whole = size <= _MOST_COLUMNS and _ROWS_PER_TERM * between.shape[1] <= rows
    if whole:
        present, last = (_clipped(residuals(end, between)) for end in ends)
        correlations = present.T @ last / rows
    else:
        own = between.reshape(rows, -1, size)
        correlations = np.mean(np.prod([_clipped(own_residuals(end, own)) for end in ends], 0), 0)
    freedom = rows - between.shape[1] // (1 if whole else size) - 3
    return freedom * np.arctanh(correlations.clip(-0.999, 0.999)) ** 2


def _clipped(errors: Cells) -> Cells:
    spread = errors.std(axis=0)
    errors = np.clip(errors, -_REACH * spread, _REACH * spread) * (spread > 1e-5)
    return (errors - errors.mean(axis=0)) / (errors.std(axis=0) + 1e-12)
