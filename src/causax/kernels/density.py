"""Estimates of a row's density under one draw of the factor model, with the factors integrated out.

Each returns one log weight for each particle and row. The mean of the weights is unbiased.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from causax.kernels import draws
from causax.kernels.linalg import add_diagonal, eliminate, matmul, weighted_grams
from causax.kernels.mixture import draw_tilted
from causax.kernels.noise import Mixture, NoiseFamily

Values = Float[Array, "variable row"]
Factors = Float[Array, "factor row"]

# Each round widens the stand-ins to the last round's mode; a few rounds reach an outlier.
_LOOK_AHEADS = 3
# A factor with no loadings has a flat likelihood, so it keeps this share of its stand-in.
_LEAST_PRECISION = 1e-2


class _LookAhead(NamedTuple):
    """Each factor's Gaussian likelihood given the earlier ones, and the mode of all together."""

    mode: Factors
    precision: Factors
    linear: Factors
    coupling: Float[Array, "factor factor row"]


class FactorDraw(NamedTuple):
    """The parameters of a factor state that its density depends on."""

    weights: Float[Array, "factor variable"]
    noise_variance: Float[Array, " variable"]
    shapes: Any


def sequential_log_weights(
    key: PRNGKeyArray, family: NoiseFamily, draw: FactorDraw, values: Values, particles: int
) -> Float[Array, "particle row"]:
    """Propose the factors one at a time, each from its family's cover times the likelihood.

    The factors still to come are integrated out under a Gaussian stand-in. The weights are nearly
    constant for factors that the row pins down and for factors that have no loadings.
    """
    weights, psi, shapes = draw
    count, rows = len(weights), values.shape[1]
    cover = family.cover(shapes)
    cover = Mixture(*(jnp.broadcast_to(part, (len(part), count)) for part in cover))
    mean = (cover.weight * cover.mean).sum(axis=0)[:, None]
    variance = jnp.broadcast_to(family.variance(shapes)[:, None], (count, rows))
    gram = matmul(weights / psi[None], weights.T)[..., None]
    evidence = matmul(weights / psi[None], values)
    earlier = jnp.tri(count, k=-1)[..., None]

    def look_ahead(_: int, last: _LookAhead) -> _LookAhead:
        # The stand-in is as wide as the row's factors need, so that it can reach an outlier.
        stand_in = 1 / (variance + (last.mode - mean) ** 2)
        active = jnp.ones((count, 1), bool)
        system, linear = eliminate(
            add_diagonal(gram, stand_in), evidence + stand_in * mean, active, stand_in
        )
        total, coupling = jnp.maximum(jnp.diagonal(system).T, stand_in), system * earlier

        def substitute(j: Int[Array, ""], mode: Factors) -> Factors:
            return mode.at[j].set((linear[j] - (coupling[j] * mode).sum(axis=0)) / total[j])

        mode = jax.lax.fori_loop(0, count, substitute, jnp.zeros_like(linear))
        precision = jnp.maximum(total - stand_in, _LEAST_PRECISION * stand_in)
        return _LookAhead(mode, precision, linear - stand_in * mean, coupling)

    blank = jnp.zeros((count, rows))
    start = _LookAhead(blank + mean, blank, blank, jnp.zeros((count, count, rows)))
    _, precision, linear, coupling = jax.lax.fori_loop(0, _LOOK_AHEADS, look_ahead, start)

    def particle(keys: Shaped[PRNGKeyArray, " factor"]) -> Float[Array, " row"]:
        def propose(factors: Factors, j: Int[Array, ""]) -> tuple[Factors, Float[Array, " row"]]:
            centre = (linear[j] - (coupling[j] * factors).sum(axis=0)) / precision[j]
            prior = Mixture(*(part[:, j, None] for part in cover))
            drawn, log_proposal = draw_tilted(keys[j], prior, precision[j][None], centre[None])
            return factors.at[j].set(drawn[0]), log_proposal[0]

        factors, log_proposal = jax.lax.scan(propose, blank, jnp.arange(count))
        log_noise = _log_normal(values - matmul(weights.T, factors), psi[:, None])
        return log_noise + (family.log_density(shapes, factors) - log_proposal).sum(axis=0)

    return jax.lax.map(particle, jax.random.split(key, (particles, count)))


def prior_log_weights(
    key: PRNGKeyArray, family: NoiseFamily, draw: FactorDraw, values: Values, particles: int
) -> Float[Array, "particle row"]:
    """Draw Laplace factors' variances from their prior, as published. Outliers defeat it."""
    weights, psi, shapes = draw
    floor = jnp.broadcast_to(psi[:, None], values.shape)

    def particle(key: PRNGKeyArray) -> Float[Array, " row"]:
        coins = draws.uniform(key, (len(weights), values.shape[1]))
        variances = -jnp.log(coins) * family.variance(shapes)[:, None]
        covariance = add_diagonal(weighted_grams(weights.T, variances.T), floor)
        system, reduced = eliminate(covariance, values, jnp.ones((len(psi), 1), bool), floor)
        return _log_normal(reduced, jnp.maximum(jnp.diagonal(system).T, floor))

    return jax.lax.map(particle, jax.random.split(key, particles))


def _log_normal(errors: Values, variances: Float[Array, "variable #row"]) -> Float[Array, " row"]:
    return -(errors**2 / variances + jnp.log(2 * math.pi * variances)).sum(axis=0) / 2
