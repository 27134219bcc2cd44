"""The default factor sweep, whose moves follow the ridges of the posterior.

When the noise is small, the loadings pin the factors and the factors pin the loadings and the
noise, so drawing each given the others goes nowhere. Here the factors move along with whatever
is being drawn, so that the fit to the data hardly changes.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data, Scalar, metropolis
from causax.kernels.factor import (
    NOISE_SHARE,
    FactorModel,
    FactorState,
    draw_factors,
    draw_noise_variance,
    draw_scales,
    impute,
    residuals,
)
from causax.kernels.ica import varimax
from causax.kernels.linalg import matmul
from causax.kernels.mixture import Adaptive
from causax.kernels.noise import Cells, NoiseFamily
from causax.kernels.own_factors import trade_noise_for_factors
from causax.kernels.shear import draw_sheared_loadings
from causax.kernels.spectrum import principal_factors
from causax.kernels.spike_slab import SpikeSlab
from causax.kernels.xla import barrier, turns

# A diagonal that is inflated by this many rounding errors keeps its matrix positive definite.
_ROUNDINGS = 100
# A start leaves out loadings that are only rounding.
_LEAST_LOADING = 1e-3


class BlockedInfo(NamedTuple):
    """The share of each Metropolis-Hastings move's proposals that were accepted."""

    noise_stretch: Float[Array, ""] | None
    noise_level: Float[Array, ""]


class BlockedFactorGibbs(FactorModel):
    """A sweep of joint moves, with a slab that does not depend on the noise.

    The rate of psi's prior is learned, with 1 / rate ~ Gamma(d level_shape, level_floor) for d
    variables. Flexible factors can mimic a little noise, so this keeps the noise slight unless the
    data show some. The slab has heavy tails and a narrow core, which lets weak loadings come and
    go. `window` is the most loadings of one factor that are drawn as one block, and
    `partners` the most factors that move with them.

    A `wide` sweep is for far more variables than factors, where the noise is plain to see. It
    starts from principal factors and does without the moves of the noise, so that its cost is
    linear in the variables.
    """

    factors: int | None = eqx.field(default=None, static=True)
    family: NoiseFamily = eqx.field(default_factory=Adaptive)
    prior: SpikeSlab = eqx.field(default_factory=lambda: SpikeSlab(slab_shape=0.75, slab_rate=0.04))
    noise_shape: Scalar = 3.0
    level_shape: Scalar = 0.5
    level_floor: Scalar = 1e-3
    window: int = eqx.field(default=16, static=True)
    partners: int = eqx.field(default=16, static=True)
    wide: bool = eqx.field(default=False, static=True)

    def init(self, key: PRNGKeyArray, data: Data, noise_share: Scalar = NOISE_SHARE) -> FactorState:
        """Start from independent components or, if `wide`, from varimax's sparse loadings."""
        if not self.wide:
            return super().init(key, data, noise_share)
        count = self.factors or len(data.values)
        fit = principal_factors(key, data, count, faint=True)
        used = jnp.arange(len(fit.loadings)) < fit.count
        turn = jnp.where(used[:, None] & used[None], varimax(fit.loadings), jnp.diag(~used))
        spare = (0, count - len(turn)), (0, 0)
        weights, factors = (jnp.pad(matmul(turn, part), spare) for part in fit[:2])
        weights = jnp.where(jnp.abs(weights) > _LEAST_LOADING, weights, 0)
        return self._state(weights, factors * data.rows, fit.noise_variance, data)

    def step(
        self,
        key: PRNGKeyArray,
        state: FactorState,
        data: Data,
        own_rates: Float[Array, " variable"] | None = None,
    ) -> tuple[FactorState, BlockedInfo]:
        """Take a sweep. A variable with a positive one of `own_rates` does not share psi's rate."""
        keys, rate = jax.random.split(key, 10), state.noise_rate
        sharing = True if own_rates is None else own_rates == 0
        if own_rates is not None:
            state = state._replace(noise_rate=jnp.where(sharing, rate, own_rates))
        data = impute(keys[0], state, data)
        shapes, cells = self.family.step(keys[1], state.shapes, state.factors, data.mask)
        state = state._replace(shapes=shapes)
        state = draw_factors(keys[2], state, cells, data, whitening(state, cells, data))
        blocks = self.window, self.partners
        state = draw_sheared_loadings(keys[3], self.prior, state, cells, data, *blocks)
        stretched = None
        if not self.wide:
            state, stretched = stretch_noise(keys[4], self, state, cells, data)
        if not self.wide and isinstance(self.family, Adaptive):
            state = trade_noise_for_factors(keys[5], self, state, data)
        state = draw_noise_variance(keys[6], self, state, data)
        state, levelled = draw_noise_rate(keys[7], self, state._replace(noise_rate=rate), sharing)
        free = jnp.ones_like(state.loadings.included)
        loadings = self.prior.step(keys[8], state.loadings, free)
        state = draw_scales(keys[9], self.family, state._replace(loadings=loadings))
        return state, BlockedInfo(stretched, levelled)


