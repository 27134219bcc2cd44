"""Stepwise regression on a correlation matrix: the best parents among those that are allowed.

Every variable is a candidate at every step. The sweep operator is kept as a sum of outer
products, so a step costs d times the steps so far, not d squared.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.limits import MAX_PARENTS
from causax.kernels.linalg import rounding
from causax.kernels.nodes.moments import Moments
from causax.kernels.nodes.sets import overfit
from causax.kernels.xla import arg_max, barrier, look_up, put

# A parent leaves only when it is plainly not worth its penalty, or rounding could make it cycle.
_HYSTERESIS = 0.99

Problems = Float[Array, "problem variable"]
Columns = Float[Array, "step problem variable"]


class Responses(NamedTuple):
    """Targets that are not among the variables: their correlations, and what each parent adds to
    the penalty.
    """

    cross: Float[Array, "target variable"]
    surcharge: Float[Array, "target variable"] | None = None


class _Swept(NamedTuple):
    """The matrix `gram - sum_t pivots[t] columns[t] columns[t]'`, and the parts that a step reads.

    Outside the chosen set, `diagonal` and `cross` are partial variances and covariances with the
    target. Inside it they are minus the inverse's diagonal, and the weights.
    """

    going: Bool[Array, ""]
    steps: Int[Array, ""]
    columns: Columns
    pivots: Float[Array, "step problem"]
    chosen: Bool[Array, "problem variable"]
    size: Float[Array, " problem"]
    diagonal: Problems
    cross: Problems
    variance: Float[Array, " problem"]


def select_parents(
    moments: Moments,
    allowed: Bool[Array, "target problem variable"],
    penalty: Float[Array, "target problem"],
    required: Bool[Array, "target variable"] | None = None,
    responses: Responses | None = None,
) -> tuple[Float[Array, "target problem variable"], Float[Array, "target problem"]]:
    """Return each problem's weights, zero where not chosen, and its residual variance."""
    size, problems, width = allowed.shape
    ones, (cross, surcharge) = jnp.ones((problems, width)), responses or Responses(moments.cross.T)

    def select(columns: Columns, target: tuple[Any, ...]) -> tuple[Columns, tuple]:
        cross, *problem = target
        pivots, variance = jnp.zeros(columns.shape[:2]), ones[:, 0]
        parts = columns, pivots, ones < 0, 0 * variance, ones, ones * cross[None], variance
        end = jax.lax.while_loop(
            lambda swept: swept.going & (swept.steps < len(columns)),
            lambda swept: _step(moments, swept, *problem),
            _Swept(jnp.bool_(True), jnp.uint32(0), *parts),
        )
        return end.columns, (jnp.where(end.chosen, end.cross, 0), end.variance)

    # One target at a time, so that a hub's many steps cost the others nothing.
    columns = jnp.zeros((2 * min(width, MAX_PARENTS), problems, width))
    each = cross, jnp.arange(size), jnp.broadcast_to(moments.counts, size)
    return jax.lax.scan(select, columns, (*each, allowed, penalty, required, surcharge))[1]


def _step(
    moments: Moments,
    swept: _Swept,
    target: Int[Array, ""],
    rows: Float[Array, ""],
    allowed: Bool[Array, "problem variable"],
    penalty: Float[Array, " problem"],
    required: Bool[Array, " variable"] | None,
    surcharge: Float[Array, " variable"] | None,
) -> _Swept:
    """Add the best variable if one is worth its penalty, and otherwise drop one that is not."""
    _, steps, columns, pivots, chosen, size, diagonal, cross, variance = swept
    problems, width = allowed.shape

    def ratio(size: Array) -> Array:
        """How many times smaller one more parent must make the variance."""
        return jnp.exp(2 * (penalty + overfit(size + 1, rows) - overfit(size, rows)) / rows)

    to_add = jnp.where(size < MAX_PARENTS, variance * (1 - 1 / ratio(size)), jnp.inf)
    to_add, to_stay = barrier((to_add[:, None], (variance * (ratio(size - 1) - 1))[:, None]))
    if surcharge is not None:
        dearer = jnp.exp(2 * surcharge / rows)[None]
        to_add = variance[:, None] - (variance[:, None] - to_add) / dearer
        to_stay = (variance[:, None] + to_stay) * dearer - variance[:, None]
    change = cross**2 / diagonal
    merit = jnp.where(chosen & (-change < _HYSTERESIS * to_stay), 1 + change / to_stay, 0)
    add = allowed & (diagonal > rounding()) & (change > to_add)
    merit = jnp.where(add, 1 + change / to_add, merit)
    if required is not None:
        merit = jnp.where(required[None], 1e30 * ~chosen, merit)
    merit = barrier(merit)
    best = barrier(arg_max(merit))
    at = jnp.arange(problems, dtype=best.dtype) * width + best
    active, pivot = look_up(merit, at) > 0, look_up(diagonal, at)
    inverse, sign = jnp.where(active, 1 / pivot, 0), jnp.where(look_up(chosen, at), -1.0, 1.0)
    active, inverse, sign, link = barrier((active, inverse, sign, look_up(cross, at)))

    def subtract(step: Int[Array, ""], column: Problems) -> Problems:
        share = look_up(columns, at + step.astype(at.dtype) * allowed.size) * pivots[step]
        return column - columns[step] * barrier(share)[:, None]

    column = jax.lax.fori_loop(np.uint32(0), steps, subtract, moments.seen_by(target, best))
    here = jnp.arange(width, dtype=best.dtype)[None] == best[:, None]
    column = barrier(jnp.where(here, (pivot - sign)[:, None], column))
    toggled = here & active[:, None]
    return _Swept(
        active.any(),
        steps + 1,
        put(columns, steps, column),
        put(pivots, steps, inverse),
        chosen ^ toggled,
        size + sign * active,
        jnp.where(toggled, -inverse[:, None], diagonal - column**2 * inverse[:, None]),
        cross - column * (link * inverse)[:, None],
        jnp.maximum(variance - link**2 * inverse, rounding()),
    )
