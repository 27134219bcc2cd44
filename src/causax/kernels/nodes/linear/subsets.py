"""The score of every parent set of a few variables: about its log marginal likelihood.

    score(i, S) = -N log s + gain(r / s) - overfit(|S|)

where r is the least-squares residual of i on S, and s is its standard deviation.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from causax.kernels.linalg import rounding
from causax.kernels.nodes.linear.gains import noise_gains
from causax.kernels.nodes.moments import Moments
from causax.kernels.nodes.sets import (
    ParentSets,
    every_subset,
    gaussian_score,
    others,
    subset_members,
)
from causax.kernels.order.shapes import Shapes
from causax.kernels.xla import barrier, constant, fold, look_up

# A parent whose squared z-score is below this hardly changes the residual, or its gain.
_IDLE_BELOW = 2.0


def every_parent_set(shapes: Shapes, moments: Moments) -> ParentSets:
    """Score all 2^(d - 1) parent sets of each variable, before any penalty."""
    size = len(moments.gram)
    turn = np.concatenate([others(size), np.arange(size)[None]])
    # The residuals of the variables whose turn is still to come, on each subset of the earlier.
    left = jnp.asarray(np.eye(size)[:, turn][:, :, None])
    for variables in turn[:-1]:
        gram = moments.seen_by(turn[-1], variables).T
        shared = barrier(fold(jnp.add, left * gram[:, None, None]))
        share = shared[1:] / jnp.maximum(shared[:1], rounding())
        left = barrier(jnp.concatenate([left[:, 1:], left[:, 1:] - share[None] * left[:, :1]], 2))
    unmixing = left[:, 0]
    variance = jnp.maximum(fold(jnp.add, unmixing * moments.cross[:, None]), rounding())
    core = _cores(barrier(variance), moments.counts[None])
    needed = core == jnp.arange(core.size).reshape(core.shape)
    gains = noise_gains(shapes, moments, jnp.moveaxis(unmixing, 0, -1), variance, needed)
    sets = ParentSets(every_subset(size), look_up(gains, core), variance)
    sizes = constant(subset_members(size).sum(axis=2))
    return sets._replace(scores=sets.scores + gaussian_score(variance, sizes, moments.counts))


def _cores(variance: Float[Array, "set target"], rows: Array) -> Int[Array, "set target"]:
    """Return the flat index of what is left of each set once its idle parents are dropped."""
    count, size = variance.shape
    number, target = jnp.arange(count, dtype=jnp.int32)[:, None], jnp.arange(size, dtype=jnp.int32)

    def try_bit(bit: Int[Array, ""], best: tuple[Array, Array]) -> tuple[Array, Array]:
        smaller = number & ~jnp.int32(1 << bit)
        without = variance[smaller[:, 0]]
        better = (smaller != number) & (without < best[1])
        return jnp.where(better, smaller, best[0]), jnp.where(better, without, best[1])

    start = jnp.broadcast_to(number, variance.shape), variance * (1 + _IDLE_BELOW / rows)
    core = jax.lax.fori_loop(0, size - 1, try_bit, start)[0] * size + target[None]
    return jax.lax.fori_loop(0, size.bit_length(), lambda _, core: look_up(core, core), core)
