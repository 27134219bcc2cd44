"""Regressions that use the noise's shape, and so see weaker edges than least squares does."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.linalg import constant, log_sum, matmul, stored, turns
from causax.kernels.order.moments import Moments, Square
from causax.kernels.order.score import rounding
from causax.kernels.order.shapes import KNOTS, Shapes, influence

_NEWTON_STEPS = 12

Slots = Int[Array, "slot target"]


class Refit(NamedTuple):
    """Each variable's likelihood near one parent set, in the form of a Gaussian regression's.

    Its log is `N (w . cross - w' gram w / 2) / noise` at weights w.

    Attributes
    ----------
    gain
        The log Bayes factor of the noise's shape against the Gaussian.
    effect, error
        Each source's weight and its standard error, with the target's other parents in the
        regression. They are in units of `spread`, the residual's standard deviation.
    """

    parents: Bool[Array, "source target"]
    weights: Square
    cross: Square
    noise: Float[Array, " target"]
    spread: Float[Array, " target"]
    gain: Float[Array, " target"]
    effect: Square
    error: Square

    def widened(self, misfit: float) -> "Refit":
        """Count the data as `misfit` times fewer rows."""
        return self._replace(noise=self.noise * misfit, error=self.error * misfit**0.5)


def best_slots(merit: Square, width: int) -> Slots:
    """Return each target's `width` other variables of most merit, which must not be negative."""
    merit = jnp.where(jnp.eye(len(merit), dtype=bool), -1, merit)
    return jax.lax.top_k(merit.T.astype(jnp.float32), width)[1].T


def refit(
    width: int, shapes: Shapes, moments: Moments, parents: Bool[Array, "source target"]
) -> Refit:
    """Fit each variable to its parents, at most `width` of them, by Fisher scoring."""
    gram, used, rows = moments.cross, moments.own_rows, moments.counts
    slots, target = best_slots(parents.astype(float), width), jnp.arange(len(gram))[None]
    inverse = _inverse(moments.seen_by(target, slots[:, None], slots[None]), parents[slots, target])
    share = used / rows[:, None]

    def in_place(local: Float[Array, "slot target"]) -> Square:
        return jnp.zeros_like(gram).at[slots, target].set(local)

    def solve(cross: Square) -> Square:
        return in_place((inverse * cross[slots, target][:, None]).sum(axis=0))

    weights = solve(gram)
    spread = jnp.sqrt(jnp.maximum(1 - (weights * gram).sum(axis=0), rounding()))

    def residuals(weights: Square) -> Float[Array, "target row"]:
        return moments.residuals((jnp.eye(len(gram)) - weights) / spread[None])

    first = stored(residuals(weights))
    knots = constant(KNOTS)[:, None, None]
    distances = (used[None] * jnp.abs(first[None] - knots)).sum(axis=2)
    odds = stored(shapes.log_weights(distances, rows))
    gain = log_sum(odds)
    slopes = matmul(jnp.exp(odds - gain[None]).T, shapes.slopes)

    def climb(carry: Any) -> Any:
        pull, rate = stored(influence(slopes, residuals(carry[0])))
        curvature = (share * rate).sum(axis=1)
        scatter = (share * pull**2).sum(axis=1) - (share * pull).sum(axis=1) ** 2
        step = moments.products(pull) * (spread / curvature / rows)[None]
        # The sandwich variance, as a share of that of least squares, which stands if it is less.
        noise = jnp.where(curvature > 0, jnp.minimum(scatter / curvature**2, 1), 1)
        cross = jnp.where(noise[None] < 1, moments.times(carry[0]) + step, gram)
        moved = stored(solve(cross)) - carry[0]
        # The step's length in standard errors, squared.
        length = rows * (moved * moments.times(moved)).sum(axis=0) / (noise * spread**2)
        return carry[0] + moved, cross, noise, length, carry[4] + 1

    weights, cross, noise, length, _ = jax.lax.while_loop(
        lambda carry: (carry[3].max() > 1) & (carry[4] < _NEWTON_STEPS),
        climb,
        (weights, gram, spread, 2 + spread, jnp.int32(0)),
    )
    # The shape was fitted to these same rows, so it promises more precision than it gives. So
    # does a fit that has not settled.
    noise = jnp.minimum(noise * (1 + 3.5 / jnp.sqrt(rows)) * jnp.maximum(length, 1), 1)
    noise *= unbiased(spread**2, parents.sum(axis=0), rows)

    def explained(own: tuple[Array, ...]) -> Float[Array, " source"]:
        shared = moments.seen_by(*own[:2])
        return (matmul(own[2], shared) * shared).sum(axis=0)

    # The variance of each source that the target's other parents leave unexplained.
    spare = 1 - jax.lax.map(explained, (target[0], slots.T, inverse.T)).T
    spare = jnp.where(parents, 1 / in_place(jnp.diagonal(inverse).T), spare)
    spare = jnp.maximum(spare, rounding())
    effect = jnp.where(parents, weights, (cross - moments.times(weights)) / spare) / spread[None]
    error = jnp.sqrt(noise[None] / (rows[None] * spare)) / spread[None]
    return Refit(parents, weights, cross, noise, spread, gain, effect, error)


def unbiased(variance: Array, parents: Array, rows: Array) -> Array:
    """Correct a residual variance for the weights and the mean that were fitted."""
    return variance * rows / jnp.maximum(rows - parents - 1, 1)


def _inverse(
    matrices: Float[Array, "slot slot target"], held: Bool[Array, "slot target"]
) -> Float[Array, "slot slot target"]:
    """Invert the held rows and columns of each matrix, and zero the rest."""
    index, both = turns(len(held)), held[:, None] & held[None]

    def sweep(swept: Array, k: Int[Array, ""]) -> tuple[Array, None]:
        here = index == k
        column = stored(jnp.where(here[:, None], -1, swept[k]))
        share = stored(column / jnp.maximum(swept[k, k], rounding())[None])
        rest = jnp.where((here[:, None] | here[None])[..., None], 0, swept)
        return rest - column[:, None] * share[None], None

    return jnp.where(both, -jax.lax.scan(sweep, jnp.where(both, matrices, 0), index)[0], 0)
