"""A test for tables that have both continuous and categorical columns."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtri_exp

from causax.fdr.additive import NOTHING_LEFT, additive
from causax.fdr.correlation import FisherZ, normal_scores
from causax.fdr.g_squared import GSquared
from causax.fdr.gaps import Gaps
from causax.fdr.independence import (
    CACHED_CELLS,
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
from causax.fdr.pooled import combinations
from causax.fdr.trends import trend_evidence
from causax.sampling.compiling import compiled

# With fewer rows for each term of its regressions, the statistic is no longer chi-square.
_ROWS_PER_TERM = 5
# Each given number brings this many terms: see `_curves`.
_TERMS = 3
# The given numbers are padded to one of these counts, and an end's indicators to `_NARROW` or to
# the table's most, so that few programs are compiled.
_SIZES, _NARROW = np.array([1, 3, 6, 12, 48]), 4
# A number is cut into bins of this many rows, enough for a test in each, up to this many bins.
_ROWS_PER_BIN, _MOST_BINS = 250, 16
# Each test has many strata, so only this many are listed at a time.
_BLOCK_TESTS = 4096
# This keeps the Gram matrix of a stratum's curves invertible where some are unused or constant.
_RIDGE = 1e-9


class _Stratum(NamedTuple):
    """One combination of a test's given categories: the rows in which `groups` are at `levels`."""

    ends: Int[Array, "2 *stratum"]
    categorical: Bool[Array, "2 *stratum"]
    curves: Int[Array, "size *stratum"]
    groups: Int[Array, "most *stratum"]
    levels: Int[Array, "most *stratum"]


