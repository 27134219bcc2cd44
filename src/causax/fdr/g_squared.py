"""The likelihood ratio test on contingency tables, for categorical columns."""

import functools

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Real
from numpy.typing import ArrayLike

from causax.fdr.contingency import RowTests, by_bit_sets, by_rows
from causax.fdr.gaps import Gaps
from causax.fdr.independence import (
    SMALL_SET,
    Given,
    IndependenceTest,
    Index,
    Mask,
    PerTest,
    in_chunks,
    log_tail,
    packed,
    padded,
    precisely,
    rounded_up,
    simes,
    strata_of,
)
from causax.fdr.pooled import Categories
from causax.fdr.trends import Trends
from causax.sampling.compiling import TINY_LOOPS, TREE_SUMS, compiled

# Up to this many cells, bit sets count a table more quickly than a pass over the rows does.
_FEW_CELLS = 400
# A call counts about this many cells, which stay in the cache, for at most this many tests.
_CHUNK_CELLS, _CHUNK_TESTS = 2**13, 256
# Tables are padded to one of these widths, each compiled when it is first needed.
_WIDTHS = 6, 16, 48, 256
# Calls have room for this many given variables by bit sets, and this many in all by rows, so that
# the size of a set seldom needs a program of its own.
_BIT_SET_PLACES, _ROW_PLACES = 8, 24
# The published method runs no test on fewer rows for each cell of its table.
_ROWS_PER_CELL = 3
# The strata are also pooled on fewer rows a cell than the first, and only pooled under the second.
_POOLED_ROWS, _LEAST_ROWS = 10, 1 / 3
# G squared needs no second opinion below the first p-value, or on a full table above the second.
_SURE, _UNRELATED = 1e-6, 0.5
# A cause shows more plainly than the link between its effects, unless it has very few rows a level.
_ROWS_PER_LEVEL = 5

Terms = Float[np.ndarray, "4 test"]


