"""The evidence for a continuous target: warp(y) = sum of curves + spread(parents) * noise."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from causax.kernels.batching import when
from causax.kernels.families import Family
from causax.kernels.linalg import matmul
from causax.kernels.nodes.additive.ascent import Estimate, Own, Predictors, maximise, predictors
from causax.kernels.nodes.additive.terms import Basis, Regressors
from causax.kernels.nodes.sets import overfit
from causax.kernels.order.shapes import KNOTS, Shapes
from causax.kernels.xla import barrier, constant

Column = Float[Array, " row"]

# In the test for a changing spread, a residual counts for at most so many mean distances.
_REACH = 5
# No row's spread is further than this from the typical one, in logarithms.
_MOST_LOG_SPREAD = 4
# float32 cannot resolve a smaller residual.
_LEAST_SPREAD = 1e-3


def continuous_evidence(
    family: Family, shapes: Shapes, terms: Regressors, bounded: Bool[Array, " slot"], y: Column
) -> Float[Array, ""]:
    """Return BIC's log evidence for `y`, up to a constant that is the same for any `y`."""
    price, slots = jnp.log(terms.rows) / 2, terms.slots

    def evidence(errors: Column, size: Float[Array, ""]) -> Float[Array, ""]:
        errors -= terms.mean(errors)
        spread = jnp.maximum(jnp.sqrt(terms.mean(errors**2)), _LEAST_SPREAD)
        distances = terms.mean(jnp.abs(barrier(errors / spread)[None] - constant(KNOTS)[:, None]))
        gain = shapes.gain(terms.rows * distances[:, None], terms.rows)[0]
        fit = jnp.where(family.shaped, gain, 0) - terms.rows * jnp.log(spread)
        return fit - price * size - overfit(size, terms.rows)

    y -= terms.mean(y)
    unit = jnp.sqrt(terms.mean(y**2))
    y = barrier(jnp.where(terms.used, y / unit, 0))
    mean = terms.select(y[None], slots.needed, slots.filled & family.curved, price)
    errors = barrier(y - terms.combined(matmul(mean.weights[0], mean.whitening)[None])[0])
    # A parent is charged for even if the others determine its term.
    size = (mean.chosen | slots.needed).sum(dtype=float)
    even = evidence(errors, size)

    def changing() -> Float[Array, ""]:
        distance = terms.mean(jnp.abs(errors))
        sizes = terms.standardised(jnp.minimum(jnp.abs(errors) / distance, _REACH)[None])
        spread = terms.select(sizes, jnp.zeros_like(bounded), slots.filled & bounded, price)

        def refitted() -> Float[Array, ""]:
            scaled, log_spread = _location_scale(terms, mean, spread, errors / distance)
            fit = evidence(scaled * distance, size + spread.size)
            return jnp.fmax(even, fit - terms.rows * terms.mean(log_spread))

        return when(spread.chosen.any(), refitted, even)

    return when(family.uneven & slots.filled.any(), changing, even) - terms.rows * jnp.log(unit)


def _location_scale(
    terms: Regressors, mean: Basis, spread: Basis, errors: Column
) -> tuple[Column, Column]:
    """Fit the mean again along with the log spread, and return the scaled residuals and the latter.

    The loss is hyperbolic, like a Gaussian's near zero and a Laplace's far out, so that a few
    wild rows cannot pass for a change of spread.
    """
    whitening = jnp.stack([mean.whitening, spread.whitening])

    def scaled(predicted: Predictors, intercepts: Own) -> tuple[Column, Column]:
        shift, log_spread = predicted + intercepts[:, None]
        log_spread = jnp.clip(log_spread, -_MOST_LOG_SPREAD, _MOST_LOG_SPREAD)
        return (errors - shift) * jnp.exp(-log_spread), log_spread

    def log_density(predicted: Predictors, intercepts: Own) -> Column:
        noise, log_spread = scaled(predicted, intercepts)
        return -2 * jnp.sqrt(1 + noise**2 / 2) - log_spread

    start = Estimate(jnp.zeros(whitening.shape[:2]), jnp.zeros(2))
    _, best = maximise(log_density, terms, whitening, start)
    return scaled(predictors(terms, whitening, best), best.own)
