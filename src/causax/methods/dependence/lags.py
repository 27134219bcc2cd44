"""How many lags a table needs."""

import numpy as np

from causax.methods.dependence import panels
from causax.methods.dependence.sequence import MARGIN
from causax.methods.dependence.timeline import (
    JUDGED_ROWS,
    Cells,
    Timeline,
    own_residuals,
    residuals,
)

MOST_LAGS = 8
# The search ends after this many lags in a row that add nothing.
_PATIENCE = 2
# Once the rows are known to depend on each other, a lag too many costs only time.
_LATER_MARGIN = 5
_TOGETHER = 4
# The columns that a table may have beside its past, and a partial correlation that is faint.
_MOST_STACKED, _MOST_UNDATED, _FAINT = 600, 64, 0.2
# A regression on all of the past needs this many rows for each term.
_ROWS_PER_TERM = 4
# Wider tables are judged by each column's own past alone.
_MOST_COLUMNS = 500
# Residuals count for at most so many standard deviations, or two wild ones would make a lag.
_REACH = 3


def lag_order(cells: Cells, timeline: Timeline, dated: bool) -> int:
    """Return the last lag at which some column bears on some other, given the nearer past.

    A criterion for whole matrices, such as BIC, would miss a lag that has only one edge.
    Unless the rows are `dated`, a further lag must also be strong, and the table must stay narrow.
    """
    chosen, (rows, size) = 0, cells.shape
    most = max(
        min(rows // 3, _MOST_STACKED if dated else _MOST_UNDATED) // size - 1,
        1 + (rows >= 5 * size),
    )
    for lag in range(1, min(most, MOST_LAGS) + 1):
        if lag > chosen + _PATIENCE or timeline.windows(lag).shape[1] < len(cells) / 3:
            break
        windows = timeline.windows(lag, JUDGED_ROWS)
        stacked, kept = timeline.adjusted(np.hstack([*cells[windows]]), windows[0])
        if len(kept) < _ROWS_PER_TERM * (lag + 1):
            break
        stacked = panels.unbiased(stacked, size, timeline, windows[0], kept)[0]
        scores = _scores(stacked, size) * max(1 - timeline.spent / len(cells), 0) ** 0.5
        # A long memory shows faintly in each column's own past, and clearly in all together.
        own = scores.diagonal() if scores.ndim > 1 else scores
        squares, together = scores**2, own.sum() ** 2 / size * bool(chosen)
        limit = 2 * np.log(squares.size * lag) + (_LATER_MARGIN if chosen else MARGIN)
        if chosen and not dated:
            limit, together = (
                max(limit, _FAINT**2 * len(stacked)),
                together * (own.mean() ** 2 > _FAINT**2 / 10 * len(stacked)),
            )
        if squares.max() > limit or together > _TOGETHER**2:
            chosen = lag
    return chosen


def _scores(stacked: Cells, size: int) -> np.ndarray:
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
    return np.sqrt(max(freedom, 0)) * np.arctanh(correlations.clip(-0.999, 0.999))


def _clipped(errors: Cells) -> Cells:
    spread = errors.std(axis=0)
    errors = np.clip(errors, -_REACH * spread, _REACH * spread) * (spread > 1e-5)
    return (errors - errors.mean(axis=0)) / (errors.std(axis=0) + 1e-12)
