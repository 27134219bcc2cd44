"""Signs in a DAG's residuals that the table breaks the model, and how much to give way.

Under the model the residuals are independent. The checks look for dependence and not for size, so
they leave honest heavy tails alone, short of those as wild as Cauchy's. A coarse effect has no
noise of its own, so its residual depends on its causes whatever the model, and is not tested.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import chdtri, gammainc

from causax.methods.sites import noise_scales
from causax.sampling.steps import on_host
from causax.tables import Table, detect
from causax.tables.interventions import LEAST_ARM

Residuals = Float[np.ndarray, "*table variable row"]
Rows = Bool[np.ndarray, " row"]

# In robust standard deviations from the median.
_EXTREME, _FAR = 5.5, 15
_FALSE_ALARMS = 0.01
_LEAST_SHARED = 3
_MOST_DROPPED = 0.4
# Chosen on distorted simulations and public tables: less keeps false edges, more loses true ones.
_LEAKAGE = 1 / 8
_IGNORED_BELOW = 1.2
# The level of each test of dependence, over all pairs.
_DEPENDENT_BELOW = 0.004
_KEPT_ROWS = 1000
_PART_CELLS = 2**19


class Inspection(NamedTuple):
    """The residuals of a table under some weights, and how many times less it should count.

    `dependence` holds, above the diagonal, how many times each pair's test passes its limit.
    """

    table: Table
    parents: Bool[np.ndarray, "source target"]
    errors: Residuals
    extreme: Bool[np.ndarray, "variable row"]
    far: Bool[np.ndarray, "variable row"]
    misfit: float
    dependence: Float[np.ndarray, "variable variable"]

    @classmethod
    async def of(cls, table: Table, weights: Float[np.ndarray, "source target"]) -> "Inspection":
        stand_ins = None if table.forced is None else _stand_ins(table.forced.T)
        parts = table.values.T, weights, table.coarse, table.groups, stand_ins
        *cells, misfit, dependence = await on_host(_measure, *parts)
        return cls._make((table, weights != 0, *cells, float(misfit), dependence))

    def findings(self) -> dict[str, Any]:
        """Return what a `DagResult` keeps of the residuals."""
        table, pairs = self.table, np.argwhere(self.dependence > 1)
        pairs = table.used[pairs[np.argsort(-self.dependence[tuple(pairs.T)], kind="stable")]]
        rows = np.s_[:: -(-self.errors.shape[1] // _KEPT_ROWS)]
        kept = np.full((len(table.rows[rows]), len(table.names)), np.nan, np.float32)
        kept[:, table.used] = self.errors.T[rows]
        for cells in table.missing, table.forced:
            if cells is not None:
                kept[:, table.used] = np.where(cells[rows], np.nan, kept[:, table.used])
        named = tuple((table.names[one], table.names[other]) for one, other in pairs.tolist())
        return {"dependent_pairs": named, "residuals": kept}

    def without(self, variables: Bool[np.ndarray, " variable"]) -> "Inspection":
        """Take none of these variables' cells for extreme."""
        if not variables.any():
            return self
        judged = ~variables[:, None]
        return self._replace(extreme=self.extreme & judged, far=self.far & judged)

    def shared_extremes(self) -> Rows:
        """Mark the rows in which two variables are extreme, if that happens more than by chance.

        A wrong cell upsets its children's residuals as well as its own, where a large draw of
        honest noise upsets one.
        """
        (size, rows), marked = self.extreme.shape, self.extreme.sum(axis=0, dtype=np.int16) > 1
        if np.count_nonzero(marked) < _LEAST_SHARED:
            return np.zeros(rows, bool)
        cells, counts = self.extreme[:, marked].astype(np.float32), self.extreme.sum(axis=1)
        shared, expected = cells @ cells.T, np.outer(counts, counts) / rows
        linked = (shared >= np.maximum(_LEAST_SHARED, 2 * expected)) & ~np.eye(size, dtype=bool)
        linked[linked] = gammainc(shared[linked], expected[linked]) < _FALSE_ALARMS / size**2
        marked[marked] = (linked @ cells * cells).any(axis=0)
        return marked

    def suspect_rows(self) -> Rows:
        """Mark the far cells that hold most of a childless variable's residual variance.

        Wrong cells in one column can hide so: the fit makes it an effect of its neighbours, or
        links it to none.
        """
        childless = np.flatnonzero(~self.parents.any(axis=1) & self.far.any(axis=1))
        held = [(self.errors[own, self.far[own]] ** 2).sum() for own in childless]
        return self.far[childless[np.array(held) > 0.6 * self.far.shape[1]]].any(axis=0)

    def rows_to_drop(self, faulty: Rows) -> Rows:
        """Prefer every row with an extreme residual, as that keeps the others' independent."""
        for marked in (np.asarray(self.extreme.any(axis=0)), faulty) if faulty.any() else ():
            marked = marked & ~self._arms_lost_by(marked)
            kept = self.table.values[~marked].T
            if marked.mean() <= _MOST_DROPPED and not detect.constants(kept).any():
                return marked
        return np.zeros_like(faulty)

    def _arms_lost_by(self, marked: Rows) -> Rows:
        """Where much of an arm's rows are extreme, that is its effect and no fault."""
        if (arms := self.table.arms) is None:
            return np.zeros_like(marked)
        rows = np.bincount(arms)
        lost = (np.bincount(arms, marked) > _MOST_DROPPED * rows)[arms]
        return lost & ((rows[arms] >= LEAST_ARM) | ~self.table.observational)


