"""The rows to fit again without, because their residuals look like wrong cells."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.batching import when
from causax.kernels.design import Design, oriented
from causax.kernels.limits import LEAST_ARM, MOST_DROPPED
from causax.kernels.linalg import matmul
from causax.kernels.nodes.moments import Square
from causax.kernels.order.inspection import Inspection
from causax.kernels.xla import Cut, barrier, joined_from_parts, summed_in_parts

Rows = Bool[Array, " row"]
Marks = Bool[Array, "variable row"]

# In robust standard deviations from the median. A Gaussian is extreme once in 25 million cells.
_EXTREME, _FAR = 5.5, 15
# Two variables' extremes are linked at this level over all pairs, if they share enough rows.
_FALSE_ALARMS, _LEAST_SHARED = 0.01, 3
# Far cells are suspect once they hold this share of a childless variable's residual variance.
_SUSPECT_SHARE = 0.6
# A child that is less correlated with it than this does not count: it has not followed those cells.
_FAINT = 0.3


class Outliers(NamedTuple):
    """The rows to drop, and those among them that are only suspected of a fault so far.

    An earlier pass's suspects are `confirmed` if most upset two equations that were fitted
    without them.
    """

    dropped: Rows
    suspects: Rows
    confirmed: Bool[Array, ""]

    @classmethod
    def of(
        cls, inspection: Inspection, likely: Square, correlation: Square, on_trial: Rows
    ) -> "Outliers":
        """Judge the residuals. `likely` has the edges' chances, and `on_trial` earlier suspects."""
        design, distances = inspection.design, inspection.distances()
        judged, shape = ~_outcomes(design, likely > 0.5)[:, None], design.values.shape
        free = ~design.set_in_part.T
        if design.given is not None:
            judged, free = judged & ~design.given[:, None], free & ~design.given[:, None]

        def marks(cut: Cut) -> list[Marks]:
            counted = cut(inspection.counted, 1) & judged
            if design.missing is not None:  # A cell that was filled in cannot be a wrong one.
                counted &= ~cut(design.missing).T
            return [counted & (distances(cut) > reach) for reach in (_EXTREME, _FAR)]

        def tally(cut: Cut) -> tuple[Array, ...]:
            extreme, far = marks(cut)
            cells = barrier(extreme.astype(jnp.float32))
            held = jnp.where(far, inspection.errors(cut) ** 2, 0).sum(axis=1)
            upset = (cut(free, 1) & (distances(cut) > _EXTREME)).sum(axis=0, dtype=jnp.int16) > 1
            votes = jnp.where(cut(on_trial), 2 * upset.astype(jnp.int32) - 1, 0).sum()
            return (
                matmul(cells, barrier(cells.T)),
                held,
                cut(inspection.counted, 1).sum(axis=1),
                votes,
            )

        shared, held, rows, votes = summed_in_parts(tally, *shape)
        linked = _linked(shared, rows.max())
        # Wrong cells in one column can hide: the fit makes it an effect of its neighbours, or
        # links it to none. Then they hold most of a childless variable's residual variance.
        followed = (inspection.parents & (jnp.abs(correlation) > _FAINT)).any(axis=1)
        hiding = ~followed & (held > _SUSPECT_SHARE * rows) & ~linked.any()

        def by_row(cut: Cut) -> tuple[Rows, ...]:
            extreme, far = marks(cut)
            partnered = matmul(linked.astype(jnp.float32), barrier(extreme.astype(jnp.float32))) > 0
            suspects = (far & hiding[:, None]).any(axis=0)
            return extreme.any(axis=0), (extreme & partnered).any(axis=0) | suspects, suspects

        def find() -> tuple[Rows, Rows]:
            *options, suspects = joined_from_parts(by_row, *shape)
            # Dropping every extreme row is better, as that keeps the others' residuals independent.
            rows, safe = jax.lax.map(lambda marked: _droppable(design, marked), jnp.stack(options))
            return jnp.where(safe[0], rows[0], rows[1] & safe[1]), suspects

        none = jnp.zeros_like(design.used)
        dropped, suspects = when(linked.any() | hiding.any(), find, (none, none))
        return cls(dropped, suspects, votes > 0)


def _linked(
    shared: Float[Array, "variable variable"], rows: Int[Array, ""]
) -> Bool[Array, "variable variable"]:
    """Mark the pairs whose extremes share more rows than chance would give.

    A wrong cell upsets its children's residuals as well as its own, where a large draw of
    honest noise upsets one.
    """
    size, expected = len(shared), shared.diagonal()[None] * shared.diagonal()[:, None] / rows
    # The log of the Poisson tail, by Stirling's formula and a geometric series.
    log_tail = shared * jnp.log(expected / shared) + shared - expected
    log_tail -= jnp.log(2 * jnp.pi * shared) / 2 + jnp.log1p(-expected / (shared + 1))
    often = (shared >= jnp.maximum(_LEAST_SHARED, 2 * expected)) & ~jnp.eye(size, dtype=bool)
    return often & (log_tail < jnp.log(_FALSE_ALARMS / size**2))


def _droppable(design: Design, marked: Rows) -> tuple[Rows, Bool[Array, ""]]:
    """Spare the arms that would be lost, and say whether a fit could do without the rest."""
    if design.arm is not None:
        rows, gone = (
            jnp.zeros(len(marked), jnp.int32).at[design.arm].add(counted)[design.arm]
            for counted in (design.used.astype(jnp.int32), marked.astype(jnp.int32))
        )
        real = (rows >= LEAST_ARM) | design.set_in_part.any(axis=1)
        marked &= ~(real & (gone > MOST_DROPPED * rows))
    kept = design.used & ~marked
    first = design.values[kept.argmax()][None]

    def differing(cut: Cut) -> Bool[Array, " variable"]:
        return (cut(kept)[:, None] & (cut(design.values) != first)).any(axis=0)

    varies = summed_in_parts(differing, *design.values.shape)
    gone, rows = (counted.sum(dtype=jnp.int32) for counted in (marked, design.used))
    return marked, varies.all() & (gone <= MOST_DROPPED * rows)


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
