"""How far pairs of residuals are from independent, by Neyman's smooth test."""

import functools
import math

import numpy as np
from jaxtyping import Bool, Float

Residuals = Float[np.ndarray, "variable row"]

_DEGREE = 4
# The level of the screen, over all the pairs that it tests.
_FALSE_ALARMS = 0.005


def chi_squares(residuals: Residuals) -> Float[np.ndarray, "variable variable"]:
    """Correlate Legendre polynomials of the ranks. There are 16 degrees of freedom."""
    size, rows = residuals.shape
    terms = _terms(residuals).reshape(-1, rows)
    squares = ((terms @ terms.T) ** 2).reshape(_DEGREE, size, _DEGREE, size).sum(axis=(0, 2))
    return rows * squares * ~np.eye(size, dtype=bool)


def may_depend(residuals: Residuals, linked: Bool[np.ndarray, "variable variable"]) -> bool:
    """Test the linked pairs, where a false edge would stand for a cause. NaN is a missing cell."""
    (one, other), seen = np.nonzero(np.triu(linked, 1)), np.isfinite(residuals)
    if not len(one) or not seen.any(axis=1).all():
        return False
    if not seen.all():
        residuals = np.where(seen, residuals, _imitated(residuals, seen))
    half = chi_squares(residuals)[one, other].max() / 2
    tail = math.exp(-half) * sum(half**n / math.factorial(n) for n in range(_DEGREE**2 // 2))
    return bool(tail * len(one) < _FALSE_ALARMS)


def _imitated(residuals: Residuals, seen: Bool[np.ndarray, "variable row"]) -> Residuals:
    """Draw each variable's cells from those that it has, apart from the other variables'."""
    places = np.random.default_rng(0).random(seen.shape) * seen.sum(axis=1, keepdims=True)
    return np.take_along_axis(np.sort(residuals), places.astype(int), axis=1)


def _terms(residuals: Residuals) -> Float[np.ndarray, "degree variable row"]:
    ranks = np.empty(residuals.shape, np.intp)
    np.put_along_axis(ranks, residuals.argsort(axis=1), np.arange(ranks.shape[1]), axis=1)
    return _polynomials(ranks.shape[1]).take(ranks, axis=1)


@functools.lru_cache(8)
def _polynomials(rows: int) -> Float[np.ndarray, "degree row"]:
    grid = np.polynomial.legendre.legvander((2 * np.arange(rows) + 1) / rows - 1, _DEGREE)[:, 1:]
    return np.ascontiguousarray((grid / np.linalg.norm(grid, axis=0)).T, np.float32)
