"""The rows to fit again without, because their residuals look like wrong cells."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from causax.kernels.batching import when
from causax.kernels.design import Design, oriented
from causax.kernels.limits import LEAST_ARM
from causax.kernels.linalg import matmul
from causax.kernels.order.inspection import Cells, Inspection
from causax.kernels.xla import barrier

Rows = Bool[Array, " row"]
Marks = Bool[Array, "variable row"]

# In robust standard deviations from the median. A Gaussian is extreme once in 25 million cells.
_EXTREME, _FAR = 5.5, 15
# Two variables' extremes are linked at this level over all pairs, if they share enough rows.
_FALSE_ALARMS, _LEAST_SHARED = 0.01, 3
# Far cells are suspect once they hold this share of a childless variable's residual variance.
_SUSPECT_SHARE = 0.6
# If more of a table or of an arm is extreme, that is how it is, and no fault.
_MOST_DROPPED = 0.4


class Outliers(NamedTuple):
    """The rows to drop, and those among them that are only suspected of a fault so far."""

    dropped: Rows
    suspects: Rows

    @classmethod
    def of(
        cls,
        inspection: Inspection,
        distances: Cells,
        likely: Float[Array, "source target"],
        due: Bool[Array, ""],
    ) -> "Outliers":
        """Judge the residuals' `distances`, if that is `due`. `likely` has the edges' chances."""
        design = inspection.design
        judged = inspection.counted & ~_outcomes(design, likely > 0.5)[:, None]
        extreme, far = barrier([judged & (distances > reach) for reach in (_EXTREME, _FAR)])

        def find() -> Outliers:
            shared = _shared_extremes(extreme, design.used.sum(dtype=float))
            suspects = _hidden_extremes(inspection, far) & ~shared.any()
            faulty = shared | suspects
            # Dropping every extreme row is better, as that keeps the others' residuals independent.
            options = jnp.stack([extreme.any(axis=0) & faulty.any(), faulty])
            options, safe = jax.vmap(lambda marked: _droppable(design, marked))(options)
            return cls(jnp.where(safe[0], options[0], options[1] & safe[1]), suspects)

        none = jnp.zeros_like(design.used)
        signs = far.any() | (_upset(extreme).sum() >= _LEAST_SHARED)
        return when(due & signs, find, cls(none, none))


def confirmed(suspects: Rows, distances: Cells) -> Bool[Array, ""]:
    """Whether most suspects upset two equations, once those have been fitted without them."""
    return 2 * (suspects & _upset(distances > _EXTREME)).sum() > suspects.sum()


def _upset(extreme: Marks) -> Rows:
    return extreme.sum(axis=0, dtype=jnp.int16) > 1


def _shared_extremes(extreme: Marks, rows: Float[Array, ""]) -> Rows:
    """Mark the rows in which two variables are extreme, if that happens more than by chance.

    A wrong cell upsets its children's residuals as well as its own, where a large draw of
    honest noise upsets one.
    """
    size, cells = len(extreme), extreme.astype(jnp.float32)
    shared = matmul(cells, barrier(cells.T))
    expected = shared.diagonal()[None] * shared.diagonal()[:, None] / rows
    # The log of the Poisson tail, by Stirling's formula and a geometric series.
    log_tail = shared * jnp.log(expected / shared) + shared - expected
    log_tail -= jnp.log(2 * jnp.pi * shared) / 2 + jnp.log1p(-expected / (shared + 1))
    linked = (shared >= jnp.maximum(_LEAST_SHARED, 2 * expected)) & ~jnp.eye(size, dtype=bool)
    linked &= log_tail < jnp.log(_FALSE_ALARMS / size**2)
    return (extreme & (matmul(linked.astype(cells.dtype), cells) > 0)).any(axis=0)


def _hidden_extremes(inspection: Inspection, far: Marks) -> Rows:
    """Mark the far cells that hold most of a childless variable's residual variance.

    Wrong cells in one column can hide so: the fit makes it an effect of its neighbours, or links
    it to none.
    """
    held = jnp.where(far, inspection.errors**2, 0).sum(axis=1) / inspection.counted.sum(axis=1)
    hiding = ~inspection.parents.any(axis=1) & (held > _SUSPECT_SHARE)
    return (far & hiding[:, None]).any(axis=0)


def _droppable(design: Design, marked: Rows) -> tuple[Rows, Bool[Array, ""]]:
    """Spare the arms that would be lost, and say whether a fit could do without the rest."""
    if design.arm is not None:
        rows, gone = (
            jnp.zeros(len(marked), jnp.int32).at[design.arm].add(counted)[design.arm]
            for counted in (design.used.astype(jnp.int32), marked.astype(jnp.int32))
        )
        real = (rows >= LEAST_ARM) | design.set_in_part.any(axis=1)
        marked &= ~(real & (gone > _MOST_DROPPED * rows))
    kept = design.used & ~marked
    varies = (kept[:, None] & (design.values != design.values[kept.argmax()][None])).any(axis=0)
    return marked, varies.all() & (marked.sum() <= _MOST_DROPPED * design.used.sum())


def _outcomes(design: Design, likely: Bool[Array, "source target"]) -> Bool[Array, " variable"]:
    """Mark what a known treatment acts on. Its effect may lie in the extreme rows, so they stay."""
    none = jnp.zeros(len(likely), bool)
    if design.ties is None or (design.experiment is None and design.rules is None):
        return none
    was_set = none if design.experiment is None else design.experiment.forced.any(axis=0)
    treated = (likely & oriented(was_set, design.rules) & design.ties.few[:, None]).any(axis=0)

    def spread(marks: tuple[Array, Array]) -> tuple[Array, Array]:
        return marks[1], marks[1] | (likely & marks[1][:, None]).any(axis=0)

    return jax.lax.while_loop(lambda marks: (marks[0] != marks[1]).any(), spread, (none, treated))[
        1
    ]
