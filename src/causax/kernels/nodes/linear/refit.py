"""Regressions that use the noise's shape, and so see weaker edges than least squares does.

That takes noise which is independent of the parents. Where it is not, only least squares gives the
change in the target's mean, and its variance is the sandwich estimate.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.base import Scalar
from causax.kernels.limits import GAUSSIAN_BELOW
from causax.kernels.linalg import held_inverse, matmul, rounding
from causax.kernels.nodes.base import likeliest_sources
from causax.kernels.nodes.linear.residuals import Residuals
from causax.kernels.nodes.linear.sandwich import sandwich
from causax.kernels.nodes.moments import Moments, Square
from causax.kernels.order.shapes import KNOTS, Shapes, influence
from causax.kernels.xla import barrier, constant, log_sum

# Most fits settle in two steps. One that has not by now is trusted no more than least squares.
_NEWTON_STEPS = 12
# The variance grows by this over the root of the rows, which made simulated intervals cover.
_SHAPE_ALLOWANCE = 3.5
# The two fits of a weight differ by more than chance at this many standard errors (Hausman 1978).
_DISAGREEMENT = 3.5
# A source is taken to act on a target beyond this many standard errors.
_ACTING = 3

Slots = Int[Array, "slot target"]


class Refit(NamedTuple):
    """Each variable's likelihood near one parent set, in the form of a Gaussian regression's.

    Its log is `N (w . cross - w' gram w / 2) / noise` at weights w.

    Attributes
    ----------
    weights
        The fit that uses the shape, even for a `plain` target, since wrong cells move it less.
    gain
        The log Bayes factor of the noise's shape against the Gaussian.
    effect, error
        Each source's weight and its standard error, with the target's other parents in the
        regression. They are in units of `spread`, the residual's standard deviation.
    sandwich
        What uneven noise multiplies each weight's variance by; 1 unless the target is `plain`,
        which means fitted by least squares. Only a table with ties or sites has one.
    """

    parents: Bool[Array, "source target"]
    weights: Square
    cross: Square
    noise: Float[Array, " target"]
    spread: Float[Array, " target"]
    gain: Float[Array, " target"]
    effect: Square
    error: Square
    plain: Bool[Array, " target"] | None = None
    sandwich: Square | None = None

    def tempered(self, misfit: Scalar) -> "Refit":
        """Count the data as `misfit` times fewer rows. A sandwich variance holds as it is."""
        wide = self._replace(noise=self.noise * misfit, error=self.error * misfit**0.5)
        if self.sandwich is None or self.plain is None:
            return wide
        return wide._replace(sandwich=self.sandwich / jnp.where(self.plain, misfit, 1)[None])


class _Climb(NamedTuple):
    """Fisher scoring so far. `length` is the last step's, in squared standard errors."""

    weights: Square
    cross: Square
    noise: Float[Array, " target"]
    length: Float[Array, " target"]
    steps: Int[Array, ""]


