"""Partial correlation, for continuous columns."""

import functools

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri

from causax.fdr import clipping
from causax.fdr.gaps import Correlations, Gaps
from causax.fdr.independence import (
    Given,
    IndependenceTest,
    Index,
    PerTest,
    Targets,
    blocks,
    in_chunks,
    packed,
    precisely,
)
from causax.fdr.offload import Offload
from causax.fdr.ordering import minimum_fill_order
from causax.kernels.partial_correlation import (
    determined_below,
    fisher_z,
    pairs_below_diagonal,
    partial_correlations,
)
from causax.sampling.compiling import compiled

_DETERMINED = determined_below(float)
# Conditioning sets are padded to these sizes, so that few programs are compiled. Each has the tests
# that go in one call on a CPU, whose work then stays in the cache.
_CHUNKS = {1: 4096, 3: 2048, 6: 512, 12: 64, 24: 32, 48: 16}
# Most sets have at most this many variables, and should not pay for the width of a few.
_SMALL = 3
# Among missing cells, tests share matrices within this many calls.
_SHARING_CHUNKS = 8
# One product gives every correlation about as quickly as this share of them row by row, and on a
# table this narrow it takes no time to speak of.
_WHOLE_SHARE, _NARROW = 1 / 4, 256
# Ordering this many columns takes seconds.
_MOST_ORDERED = 500