def draw_noise_rate(
    key: PRNGKeyArray,
    model: BlockedFactorGibbs,
    state: FactorState,
    sharing: Bool[ArrayLike, "*variable"] = True,
) -> tuple[FactorState, Float[Array, ""]]:
    """Draw the rate that the noise variances' priors share; also return 1 if it moved."""
    gamma_key, coin_key = jax.random.split(key)
    precisions = jnp.where(sharing, 1 / state.noise_variance, 0)
    size = (precisions > 0).sum(dtype=float)
    rate = draws.gamma(gamma_key, size * model.noise_shape, precisions.sum())
    # The proposal is the likelihood, so the prior accepts it.
    log_ratio = size * model.level_shape * jnp.log(state.noise_rate / rate)
    log_ratio = log_ratio + model.level_floor * (1 / state.noise_rate - 1 / rate)
    rate, accepted = metropolis(draws.uniform(coin_key), log_ratio, rate, state.noise_rate)
    return state._replace(noise_rate=rate), accepted.astype(float)


def whitening(state: FactorState, cells: Cells, data: Data) -> Float[Array, "direction factor"]:
    """Return directions in which a typical row's factors are uncorrelated, given the rest."""
    weights = state.loadings.weights
    typical = data.mask.sum() / jnp.where(data.mask, 1 / cells.precision, 0).sum(axis=1)
    precision = matmul(weights / state.noise_variance[None], weights.T)
    precision = precision if cells.coupling is None else precision + cells.coupling
    diagonal = typical + _ROUNDINGS * jnp.finfo(weights.dtype).eps * jnp.diagonal(precision)
    root = jnp.linalg.cholesky(precision + jnp.diag(diagonal))
    return solve_triangular(root, jnp.eye(len(root)), lower=True)


def stretch_noise(
    key: PRNGKeyArray, model: FactorModel, state: FactorState, cells: Cells, data: Data
) -> tuple[FactorState, Float[Array, ""]]:
    """For each variable, multiply its residuals by c and psi by c^2, and let the factors make up.

    All but psi's prior is Gaussian in c. That Gaussian is the proposal, and the prior accepts it.
    Also returns the share accepted.
    """
    weights = state.loadings.weights
    size = weights.shape[1]
    gauss, coin, _ = draws.normal_and_uniforms(key, (size,))
    # The cheapest way for the factors to move each variable by one. It must not depend on psi.
    level = (rates := state.noise_rates) / model.noise_shape
    root = whitening(state._replace(noise_variance=level), cells, data)
    directions = matmul(matmul(root, weights).T, root)
    reach = (directions * weights.T).sum(axis=1, keepdims=True)
    directions = directions / jnp.where(reach > 0, reach, 1)
    spills = jnp.where(jnp.eye(size, dtype=bool), 0, matmul(directions, weights))
    stiffness = matmul(directions**2, cells.precision)

    def stretch(carry: tuple[Array, ...], i: Int[Array, ""]) -> tuple[tuple[Array, ...], Array]:
        factors, errors, psi = carry
        residual, direction, spill = barrier((errors[i], directions[i], spills[i]))
        slope = matmul(direction, matmul(cells.precision * (factors - cells.mean), residual))
        overlap = matmul(errors, residual)
        slope = slope - matmul(spill / psi, overlap)
        precision = matmul(spill / psi, spill) * overlap[i] + matmul(stiffness[i], residual**2)
        change = slope / precision + gauss[i] * jax.lax.rsqrt(precision)
        ratio = (1 + change) ** 2
        log_ratio = -(model.noise_shape + 0.5) * jnp.log(ratio)
        log_ratio = log_ratio - rates[i] / psi[i] * (1 / ratio - 1)
        change, accepted = metropolis(coin[i], log_ratio, change, 0)
        errors = errors + change * spill.at[i].set(1)[:, None] * residual[None]
        factors = factors - change * direction[:, None] * residual[None]
        return (factors, errors, psi.at[i].multiply((1 + change) ** 2)), accepted

    start: tuple[Array, ...] = state.factors, residuals(state, data), state.noise_variance
    (factors, _, psi), accepted = jax.lax.scan(stretch, start, turns(size))
    return state._replace(factors=factors, noise_variance=psi), accepted.astype(float).mean()
