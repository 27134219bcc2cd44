"""Units with their own levels, and the bias that taking those out brings to short series.

A unit's mean holds its later noise, so what is left of the past is correlated with what is left of
the noise (Nickell 1981). That correlation follows from the autoregression itself, which can so be
solved for (Breitung, Kripfganz and Hayakawa 2022).
"""

import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.methods.dependence.sequence import MARGIN
from causax.methods.dependence.timeline import (
    Cells,
    Kept,
    Timeline,
    means,
    recoloured,
    root,
    solved,
)

Units = Int[np.ndarray, " row"]
Weights = Float[np.ndarray, "past column"]

# The bias sums over at most so many steps, and its solution takes at most so many rounds.
_HORIZON, _ROUNDS = 60, 60
# The jackknife leaves out one of this many groups of units.
_GROUPS = 12
# Near a unit root its solutions jump about, and would leave nothing of a long panel.
_MOST_BY_SOURCE, _MOST_BY_PAIR = 16, 2.5
_ROWS_PER_TERM = 4


def constant(cells: Cells, units: Units) -> Bool[np.ndarray, " column"]:
    """Mark the columns that have one value in each unit. NaN is a missing cell."""
    order = np.argsort(units, kind="stable")
    starts = np.flatnonzero(np.diff(units[order], prepend=-1))
    low, high = (end.reduceat(cells[order], starts) for end in (np.fmin, np.fmax))
    return ~(high - low > 1e-9).any(axis=0)


def have_levels(cells: Cells, units: Units, freedom: float = 1) -> bool:
    """Whether the units differ in some column by more than chance, by analysis of variance.

    `freedom` is the share of the rows that any earlier centring has left.
    """
    from scipy.special import fdtrc  # Slow to import.

    cells, count = np.clip(cells, -3, 3), units.max() + 1
    if not 1 < count < len(cells):
        return False
    within = ((cells - means(cells, units)[units]) ** 2).sum(axis=0) + 1e-9
    ratio = (len(cells) * cells.var(axis=0) / within - 1) * (len(cells) - count) / (count - 1)
    chance = fdtrc(count - 1, len(cells) - count, np.maximum(freedom * ratio, 0))
    return bool(chance.min() * len(chance) < np.exp(-MARGIN / 2))


def unbiased(
    cells: Cells,
    size: int,
    timeline: Timeline,
    rows: Int[np.ndarray, " window"],
    left: Int[np.ndarray, " row"],
    free: Float[np.ndarray, " column"] | float = 1.0,
) -> Kept:
    """Move deviations so that least squares of the first columns on the others is unbiased.

    They are what is `left` of some rows. Fewer are kept, and the past shrinks, until least squares
    is as unsure as the solution is. Each column was not set in a share `free` of the rows.
    """
    past, kept = cells.shape[1] - size, np.arange(len(cells))
    observed = timeline.observed[rows]
    # A row that was set follows other equations. Only if nearly all were do they count.
    observed = observed | (observed[left].sum() < _ROWS_PER_TERM * past)
    seen = observed[left]
    if not past or len(cells) < _ROWS_PER_TERM * past or timeline.units is None:
        return cells, kept
    units = np.unique(timeline.units[rows], return_inverse=True)[1]
    pairs, group = _pairs(units[observed], timeline.step[rows[observed]]), units[left] % _GROUPS
    solve = functools.partial(_solution, free=np.broadcast_to(free, size))
    weights, covariance = solve(cells[seen].T @ cells[seen], seen.sum(), pairs.sum(axis=0))
    by_source, by_pair = np.ones(past), 1.0
    if len(np.unique(group[seen])) == _GROUPS and len(rows) < _HORIZON * (units.max() + 1):
        by_source, by_pair = _inflation(cells[seen], group[seen], pairs, covariance, solve)
    by_source = by_source / seen.mean()
    count = max(int(len(cells) / by_pair), _ROWS_PER_TERM * past)
    kept = kept[:count] * len(cells) // count
    y, x, seen = cells[kept, :size], cells[kept, size:], seen[kept]
    errors = y - x @ solved(x[seen].T @ x[seen], x[seen].T @ y[seen])
    errors = recoloured(errors, covariance, seen)
    x = x * np.sqrt(len(cells) / count / by_source)
    return np.hstack([x @ weights + errors, x]), kept


