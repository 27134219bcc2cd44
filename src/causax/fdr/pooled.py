"""Tables of categories summed over their strata, which stay testable however small the strata."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from scipy.special import xlogy

from causax.fdr.contingency import poisson_moments
from causax.fdr.independence import Given, Index, Mask

# A block of tests has about this many cells, so that its several arrays stay in the cache.
_BLOCK_CELLS = 2**16
# A separating set may fall this far short of the inequality in a sample.
_CHANCE_NATS = 1

Rows = Int[np.ndarray, "test row"]


class Categories:
    """Columns of category numbers. Column -1, an unused place, has one category."""

    def __init__(
        self,
        codes: UInt8[np.ndarray, "column row"],
        levels: Int[np.ndarray, " column"],
        present: Bool[np.ndarray, "column row"] | None,
    ) -> None:
        self._codes, self._levels, self._present = codes, levels, present

    def pooled(self, x: Index, y: Index, given: Given) -> Float[np.ndarray, "3 test"]:
        """Return the deviance of the strata's summed table, and its null mean and variance.

        As in Cochran, Mantel and Haenszel's test, each cell's counts and expectations are added up
        before they are compared. So the degrees of freedom are those of one stratum, and a stratum
        of two rows still counts. The cells are weighed by deviance, since their squared errors
        have a far longer tail where a category is rare.
        """
        found = np.empty((3, len(x)))
        for part, stratum in self._strata(x, y, given):
            ends, (tests, strata) = (x[part], y[part]), (len(part), stratum.max() + 1)
            first, second = (self._margin(end, stratum, strata) for end in ends)
            total = np.einsum("tsl->ts", first)
            # A stratum in which either end is constant has only one possible table.
            varied = (np.vecdot(first, first) < total**2) & (np.vecdot(second, second) < total**2)
            varied[:, 0] = False
            share, spread = varied / np.maximum(total, 1), varied / np.maximum(total - 1, 1)
            share, spread, height = share[..., None], spread[..., None], first.shape[2]
            rows = np.take(varied, stratum + strata * np.arange(tests)[:, None])
            counts = self._margin(ends[1], rows * (self._codes[ends[0]] + np.intp(1)), height + 1)
            found[:, part] = _deviance(
                counts[:, 1:] - first.mT @ (second * share),
                first.mT @ (second * spread),
                (first - first**2 * share).mT @ ((second - second**2 * share) * spread),
            )
        return found

    def explains(self, x: Index, y: Index, given: Given) -> Mask:
        """Mark the sets that tell at least as much about each end as the other end does.

        By the data processing inequality, a set that separates the two must.
        """
        found = np.ones(len(x), bool)
        for part, stratum in self._strata(x, y, given):
            for end, other in (x[part], y[part]), (y[part], x[part]):
                rival = (stratum > 0) * (self._codes[other] + np.intp(1))
                found[part] &= (
                    self._entropy(end, stratum) <= self._entropy(end, rival) + _CHANCE_NATS
                )
        return found

    def _entropy(self, column: Index, stratum: Rows) -> Float[np.ndarray, " test"]:
        """Return the nats that the strata leave unexplained, over all rows."""
        counts = self._margin(column, stratum, stratum.max() + 1)[:, 1:]
        total = counts.sum(axis=2)
        return xlogy(total, total).sum(axis=1) - xlogy(counts, counts).sum(axis=(1, 2))

    def _margin(
        self, column: Index, stratum: Rows, strata: int
    ) -> Float[np.ndarray, "test stratum level"]:
        tests, levels = len(column), self._levels[column].max()
        cells = (stratum + strata * np.arange(tests)[:, None]) * levels + self._codes[column]
        counts = np.bincount(cells.ravel(), minlength=tests * strata * levels)
        return counts.reshape(tests, strata, levels).astype(float)

    def _strata(self, x: Index, y: Index, given: Given) -> Iterator[tuple[Index, Rows]]:
        """Yield blocks of tests of like size, and each row's stratum: 0 if it lacks a cell."""
        levels, rows = self._levels, self._codes.shape[1]
        strata = np.minimum(levels[given].prod(axis=1, dtype=float), rows)
        cells = np.maximum(rows, np.maximum(levels[x], levels[y]) * (strata + levels[x]))
        order = np.argsort(cells)
        block = cells[order].cumsum() // _BLOCK_CELLS
        for part in np.split(order, np.flatnonzero(np.diff(block)) + 1) if len(x) else ():
            stratum = 1 + combinations(self._codes, levels, given[part])
            if self._present is not None:
                stratum *= self._present[np.column_stack([x, y, given])[part]].all(axis=1)
            yield part, stratum


def combinations(
    codes: Int[np.ndarray, "column row"], levels: Int[np.ndarray, " column"], given: Given
) -> Rows:
    """Number each row's combination of the given categories, with numbers below the row count."""
    rows = codes.shape[1]
    numbers, count = np.zeros((len(given), rows), np.intp), np.ones(len(given), np.intp)
    for column in given.T:
        numbers *= levels[column, None]
        numbers += codes[column]
        count *= levels[column]
        for test in np.flatnonzero(count > rows):
            seen, numbers[test] = np.unique(numbers[test], return_inverse=True)
            count[test] = len(seen)
    return numbers


def _deviance(
    error: Float[np.ndarray, "test x y"],
    bound: Float[np.ndarray, "test x y"],
    variance: Float[np.ndarray, "test x y"],
) -> Float[np.ndarray, "3 test"]:
    """Compare cells with Poisson counts whose means `bound` the covariance of their errors."""
    bound, variance = np.maximum(bound, 1e-100), np.maximum(variance, 0)
    counts = np.maximum(bound + error, 1e-100)
    deviance = 2 * (counts * np.log(counts / bound) - error)
    mean, spread = poisson_moments(bound) * (variance / bound)
    # A cell varies less than a Poisson count because its margins are fixed, which also ties it to
    # its neighbours, or because the strata predict it. Only the second narrows the sum.
    free = [1 - variance / (variance.sum(axis, keepdims=True) + 1e-100) for axis in (1, 2)]
    scale = np.minimum(variance / np.maximum(bound * free[0] * free[1], 1e-200), 1)
    return np.einsum("stxy->st", np.stack([deviance, mean, spread * scale]))