class PlainGSquared(IndependenceTest):
    """G squared as the published method runs it: NaN on under `rows_per_cell` rows a cell.

    The usual degrees of freedom reject too often at a few rows a cell, and too seldom where some
    categories are rare. So the chi-square is matched to the statistic's mean and variance under
    independence, given the table's margins. As the counts grow, that is the usual test.
    """

    name = "g_squared"

    def __init__(self, table: ArrayLike, rows_per_cell: ArrayLike = _ROWS_PER_CELL) -> None:
        given = np.asarray(table).T
        self._gaps = gaps = Gaps.of(missing := pd.isna(given))
        if given.dtype.kind not in "biuf":
            given = np.array([pd.factorize(column)[0] for column in given])
        if gaps:
            given = np.where(missing, 0, given)
        (self.columns, self.rows), self.rows_per_cell = given.shape, np.ravel(rows_per_cell)
        # A last column with one category stands for an unused place.
        codes = np.zeros((self.columns + 1, self.rows), np.uint8)
        with np.errstate(invalid="ignore"):
            codes[:-1] = given
        if (codes[:-1] != given).any():
            raise ValueError("Every cell must hold a label, or a whole number from 0 to 255")
        most = int(codes.max()) + 1
        bits = np.zeros((len(codes), most, rounded_up(-(-self.rows // 512), 1, 3) * 64), np.uint8)
        for level in range(most):
            bits[:, level, : -(-self.rows // 8)] = np.packbits(codes == level, axis=1)
        if gaps:  # A missing cell is in no category's bit set.
            bits[:, :, : -(-self.rows // 8)] &= np.packbits(gaps.present, axis=1)[:, None]
        seen = np.asarray(bits.any(axis=2))
        self.levels = seen.sum(axis=1)
        self._first = self.levels.cumsum() - self.levels
        for column in np.flatnonzero((seen[:, 1:] > seen[:, :-1]).any(axis=1)):
            codes[column] = (seen[column].cumsum() - 1).clip(0)[codes[column]]
        self._categories = Categories(codes, self.levels, gaps.present if gaps else None)
        sets = int(rounded_up(seen.sum() + 1, 256, 2) - seen.sum())
        bits = np.pad(bits[seen], ((0, sets), (0, 0)))
        with precisely():
            self._codes, self._bits = jax.device_put((padded(codes), bits.view(np.uint64)))
            self._present = jax.device_put(padded(gaps.present)) if gaps else None

    def evidence(self, x: Index, y: Index, given: Given) -> PerTest:
        return self._g_squared(x, y, given, self._fill(x, y, given) >= self._need(given))

    def _fill(self, x: Index, y: Index, given: Given) -> PerTest:
        """Return the rows for each cell of each test's table."""
        levels, rows = self.levels, self._gaps.count(x, y, given) if self._gaps else self.rows
        return rows / (levels[given].prod(axis=1, dtype=float) * levels[x] * levels[y])

    def _need(self, given: Given) -> Real[np.ndarray, " test"]:
        return self.rows_per_cell.take((given >= 0).sum(axis=1), mode="clip")

    def _g_squared(self, x: Index, y: Index, given: Given, run: Mask) -> PerTest:
        found = np.full(len(x), np.nan)
        statistic, _, mean, variance = self.statistics(x[run], y[run], given[run])
        found[run] = _matched(statistic, mean, np.maximum(variance, 2 * mean))
        return found

    def statistics(self, x: Index, y: Index, given: Given) -> Terms:
        """Return G squared, its degrees of freedom, and its null mean and variance, or zeros."""
        levels, found = self.levels, np.zeros((4, len(x)))
        widths = np.minimum(_WIDTHS, rounded_up(levels.max(), 1, 3))
        width = widths[np.searchsorted(widths, np.maximum(levels[x], levels[y]))]
        few = levels[given].prod(axis=1, dtype=float) * width**2 <= _FEW_CELLS
        with precisely():
            for padded_to in np.unique(width).tolist():
                for count, suited in (self._by_bit_sets, few), (self._by_rows, ~few):
                    if len(part := np.flatnonzero(suited & (width == padded_to))):
                        found[:, part] = count(padded_to, x[part], y[part], packed(given[part]))
        return found

    def _by_bit_sets(self, width: int, x: Index, y: Index, given: Given) -> Terms:
        levels, first = self.levels, self._first.astype(np.uint32)
        (test, starts, level), size = strata_of(levels[given]), given.shape[1]
        sets = np.zeros((4 + max(_BIT_SET_PLACES, size), len(test)), np.uint32)
        sets[:4] = np.array([first[x], levels[x], first[y], levels[y]], np.uint32)[:, test]
        sets[4 : 4 + size] = first[given.T][:, test] + level
        count = compiled(by_bit_sets, width, without=(TINY_LOOPS, TREE_SUMS))
        kernel = functools.partial(count, self._bits, size)
        return np.add.reduceat(in_chunks(kernel, _strata_in(width) // 2, sets), starts, axis=1)

    def _by_rows(self, width: int, x: Index, y: Index, given: Given) -> Terms:
        levels, size = self.levels[given], 2 + given.shape[1]
        counts = levels.prod(axis=1)
        room = max(_strata_in(width), 1 << (int(counts.max() - 1).bit_length() + 1) // 2 * 2)
        variables, strides = np.zeros((2, len(x) + _CHUNK_TESTS, max(_ROW_PLACES, size)), np.uint32)
        variables[: len(x), :size] = np.column_stack([x, y, given % (self.columns + 1)])
        strides[:, :2] = width * room, room
        strides[: len(x), 2:size] = levels.cumprod(1) // levels
        ends, first, found = counts.cumsum(), 0, []
        begins = np.pad(ends - counts, (0, _CHUNK_TESTS))
        while first < len(x):
            part = slice(first, first + _CHUNK_TESTS)
            starts = (begins[part] - begins[first]).astype(np.uint32)
            tests = int(np.searchsorted(ends[part], begins[first] + room, "right"))
            chunk = RowTests(variables[part], strides[part], starts, real=tests, size=size)
            count = compiled(by_rows, width, room)
            terms = np.asarray(count(self._codes, self._present, self.rows, chunk))
            found.append(np.add.reduceat(terms, starts[:tests], axis=1))
            first += tests
        return np.hstack(found)


class GSquared(PlainGSquared):
    """G squared, for columns of labels, or of category numbers from 0 to 255.

    The chi-square is matched to the statistic's mean and variance given the table's margins. Small
    strata dilute it, so it is then joined, by Simes's rule, with a test of the strata's sum. A set
    that determines either end leaves the two independent, with a p-value of 1.

    A test needs `rows_per_cell` rows for each cell of its table, or it gives NaN. A sequence has
    that need given no variable, one, and so on; its last entry holds for larger sets. A test uses
    the rows in which none of its variables is NaN or None. Two columns that are marked in `ordered`
    are also tested for a trend in their category numbers.
    """

    def __init__(
        self,
        table: ArrayLike,
        rows_per_cell: ArrayLike = (0,) * (1 + SMALL_SET) + (_ROWS_PER_CELL,),
        ordered: ArrayLike = False,
    ) -> None:
        super().__init__(table, rows_per_cell)
        self._trends = None
        if np.any(ordered):
            codes = np.asarray(self._codes)[: self.columns + 1, : self.rows]
            present = self._gaps.present if self._gaps else None
            self._trends = Trends(codes, self.levels, present, np.full(self.columns, ordered))

    def evidence(self, x: Index, y: Index, given: Given) -> PerTest:
        return self._evidence(x, y, given, self._need(given))

    def forced(self, x: Index, y: Index, given: Given) -> PerTest:
        return self._evidence(x, y, given, need=0)

    def explains(self, x: Index, y: Index, given: Given) -> Mask:
        return self._categories.explains(x, y, given)

    def unexplained(self, x: Index, y: Index) -> PerTest:
        # G squared is twice the information that two columns share; with itself, its entropy.
        both = np.append(x, x), np.append(x, y), np.empty((2 * len(x), 0), np.intp)
        entropy, shared = np.split(self.statistics(*both)[0] / 2, 2)
        share = self._gaps.count(x, y) / self._gaps.count(x) if self._gaps else 1
        return entropy * share - shared

    def crowded(self) -> Index:
        rows = self._gaps.count(np.arange(self.columns)) if self._gaps else self.rows
        # A test given a column that is mostly missing would speak for few of the rows.
        return np.flatnonzero((self.levels[:-1] * _ROWS_PER_LEVEL > rows) & (2 * rows > self.rows))

    def _evidence(
        self, x: Index, y: Index, given: Given, need: Real[np.ndarray, " test"] | int
    ) -> PerTest:
        fill, alone = self._fill(x, y, given), (given < 0).all(axis=1)
        run = (fill >= need) & (fill > 0)
        found = self._g_squared(x, y, given, counted := run & (alone | (fill >= _LEAST_ROWS)))
        run &= ~alone
        found[run & np.isnan(found)] = 0
        small, pooled = run & (fill < _POOLED_ROWS), np.zeros(len(x))
        unrelated = (found <= -np.log(_UNRELATED)) & (fill >= _ROWS_PER_CELL)
        part = np.flatnonzero(small & ~unrelated & (found < -np.log(_SURE)))
        terms = self._categories.pooled(x[part], y[part], packed(given[part]))
        pooled[part] = np.nan_to_num(_matched(*terms))
        found = np.where(small, np.where(counted, simes(found, pooled), pooled), found)
        return self._trends.joined(x, y, given, found) if self._trends else found


def _matched(statistic: PerTest, mean: PerTest, variance: PerTest) -> PerTest:
    """Return -log p by the scaled chi-square with this mean and variance; NaN if they are 0."""
    scale = np.divide(variance, 2 * mean, out=np.full(len(mean), np.nan), where=mean > 1e-12)
    return -log_tail(statistic / scale, np.maximum(mean / scale, 1))


def _strata_in(width: int) -> int:
    """Return a chunk's strata: a power of two."""
    return 2 << (_CHUNK_CELLS // width**2 // 2).bit_length()