class MixedTest(IndependenceTest):
    """Fisher's z or G squared where a test's variables are of one kind, and otherwise a score test.

    That test takes each combination of the given categories apart. In each it regresses x and y,
    as indicators if categorical, on smooth curves of the given continuous variables, and sums the
    squared canonical correlations of the residuals. It is valid if either regression is right.
    Where the combinations have too few rows, they share their curves and their correlations.

    Each test uses the rows in which none of its variables is NaN. Two ends that are each
    continuous or marked in `ordered` are also tested for a trend that all the strata share.
    """

    name = "mixed"

    def __init__(
        self, table: ArrayLike, categorical: ArrayLike, ordered: ArrayLike = False
    ) -> None:
        columns, kinds = np.array(np.asarray(table, float).T), np.asarray(categorical, bool)
        self.columns, self.rows = columns.shape
        if kinds.shape != (self.columns,) or kinds.all() or not kinds.any():
            raise ValueError(
                "categorical must hold True or False for each column, and some of each"
            )
        self._ordered = ~kinds | np.asarray(ordered, bool)
        self._fisher = FisherZ(columns[~kinds].T)
        self._g = GSquared(columns[kinds].T, ordered=self._ordered[kinds])
        # Each column's number in the test of its own kind, and its categories; last, "unused".
        self._within_kind = np.append(np.where(kinds, kinds.cumsum(), (~kinds).cumsum()) - 1, -1)
        self._categorical, self._continuous = np.append(kinds, False), np.append(~kinds, False)
        self._levels = np.append(np.where(kinds, np.nanmax(columns, 1) + 1, 1), 1).astype(np.intp)
        centred = columns[~kinds] - np.nanmean(columns[~kinds], axis=1, keepdims=True)
        columns[~kinds] = centred / np.maximum(np.nanstd(centred, axis=1, keepdims=True), 1e-300)
        # Each continuous column also has a copy cut at its quantiles, which counts as categorical.
        count = min(self.rows // _ROWS_PER_BIN, _MOST_BINS) or 1
        ranks = pd.DataFrame(columns[~kinds].T).rank(method="min").to_numpy().T
        bins = (ranks - 1) * count // np.isfinite(ranks).sum(axis=1, keepdims=True)
        self._levels = np.insert(self._levels, -1, np.full(len(bins), count))
        self._categorical = np.insert(self._categorical, -1, np.ones(len(bins), bool))
        self._continuous = np.insert(self._continuous, -1, np.zeros(len(bins), bool))
        values = np.vstack([columns, bins, np.zeros(self.rows)])
        self._gaps = Gaps.of(np.isnan(values))
        with precisely():
            self._values = jax.device_put(padded(values))

    def evidence(self, x: Index, y: Index, given: Given) -> PerTest:
        return self._evidence(x, y, given, forced=False)

    def forced(self, x: Index, y: Index, given: Given) -> PerTest:
        return self._evidence(x, y, given, forced=True)

    def explains(self, x: Index, y: Index, given: Given) -> Mask:
        found, part = super().explains(x, y, given), self._pure(x, y, given)[1]
        found[part] = self._g.explains(*self._renumbered(x, y, given, part))
        return found

    def unexplained(self, x: Index, y: Index) -> PerTest:
        found, part = super().unexplained(x, y), self._categorical[x] & self._categorical[y]
        found[part] = self._g.unexplained(self._within_kind[x[part]], self._within_kind[y[part]])
        return found

    def crowded(self) -> Index:
        return np.flatnonzero(self._categorical)[self._g.crowded()]

    def ordered(self, x: Index, y: Index) -> tuple[PerTest, Given]:
        if not (part := self._continuous[x] & self._continuous[y]).any():
            return super().ordered(x, y)
        z, sets = self._fisher.ordered(self._within_kind[x[part]], self._within_kind[y[part]])
        found, given = np.full(len(x), np.nan), np.full((len(x), sets.shape[1]), -1)
        found[part], given[part] = _from_z(z), np.append(np.flatnonzero(self._continuous), -1)[sets]
        return found, given

    def _evidence(self, x: Index, y: Index, given: Given, forced: bool) -> PerTest:
        continuous, categorical = self._pure(x, y, given)
        found = np.empty(len(x))
        found[continuous] = _from_z(
            self._fisher.evidence(*self._renumbered(x, y, given, continuous))
        )
        counting = self._g.forced if forced else self._g.evidence
        found[categorical] = counting(*self._renumbered(x, y, given, categorical))
        rest = np.flatnonzero(~continuous & ~categorical)
        if not forced:
            for part in np.split(rest, range(_BLOCK_TESTS, len(rest), _BLOCK_TESTS)):
                found[part] = self._stratified(x[part], y[part], given[part])
            rest = rest[np.isnan(found[rest]) & ((given[rest] >= 0).sum(axis=1) <= SMALL_SET)]
        found[rest] = [self._additive(x[test], y[test], given[test]) for test in rest]
        return found

    def _additive(self, x: int, y: int, given: Index) -> float:
        variables = np.array([x, y, *given[given >= 0]])
        values, levels = np.asarray(self._values)[variables, : self.rows], self._levels[variables]
        values = values[:, ~np.isnan(values).any(axis=0)]
        if not values.size or not np.ptp(values[:2], axis=1).all():
            return np.nan
        kinds = self._categorical[variables]
        z, groups = values[2:][~kinds[2:]], 2 + np.flatnonzero(kinds[2:])
        stratum = combinations(values.astype(np.intp), levels, groups[None])[0]
        # Beside a category of few rows, one extreme value would pass for an association.
        numbers = values[:2].T if z.size else normal_scores(values[:2].T)
        ends = [
            np.eye(levels[end])[values[end].astype(np.intp)] if kinds[end] else numbers[:, [end]]
            for end in range(2)
        ]
        curves, codings = np.vstack(_curves(z)).T, [ends]
        if self._ordered[[x, y]].all() and levels[:2].max() > 2:
            codings.append([values[end, :, None] if kinds[end] else ends[end] for end in range(2)])
        terms = [additive(one, other, curves, stratum) for one, other in codings]
        evidence = -log_tail(*np.transpose(terms))
        return float(simes(evidence[:1], evidence[-1:])[0])

    def confirm(self, x: Index, y: Index, given: Given, evidence: PerTest) -> PerTest:
        continuous, evidence = self._pure(x, y, given)[0], evidence.copy()
        z = -ndtri_exp(-evidence[continuous] - np.log(2))
        lower = self._fisher.confirm(*self._renumbered(x, y, given, continuous), z)
        evidence[continuous] = np.where(lower < z, _from_z(lower), evidence[continuous])
        # Two categories may both turn more steeply with a number than a few curves can follow.
        both = self._categorical[x] & self._categorical[y]
        link, place = np.nonzero(self._continuous[given] & both[:, None])
        finer = np.column_stack([given[link], self.columns + self._within_kind[given[link, place]]])
        np.fmin.at(evidence, link, self._stratified(x[link], y[link], finer))
        return evidence

    def _stratified(self, x: Index, y: Index, given: Given) -> PerTest:
        """Return the evidence of the strata's own regressions, or NaN with too few rows."""
        statistic, degrees, *trend = self._terms(x, y, given)
        found = -log_tail(statistic, degrees)
        both = self._ordered[x] & self._ordered[y] & (degrees > 1)
        return np.where(both, simes(found, trend_evidence(*trend)), found)

    def _terms(self, x: Index, y: Index, given: Given) -> Float[np.ndarray, "5 test"]:
        levels, found = self._levels, np.zeros((5, len(x)))
        curves = self._continuous[given].sum(axis=1)
        terms = levels[given].prod(axis=1, dtype=float) * (levels[x] * levels[y] + _TERMS * curves)
        size = _SIZES[np.searchsorted(_SIZES[:-1], curves)]
        widest = rounded_up(levels.max() - 1, least=_NARROW, digits=3)
        width = np.where(np.maximum(levels[x], levels[y]) <= _NARROW + 1, _NARROW, widest)
        rows = self._gaps.count(x, y, given) if self._gaps else self.rows
        possible = (terms * _ROWS_PER_TERM <= rows) & (curves <= size)
        for shape in set(zip(size[possible].tolist(), width[possible].tolist(), strict=True)):
            part = possible & (size == shape[0]) & (width == shape[1])
            found[:, part] = self._sum(*shape, x[part], y[part], given[part])
        return found

    def _sum(self, size: int, width: int, x: Index, y: Index, given: Given) -> np.ndarray:
        groups = packed(np.where(self._categorical[given], given, -1))
        curves = packed(np.where(self._continuous[given], given, -1))
        test, starts, level = strata_of(self._levels[groups])
        ends: Any = np.stack([x, y])[:, test]
        most = self._values.shape[1].bit_length()

        def filled(places: np.ndarray, count: int, unused: int) -> Any:
            return np.pad(places, ((0, count - len(places)), (0, 0)), constant_values=unused)

        strata = _Stratum(
            ends=ends,
            categorical=self._categorical[ends],
            curves=filled(curves.T[:, test].astype(np.intp), size, -1),
            groups=filled(groups.T[:, test].astype(np.intp), most, -1),
            levels=filled(level, most, 0),
        )
        with precisely():
            program = compiled(_strata, width, self._gaps is not None)
            kernel = functools.partial(program, self._values, self.rows, groups.shape[1])
            chunk = max(1, CACHED_CELLS // (width * self._values.shape[1]))
            terms = in_chunks(kernel, chunk, strata)
        return np.add.reduceat(terms, starts, axis=1)

    def _renumbered(
        self, x: Index, y: Index, given: Given, which: Mask
    ) -> tuple[Int[np.ndarray, " kept"], Int[np.ndarray, " kept"], Int[np.ndarray, "kept used"]]:
        """Return some tests of one kind, in the numbers that the test of that kind knows."""
        numbers = self._within_kind
        return numbers[x[which]], numbers[y[which]], numbers[given[which]]

    def _pure(self, x: Index, y: Index, given: Given) -> tuple[np.ndarray, np.ndarray]:
        """Mark the tests with only continuous variables, and those with only categorical ones."""
        variables = np.column_stack([x, y, given])
        return ~self._categorical[variables].any(axis=1), ~self._continuous[variables].any(axis=1)


def _from_z(z: PerTest) -> PerTest:
    return -log_ndtr(-z) - np.log(2)


def _curves(z: Any) -> list[Any]:
    """Return the terms that a standardised number's curves are made of."""
    return [z, z / (0.5 + z**2) ** 0.5, 1 / (1 + z**2) - 1]


def _strata(
    width: int,
    gaps: bool,
    values: Float[Array, "column row"],
    rows: int,
    count: int,
    strata: _Stratum,
) -> Float[Array, "5 stratum"]:
    """Test strata that lie along the last axis, each of `count` given categories."""

    def test(stratum: _Stratum) -> Float[Array, " 5"]:
        def narrow(k: Int[Array, ""], inside: Bool[Array, " row"]) -> Bool[Array, " row"]:
            return inside & (values[stratum.groups[k]] == stratum.levels[k])

        inside = jax.lax.fori_loop(0, count, narrow, jnp.arange(values.shape[1]) < rows)
        z, ends = values[stratum.curves], values[stratum.ends]
        if gaps:  # A missing category equals no level, so its row is out already.
            inside &= ~jnp.isnan(z.sum(axis=0) + ends.sum(axis=0))
            z, ends = jnp.where(inside[None], z, 0), jnp.where(inside[None], ends, 0)
        ends, number = ends[:, None], jnp.arange(1, width + 1)[None, :, None]
        terms = jnp.where(stratum.categorical[:, None, None], ends == number, ends * (number == 1))
        return _score_statistic(terms, z, inside)

    return jax.vmap(test, -1, -1)(strata)


def _score_statistic(
    ends: Float[Array, "2 term row"], z: Float[Array, "size row"], inside: Bool[Array, " row"]
) -> Float[Array, " 5"]:
    """Test the rows `inside`, given curves of z.

    Returns the statistic, its degrees of freedom, and the three sums that `trend_evidence` takes.
    """
    width = ends.shape[1]
    rows = inside.sum()
    basis = jnp.concatenate([jnp.ones_like(z[:1]), *_curves(z)])
    basis *= inside[None]
    left = (ends * inside[None, None]).reshape(2 * width, -1)
    gram = basis @ basis.T
    inverse = jnp.linalg.inv(gram + _RIDGE * jnp.eye(len(gram)))
    left = (left - left @ basis.T @ inverse @ basis).reshape(2, width, -1)
    variances, axes = jnp.linalg.eigh(left @ left.mT)
    kept = variances > NOTHING_LEFT
    unit = (axes * jnp.where(kept, jax.lax.rsqrt(variances), 0)[:, None]).mT @ left
    degrees, spare = kept.sum(axis=1).prod(), rows - (inverse * gram).sum()
    # Where x and y are both noisy in the same rows, their products vary more.
    excess = rows * (unit**2).sum(axis=1).prod(axis=0).sum() / jnp.maximum(degrees, 1)
    statistic = spare * ((unit[0] @ unit[1].T) ** 2).sum() / jnp.maximum(excess, 1)
    amounts = (left * jnp.arange(1, width + 1)[None, :, None]).sum(axis=1)
    products, squares = amounts.prod(axis=0), (amounts**2).sum(axis=1)
    trend = products.sum(), squares.prod() / spare, products @ products * rows / spare
    return jnp.where(spare >= _ROWS_PER_TERM, jnp.stack([statistic, degrees, *trend]), 0)
