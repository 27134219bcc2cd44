"""Data from factor models: x = factors @ loadings + Gaussian noise."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from causax.checks import check_whole
from causax.simulate.arguments import (
    column_order,
    per_variable_variance,
    signed_uniform,
)
from causax.simulate.graphs import causal_order
from causax.simulate.noise import choose_shapes, draw_noise
from causax.simulate.simulation import Simulation, tabulate
from causax.tables.messages import DataError

# No loading is too faint to find, and none dominates its variable.
_MAGNITUDES = (0.5, 1.5)
# Square loadings have this many entries a factor off the diagonal, which makes a cycle likely.
_CROSS_LOADINGS = 1.6
# They are drawn again until no direction of the data is nearly constant.
_MAX_CONDITION = 20
# Attempts get dearer, and less likely to succeed, as d grows, so their cells are bounded too.
_MAX_ATTEMPTS, _MAX_CELLS = 20_000, 10**8


def factor_model(
    d: int,
    n: int,
    *,
    factors: int | None = None,
    density: float | None = None,
    noise: str | Sequence[str] = "heavy",
    noise_variance: ArrayLike | None = None,
    seed: int = 0,
    standardize: bool = True,
    shuffle: bool = True,
) -> Simulation:
    """Simulate from a sparse factor model, with loadings of magnitude 0.5 to 1.5.

    Parameters
    ----------
    d, n, seed, standardize
        As in `lingam`.
    factors
        The number of factors. Each loads on at least three variables (both, if ``d`` is 2), and
        each variable on at least one factor. By default there are ``d``, with well-conditioned
        loadings whose pattern has a directed cycle, as a counterpart to data from a DAG.
    density
        The share of the loadings of `factors` that are not zero. They then fall at random, so that
        some variables have none. By default a variable has one and a half on average.
    noise
        The shape of the factors: a name from `NOISES`, or one per factor.
    noise_variance
        Of the Gaussian noise, before standardising: one number, or one per column. By default it
        is uniform on (0.1, 0.5) when `factors` is given, and zero otherwise.
    shuffle
        Put the columns in a random order, so that position says nothing about the factors.
    """
    check_whole("d", d, 2)
    rng = np.random.default_rng(seed)
    if density is not None and (factors is None or not 0 < density <= 1):
        raise ValueError(
            f"density needs factors, and must be above 0 and at most 1, not {density}."
        )
    if factors is None:
        loadings, variance = _cyclic_loadings(rng, d), np.zeros(d)
    else:
        check_whole("factors", factors, 1)
        loadings, variance = _sparse_loadings(rng, factors, d, density), rng.uniform(0.1, 0.5, d)
    if noise_variance is not None:
        variance = per_variable_variance(noise_variance, d)
    loadings = loadings[:, column_order(rng, d, shuffle)]
    shapes = choose_shapes(rng, noise, len(loadings))
    scores = draw_noise(rng, shapes, n)
    values = scores @ loadings + draw_noise(rng, ["gaussian"] * d, n) * np.sqrt(variance)
    data, scale = tabulate(values, standardize)
    return Simulation(data, shapes, variance / scale**2, loadings=loadings / scale, factors=scores)


def _sparse_loadings(
    rng: np.random.Generator, k: int, d: int, density: float | None
) -> Float[np.ndarray, "k d"]:
    # By default each variable has a home factor, and half a cross-loading on average.
    pattern = rng.random((k, d)) < (density or 0.5 / max(k - 1, 1))
    pattern[np.arange(d) * k // d, np.arange(d)] |= density is None
    for row in pattern:
        row[rng.permutation(np.flatnonzero(~row))[: max(3 - row.sum(), 0)]] = True
    return np.where(pattern, signed_uniform(rng, _MAGNITUDES, (k, d)), 0.0)


def _cyclic_loadings(rng: np.random.Generator, d: int) -> Float[np.ndarray, "d d"]:
    diagonal = np.eye(d, dtype=bool)
    for _ in range(min(_MAX_ATTEMPTS, 1 + _MAX_CELLS // d**2)):
        pattern = (rng.random((d, d)) < _CROSS_LOADINGS / (d - 1)) & ~diagonal
        loadings = np.where(pattern | diagonal, signed_uniform(rng, _MAGNITUDES, (d, d)), 0.0)
        if np.linalg.cond(loadings) < _MAX_CONDITION and _has_cycle(pattern):
            return loadings
    raise DataError(
        f"Found no well-conditioned square loadings for d={d}. Use fewer variables, or set factors."
    )


def _has_cycle(pattern: Bool[np.ndarray, "d d"]) -> bool:
    try:
        causal_order(pattern)
    except ValueError:
        return True
    return False
