"""The terms in which a regression takes a column: a natural cubic spline, or one for each level."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

Terms = Float[np.ndarray, "term row"]

# The knots' quantiles. A column with no more values than this has a knot at each.
_KNOTS = np.array([0.025, 0.15, 0.38, 0.62, 0.85, 0.975])
# Slopes are measured over this share of the distance between the outer knots.
_STEP = 1e-4


class Spline(NamedTuple):
    """One column's terms, in its own units. The first is a straight line, unless it is nominal.

    Attributes
    ----------
    knots
        Where the cubic pieces meet. Beyond the outer ones a curve is straight.
    slopes
        Each term's mean slope over the rows.
    levels
        A nominal column's number of levels, each of which but the first has a term; else zero.
    """

    knots: tuple[float, ...] = ()
    slopes: tuple[float, ...] = ()
    levels: int = 0

    @classmethod
    def of(cls, cells: Float[np.ndarray, " row"]) -> "Spline":
        """Place the knots among an ordered column's cells."""
        knots = values = np.unique(cells)
        # Where one value holds most rows, the other values place the knots.
        for sample in (cells, values) if len(values) > len(_KNOTS) else ():
            if len(knots := np.unique(np.quantile(sample, _KNOTS, method="nearest"))) > 3:
                break
        knots = knots if len(knots) > 1 else knots + np.array([0, 1])
        spline, step = cls(tuple(knots.tolist())), _STEP * np.ptp(knots)
        rise = (spline.terms(cells + step) - spline.terms(cells - step)).mean(axis=1)
        return spline._replace(slopes=tuple((rise / (2 * step)).tolist()))

    @classmethod
    def restored(cls, parts: list[Any]) -> "Spline":
        """Undo what JSON does to one."""
        return cls(tuple(parts[0]), tuple(parts[1]), parts[2])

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
        first, last = self.knots[0], self.knots[-1]
        x, knots = ((np.asarray(at) - first) / (last - first) for at in (cells, self.knots))
        beyond = np.maximum(np.minimum(x, 1) - knots[:-1, None], 0)
        # Past the last knot the cubes cancel, and far past it they would take every digit along.
        cubes = beyond * beyond * (beyond + 3 * np.maximum(x - 1, 0)) / (1 - knots[:-1, None])
        return np.vstack([x, cubes[:-1] - cubes[-1]])

    def outcomes(self, cells: Float[np.ndarray, " row"]) -> Float[np.ndarray, "outcome row"]:
        """Return what has a mean: the column, or the indicator of each of its levels."""
        if not self.levels:
            return cells[None]
        return (np.rint(cells) == np.arange(self.levels)[:, None]).astype(float)
