"""Wrong cells among curves and discrete columns: extreme values that their effects ignore."""

import numpy as np
from jaxtyping import Bool, Float

from causax.kernels.families import Response
from causax.kernels.limits import MOST_DROPPED
from causax.methods.dag.families import Pool
from causax.results.sample import Regressions, Sample
from causax.results.splines import remoteness

Cells = Float[np.ndarray, "row variable"]
Marks = Bool[np.ndarray, "row variable"]

# A cell is tried if it is this many standard deviations out, once the skew is taken off.
_EXTREME = 4.5
# It is wrong if an ordinary value would explain its effects better by this many nats.
_WRONG_BY = 3.0
# The degrees of freedom of the Student's t by which the effects' residuals are judged.
_TAILS = 4


async def wrong_rows(pool: Pool) -> Bool[np.ndarray, " row"]:
    """Mark the rows to leave out.

    Wrong cells make their column look like an effect with wild noise, so the graph that says what
    should have followed them comes from a trial in which the extreme cells are ordinary.
    """
    table, cells = pool.problem.table, pool.sample.filled()
    extreme, none = np.zeros(cells.shape, bool), np.zeros(len(cells), bool)
    for variable in np.flatnonzero(pool.kinds == Response.CONTINUOUS):
        extreme[:, variable] = remoteness(cells[:, variable]) > _EXTREME
    if not extreme.any():
        return none
    trial = pool.problem.with_cells(np.where(extreme, np.median(cells, axis=0), cells))
    graph = await Pool(pool.options, trial, pool.kinds).rough_graph()
    regressions, given = Regressions(Sample(trial.table)), cells * table.scale + table.mean
    against = np.zeros((2, *cells.shape))
    for child in np.flatnonzero(extreme.any(axis=0) @ graph).tolist():
        parents = np.flatnonzero(graph[:, child])
        against[..., parents] += _ignored(regressions, given, extreme, child, parents)
    # An honest column's effects follow its extremes, or level off.
    faulty = (against.min(axis=0) * extreme).sum(axis=0) > 0
    wrong = (against[0] > _WRONG_BY) @ faulty
    return wrong if wrong.mean() <= MOST_DROPPED else none


def _ignored(
    regressions: Regressions, given: Cells, extreme: Marks, child: int, parents: np.ndarray
) -> Float[np.ndarray, "2 row parent"]:
    """Return the nats that a child gains from each parent's median.

    They are over the given value, and then over the nearest one that is not extreme.
    """
    used = regressions.sample.table.used
    target, sources = int(used[child]), used[parents].tolist()
    free = regressions.sample.free([target])
    ordinary = free & ~extreme[:, [child, *parents]].any(axis=1)
    if ordinary.sum() <= len(parents) + 1:
        return np.zeros((2, len(given), len(parents)))
    fit = regressions.fit(target, sources, ordinary)

    def effects(columns: list[np.ndarray]) -> Float[np.ndarray, "parent outcome row"]:
        parts = zip(map(regressions.spline, sources), columns, fit.spans, strict=True)
        return np.array([fit.weights[at].T @ spline.terms(own) for spline, own, at in parts])

    cells, tame = given.T[parents], [*map(regressions.sample.cells, sources)]
    nearest = [own.clip(usual.min(), usual.max()) for own, usual in zip(cells, tame, strict=True)]
    actual, median, level = effects([*cells]), effects(tame), effects(nearest)
    outcomes = regressions.spline(target).outcomes(given[:, child])
    errors = outcomes - actual.sum(axis=0)
    errors -= errors[:, ordinary].mean(axis=1, keepdims=True)
    # An outcome at the end of its range has followed as far as it can.
    most, least = (outcomes == end(outcomes, axis=1, keepdims=True) for end in (np.max, np.min))
    spread = fit.errors.std(axis=1, keepdims=True) + 1e-12 * np.abs(outcomes).max()

    def loss(errors: np.ndarray) -> np.ndarray:
        errors = np.where(np.where(errors < 0, most, least), 0, errors) / spread
        return (_TAILS + 1) / 2 * np.log1p(errors**2 / _TAILS).sum(axis=-2)

    losses = [loss(errors + actual - other) for other in (actual, level, median)]
    return ((np.array(losses[:2]) - losses[2]) * free).mT
