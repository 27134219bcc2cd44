"""Maximum likelihood by L-BFGS, for a density whose predictors are sums of an equation's terms."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from causax.kernels.batching import select
from causax.kernels.nodes.additive.terms import Regressors

Predictors = Float[Array, "predictor row"]
Own = Float[Array, " own"]
# From the predictors and the density's own parameters to each row's log density.
LogDensity = Callable[[Predictors, Own], Float[Array, " row"]]

# The ascent stops once a step promises fewer nats than this, or after so many trials.
_TOLERANCE, _MOST_TRIALS = 0.05, 40
_MEMORY, _BACKTRACK = 3, 0.3
# Weights have a prior with this standard deviation, which keeps those of a perfect fit finite.
_WEIGHT_PRIOR = 8.0


class Estimate(NamedTuple):
    """Weights on a basis of the terms, and the density's own parameters."""

    weights: Float[Array, "predictor combination"]
    own: Own


class _Ascent(NamedTuple):
    """The best point so far, and the step to try from it, with the gain that it promises."""

    point: Float[Array, " parameter"]
    height: Float[Array, ""]
    memory: Any
    step: Float[Array, " parameter"]
    promise: Float[Array, ""]


def predictors(
    terms: Regressors, whitening: Float[Array, "#predictor combination slot"], estimate: Estimate
) -> Predictors:
    return terms.combined((estimate.weights[..., None] * whitening).sum(axis=1))


def maximise(
    log_density: LogDensity,
    terms: Regressors,
    whitening: Float[Array, "#predictor combination slot"],
    start: Estimate,
) -> tuple[Float[Array, ""], Estimate]:
    """Return the greatest log likelihood, and where it is. On a whitened basis, few steps do."""
    optimiser, count = optax.scale_by_lbfgs(_MEMORY), start.weights.size
    ridge = 1 / (_WEIGHT_PRIOR**2 * terms.rows)

    def unpacked(point: Array) -> Estimate:
        return Estimate(point[:count].reshape(start.weights.shape), point[count:])

    def height_and_slope(point: Array) -> tuple[Array, Array]:
        weights, own = estimate = unpacked(point)
        height, (pull, by_own) = jax.value_and_grad(
            lambda *at: terms.mean(log_density(*at)), argnums=(0, 1)
        )(predictors(terms, whitening, estimate), own)
        by_weights = (whitening * terms.products(pull)[:, None]).sum(axis=2) - ridge * weights
        return height - ridge * (weights**2).sum() / 2, jnp.append(by_weights, by_own)

    def attempt(carry: tuple[Int[Array, ""], _Ascent]) -> tuple[Array, _Ascent]:
        trials, old = carry
        point = old.point + old.step
        height, slope = height_and_slope(point)
        back, memory = optimiser.update(-slope, old.memory, point)
        new = _Ascent(point, height, memory, -back, -(slope * back).sum() / 2)
        shorter = old._replace(step=_BACKTRACK * old.step, promise=_BACKTRACK * old.promise)
        return trials + 1, select(height > old.height, new, shorter)

    def going(carry: tuple[Int[Array, ""], _Ascent]) -> Array:
        return (carry[0] < _MOST_TRIALS) & (terms.rows * carry[1].promise > _TOLERANCE)

    point, lowest = jnp.append(*start), jnp.asarray(-jnp.inf, float)
    first = _Ascent(point, lowest, optimiser.init(point), 0 * point, -lowest)
    _, best = jax.lax.while_loop(going, attempt, (jnp.int32(0), first))
    return terms.rows * best.height, unpacked(best.point)