class FisherZ(IndependenceTest):
    """Fisher's z of the partial correlation. Its evidence is |z|.

    Correlations are computed for the columns that the tests need, so a few targets in a wide table
    cost no square matrix. `table` may hold `tables` of one width side by side, whose tests then go
    together; no test may reach from one into another.

    NaN marks a missing cell. Each test then takes its own pass over the rows that it keeps.
    """

    name = "fisher_z"

    def __init__(self, table: ArrayLike, tables: int = 1) -> None:
        columns = np.asarray(table, float).T
        self.columns, self.rows = columns.shape
        self._gaps = None
        if not np.isfinite(columns.sum()):
            if np.isinf(columns).any():
                raise ValueError("The table has infinite cells; correct them, or make them NaN")
            self._gaps = Gaps(missing := np.isnan(columns))
            columns = np.where(missing, np.nanmean(columns, axis=1, keepdims=True), columns)
        # Columns of unit length, and one of zeros that stands for an unused place.
        self._unit = np.zeros((self.columns + 1, self.rows))
        unit = np.subtract(columns, columns.mean(axis=1, keepdims=True), out=self._unit[:-1])
        if self._gaps:
            unit[missing] = 0
        unit /= np.maximum(np.sqrt(np.einsum("cr,cr->c", unit, unit)), 1e-300)[:, None]
        # A variable's correlations are row `_place` of `_known`, and it is their column `_slot`.
        self._width = self.columns // tables
        self._known, self._count = np.empty((0, self._width + 1)), 0
        self._place = np.full(self.columns + 1, -1)
        self._slot = np.append(np.arange(self.columns) % self._width, self._width)
        self._offload: Offload | None = None

    @property
    def standardised(self) -> Float[np.ndarray, "row column"]:
        """The values that are correlated, with zero in the missing cells."""
        return self._unit[:-1].T * self.rows**0.5

    def p_value(self, evidence: PerTest) -> PerTest:
        return 2 * ndtr(-evidence)

    def evidence_at(self, p_value: float) -> float:
        return float(-ndtri(p_value / 2))

    def associated(self, targets: Targets, least: float) -> tuple[Index, Index, PerTest]:
        if self._gaps:
            return self._associated_among_gaps(self._gaps, targets, least)
        if self.rows <= 3:
            return super().associated(targets, least)
        places, parts = self._places(targets), []
        limit = np.tanh(least / (self.rows - 3) ** 0.5)
        for part in blocks(len(targets), self._width):
            block = self._known[places[part]]
            row, y = np.divmod(np.flatnonzero(np.abs(block) >= limit), self._width + 1)
            x = targets[part][row]
            parts.append((x, y + x - self._slot[x], block[row, y]))
        x, y, correlation = map(np.concatenate, zip(*parts, strict=True))
        return x[x != y], y[x != y], fisher_z(correlation[x != y], self.rows)

    def _associated_among_gaps(
        self, gaps: Gaps, targets: Targets, least: float
    ) -> tuple[Index, Index, PerTest]:
        parts = []
        for x, block, rows in Correlations(self._unit[:-1], gaps).with_every_column(targets):
            z = fisher_z(block, rows)
            row, y = np.nonzero(~(z < least) & (x[:, None] != np.arange(self.columns)))
            parts.append((x[row], y, z[row, y]))
        x, y, evidence = map(np.concatenate, zip(*parts, strict=True))
        return x, y, evidence

    def evidence(self, x: Index, y: Index, given: Given) -> PerTest:
        rows = self._gaps.count(x, y, given) if self._gaps else self.rows
        size = sum(column >= 0 for column in given.T)
        return fisher_z(self.partial_correlation(x, y, given), rows - size)

    def partial_correlation(self, x: Index, y: Index, given: Given) -> PerTest:
        """Return NaN where `given` determines either variable."""
        if given.shape[1] <= _SMALL:
            return self._correlate(x, y, given)
        found, last = np.empty(len(x)), np.zeros(len(x), int)
        for place in range(_SMALL, given.shape[1]):
            last[given[:, place] >= 0] = place
        for low, high in (0, _SMALL), (_SMALL, 2 * _SMALL), (2 * _SMALL, given.shape[1]):
            if len(part := np.flatnonzero((low <= last) & (last < high))):
                found[part] = self._correlate(x[part], y[part], given[part, :high])
        return found

    def _correlate(self, x: Index, y: Index, given: Given) -> PerTest:
        size = next((size for size in _CHUNKS if size >= given.shape[1]), given.shape[1])
        if not (given.size or self._gaps):
            place = self._places(x)
            return self._known[place, self._slot[y]]
        variables = np.full((size + 2, len(x)), -1)
        variables[0], variables[1], variables[2 : 2 + given.shape[1]] = y, x, given.T
        if self._gaps:
            return self._correlate_among_gaps(self._gaps, variables.T)
        starts = self._places(variables[1:]) * (self._width + 1)
        if self._offload and self._offload.pays(*variables.shape):
            return self._offload.partial_correlations(variables)
        slots = self._slot[variables]
        (later, earlier), chunk = pairs_below_diagonal(size + 2), _chunk(size)
        found = np.empty(len(x))
        with precisely():
            correlate = compiled(partial_correlations, size + 2)
            for part in (np.s_[first : first + chunk] for first in range(0, len(x), chunk)):
                places = starts[later - 1, part]
                places += slots[earlier, part]
                found[part] = in_chunks(correlate, chunk, self._known.take(places, mode="wrap"))
        return found

    def _correlate_among_gaps(self, gaps: Gaps, variables: Given) -> PerTest:
        (count, size), found = variables.shape, np.empty(len(variables))
        (later, earlier), chunk = pairs_below_diagonal(size), _chunk(size - 2)
        step = _SHARING_CHUNKS * chunk
        with precisely():
            correlate = compiled(partial_correlations, size)
            for part in (np.s_[first : first + step] for first in range(0, count, step)):
                entries = Correlations(self._unit, gaps).among(variables[part])[:, later, earlier].T
                # A constant end leaves no test, but a constant among the given changes nothing.
                entries[1:] = np.nan_to_num(entries[1:])
                found[part] = in_chunks(correlate, chunk, entries)
        return found

    def _places(self, variables: np.ndarray) -> np.ndarray:
        """Return where each variable's correlations are kept, computing any that are new."""
        if self._count <= self.columns and (new := variables[self._place[variables] < 0]).size:
            new = np.unique(new % (self.columns + 1))
            many = self._count + len(new) > _WHOLE_SHARE * self.columns
            if many or self._width < self.columns or self.columns < _NARROW:
                self._known, self._count = self._every_correlation(), self.columns + 1
                self._place = np.arange(self._count)
                self._offload = Offload(self._known[:-1, :-1])
                return self._place[variables]
            end = self._count + len(new)
            if end > len(self._known):
                self._known = np.resize(self._known, (2 * end, self.columns + 1))
            self._known[self._count : end] = self._unit[new] @ self._unit.T
            self._place[new], self._count = np.arange(self._count, end), end
        return self._place[variables]

    def _every_correlation(self) -> Float[np.ndarray, "column slot"]:
        known = np.zeros((self.columns + 1, self._width + 1))
        for first in range(0, self.columns, self._width):
            table = np.s_[first : first + self._width]
            np.matmul(self._unit[table], self._unit[table].T, out=known[table, :-1])
        return known

    def confirm(self, x: Index, y: Index, given: Given, evidence: PerTest) -> PerTest:
        """Test clipped residuals too where both have skew or heavy tails.

        Two such columns whose extremes share a row by chance reach a large z far too often.
        """
        if self._gaps:
            confirm = functools.partial(self._confirm_among_gaps, self._gaps)
            tests = np.column_stack([x, y, given])
            return np.array(list(map(confirm, tests, evidence, strict=True)))
        ends, evidence = np.stack([x, y]), evidence.copy()
        doubtful = np.flatnonzero(clipping.doubtful(evidence, self._peak[ends], self.rows))
        for part in (doubtful[block] for block in blocks(len(doubtful), self.rows)):
            residuals = self._residuals(ends[:, part].T, packed(given[part]))
            clipped = clipping.clipped_z(residuals, self.rows - (given[part] >= 0).sum(axis=1))
            evidence[part] = np.fmin(evidence[part], clipped)
        return evidence

    def _confirm_among_gaps(self, gaps: Gaps, variables: Index, evidence: float) -> float:
        variables = variables[variables >= 0]
        if np.isnan(evidence):
            return evidence
        complete = self._unit[variables].compress(gaps.present[variables].all(axis=0), axis=1)
        x, y, given = np.split(np.arange(len(variables)), [1, 2])
        return FisherZ(complete.T).confirm(x, y, given[None], np.array([evidence]))[0]

    def ordered(self, x: Index, y: Index) -> tuple[PerTest, Given]:
        if self._gaps or self._width > min(_MOST_ORDERED, self.rows // 2):
            return super().ordered(x, y)
        variables = x[0] - self._slot[x[0]] + np.arange(self._width)
        places = self._places(variables)
        correlations = self._known[places, :-1] + _DETERMINED / 100 * np.eye(self._width)
        order = minimum_fill_order(correlations, self.rows)
        factor = np.linalg.inv(np.linalg.cholesky(correlations[np.ix_(order, order)]))
        earlier, later = np.sort(np.argsort(order)[self._slot[np.stack([x, y])]], axis=0)
        # The factor's first rows make up the precision matrix of the first variables.
        precision = (factor**2).cumsum(axis=0)[later, earlier]
        z = fisher_z(factor[later, earlier] / np.sqrt(precision), self.rows - later + 1)
        testable = np.maximum(precision, factor[later, later] ** 2) * _DETERMINED < 1
        place = np.arange(later.max())
        given = (place < later[:, None]) & (place != earlier[:, None])
        return np.where(testable, z, np.nan), np.where(given, variables[order[place]], -1)

    @functools.cached_property
    def _peak(self) -> Float[np.ndarray, " column"]:
        return np.maximum(self._unit.max(axis=1), -self._unit.min(axis=1))

    def _residuals(
        self, ends: Int[np.ndarray, "test 2"], given: Given
    ) -> Float[np.ndarray, "test 2 row"]:
        given = given % (self.columns + 1)
        place = self._places(given)[..., None]
        gram = self._known[place, self._slot[given][:, None]] + _DETERMINED * np.eye(given.shape[1])
        weights = np.linalg.solve(gram, self._known[place, self._slot[ends][:, None]]).mT
        weights = np.dstack([np.ones(ends.shape), -weights]).reshape(ends.size, -1)
        columns = np.column_stack([ends.ravel(), given.repeat(2, axis=0)])
        used = weights != 0
        starts = np.append(0, used.sum(axis=1).cumsum())
        unmixing = csr_array((weights[used], columns[used], starts), (ends.size, self.columns + 1))
        return (unmixing @ self._unit).reshape(*ends.shape, -1)


class RankFisherZ(FisherZ):
    """Fisher's z on the normal scores of the ranks. No monotone change of a column affects it.

    A column is ranked once, among the cells that it has.
    """

    name = "rank"

    def __init__(self, table: ArrayLike, tables: int = 1) -> None:
        super().__init__(normal_scores(table), tables)


def normal_scores(table: ArrayLike) -> Float[np.ndarray, "row column"]:
    """Replace each column by the normal quantiles of its ranks, among the cells that it has."""
    ranks = pd.DataFrame(np.asarray(table, float)).rank().to_numpy()
    return ndtri(ranks / (np.isfinite(ranks).sum(axis=0) + 1))


def _chunk(size: int) -> int:
    return _CHUNKS.get(size, min(_CHUNKS.values()))
