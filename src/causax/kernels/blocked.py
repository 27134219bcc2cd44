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
from jaxtyping import Array, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data, Scalar, metropolis
from causax.kernels.factor import (
    FactorModel,
    FactorState,
    draw_factors,
    draw_noise_variance,
    draw_scales,
    impute,
    residuals,
)
from causax.kernels.linalg import matmul
from causax.kernels.mixture import Adaptive
from causax.kernels.noise import Cells, NoiseFamily
from causax.kernels.spike_slab import (
    Regressions,
    SpikeSlab,
    draw_hyperparameters,
    draw_weights_collapsed,
)


class BlockedInfo(NamedTuple):
    """The share of the sweep's noise stretches that were accepted."""

    acceptance: Float[Array, ""]


class BlockedFactorGibbs(FactorModel):
    """A sweep of joint moves, with a slab that does not depend on the noise.

    The default noise prior is flat in the noise's standard deviation, above a soft floor.
    """

    factors: int | None = eqx.field(default=None, static=True)
    family: NoiseFamily = eqx.field(default_factory=Adaptive)
    prior: SpikeSlab = eqx.field(default_factory=SpikeSlab)
    noise_shape: Scalar = -0.5
    noise_rate: Scalar = 1e-3

    def step(
        self, key: PRNGKeyArray, state: FactorState, data: Data
    ) -> tuple[FactorState, BlockedInfo]:
        keys = jax.random.split(key, 8)
        data = impute(keys[0], state, data)
        shapes, cells = self.family.step(keys[1], state.shapes, state.factors, data.mask)
        state = state._replace(shapes=shapes)
        state = draw_factors(keys[2], state, cells, data, whitening(state, cells, data))
        state = draw_sheared_loadings(keys[3], self.prior, state, cells, data)
        state, info = stretch_noise(keys[4], self, state, cells, data)
        state = draw_noise_variance(keys[5], self, state, data)
        free = jnp.ones_like(state.loadings.included)
        loadings = draw_hyperparameters(keys[6], self.prior, state.loadings, free)
        return draw_scales(keys[7], self.family, state._replace(loadings=loadings)), info


def whitening(state: FactorState, cells: Cells, data: Data) -> Float[Array, "direction factor"]:
    """Return directions in which a typical row's factors are uncorrelated, given the rest."""
    weights = state.loadings.weights
    typical = data.mask.sum() / jnp.where(data.mask, 1 / cells.precision, 0).sum(axis=1)
    precision = matmul(weights / state.noise_variance[None], weights.T)
    # The inflated diagonal keeps rounding from making the matrix indefinite.
    diagonal = typical + 100 * jnp.finfo(weights.dtype).eps * jnp.diagonal(precision)
    root = jnp.linalg.cholesky(precision + jnp.diag(diagonal))
    return solve_triangular(root, jnp.eye(len(root)), lower=True)


def draw_sheared_loadings(
    key: PRNGKeyArray, prior: SpikeSlab, state: FactorState, cells: Cells, data: Data
) -> FactorState:
    """For each factor j, draw its loadings jointly with a shear z_l += t_l z_j of the others.

    Given the cells' Gaussians, the loadings and t are one linear regression. A shear preserves
    volume, so drawing t from it is an exact Gibbs step.
    """
    count, size = state.loadings.weights.shape
    noise_precision = 1 / state.noise_variance
    odds = prior.log_odds(state.loadings, jnp.ones((count, size), bool))
    slab_variance, was_included = state.loadings.slab_variance, state.loadings.included

    def draw(
        carry: tuple[Array, ...], turn: tuple[Array, Array]
    ) -> tuple[tuple[Array, ...], Array]:
        (weights, factors), (j, key) = carry, turn
        factor, other = factors[j] * data.mask[0], jnp.arange(count) != j
        # The prior of t comes from the other factors' Gaussians.
        stiffness = matmul(cells.precision, factor**2)
        drift = matmul(cells.precision * (cells.mean - factors), factor)
        overlap = matmul(factors, factor)
        fit = matmul(data.values, factor) - matmul(jnp.where(other, overlap, 0), weights)
        design = jnp.concatenate([jnp.eye(size), jnp.where(other[:, None], weights, 0)])
        weighted = design * noise_precision[None]
        problem = Regressions(
            overlap[j] * matmul(weighted, design.T),
            matmul(weighted, fit) + jnp.pad(drift, (size, 0)),
            jnp.concatenate([slab_variance[j], 1 / stiffness]),
            jnp.concatenate([odds[j], jnp.full(count, jnp.inf)]),
        )
        active = jnp.concatenate([was_included[j], jnp.ones(count, bool)])
        drawn, included = draw_weights_collapsed(
            key, Regressions(*(part[..., None] for part in problem)), active[:, None], size
        )
        shear = jnp.where(other, drawn[size:, 0], 0)
        carry = weights.at[j].set(drawn[:size, 0]), factors + shear[:, None] * factor[None]
        return carry, included[:size, 0]

    (weights, factors), included = jax.lax.scan(
        draw,
        (state.loadings.weights, state.factors),
        (jnp.arange(count), jax.random.split(key, count)),
    )
    loadings = state.loadings._replace(weights=weights, included=included)
    return state._replace(loadings=loadings, factors=factors)


def stretch_noise(
    key: PRNGKeyArray, model: FactorModel, state: FactorState, cells: Cells, data: Data
) -> tuple[FactorState, BlockedInfo]:
    """For each variable, multiply its residuals by c and psi by c^2, and let the factors make up.

    All but psi's prior is Gaussian in c. That Gaussian is the proposal, and the prior accepts it.
    """
    weights = state.loadings.weights
    size = weights.shape[1]
    gauss, coin, _ = draws.normal_and_uniforms(key, (size,))

    def stretch(state: FactorState, i: Int[Array, ""]) -> tuple[FactorState, Array]:
        errors, psi = residuals(state, data), state.noise_variance
        # The cheapest way for the factors to move variable i by one, whatever psi_i is.
        directions = whitening(state._replace(noise_variance=psi.at[i].set(1)), cells, data)
        direction = matmul(matmul(directions, weights[:, i]), directions)
        direction = direction / matmul(direction, weights[:, i])
        spill = jnp.where(jnp.arange(size) == i, 0, matmul(direction, weights))
        own = errors[i]
        curvature = (spill**2 / psi).sum() + matmul(direction**2, cells.precision)
        slope = matmul(direction, cells.precision * (state.factors - cells.mean))
        slope = slope - matmul(spill / psi, errors)
        precision = matmul(curvature, own**2)
        change = matmul(slope, own) / precision + gauss[i] * jax.lax.rsqrt(precision)
        ratio = (1 + change) ** 2
        log_ratio = -(model.noise_shape + 0.5) * jnp.log(ratio)
        log_ratio = log_ratio - model.noise_rate / psi[i] * (1 / ratio - 1)
        proposal = state._replace(
            factors=state.factors - change * direction[:, None] * own[None],
            noise_variance=psi.at[i].multiply(ratio),
        )
        return metropolis(coin[i], log_ratio, proposal, state)

    state, accepted = jax.lax.scan(stretch, state, jnp.arange(size))
    return state, BlockedInfo(accepted.astype(float).mean())
