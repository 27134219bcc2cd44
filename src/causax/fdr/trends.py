"""A test of one degree of freedom, for two ends whose values have an order.

A test of categories looks for every pattern in every stratum, and so needs several times the rows
to see that one rating rises with another. This one looks for that alone, as Mantel's does.
"""

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from causax.fdr.additive import NOTHING_LEFT
from causax.fdr.independence import Given, Index, Mask, PerTest, blocks, log_tail, packed, simes
from causax.fdr.pooled import combinations

# Below this p-value a pair needs no second opinion.
_SURE = 1e-12
# Given nothing, a correlation of fewer standard errors is not worth testing exactly.
_FAINT = 2.0


def trend_evidence(total: PerTest, shuffled: PerTest, squares: PerTest) -> PerTest:
    """Return -log p for the `total` of two ends' products, each less its mean in its stratum.

    Its variance is the one that `shuffled` rows would give, or the products' own `squares` where
    both ends are noisy in the same rows.
    """
    variance = np.maximum(shuffled, squares) + NOTHING_LEFT
    return -log_tail(total**2 / variance, np.ones(len(total)))


class Trends:
    """Columns of category numbers, as `Categories` takes them, and which of them are `ordered`."""

    def __init__(
        self,
        codes: UInt8[np.ndarray, "column row"],
        levels: Int[np.ndarray, " column"],
        present: Bool[np.ndarray, "column row"] | None,
        ordered: Bool[np.ndarray, " end"],
    ) -> None:
        self._codes, self._levels, self._ordered = codes, levels, ordered
        self._present = np.ones(codes.shape, bool) if present is None else present
        self._seen = self._present.sum(axis=1)
        self._standard = cells = (codes * self._present).astype(np.float32)
        cells -= (cells.sum(axis=1) / self._seen)[:, None]
        cells *= self._present
        cells /= np.maximum(np.sqrt(np.vecdot(cells, cells) / self._seen), NOTHING_LEFT)[:, None]

    def joined(self, x: Index, y: Index, given: Given, evidence: PerTest) -> PerTest:
        """Join the `evidence` of a test for any pattern with the trend's, where that differs."""
        alone, widest = (given < 0).all(axis=1), np.maximum(self._levels[x], self._levels[y])
        suited = self._ordered[x] & self._ordered[y] & ~(alone & (widest <= 2))
        run, trend = suited & (evidence < -np.log(_SURE)), np.zeros(len(x))
        run[run & alone] = self._correlated(x[run & alone], y[run & alone])
        tests = np.flatnonzero(run)
        for block in blocks(len(tests), 4 * self._codes.shape[1]):
            part = tests[block]
            trend[part] = self._evidence(x[part], y[part], packed(given[part]))
        return np.where(suited, simes(evidence, trend), evidence)

    def _correlated(self, x: Index, y: Index) -> Mask:
        """Most pairs of a wide table are unrelated, which one pass over their rows shows."""
        products, rows = np.empty(len(x)), self._codes.shape[1]
        for part in blocks(len(x), rows):
            products[part] = np.vecdot(self._standard[x[part]], self._standard[y[part]])
        return products**2 > _FAINT**2 * (self._seen[x] + self._seen[y] - rows)

    def _evidence(self, x: Index, y: Index, given: Given) -> PerTest:
        present = self._present[np.column_stack([x, y, given])].all(axis=1)
        stratum = combinations(self._codes, self._levels, given)
        stratum += (strata := stratum.max() + 1) * np.arange(len(x))[:, None]

        def summed(cells: np.ndarray) -> Float[np.ndarray, " stratum"]:
            return np.bincount(stratum.ravel(), cells.ravel(), len(x) * strata)

        sizes = np.maximum(summed(present), 1)
        ends = self._codes[x] * present, self._codes[y] * present
        one, other = ((end - (summed(end) / sizes)[stratum]) * present for end in ends)
        products, free = one * other, np.maximum(sizes - 1, 1)
        variances = summed(one**2) * summed(other**2) / free, summed(products**2) * sizes / free
        return trend_evidence(products.sum(axis=1), *np.reshape(variances, (2, -1, strata)).sum(2))
