"""The two-layer spike-and-slab prior, shared by loadings and edge weights.

For the weight w of predictor j in response i,

    w = 0 unless r = 1, and then w ~ N(0, tau),    1 / tau ~ Gamma(slab_shape, slab_rate)
    r ~ Bernoulli(inclusion q),    q ~ Bernoulli(nu_j)
    nu_j ~ Beta(strength mean, strength (1 - mean))

The published prior draws r through one more Beta variable, which integrates out to `inclusion`.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Scalar
from causax.kernels.linalg import add_diagonal, eliminate
from causax.kernels.xla import barrier, turns


class SparseMatrix(NamedTuple):
    """Weights, with the latent variables of their prior."""

    weights: Float[Array, "predictor response"]
    included: Bool[Array, "predictor response"]
    slab_variance: Float[Array, "predictor response"]
    density: Float[Array, " predictor"]


class Regressions(NamedTuple):
    """Gaussian likelihoods, exp(linear . w - w' precision w / 2), and each weight's prior."""

    precision: Float[Array, "predictor predictor #response"]
    linear: Float[Array, "predictor response"]
    slab_variance: Float[Array, "predictor response"]
    log_odds: Float[Array, "predictor response"]


class SpikeSlab(eqx.Module):
    """The prior's hyperparameters. The module's docstring gives the model."""

    slab_shape: Scalar = 2.0
    slab_rate: Scalar = 1.0
    inclusion: Scalar = 0.9
    strength: Scalar = 1.2
    mean: Scalar = 0.2

    def init(
        self,
        weights: Float[Array, "predictor response"],
        included: Bool[Array, "predictor response"],
    ) -> SparseMatrix:
        """Start from given weights, with the latent variables at typical prior values."""
        variance = jnp.full_like(weights, self.slab_rate / self.slab_shape)
        density = jnp.full_like(weights[:, 0], self.mean)
        return SparseMatrix(jnp.where(included, weights, 0), included, variance, density)

    def step(
        self, key: PRNGKeyArray, matrix: SparseMatrix, free: Bool[Array, "predictor response"]
    ) -> SparseMatrix:
        """Draw the prior's latent variables, given the weights."""
        return draw_hyperparameters(key, self, matrix, free)

    def log_odds(
        self, matrix: SparseMatrix, free: Bool[Array, "predictor response"]
    ) -> Float[Array, "predictor response"]:
        """Return the prior log odds that each weight is included; -inf where it is not free."""
        chance = self.inclusion * matrix.density[:, None]
        return jnp.where(free, jnp.log(chance / (1 - chance)), -jnp.inf)


def draw_weights(
    key: PRNGKeyArray, problem: Regressions, weights: Float[Array, "predictor response"]
) -> tuple[Float[Array, "predictor response"], Bool[Array, "predictor response"]]:
    """Draw each weight and its indicator given the other weights, one predictor at a time.

    With s the weight's posterior precision and m its linear term, the indicator's log odds are
    `log_odds - log(tau s) / 2 + m^2 / (2 s)`, and an included weight is N(m / s, 1 / s).
    """
    precision = add_diagonal(problem.precision, 1 / problem.slab_variance)
    # `linear` starts from the later predictors' old weights, and takes in new ones as they come.
    later = jnp.where(jnp.tri(len(weights), dtype=bool)[..., None], 0, precision)
    linear = problem.linear - (later * weights[None]).sum(axis=1)
    return _draw_in_turn(key, problem._replace(precision=precision, linear=linear))


def draw_weights_collapsed(
    key: PRNGKeyArray,
    problem: Regressions,
    included: Bool[Array, "predictor response"],
    starts: int | None = None,
) -> tuple[Float[Array, "predictor response"], Bool[Array, "predictor response"]]:
    """Like `draw_weights`, but with the weights that are still to be drawn integrated out.

    Given its indicators each response's weights are then an exact joint draw, however correlated
    the predictors are. The turn starts at a random predictor, so that none is always last;
    predictors from number `starts` on keep their places at the end.
    """
    start_key, key = jax.random.split(key)
    index, starts = jnp.arange(len(included)), starts or len(included)
    start = (draws.uniform(start_key) * starts).astype(jnp.int32)
    turn, back = (jnp.where(index < starts, (index + by) % starts, index) for by in (start, -start))
    problem = Regressions(problem.precision[:, turn], *problem[1:])
    problem = Regressions(*(part[turn] for part in problem))
    weights, included = draw_weights_in_order(key, problem, included[turn])
    return weights[back], included[back]


def draw_weights_in_order(
    key: PRNGKeyArray, problem: Regressions, included: Bool[Array, "predictor response"]
) -> tuple[Float[Array, "predictor response"], Bool[Array, "predictor response"]]:
    """Do `draw_weights_collapsed`'s turn from the first predictor to the last."""
    floor = 1 / problem.slab_variance
    precision, linear = eliminate(
        add_diagonal(problem.precision, floor), problem.linear, included, floor
    )
    return _draw_in_turn(key, problem._replace(precision=precision, linear=linear))


def _draw_in_turn(
    key: PRNGKeyArray, problem: Regressions
) -> tuple[Float[Array, "predictor response"], Bool[Array, "predictor response"]]:
    """Draw predictor by predictor, from a problem whose precision already holds the slab's."""
    gauss, coin, _ = draws.normal_and_uniforms(key, problem.linear.shape)
    precision = barrier(jnp.maximum(jnp.diagonal(problem.precision).T, 1 / problem.slab_variance))
    # Everything that does not depend on the other weights stays outside the loop.
    threshold = jnp.log(coin / (1 - coin)) - problem.log_odds
    threshold = precision * (2 * threshold + jnp.log(problem.slab_variance * precision))
    threshold, spread, precision = barrier((threshold, gauss * jax.lax.rsqrt(precision), precision))
    earlier = jnp.tri(len(coin), k=-1, dtype=bool)[..., None]
    effects = jnp.where(earlier, problem.precision, 0).swapaxes(0, 1)

    def weight(linear: Float[Array, "predictor response"], j: Int[Array, ""] | slice) -> Array:
        return jnp.where(linear[j] ** 2 > threshold[j], linear[j] / precision[j] + spread[j], 0)

    def draw(linear: Float[Array, "predictor response"], j: Int[Array, ""]) -> tuple[Array, None]:
        return linear - effects[j] * weight(linear, j)[None], None

    weights = weight(jax.lax.scan(draw, problem.linear, turns(len(coin) - 1))[0], slice(None))
    return weights, weights != 0


def draw_hyperparameters(
    key: PRNGKeyArray,
    prior: SpikeSlab,
    matrix: SparseMatrix,
    free: Bool[Array, "predictor response"],
    unit: Float[Array, "1 response"] | float = 1.0,
) -> SparseMatrix:
    """Draw the slab variances and each predictor's density nu, given the weights.

    `unit` multiplies each response's slab variances, for a slab that is tied to the noise.
    """
    layer_key, gamma_key = jax.random.split(key)
    density = matrix.density[:, None]
    hidden = density * (1 - prior.inclusion) / (1 - prior.inclusion * density)
    layer = matrix.included | (draws.uniform(layer_key, free.shape) < hidden)
    on, off = (free & layer).sum(axis=1), (free & ~layer).sum(axis=1)
    slab, on, off = draws.gammas(
        gamma_key,
        prior.slab_shape + matrix.included.astype(float) / 2,
        prior.strength * prior.mean + on.astype(float),
        prior.strength * (1 - prior.mean) + off.astype(float),
    )
    variance = (prior.slab_rate + matrix.weights**2 / (2 * unit)) / slab
    return matrix._replace(slab_variance=variance, density=on / (on + off))
