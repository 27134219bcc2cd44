"""The sparse factor model, its conditionals, and the published sweep through them.

    x = loadings' z + e,    e_i ~ N(0, psi_i),    1 / psi_i ~ Gamma(noise_shape, noise_rate)

with each factor z_j from a noise family and a spike-and-slab prior on the loadings.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data, Scalar
from causax.kernels.correlated import Correlated
from causax.kernels.ica import independent_components
from causax.kernels.linalg import matmul, weighted_grams
from causax.kernels.noise import Cells, Laplace, NoiseFamily
from causax.kernels.spike_slab import (
    Regressions,
    SparseMatrix,
    SpikeSlab,
    draw_hyperparameters,
    draw_weights,
)
from causax.kernels.xla import barrier, turns

# Independent components assume no noise, so a chain that starts from them starts with little.
NOISE_SHARE = 0.05


class FactorState(NamedTuple):
    """`shapes` holds the parameters of the factors' family. Padded rows have zero factors."""

    loadings: SparseMatrix
    factors: Float[Array, "factor row"]
    noise_variance: Float[Array, " variable"]
    shapes: Any
    noise_rate: Float[Array, "*sharing"]

    @property
    def noise_rates(self) -> Float[Array, " variable"]:
        """The rate of each psi's prior. Within a sweep, variables can have their own."""
        return jnp.broadcast_to(self.noise_rate, self.noise_variance.shape)


class FactorModel(eqx.Module):
    """The settings that both factor sweeps share.

    Parameters
    ----------
    factors
        The number of factors; by default, one for each variable.
    family
        The factors' distribution.
    """

    factors: int | None = eqx.field(static=True)
    family: NoiseFamily
    prior: SpikeSlab
    noise_shape: Scalar

    def __check_init__(self) -> None:
        if self.factors is not None and self.factors < 1:
            raise ValueError(f"factors must be at least 1, not {self.factors}")

    def init(self, key: PRNGKeyArray, data: Data, noise_share: Scalar = NOISE_SHARE) -> FactorState:
        """Start from independent components: chains that start at random stick in poor modes.

        The noise starts with `noise_share` of the most variance that it could have.
        """
        size = len(data.values)
        count = self.factors or size
        weights, factors, unique = independent_components(key, data, min(count, size))
        unexplained = 1 - (weights**2).sum(axis=0)
        spare = ((0, count - len(weights)), (0, 0))
        weights, factors = jnp.pad(weights, spare), jnp.pad(factors, spare)
        return self._state(weights, factors, jnp.maximum(unexplained, noise_share * unique), data)

    def _state(
        self,
        weights: Float[Array, "factor variable"],
        factors: Float[Array, "factor row"],
        noise_variance: Float[Array, " variable"],
        data: Data,
    ) -> FactorState:
        shapes = self.family.init(factors, data.rows)
        loadings = self.prior.init(weights, weights != 0)
        rate = self.noise_shape / (1 / noise_variance).mean()
        return FactorState(loadings, factors, noise_variance, shapes, rate)

    def covariance(self, state: FactorState) -> Float[Array, "variable variable"]:
        """Return the covariance that the state implies."""
        loadings = self.unit_loadings(state)
        if isinstance(self.family, Correlated):
            loadings = matmul(self.family.root(state.shapes).T, loadings)
        return matmul(loadings.T, loadings) + jnp.diag(state.noise_variance)

    def unit_loadings(self, state: FactorState) -> Float[Array, "factor variable"]:
        """Return the loadings for factors of unit variance; the model leaves their scale free."""
        return state.loadings.weights * jnp.sqrt(self.family.variance(state.shapes))[:, None]


class FactorGibbs(FactorModel):
    """The published sweep and priors: one variable at a time, and slab variances tied to psi.

    It mixes slowly when psi is small. `BlockedFactorGibbs` does not.
    """

    factors: int | None = eqx.field(default=None, static=True)
    family: NoiseFamily = eqx.field(default_factory=lambda: Laplace(shared=True))
    prior: SpikeSlab = eqx.field(
        default_factory=lambda: SpikeSlab(
            slab_shape=4.0, slab_rate=10.0, strength=1000.0, mean=0.005
        )
    )
    noise_shape: Scalar = 2.0
    noise_rate: Scalar = 0.05

    def init(self, key: PRNGKeyArray, data: Data, noise_share: Scalar = NOISE_SHARE) -> FactorState:
        state = super().init(key, data, noise_share)
        return state._replace(noise_rate=jnp.asarray(self.noise_rate, float))

    def step(self, key: PRNGKeyArray, state: FactorState, data: Data) -> tuple[FactorState, None]:
        keys = jax.random.split(key, 7)
        data = impute(keys[0], state, data)
        shapes, cells = self.family.step(keys[1], state.shapes, state.factors, data.mask)
        state = draw_factors(keys[2], state._replace(shapes=shapes), cells, data)
        state = draw_tied_loadings(keys[3], self.prior, state, data)
        free = jnp.ones_like(state.loadings.included)
        unit = state.noise_variance[None]
        loadings = draw_hyperparameters(keys[4], self.prior, state.loadings, free, unit)
        state = draw_noise_variance(
            keys[5], self, state._replace(loadings=loadings), data, tied=True
        )
        return draw_scales(keys[6], self.family, state, state.noise_variance[None]), None