def refit(
    width: int, shapes: Shapes, moments: Moments, parents: Bool[Array, "source target"]
) -> Refit:
    """Fit each variable to its parents, at most `width` of them, by Fisher scoring."""
    gram, rows = moments.cross, moments.counts
    slots, target = likeliest_sources(parents.astype(float), width), jnp.arange(len(gram))[None]
    among = moments.seen_by(target, slots[:, None], slots[None])
    inverse = held_inverse(among, parents[slots, target])

    def in_place(local: Float[Array, "slot target"]) -> Square:
        return jnp.zeros_like(gram).at[slots, target].set(local)

    def solve(cross: Square) -> Square:
        return in_place((inverse * cross[slots, target][:, None]).sum(axis=0))

    def squared_length(moved: Square) -> Float[Array, " target"]:
        """Measure a change of weights in the standard errors of least squares."""
        return rows * (moved * moments.times(moved)).sum(axis=0) / spread**2

    least = solve(gram)
    spread = jnp.sqrt(jnp.maximum(1 - (least * gram).sum(axis=0), rounding()))

    def unmixing(weights: Square) -> Square:
        return (jnp.eye(len(gram)) - weights) / spread[None]

    slopes, gain, plain = _noise(shapes, moments, unmixing(least))
    smooth: Any = True
    if (ties := moments.ties) is not None:
        # A treatment may stretch its outcome or move only some rows, and a shape would miss that.
        omitted = jnp.abs(gram - moments.times(least)) * (jnp.sqrt(rows) / spread)[None] > _ACTING
        treated = ((parents | omitted) & ties.few[:, None]).any(axis=0)
        plain, smooth = plain | ties.tied | treated, ~ties.discrete

    def climb(at: _Climb) -> _Climb:
        curvature, scatter, gradient = _pull(moments, slopes, unmixing(at.weights))
        step = gradient * (spread / curvature)[None]
        # The sandwich variance, as a share of that of least squares, which stands if it is less.
        noise = jnp.where((curvature > 0) & smooth, jnp.minimum(scatter / curvature**2, 1), 1)
        cross = jnp.where(noise[None] < 1, moments.times(at.weights) + step, gram)
        moved = barrier(solve(cross)) - at.weights
        return _Climb(at.weights + moved, cross, noise, squared_length(moved) / noise, at.steps + 1)

    robust, cross, noise, length, _ = jax.lax.while_loop(
        lambda at: (at.length.max() > 1) & (at.steps < _NEWTON_STEPS),
        climb,
        _Climb(least, gram, spread, 2 + spread, jnp.int32(0)),
    )
    count = parents.sum(axis=0)
    apart = jnp.sqrt(squared_length(robust - least)) > jnp.sqrt(count) + _DISAGREEMENT - 1
    # Wrong cells part the two fits too, so the shape still judges the sources that are left out.
    cross = jnp.where(plain[None], gram, cross + apart[None] * moments.times(least - robust))
    plain |= apart
    weights = jnp.where(plain[None], least, robust)
    # The shape was fitted to these same rows, so it promises more precision than it gives. So
    # does a fit that has not settled.
    noise = jnp.minimum(noise * (1 + _SHAPE_ALLOWANCE / jnp.sqrt(rows)) * jnp.maximum(length, 1), 1)
    noise = jnp.where(plain, 1, noise) * unbiased(spread**2, count, rows)

    def explained(equation: tuple[Array, ...]) -> Float[Array, " source"]:
        target, sources, inverse = equation
        shared = moments.seen_by(target, sources)
        return (matmul(inverse, shared) * shared).sum(axis=0)

    # The variance of each source that the target's other parents leave unexplained.
    spare = 1 - jax.lax.map(explained, (target[0], slots.T, inverse.T)).T
    spare = jnp.where(parents, 1 / in_place(jnp.diagonal(inverse).T), spare)
    spare = jnp.maximum(spare, rounding())
    effect = jnp.where(parents, weights, (cross - moments.times(weights)) / spare) / spread[None]
    error = jnp.sqrt(noise[None] / (rows[None] * spare)) / spread[None]
    fitted = Refit(parents, robust, cross, noise, spread, gain, effect, error, plain)
    if moments.ties is None and moments.sites is None:
        return fitted

    def parent_in(slot: Int[Array, ""]) -> tuple[Array, Square]:
        return slots[slot], in_place(inverse[slot])

    uneven = sandwich(moments, unmixing(least), parents, parent_in)
    return fitted._replace(sandwich=jnp.where(plain[None], uneven, 1))


def _noise(
    shapes: Shapes, moments: Moments, unmixing: Square
) -> tuple[Float[Array, "target piece"], Float[Array, " target"], Bool[Array, " target"]]:
    """Return each noise's mean shape and its gain, and the targets whose noise differs by site."""
    size, scale = len(unmixing), None
    plain = jnp.zeros(size, bool)
    if moments.sites is not None:
        scale, uneven = Residuals(moments, unmixing, jnp.arange(size)).site_scales()
        plain = uneven > GAUSSIAN_BELOW

    def distances(part: Moments) -> Float[Array, "knot target"]:
        cells, knots = part.residuals(unmixing), constant(KNOTS)[:, None, None]
        if scale is not None and part.sites is not None:
            cells /= scale[part.sites.label].T
        return (part.target_rows[None] * jnp.abs(barrier(cells)[None] - knots)).sum(axis=2)

    odds = barrier(shapes.log_weights(moments.summed(distances), moments.counts))
    gain = log_sum(odds)
    slopes = matmul(jnp.exp(odds - gain[None]).T, shapes.slopes)
    return slopes, gain, plain


def _pull(
    moments: Moments, slopes: Float[Array, "target piece"], unmixing: Square
) -> tuple[Float[Array, " target"], Float[Array, " target"], Square]:
    """Return the influence's mean slope, its variance, and its mean product with each source."""

    def means(part: Moments) -> tuple[Array, ...]:
        pull, rate = barrier(influence(slopes, part.residuals(unmixing)))
        share = part.target_rows / moments.counts[:, None]
        powers = ((share * term).sum(axis=1) for term in (rate, pull, pull**2))
        return *powers, part.products(pull) / moments.counts[None]

    curvature, mean, square, gradient = moments.summed(means)
    return curvature, square - mean**2, gradient


def unbiased(variance: Array, parents: Array, rows: Array) -> Array:
    """Correct a residual variance for the weights and the mean that were fitted."""
    return variance * rows / jnp.maximum(rows - parents - 1, 1)
