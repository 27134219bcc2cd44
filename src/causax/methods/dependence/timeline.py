"""Where each row lies in its series, and regressions that allow for levels, trends and seasons."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Float, Int

# Lags, terms and the discount are chosen on at most so many rows.
JUDGED_ROWS = 8192

Cells = Float[np.ndarray, "row column"]
Rows = Int[np.ndarray, " row"]
Kept = tuple[Float[np.ndarray, "kept column"], Int[np.ndarray, " kept"]]

# The share of a column's sum of squares that settles columns which coincide.
_RIDGE = 1e-10
# Rounds of taking out the units' and the steps' means in turn, or of filling cells in.
_ROUNDS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Timeline:
    """The rows of one table, which need not be in order. Methods take the `rows` that cells are of.

    Attributes
    ----------
    series, step
        A lag joins two rows of one series whose steps differ by as much.
    observed
        The rows in which nothing was set from outside.
    units
        Each row's unit, if each has its own level.
    terms, shocks
        The trend and the seasons, and whether each step has its own level.
    """

    series: Int[np.ndarray, " every"]
    step: Int[np.ndarray, " every"]
    observed: Bool[np.ndarray, " every"]
    units: Int[np.ndarray, " every"] | None = None
    terms: Float[np.ndarray, "every term"] | None = None
    shocks: bool = False

    @functools.cached_property
    def _order(self) -> Int[np.ndarray, " every"]:
        return np.lexsort((self.step, self.series))

    @property
    def spent(self) -> int:
        """The degrees of freedom that the terms or the shocks take."""
        terms = 0 if self.terms is None else self.terms.shape[1]
        return len(np.unique(self.step)) - 1 if self.shocks else terms

    @property
    def moves(self) -> bool:
        """Whether there is any level, trend or season to take out."""
        return self.units is not None or self.spent > 0

    def levels(self, rows: Rows) -> int:
        """Count the units among these rows."""
        return 0 if self.units is None else len(np.unique(self.units[rows]))

    def windows(self, lags: int, most: int | None = None) -> Int[np.ndarray, "lag window"]:
        """List each row that has so many predecessors, with those; or about the first `most`."""
        order = self._order
        ends, series, step = np.arange(lags, len(order)), self.series[order], self.step[order]
        whole = (series[ends] == series[ends - lags]) & (step[ends] - step[ends - lags] == lags)
        ends = ends[whole]
        if most and len(ends) > most:  # Long runs, from all over the table.
            ends = ends[np.arange(len(ends)) // (most // 8) % -(-len(ends) // most) == 0]
        return order[ends - np.arange(lags + 1)[:, None]]

    def centred(self, cells: Cells, rows: Rows) -> Cells:
        """Return what least squares on the levels, the shocks and the terms leaves."""
        size = cells.shape[1]
        both = cells if self.terms is None else np.hstack([cells, self.terms[rows]])
        both = both - both.mean(axis=0)
        factors = [] if self.units is None else [self.units[rows]]
        factors += [np.unique(self.step[rows], return_inverse=True)[1]] if self.shocks else []
        for factor in factors * (_ROUNDS if len(factors) > 1 else 1):
            both -= means(both, factor)[factor]
        return residuals(both[:, :size], both[:, size:])

    def baseline(
        self, cells: Float[np.ndarray, "every column"]
    ) -> Float[np.ndarray, "every column"]:
        """Return what those explain of every row. NaN is a missing cell."""
        found = np.nanmean(cells, axis=0)
        for _ in range(_ROUNDS):
            filled = np.where(np.isnan(cells), found, cells)
            found = filled - self.centred(filled, np.arange(len(cells)))
        return found

    def adjusted(self, cells: Cells, rows: Rows) -> Kept:
        """Centre the cells, with one row fewer for each unit. Also return the places of the rest.

        These are forward orthogonal deviations: a row less the mean of those after it in its unit.
        Unlike centred rows they are uncorrelated.
        """
        cells = self.centred(cells, rows)
        if self.units is None:
            return cells, np.arange(len(rows))
        units, observed = self.units[rows], self.observed[rows]
        # A row that was set says nothing of the level, unless its unit has no other.
        counted = observed | (np.bincount(units, observed) == 0)[units]
        # In any one order of before and after, an effect would lie in the deviations' mean.
        order = np.lexsort((np.random.default_rng(0).random(len(rows)), counted, units))
        cells, units, counted = cells[order], units[order], counted[order]
        last = np.searchsorted(units, units, "right") - 1
        sums, counts = (cells * counted[:, None]).cumsum(axis=0), counted.cumsum()
        kept = np.flatnonzero(counts[last] > counts)
        later = (counts[last] - counts)[kept, None]
        deviations = cells[kept] - (sums[last[kept]] - sums[kept]) / later
        return deviations * np.sqrt(later / (later + 1)), order[kept]


def means(cells: Cells, groups: Rows) -> Float[np.ndarray, "group column"]:
    """Average each group's cells, which gives NaN if all are. The groups count from zero."""
    seen = np.isfinite(cells)
    sums, rows = (
        np.reshape([np.bincount(groups, own) for own in part.T], (-1, groups.max() + 1)).T
        for part in (np.where(seen, cells, 0), seen)
    )
    return np.where(rows > 0, sums / np.maximum(rows, 1), np.nan)


def thinned(cells: Cells, count: int) -> Kept:
    """Keep so many rows, and move them a little to have the covariance of all."""
    kept = np.sort(np.random.default_rng(0).permutation(len(cells))[:count])
    return recoloured(cells[kept], cells.T @ cells / len(cells)), kept


def recoloured(
    cells: Cells,
    covariance: Float[np.ndarray, "column column"],
    rows: slice | np.ndarray = np.s_[:],
) -> Cells:
    """Give the columns these second moments over some `rows`."""
    own = cells[rows]
    return cells @ root(own.T @ own / len(own), -0.5) @ root(covariance, 0.5)


def root(covariance: Float[np.ndarray, "column column"], power: float) -> np.ndarray:
    """Raise a symmetric matrix to a power."""
    variances, axes = np.linalg.eigh(covariance)
    return axes * np.maximum(variances, 1e-12) ** power @ axes.T


def solved(gram: Float[np.ndarray, "*many term term"], cross: np.ndarray) -> np.ndarray:
    """Solve the normal equations, even if some terms coincide or are zero."""
    squares = np.diagonal(gram, axis1=-2, axis2=-1)[..., None]
    return np.linalg.solve(gram + (_RIDGE * squares + 1e-12) * np.eye(gram.shape[-1]), cross)


def residuals(y: Cells, x: Float[np.ndarray, "row term"]) -> Cells:
    """Return what least squares on `x` leaves of each column."""
    return y - x @ solved(x.T @ x, x.T @ y)


def own_residuals(y: Cells, past: Float[np.ndarray, "row lag column"]) -> Cells:
    """Return what least squares on its own past leaves of each column."""
    x = past.T.copy()
    return y - (solved(x @ x.mT, x @ y.T[..., None]).mT @ x)[:, 0].T