def residuals(state: FactorState, data: Data) -> Float[Array, "variable row"]:
    """Return what the factors leave unexplained, and zero in masked cells."""
    return jnp.where(data.mask, data.values - matmul(state.loadings.weights.T, state.factors), 0)


def impute(key: PRNGKeyArray, state: FactorState, data: Data) -> Data:
    """Draw the masked cells outside the padding. The other conditionals need whole rows."""
    if len(data.mask) == 1:
        return data
    noise = jnp.sqrt(state.noise_variance)[:, None] * draws.normal(key, data.values.shape)
    drawn = matmul(state.loadings.weights.T, state.factors) + noise
    return Data(jnp.where(data.mask, data.values, drawn), data.rows)


def draw_factors(
    key: PRNGKeyArray,
    state: FactorState,
    cells: Cells,
    data: Data,
    directions: Float[Array, "direction factor"] | None = None,
) -> FactorState:
    """Draw every row's factors along one direction after another, by default the axes.

    Any basis that does not depend on the factors gives an exact Gibbs step.
    """
    weights, count = state.loadings.weights, len(state.factors)

    def along(array: Float[Array, "factor ..."], power: int = 1) -> Float[Array, "direction ..."]:
        return array if directions is None else matmul(directions**power, array)

    pull = along(weights) / state.noise_variance[None]
    shared, coupling = matmul(pull, weights.T), matmul(pull, along(weights).T)
    if cells.coupling is not None:
        shared, coupling = shared + along(cells.coupling), coupling + along(along(cells.coupling).T)
    precision = jnp.diagonal(coupling)[:, None] + along(cells.precision, 2)
    noise = draws.normal(key, precision.shape) * jnp.sqrt(precision)
    # The slopes of the likelihood along each direction, and of the prior along each axis.
    fit = matmul(pull, data.values) - matmul(shared, state.factors) + noise
    slopes = barrier((fit, cells.precision * (cells.mean - state.factors)))
    step_size = barrier(jnp.where(data.mask, 1 / precision, 0))

    def draw(slopes: tuple[Array, Array], j: Int[Array, ""]) -> tuple[tuple[Array, Array], Array]:
        fit, prior = slopes
        own = prior[j] if directions is None else matmul(directions[j], prior)
        step = barrier((fit[j] + own) * step_size[j])
        if directions is not None:
            prior = prior - cells.precision * directions[j][:, None] * step[None]
        return (fit - coupling[j][:, None] * step[None], prior), step

    steps = jax.lax.scan(draw, slopes, turns(count))[1]
    change = steps if directions is None else matmul(directions.T, steps)
    return state._replace(factors=state.factors + change)


def draw_tied_loadings(
    key: PRNGKeyArray, prior: SpikeSlab, state: FactorState, data: Data
) -> FactorState:
    """Draw the loadings one factor at a time, under slab variances of psi times tau."""
    loadings, spread = state.loadings, jnp.sqrt(state.noise_variance)[None]
    # In units of each variable's noise, every variable has the same precision matrix.
    problem = Regressions(
        weighted_grams(state.factors, data.mask),
        matmul(state.factors * data.mask, data.values.T) / spread,
        loadings.slab_variance,
        prior.log_odds(loadings, jnp.ones_like(loadings.included)),
    )
    weights, included = draw_weights(key, problem, loadings.weights / spread)
    return state._replace(loadings=loadings._replace(weights=weights * spread, included=included))


def draw_noise_variance(
    key: PRNGKeyArray, model: FactorModel, state: FactorState, data: Data, tied: bool = False
) -> FactorState:
    """Draw psi given the residuals and, if the slab is `tied` to psi, given the loadings."""
    count, squares = data.mask.sum(axis=1), (residuals(state, data) ** 2).sum(axis=1)
    if tied:
        count = count + state.loadings.included.sum(axis=0)
        squares = squares + (state.loadings.weights**2 / state.loadings.slab_variance).sum(axis=0)
    precision = draws.gamma(key, model.noise_shape + count / 2, state.noise_rate + squares / 2)
    return state._replace(noise_variance=1 / precision)


def draw_scales(
    key: PRNGKeyArray,
    family: NoiseFamily,
    state: FactorState,
    unit: Float[Array, "1 variable"] | float = 1.0,
) -> FactorState:
    """Multiply each factor's loadings by c and divide the factor by c, drawing c exactly.

    The likelihood is flat in c, so the other conditionals cross its range very slowly.
    `unit` multiplies the slab variances. The family's `Cells` are stale afterwards.
    """
    loadings = state.loadings
    shape, rate = family.shrink_prior(state.shapes)
    count = loadings.included.sum(axis=1)
    squares = (loadings.weights**2 / (unit * loadings.slab_variance)).sum(axis=1)
    if len(rate) == 1:
        count, squares = count.sum(keepdims=True), squares.sum(keepdims=True)
    by = jnp.sqrt(draws.gamma(key, shape + count / 2, rate + squares / 2))
    return state._replace(
        loadings=loadings._replace(weights=loadings.weights * by[:, None]),
        factors=state.factors / by[:, None],
        shapes=family.shrink(state.shapes, by),
    )
