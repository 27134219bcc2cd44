"""The terms in which a regression takes a column: a natural cubic spline, or one for each level."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

Terms = Float[np.ndarray, "term row"]

# The knots' quantiles. A column with no more values than this has a knot at each.
_KNOTS = np.array([0.025, 0.15, 0.38, 0.62, 0.85, 0.975])
# Slopes are measured over this share of the least distance between knots.
_STEP = 1e-3
# A column is skewed if one outer knot is this many times as far from the middle as the other.
_SKEWED = 3
# A Gaussian's last decile.
_DECILE = 1.28


class Spline(NamedTuple):
    """One column's terms, in its own units. The first is a straight line, unless it is nominal.

    Attributes
    ----------
    knots
        Where the cubic pieces meet. Beyond the outer ones they go on straight.
    slopes
        Each term's mean slope over the rows.
    levels
        A nominal column's number of levels, each of which but the first has a term; else zero.
    origin
        For a skewed column, the cubics are in the logarithm of the distance from here.
    ends
        The least and the greatest cell.
    """

    knots: tuple[float, ...] = ()
    slopes: tuple[float, ...] = ()
    levels: int = 0
    origin: float | None = None
    ends: tuple[float, ...] = ()

    @classmethod
    def of(cls, cells: Float[np.ndarray, " row"], counted: bool = False) -> "Spline":
        """Place the knots among an ordered column's cells. `counted` ones rise a unit at a time."""
        knots = values = np.unique(cells)
        # Where one value holds most rows, the other values place the knots.
        for sample in (np.sort(cells), values) if len(values) > len(_KNOTS) else ():
            if len(knots := np.unique(sample[(_KNOTS * len(sample)).astype(int)])) > 3:
                break
        knots = knots if len(knots) > 1 else knots + np.array([0, 1])
        origin = _origin(knots) if len(values) > 2 * len(_KNOTS) else None
        spline = cls(tuple(knots.tolist()), origin=origin, ends=tuple(values[[0, -1]].tolist()))
        whole = counted and np.isclose(np.diff(values).min(initial=np.inf), 1)
        back, on = (0, 1) if whole else [_STEP * np.diff(knots).min()] * 2
        rise = (spline.terms(cells + on) - spline.terms(cells - back)).mean(axis=1)
        return spline._replace(slopes=tuple((rise / (back + on)).tolist()))

    @classmethod
    def restored(cls, parts: list[Any]) -> "Spline":
        """Undo what JSON does to one."""
        return cls(tuple(parts[0]), tuple(parts[1]), parts[2], parts[3], tuple(parts[4]))

    @property
    def straight(self) -> int:
        """The number of first terms that are no curve."""
        return self.levels - 1 if self.levels else 1

    @property
    def span(self) -> float:
        """The most that the mean of a yes/no column, or the chance of a level, can change."""
        return 1.0 if self.levels else np.ptp(self.knots) if len(self.knots) == 2 else np.inf

    def terms(self, cells: Float[np.ndarray, " row"]) -> Terms:
        """Return the restricted cubic basis of Stone and Koo (1985), or the levels' indicators."""
        if self.levels:
            return self.outcomes(cells)[1:]
        line = (cells - self.knots[0]) / (self.knots[-1] - self.knots[0])
        x, knots = (self._warped(np.asarray(at)) for at in (cells, self.knots))
        x, knots = ((at - knots[0]) / (knots[-1] - knots[0]) for at in (x, knots))
        beyond = np.maximum(np.minimum(x, 1) - knots[:-1, None], 0)
        # Past the last knot the cubes cancel, and far past it they would take every digit along.
        cubes = beyond * beyond * (beyond + 3 * np.maximum(x - 1, 0)) / (1 - knots[:-1, None])
        return np.vstack([line, *[x] * (self.origin is not None), cubes[:-1] - cubes[-1]])

    def _warped(self, cells: np.ndarray) -> np.ndarray:
        """Take the logarithm of the distance from `origin`, going on straight past the knots."""
        if self.origin is None:
            return cells
        nearest = self.knots[0] if self.origin < self.knots[0] else self.knots[-1]
        ratio = (cells - self.origin) / (nearest - self.origin)
        return np.log(np.maximum(ratio, 1)) + np.minimum(ratio, 1)

    def outcomes(self, cells: Float[np.ndarray, " row"]) -> Float[np.ndarray, "outcome row"]:
        """Return what has a mean: the column, or the indicator of each of its levels."""
        if not self.levels:
            return cells[None]
        return (np.rint(cells) == np.arange(self.levels)[:, None]).astype(float)


def remoteness(cells: Float[np.ndarray, " row"]) -> Float[np.ndarray, " row"]:
    """Return standard deviations from the median, as each side's decile gives them without skew."""
    deciles = np.quantile(cells, [0.1, 0.5, 0.9])
    if not np.diff(deciles).all():
        return np.zeros(len(cells))
    warp = Spline(tuple(deciles), origin=_origin(deciles))._warped
    (low, middle, high), cells = warp(deciles), warp(cells)
    return _DECILE * np.maximum(*((cells - middle) / (end - middle) for end in (low, high)))


def _origin(knots: Float[np.ndarray, " knot"]) -> float | None:
    """Return where logarithms must start to put the middle halfway between the outer knots."""
    middle = np.median(knots)
    below, above = middle - knots[0], knots[-1] - middle
    if max(below, above) < _SKEWED * min(below, above):
        return None
    return float(middle - below * above / (above - below))