def _stand_ins(forced: Bool[np.ndarray, "variable row"]) -> Int[np.ndarray, "variable row"]:
    """A cell that was set has no residual, so it borrows one from a row picked at random."""
    rng, rows = np.random.default_rng(0), np.indices(forced.shape, np.int32)[1]
    for own, marked in zip(rows, forced, strict=True):
        if not marked.all():
            own[marked] = rng.choice(own[~marked], marked.sum())
    return rows


def _measure(
    columns: Float[np.ndarray, "table variable row"],
    weights: Float[np.ndarray, "table source target"],
    coarse: Bool[np.ndarray, "table variable"],
    sites: Int[np.ndarray, "table row"] | None,
    stand_ins: Int[np.ndarray, "table variable row"] | None,
) -> tuple[np.ndarray, ...]:
    _, size, rows = columns.shape
    errors, unmixing = np.empty(columns.shape, np.float32), np.eye(size) - weights.mT
    for part in _parts(rows, size):
        errors[..., part] = unmixing @ columns[..., part]
    extreme, far = np.zeros((2, *errors.shape), bool)
    for part in _parts(size, rows):
        own = errors[:, part]
        borrowed = None if stand_ins is None else stand_ins[:, part]
        if sites is not None:
            free = np.full(own.shape, True) if borrowed is None else borrowed == np.arange(rows)
            for cells, site, kept in zip(own, sites, free & ~coarse[:, part, None], strict=True):
                cells /= noise_scales(cells, site, kept)[:, site]
        own[:] = _standardised(own if borrowed is None else np.take_along_axis(own, borrowed, 2))
        distance = np.abs(own - _quantile(own, 0.5))
        distance /= np.maximum(_quantile(distance, 0.8) / 1.28, 1e-6)
        extreme[:, part], far[:, part] = distance > _EXTREME, distance > _FAR
    extreme[coarse] = far[coarse] = False  # A rare value is no outlier.
    return errors, extreme, far, *_dependence(errors, ~(coarse & weights.any(axis=1)))


def _parts(count: int, cells_each: int) -> list[slice]:
    """Cut an axis of a large table, so that the temporary arrays stay small."""
    step = max(1, _PART_CELLS // cells_each)
    return [np.s_[first : first + step] for first in range(0, count, step)]


def _dependence(
    errors: Residuals, tested: Bool[np.ndarray, "table variable"]
) -> tuple[Float[np.ndarray, " table"], np.ndarray]:
    """Return how many times less the data should count, and each pair's dependence.

    Both come from tests that ought to find nothing: of one residual against a bent copy of another.
    Nonlinearity, rounding and hidden causes pass these as readily as the test for a faint edge.
    """
    _, size, rows = errors.shape
    # Each part of a large table takes its rows from all over it.
    count = len(_parts(rows, size))
    even, odd, linear, sizes = sum(_products(errors[..., k::count], tested) for k in range(count))  # type: ignore[misc]
    squares = (even**2 + odd**2) / rows
    # By chance the excess is about 0.2 a variable, whatever their number.
    excess = np.maximum(squares / 2 - 1.7 - np.log(size), 0) * ~np.eye(size, dtype=bool)
    factor = (1 + _LEAKAGE * excess.sum(axis=2).sum(axis=1) / size) ** 0.5
    # A hidden cause with symmetric noise shows most in the two residuals' sizes. So does a plain
    # correlation, which an edge that is forbidden or too faint can leave.
    sizes = np.maximum(sizes, 0) ** 2 / rows * ((linear / rows) ** 2 * rows**0.5 <= 0.5)
    level = _DEPENDENT_BELOW / (size * (size - 1) / 2)
    pairs = np.maximum(sizes / chdtri(1, level), (squares + squares.mT) / chdtri(5, level))
    return np.where(factor > _IGNORED_BELOW, factor, 1.0), np.triu(pairs, 1)


def _products(
    errors: Residuals, tested: Bool[np.ndarray, "table variable"]
) -> Float[np.ndarray, "4 table variable variable"]:
    """Multiply each residual's even, odd and clipped copies by the clipped, and even by even."""
    errors = errors * (tested / (1.25 * np.abs(errors).mean(axis=2) + 1e-12))[..., None]
    clipped, straight = (_standardised(np.clip(errors, -reach, reach)) for reach in (2.5, 4))
    bent = []
    for own in np.minimum(np.abs(errors), 2.5), np.clip(errors, -1, 1):
        own -= straight * (np.vecdot(own, straight) / errors.shape[2])[..., None]
        # Two-valued noise cannot be bent, and what is left of it is the weights' error.
        bent.append(_standardised(own, least=0.2))
    return np.array([*(own @ clipped.mT for own in (*bent, clipped)), bent[0] @ bent[0].mT])


def _quantile(values: Residuals, share: float) -> Float[np.ndarray, "*table variable 1"]:
    place = int(share * values.shape[-1])
    return np.partition(values, place)[..., place, None]


def _standardised(values: Residuals, least: float = 1e-12) -> Residuals:
    values = values - values.mean(axis=-1, keepdims=True)
    values /= np.maximum(np.sqrt(np.vecdot(values, values) / values.shape[-1]), least)[..., None]
    return values
