"""Counting contingency tables in two ways, and G squared of each stratum's table."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32, UInt64
from scipy.special import comb, gammaln, kl_div

from causax.kernels.xla import barrier, fold, look_up

# `_excess` is tabulated up to this margin, over these logs of a cell's expected count.
_MARGIN, _LOGS, _STEPS = 32, (-14, 3.5), 64
_MEANS = np.exp(np.arange(_LOGS[0] * _STEPS, _LOGS[1] * _STEPS + 1) / _STEPS)[:, None]
# Strata are counted in blocks of about this many 64-bit words, which stay in the cache.
_CACHED_WORDS = 2**15
# A count in a cell that expects under exp(-1.7 - 1) is rare, and moves the statistic a long way.
_RARE_LOG = 1.7

Terms = Float[Array, "4 stratum"]


class RowTests(NamedTuple):
    """Tests to count row by row. Only the first `real` count, and they have `size` variables each.

    A row's cell is the test's start, plus each variable's category times its stride.
    """

    variables: Int[Array | np.ndarray, "test place"]
    strides: Int[Array | np.ndarray, "test place"]
    starts: Int[Array | np.ndarray, " test"]
    real: int
    size: int


def by_bit_sets(
    width: int, bits: UInt64[Array, "set word"], size: int, sets: UInt32[Array, "place stratum"]
) -> Terms:
    """Count 64 rows at a time, at a cost for each cell. The last bit set must be empty.

    `sets` holds x's first bit set and its categories, the same for y, and then the `size` bit
    sets that make up the stratum.
    """

    def rows_of(index: Array) -> Array:
        return bits.at[index].get(mode="promise_in_bounds")

    def count(sets: UInt32[Array, "place stratum"]) -> Int[Array, "stratum x y"]:
        level, sets = jnp.arange(width, dtype=sets.dtype)[None], barrier(sets)
        x, y = (
            rows_of(jnp.where(level < levels[:, None], first[:, None] + level, len(bits) - 1))
            for first, levels in (sets[:2], sets[2:4])
        )
        rows = jnp.full((sets.shape[1], bits.shape[1]), ~np.uint64(0))
        rows = jax.lax.fori_loop(
            0, size, lambda k, rows: rows & rows_of(barrier(sets[4 + k])), rows
        )
        x, y = barrier((x & rows[:, None], y))
        return barrier(jax.lax.population_count(x[:, :, None] & y[:, None]).sum(axis=-1))

    fitting = 1 << (_CACHED_WORDS // (width * bits.shape[1])).bit_length()
    blocks = sets.reshape(len(sets), -1, min(fitting, sets.shape[1])).swapaxes(0, 1)
    counts = jax.lax.map(count, blocks).reshape(-1, width, width)
    return _terms(counts.astype(float).transpose(1, 2, 0))


def by_rows(
    width: int,
    strata: int,
    codes: UInt8[Array, "column row"],
    present: Bool[Array, "column row"] | None,
    rows: int,
    tests: RowTests,
) -> Terms:
    """Count row by row, at a cost for each test, into `strata` tables that the tests share.

    A row counts only if it is among the first `rows`, and all of the test's cells are `present`.
    """
    variables, strides, starts, _, size = tests
    real = barrier((jnp.arange(codes.shape[1]) < rows).astype(jnp.int32))

    def add_test(test: Int[Array, ""], counts: Int[Array, " cell"]) -> Array:
        columns, steps = barrier((variables[test], strides[test]))

        def add_variable(place: Int[Array, ""], cells: Array) -> Array:
            column, stride = barrier((codes[columns[place]], steps[place]))
            return cells + column.astype(cells.dtype) * stride

        cells = jax.lax.fori_loop(0, size, add_variable, jnp.full(codes.shape[1], starts[test]))
        kept = real
        if present is not None:
            kept = jax.lax.fori_loop(
                0, size, lambda k, kept: kept * barrier(present[columns[k]]), real
            )
        return counts.at[cells].add(kept, mode="promise_in_bounds")

    counts = jax.lax.fori_loop(0, tests.real, add_test, jnp.zeros(width**2 * strata, jnp.int32))
    return _terms(counts.astype(float).reshape(width, width, strata))


def _terms(counts: Float[Array, "x y stratum"]) -> Terms:
    """Return G squared, its degrees of freedom, and its mean and variance under independence."""
    counts = barrier(counts)
    margins = barrier(jnp.stack([fold(jnp.add, counts.swapaxes(0, 1)), fold(jnp.add, counts)]))
    seen = jnp.maximum(fold(jnp.add, (margins > 0).astype(float).swapaxes(0, 1)) - 1, 0)
    total = barrier(fold(jnp.add, margins[0]))
    logs, log_total = barrier((_log(margins), _log(total)))
    expected = barrier(logs[0, :, None] + logs[1, None] - log_total[None, None])
    deviance = barrier(2 * counts * (_log(counts) - expected))

    # Given the margins a cell is hypergeometric, so its mean deviance follows from them.
    others = barrier(1 - margins / jnp.maximum(total, 1)[None, None])
    least = jnp.minimum(jnp.minimum(margins[0, :, None], margins[1, None]), _MARGIN).astype(int)
    step = ((jnp.clip(expected, *_LOGS) - _LOGS[0]) * _STEPS + 0.5).astype(int)
    excess = look_up(jnp.asarray(_excess()), barrier(least * _excess().shape[1] + step))
    mean = barrier(barrier(excess) * others[0, :, None] * others[1, None])

    variance = 2 * mean * jnp.maximum(1, -expected - _RARE_LOG)

    statistic, mean, variance = (
        barrier(fold(jnp.add, barrier(fold(jnp.add, cells))))
        for cells in (deviance, mean, barrier(variance))
    )
    degrees, finite = seen[0] * seen[1], total / (total - 1)
    terms = jnp.stack([statistic, degrees, finite * mean, finite * variance])
    return jnp.where((degrees > 0)[None], terms, 0)


def poisson_moments(means: np.ndarray) -> Float[np.ndarray, "2 *cell"]:
    """Return the mean and the variance of the deviance of Poisson counts."""
    step = ((np.log(means).clip(*_LOGS) - _LOGS[0]) * _STEPS + 0.5).astype(int)
    return _poisson_table().take(step, axis=1)


def _log(counts: Array) -> Array:
    return jnp.log(jnp.maximum(counts, 1))


@functools.cache
def _excess() -> Float[np.ndarray, "margin step"]:
    """Tabulate the mean of 2 n log(n / e) / (1 - p), for n binomial on a margin with mean e."""
    table = np.zeros((_MARGIN + 1, len(_MEANS)))
    for margin in range(1, _MARGIN + 1):
        share, count = np.minimum(_MEANS / margin, 1 - 1e-4), np.arange(1, margin + 1)
        chance = comb(margin, count) * share**count * (1 - share) ** (margin - count)
        table[margin] = (2 * chance * count * np.log(count / (margin * share)) / (1 - share)).sum(1)
    table[-1, -1] = 1
    return table


@functools.cache
def _poisson_table() -> Float[np.ndarray, "2 step"]:
    count = np.arange(3 * _MARGIN)
    chance = np.exp(count * np.log(_MEANS) - _MEANS - gammaln(count + 1))
    deviance = 2 * kl_div(count, _MEANS)
    mean = np.vecdot(chance, deviance)
    return np.stack([mean, np.vecdot(chance, deviance**2) - mean**2])
