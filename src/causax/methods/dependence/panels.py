"""Units with their own levels, and the bias that taking those out brings to short series.

A unit's mean holds its later noise, so what is left of the past is correlated with what is left of
the noise (Nickell 1981). That correlation follows from the autoregression itself, which can so be
solved for (Breitung, Kripfganz and Hayakawa 2022).
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.methods.dependence.sequence import MARGIN
from causax.methods.dependence.timeline import Cells, residuals, solved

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


def means(cells: Cells, units: Units) -> Float[np.ndarray, "unit column"]:
    """Average each unit's cells, which gives NaN if all are. The units count from zero."""
    seen = np.isfinite(cells)
    sums, rows = (
        np.array([np.bincount(units, own) for own in part.T]).T
        for part in (np.where(seen, cells, 0), seen)
    )
    return np.where(rows > 0, sums / np.maximum(rows, 1), np.nan)


def have_levels(cells: Cells, units: Units) -> bool:
    """Whether the units differ in some column by more than chance, by analysis of variance."""
    from scipy.special import fdtrc  # Slow to import.

    cells, count = np.clip(cells, -3, 3), units.max() + 1
    if not 1 < count < len(cells):
        return False
    within = ((cells - means(cells, units)[units]) ** 2).sum(axis=0) + 1e-9
    ratio = (len(cells) * cells.var(axis=0) / within - 1) * (len(cells) - count) / (count - 1)
    chance = fdtrc(count - 1, len(cells) - count, np.maximum(ratio, 0))
    return bool(chance.min() * len(chance) < np.exp(-MARGIN / 2))


def unbiased(
    cells: Cells, size: int, units: Units
) -> tuple[Float[np.ndarray, "kept column"], Int[np.ndarray, " kept"]]:
    """Move levelled rows so that least squares of the first columns on the others is unbiased.

    Fewer rows are kept, and the past shrinks, until least squares is as unsure as the solution is.
    """
    past, kept = cells.shape[1] - size, np.arange(len(cells))
    if not past or len(cells) < _ROWS_PER_TERM * past:
        return cells, kept
    lengths, gram = np.bincount(units) + 1, cells.T @ cells
    weights, covariance = _solution(gram, size, lengths)
    by_source, by_pair = np.ones(past), 1.0
    if np.count_nonzero(lengths > 1) >= _GROUPS and lengths.mean() < _HORIZON:
        by_source, by_pair = _inflation(cells, units, weights, covariance)
    count = max(int(len(cells) / by_pair), _ROWS_PER_TERM * past)
    kept = kept[:count] * len(cells) // count
    errors = residuals(cells[kept, :size], cells[kept, size:])
    errors = errors @ _root(errors.T @ errors / count, -0.5) @ _root(covariance, 0.5)
    x = cells[kept, size:] * np.sqrt(len(cells) / count / by_source)
    return np.hstack([x @ weights + errors, x]), kept


def _inflation(
    cells: Cells, units: Units, weights: Weights, covariance: np.ndarray
) -> tuple[Float[np.ndarray, " past"], float]:
    """Compare a jackknife's variances with those of least squares.

    They are of each source's weights, on the least settled target; and of the noise's correlations.
    """
    size, gram, lengths = len(covariance), cells.T @ cells, np.bincount(units) + 1
    group, found = np.arange(len(lengths)) % _GROUPS, []
    for out in range(_GROUPS):
        part = cells[group[units] == out]
        found.append(_solution(gram - part.T @ part, size, lengths[group != out]))
    slopes, noises = map(np.array, zip(*found, strict=True))
    usual = solved(gram[size:, size:], np.eye(len(weights))).diagonal()[:, None]
    ratio = (_GROUPS - 1) * slopes.var(axis=0) / (usual * covariance.diagonal() + 1e-300) + 1e-9
    by_source = ratio.mean(axis=1) * ratio.mean(axis=0).max() / ratio.mean()
    white = _root(covariance, -0.5)
    pairs = (white @ noises @ white).var(axis=0)[np.triu_indices(size, 1)]
    by_pair = np.clip((_GROUPS - 1) * len(cells) * pairs.mean(), 1, _MOST_BY_PAIR)
    return by_source.clip(1, _MOST_BY_SOURCE), float(by_pair)


def _solution(
    gram: np.ndarray, size: int, lengths: Int[np.ndarray, " unit"]
) -> tuple[Weights, Float[np.ndarray, "column column"]]:
    """Return the weights and the noise's covariance, by taking the bias off until they settle."""
    inverse, rows = solved(gram[size:, size:], np.eye(len(gram) - size)), (lengths - 1).sum()
    distance = np.arange(1, min(lengths.max(), _HORIZON))
    pairs = np.maximum(1 - distance[:, None] / lengths, 0).sum(axis=1)
    weights, last = inverse @ gram[size:, :size], np.inf
    for _ in range(_ROUNDS):
        unmixing = np.vstack([np.eye(size), -weights])
        covariance = unmixing.T @ gram @ unmixing / rows
        responses = _responses(weights, len(pairs))
        lagged = (
            np.tensordot(pairs[lag:], responses[: len(pairs[lag:])], 1).T
            for lag in range(len(weights) // size)
        )
        step = inverse @ (gram[size:, :size] + np.vstack([*lagged]) @ covariance) - weights
        # Near a unit root there may be no solution, and the closest approach stands for it.
        if not 1e-5 < (moved := np.linalg.norm(step)) < last:
            break
        weights, last = weights + step, moved
    return weights, covariance


def _responses(weights: Weights, steps: int) -> Float[np.ndarray, "step source target"]:
    """Return how one step's noise moves the columns, in that step and in later ones."""
    size = weights.shape[1]
    state, found = np.eye(size, len(weights)), np.empty((steps, size, size))
    for step in range(steps):
        found[step], state = state[:, :size], np.hstack([state @ weights, state[:, :-size]])
    return found


def _root(covariance: np.ndarray, power: float) -> np.ndarray:
    variances, axes = np.linalg.eigh(covariance)
    return axes * np.maximum(variances, 1e-12) ** power @ axes.T
