"""Analysis of covariance, for the mixed tests whose strata are too small to take one by one."""

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

# Residuals with a smaller sum of squares are rounding errors.
NOTHING_LEFT = 1e-7

Columns = Float[np.ndarray, "row _column"]


def additive(
    x: Columns, y: Columns, curves: Columns, stratum: Int[np.ndarray, " row"]
) -> tuple[float, float]:
    """Return a score statistic and its degrees of freedom, which are 0 if there is no test.

    Each stratum has its part mean and all share the curves, so a stratum costs one row. The
    statistic sums the squared canonical correlations of the residuals of x and y.
    """
    _, stratum, sizes = np.unique(stratum, return_inverse=True, return_counts=True)
    members = csr_array((1 / sizes[stratum], stratum, np.arange(len(stratum) + 1)))
    x, y, curves = (_unit(part - (members.T @ part)[stratum]) for part in (x, y, curves))
    if not (x.size and y.size):  # The strata determine an end, which leaves the two independent.
        return 0, 1
    x, y = (_unit(part - curves @ (curves.T @ part)) for part in (x, y))
    degrees, spare = x.shape[1] * y.shape[1], len(stratum) - len(sizes) - curves.shape[1]
    # Where x and y are both noisy in the same rows, their products vary more.
    noise = np.vecdot(x, x) * np.vecdot(y, y) @ (sizes / np.maximum(sizes - 1, 1))[stratum]
    return spare * ((x.T @ y) ** 2).sum() / max(spare * noise / max(degrees, 1), 1), degrees


def _unit(columns: Columns) -> Columns:
    """Return an orthonormal basis of the columns."""
    squares, axes = np.linalg.eigh(columns.T @ columns)
    kept = squares > NOTHING_LEFT
    return columns @ (axes[:, kept] / np.sqrt(squares[kept]))
