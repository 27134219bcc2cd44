"""Units with their own levels, and the bias that taking those out brings to short series.

A unit's mean holds its later noise, so what is left of the past is correlated with what is left of
the noise (Nickell 1981). That correlation follows from the autoregression itself, which can so be
solved for (Breitung, Kripfganz and Hayakawa 2022).
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.methods.dependence.sequence import MARGIN
from causax.methods.dependence.timeline import Cells, solved

Units = Int[np.ndarray, " row"]
Weights = Float[np.ndarray, "past column"]

# The bias sums over at most so many steps, and its solution takes at most so many rounds.
_HORIZON, _ROUNDS = 60, 60
# The jackknife leaves out one of this many groups of units.
_GROUPS = 12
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


def unbiased(cells: Cells, size: int, units: Units) -> Cells:
    """Move levelled rows so that least squares of the first columns on the others is unbiased.

    The past also shrinks, until least squares is as unsure as the solution really is.
    """
    past = cells.shape[1] - size
    if not past or len(cells) < _ROWS_PER_TERM * past:
        return cells
    lengths, gram = np.bincount(units) + 1, cells.T @ cells
    weights, covariance = _solution(gram, size, lengths, None)
    errors = cells[:, :size] - cells[:, size:] @ solved(gram[size:, size:], gram[size:, :size])
    errors = errors @ _root(errors.T @ errors / len(cells), -0.5) @ _root(covariance, 0.5)
    x = cells[:, size:]
    if np.count_nonzero(lengths > 1) >= _GROUPS and lengths.mean() < _HORIZON:
        group = np.arange(len(lengths)) % _GROUPS
        parts = ((cells[group[units] == own], lengths[group != own]) for own in range(_GROUPS))
        others = [_solution(gram - own.T @ own, size, rest, weights)[0] for own, rest in parts]
        usual = solved(gram[size:, size:], np.eye(past)).diagonal()[:, None] * covariance.diagonal()
        inflation = ((_GROUPS - 1) * np.var(others, axis=0) / (usual + 1e-300)).mean(axis=1)
        x = x / np.sqrt(np.maximum(inflation, 1))
    return np.hstack([x @ weights + errors, x])


def _solution(
    gram: np.ndarray, size: int, lengths: Int[np.ndarray, " unit"], start: Weights | None
) -> tuple[Weights, Float[np.ndarray, "column column"]]:
    """Return the weights and the noise's covariance, by taking the bias off until they settle."""
    inverse, rows = solved(gram[size:, size:], np.eye(len(gram) - size)), (lengths - 1).sum()
    distance = np.arange(1, min(lengths.max(), _HORIZON))
    pairs = np.maximum(1 - distance[:, None] / lengths, 0).sum(axis=1)
    weights, last = inverse @ gram[size:, :size] if start is None else start, np.inf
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
