"""The likelihood ratio test on contingency tables, for categorical columns."""

import functools

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from causax.fdr.contingency import by_bit_sets, by_rows
from causax.fdr.gaps import Gaps
from causax.fdr.independence import (
    Given,
    IndependenceTest,
    Index,
    PerTest,
    in_chunks,
    log_tail,
    packed,
    precisely,
    strata_of,
)
from causax.sampling.compiling import TINY_LOOPS, TREE_SUMS, compiled

# Up to this many cells, bit sets count a table more quickly than a pass over the rows does.
_FEW_CELLS = 400
_CHUNK_CELLS = 2**13
_CHUNK_TESTS = 256
# Most false links are separated by one variable or two, so a weak test of those beats none.
_ROWS_PER_CELL = 3, 1 / 3, 1, 3

Terms = Float[np.ndarray, "4 test"]


class GSquared(IndependenceTest):
    """G squared, for columns of labels, or of category numbers from 0 to 255.

    The usual degrees of freedom reject too often at a few rows a cell, and too seldom where some
    categories are rare. So the chi-square is matched to the statistic's mean and variance under
    independence, given the table's margins. As the counts grow, that is the usual test.

    A test needs `rows_per_cell` rows for each cell of its table, or it gives NaN. A sequence has
    that need given no variable, one, and so on; its last entry holds for larger sets. A test uses
    the rows in which none of its variables is NaN or None.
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
        bits = np.zeros((len(codes), most, -(-self.rows // 512) * 64), np.uint8)
        for level in range(most):
            bits[:, level, : -(-self.rows // 8)] = np.packbits(codes == level, axis=1)
        if gaps:  # A missing cell is in no category's bit set.
            bits[:, :, : -(-self.rows // 8)] &= np.packbits(gaps.present, axis=1)[:, None]
        seen = np.asarray(bits.any(axis=2))
        self.levels = seen.sum(axis=1)
        self._first = self.levels.cumsum() - self.levels
        for column in np.flatnonzero((seen[:, 1:] > seen[:, :-1]).any(axis=1)):
            codes[column] = (seen[column].cumsum() - 1).clip(0)[codes[column]]
        # Rounded up, so that tables share compiled code.
        bits = np.pad(bits[seen], ((0, 256 - seen.sum() % 256), (0, 0)))
        with precisely():
            self._codes, self._bits = jax.device_put((codes, bits.view(np.uint64)))
            self._present = jax.device_put(gaps.present) if gaps else None

    def evidence(self, x: Index, y: Index, given: Given) -> PerTest:
        statistic, degrees, mean, variance = self.statistics(x, y, given)
        scale = np.maximum(variance / np.maximum(2 * mean, 1e-300), 1)
        return -log_tail(statistic / scale, np.minimum(degrees, 1).clip(mean / scale))

    def statistics(self, x: Index, y: Index, given: Given) -> Terms:
        """Return G squared, its degrees of freedom, and its null mean and variance, or zeros."""
        levels, found = self.levels, np.zeros((4, len(x)))
        strata = levels[given].prod(axis=1, dtype=float)
        rows = self._gaps.count(x, y, given) if self._gaps else self.rows
        need = self.rows_per_cell.take((given >= 0).sum(axis=1), mode="clip")
        enough = strata * levels[x] * levels[y] * need <= rows
        # Tables are padded to one of a few widths, each compiled when it is first needed.
        widths = np.minimum([6, 16, 48, 256], levels.max())
        width = widths[np.searchsorted(widths, np.maximum(levels[x], levels[y]))]
        few = strata * width**2 <= _FEW_CELLS
        with precisely():
            for own in np.unique(width[enough]).tolist():
                for count, suited in (self._by_bit_sets, few), (self._by_rows, ~few):
                    if len(part := np.flatnonzero(enough & suited & (width == own))):
                        found[:, part] = count(own, x[part], y[part], packed(given[part]))
        return found

    def _by_bit_sets(self, width: int, x: Index, y: Index, given: Given) -> Terms:
        levels, first = self.levels, self._first.astype(np.uint32)
        (test, starts, level), size = strata_of(levels[given]), given.shape[1]
        sets = np.zeros((4 + max(8, size), len(test)), np.uint32)
        sets[:4] = np.array([first[x], levels[x], first[y], levels[y]], np.uint32)[:, test]
        sets[4 : 4 + size] = first[given.T][:, test] + level
        count = compiled(by_bit_sets, width, without=(TINY_LOOPS, TREE_SUMS))
        kernel = functools.partial(count, self._bits, size)
        return np.add.reduceat(in_chunks(kernel, _strata_in(width) // 2, sets), starts, axis=1)

    def _by_rows(self, width: int, x: Index, y: Index, given: Given) -> Terms:
        levels, size = self.levels[given], 2 + given.shape[1]
        counts = levels.prod(axis=1)
        room = max(_strata_in(width), 1 << (int(counts.max() - 1).bit_length() + 1) // 2 * 2)
        variables, strides = np.zeros((2, len(x) + _CHUNK_TESTS, max(24, size)), np.uint32)
        variables[: len(x), :size] = np.column_stack([x, y, given % (self.columns + 1)])
        strides[:, :2], strides[: len(x), 2:size] = (
            (width * room, room),
            levels.cumprod(1) // levels,
        )
        ends, first, found = counts.cumsum(), 0, []
        begins = np.pad(ends - counts, (0, _CHUNK_TESTS))
        while first < len(x):
            part = slice(first, first + _CHUNK_TESTS)
            starts = (begins[part] - begins[first]).astype(np.uint32)
            tests = int(np.searchsorted(ends[part], begins[first] + room, "right"))
            parts = self._codes, self._present, tests, size, variables[part], strides[part], starts
            terms = np.asarray(compiled(by_rows, width, room)(*parts))
            found.append(np.add.reduceat(terms, starts[:tests], axis=1))
            first += tests
        return np.hstack(found)


def _strata_in(width: int) -> int:
    """Return a chunk's strata: a power of two."""
    return 2 << (_CHUNK_CELLS // width**2 // 2).bit_length()
