"""Where each row lies in its series, and regressions that allow for levels, trends and seasons."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Float, Int

Cells = Float[np.ndarray, "row column"]
Rows = Int[np.ndarray, " window"]

# The share of a column's sum of squares that settles columns which coincide.
_RIDGE = 1e-10


@dataclasses.dataclass(frozen=True, eq=False)
class Timeline:
    """The rows of one table, which need not be in order.

    Attributes
    ----------
    series, step
        A lag joins two rows of one series whose steps differ by as much.
    observed
        The rows in which nothing was set from outside.
    units
        Each row's unit, if each has its own level.
    terms
        The trend and the seasons.
    """

    series: Int[np.ndarray, " row"]
    step: Int[np.ndarray, " row"]
    observed: Bool[np.ndarray, " row"]
    units: Int[np.ndarray, " row"] | None = None
    terms: Float[np.ndarray, "row term"] | None = None

    @functools.cached_property
    def _order(self) -> Int[np.ndarray, " row"]:
        return np.lexsort((self.step, self.series))

    def windows(self, lags: int, most: int | None = None) -> Int[np.ndarray, "lag window"]:
        """List each row that has so many predecessors, with those; or about the first `most`."""
        order = self._order
        ends, series, step = np.arange(lags, len(order)), self.series[order], self.step[order]
        whole = (series[ends] == series[ends - lags]) & (step[ends] - step[ends - lags] == lags)
        ends = ends[whole]
        if most and len(ends) > most:  # Long runs, from all over the table.
            ends = ends[np.arange(len(ends)) // (most // 8) % -(-len(ends) // most) == 0]
        return order[ends - np.arange(lags + 1)[:, None]]

    def levelled(
        self, cells: Cells, rows: Rows
    ) -> tuple[Float[np.ndarray, "kept column"], Int[np.ndarray, " kept"]]:
        """Take out each unit's level, or the mean. Also return the positions of the rows left.

        These are forward orthogonal deviations: a row less the mean of its unit's later ones.
        Unlike centred rows they are uncorrelated, and there is one fewer for each unit.
        """
        if self.units is None:
            return cells - cells.mean(axis=0), np.arange(len(rows))
        units, observed = self.units[rows], self.observed[rows]
        # A row that was set says nothing of the level, unless its unit has no other.
        counted = observed | (np.bincount(units, observed) == 0)[units]
        order = np.lexsort((counted, units))
        cells, units, counted = cells[order], units[order], counted[order]
        last = np.searchsorted(units, units, "right") - 1
        sums, counts = (cells * counted[:, None]).cumsum(axis=0), counted.cumsum()
        kept = np.flatnonzero(counts[last] > counts)
        later = (counts[last] - counts)[kept, None]
        deviations = cells[kept] - (sums[last[kept]] - sums[kept]) / later
        return deviations * np.sqrt(later / (later + 1)), order[kept]

    def adjusted(
        self, cells: Cells, rows: Rows
    ) -> tuple[Float[np.ndarray, "kept column"], Int[np.ndarray, " kept"]]:
        """Do what `levelled` does, and take the terms out too."""
        cells, kept = self.levelled(cells, rows)
        if self.terms is not None and len(kept):
            cells = residuals(cells, self.levelled(self.terms[rows], rows)[0])
        return cells, kept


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
