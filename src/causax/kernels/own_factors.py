"""A jump between a variable's noise and a factor that loads on that variable alone.

The two explain the same variance, and only the factor's shape tells them apart. Moves that keep
the factor's values cross from one to the other in thousands of sweeps; this one integrates the
values out, which a mixture of Gaussians allows.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data, metropolis
from causax.kernels.factor import FactorModel, FactorState, residuals
from causax.kernels.mixture import draw_tilted, mixture_log_density
from causax.kernels.noise import Mixture

PerPair = Float[Array, " pair"]


def trade_noise_for_factors(
    key: PRNGKeyArray, model: FactorModel, state: FactorState, data: Data
) -> FactorState:
    """Pair factors with variables, and redivide the variance where a factor has no other loading.

    The proposed loading is zero or, equally often, uniform over those that the variance allows.
    """
    turn_key, move_key, factor_key = jax.random.split(key, 3)
    matrix = state.loadings
    count, size = matrix.weights.shape
    pairs = min(count, size)
    j = jnp.arange(pairs)
    i = (j + (draws.uniform(turn_key) * size).astype(j.dtype)) % size
    alone = matrix.included[j].sum(axis=1) == matrix.included[j, i]
    current = matrix.weights[j, i], state.noise_variance[i]
    unique = residuals(state, data)[i] + current[0][:, None] * state.factors[:pairs]
    mixture = Mixture(*(part[:, :pairs] for part in state.shapes))
    variance = model.family.variance(mixture)
    largest = jnp.sqrt(current[0] ** 2 + current[1] / variance)
    odds = model.prior.log_odds(matrix, jnp.ones_like(matrix.included))[j, i]
    slab = matrix.slab_variance[j, i]

    def log_weight(loading: PerPair, psi: PerPair) -> PerPair:
        """The posterior density over the proposal's."""
        spread = loading[None] ** 2 / mixture.precision + psi[None]
        blurred = Mixture(mixture.weight, loading[None] * mixture.mean, 1 / spread)
        fit = jnp.where(data.mask, mixture_log_density(blurred, unique), 0).sum(axis=1)
        included = odds - loading**2 / (2 * slab) + jnp.log(2 * largest**2 / (math.pi * slab)) / 2
        noise = -(model.noise_shape + 1) * jnp.log(psi) - state.noise_rates[i] / psi
        return fit + noise + jnp.where(loading != 0, included, 0)

    empty, share, coin, _ = draws.uniforms(move_key, (pairs,))
    loading = jnp.where(empty < 0.5, 0, (2 * share - 1) * largest)
    proposal = loading, variance * (largest**2 - loading**2)
    log_ratio = jnp.where(alone, log_weight(*proposal) - log_weight(*current), -jnp.inf)
    (loading, psi), accepted = metropolis(coin, log_ratio, proposal, current)
    centre = unique / jnp.where(loading != 0, loading, 1)[:, None]
    drawn, _ = draw_tilted(factor_key, mixture, (loading**2 / psi)[:, None], centre)
    drawn = jnp.where(accepted[:, None] & data.mask, drawn, state.factors[:pairs])
    weights = matrix.weights.at[j, i].set(loading)
    return state._replace(
        loadings=matrix._replace(weights=weights, included=weights != 0),
        factors=state.factors.at[:pairs].set(drawn),
        noise_variance=state.noise_variance.at[i].set(psi),
    )