def _pairs(units: Units, step: Units) -> Float[np.ndarray, "group distance"]:
    """Count each unit's pairs of rows that are so many steps apart, over its number of rows."""
    places = np.sort(units * (span := step.max() + _HORIZON) + step)
    units, distances = places // span, range(1, min(np.ptp(step), _HORIZON) + 1)
    share = 1 / np.bincount(units)[units]
    found = (share * np.isin(places + distance, places) for distance in distances)
    return np.transpose([np.bincount(units % _GROUPS, own, _GROUPS) for own in found])


def _inflation(
    cells: Cells, group: Units, pairs: np.ndarray, covariance: np.ndarray, solve: Callable
) -> tuple[Float[np.ndarray, " past"], float]:
    """Compare a jackknife's variances with those of least squares.

    They are of each source's weights, on the least settled target; and of the noise's correlations.
    """
    size, gram, found = len(covariance), cells.T @ cells, []
    for out in range(_GROUPS):
        part, rest = cells[group == out], pairs.sum(axis=0) - pairs[out]
        found.append(solve(gram - part.T @ part, len(cells) - len(part), rest))
    slopes, noises = map(np.array, zip(*found, strict=True))
    usual = solved(gram[size:, size:], np.eye(len(gram) - size)).diagonal()[:, None]
    ratio = (_GROUPS - 1) * slopes.var(axis=0) / (usual * covariance.diagonal() + 1e-300) + 1e-9
    by_source = ratio.mean(axis=1) * ratio.mean(axis=0).max() / ratio.mean()
    white = root(covariance, -0.5)
    wander = (white @ noises @ white).var(axis=0)[np.triu_indices(size, 1)]
    by_pair = np.clip((_GROUPS - 1) * len(cells) * wander.mean(), 1, _MOST_BY_PAIR)
    return by_source.clip(1, _MOST_BY_SOURCE), float(by_pair)


def _solution(
    gram: np.ndarray,
    rows: int,
    pairs: Float[np.ndarray, " distance"],
    free: Float[np.ndarray, " column"],
) -> tuple[Weights, Float[np.ndarray, "column column"]]:
    """Return the weights and the noise's covariance, by taking the bias off until they settle.

    A column passes noise on only in the share of the rows in which it is `free`.
    """
    size = len(free)
    inverse = solved(gram[size:, size:], np.eye(len(gram) - size))
    weights, last = inverse @ gram[size:, :size], np.inf
    for _ in range(_ROUNDS):
        unmixing = np.vstack([np.eye(size), -weights])
        covariance = unmixing.T @ gram @ unmixing / rows
        responses = _responses(weights * free[None], len(pairs))
        lagged = (
            np.tensordot(pairs[lag:], responses[: len(pairs[lag:])], 1).T
            for lag in range(len(weights) // size)
        )
        step = inverse @ (gram[size:, :size] + np.vstack([*lagged]) @ covariance) - weights
        # Near a unit root there may be no solution, and the closest approach stands for it.
        going = (moved := np.linalg.norm(step, axis=0)) < last
        if not (moved * going).max() > 1e-5:
            break
        weights, last = weights + step * going, np.where(going, moved, 0)
    return weights, covariance


def _responses(weights: Weights, steps: int) -> Float[np.ndarray, "step source target"]:
    """Return how one step's noise moves the columns, in that step and in later ones."""
    size = weights.shape[1]
    state, found = np.eye(size, len(weights)), np.empty((steps, size, size))
    for step in range(steps):
        found[step], state = state[:, :size], np.hstack([state @ weights, state[:, :-size]])
    return found
