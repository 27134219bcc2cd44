"""Tell a matrix of correlations or covariances from a table of observations."""

from collections.abc import Collection

import numpy as np
from jaxtyping import Float, Shaped

from causax.tables.messages import DataError

# A published matrix may have a few more rows or columns, for means, deviations and counts.
_MARGIN = 3
# Beside a margin, a smaller block could be symmetric by chance.
_LEAST_BLOCK = 5
_CORNER = 50


def refuse_square(matrix: Shaped[np.ndarray, "column row"], labels: Collection[int]) -> None:
    """Raise if the columns that are not `labels` have a row for each variable."""
    n_columns, n_rows = len(matrix) - len(labels), matrix.shape[1]
    size, margin = min(n_columns, n_rows), abs(n_columns - n_rows)
    if margin > _MARGIN or size < (_LEAST_BLOCK if margin else 3):
        return
    columns = np.delete(np.arange(len(matrix)), list(labels))
    for shift in range(margin + 1):
        left, top = (shift, 0) if n_columns > n_rows else (0, shift)
        corner = min(size, _CORNER)
        if form := _form(matrix[columns[left : left + corner], top : top + corner].astype(float)):
            raise DataError(
                f"The table looks like a correlation or covariance matrix, or one of distances:"
                f" its {size:,} rows and columns {form}. Give the observations that it came from,"
                " one to a row."
            )


def _form(block: Float[np.ndarray, "column row"]) -> str | None:
    cells = block[np.isfinite(block)]
    if not (cells % 1).any() and len(np.unique(cells)) < len(block):
        return None  # A few whole numbers make patterns by chance.
    pairs = np.triu_indices(len(block), 1)
    halves = block[pairs], block.T[pairs]
    blank = [np.mean(np.nan_to_num(half) == 0) for half in halves]
    if max(blank) == 1 and min(blank) < 0.5:
        return "fill a triangle"
    if min(blank) < 1 and np.allclose(*halves, rtol=1e-4, atol=0, equal_nan=True):
        return "are symmetric"
    # Two kinds of correlation can share a matrix, and a published one can have a slip.
    if np.allclose(block.diagonal(), 1) and np.abs(cells).max() <= 1 + 1e-6:
        return "have ones on the diagonal"
    return None
