"""The Gibbs sweep of a linear non-Gaussian DAG, for one ordering of its variables.

    x_i = sum_j weights[j, i] x_j + scale_i z_i,    over the variables j that are ranked before i

with z_i from a noise family and a spike-and-slab prior on the weights.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data, Rules
from causax.kernels.linalg import matmul, ridge, weighted_grams
from causax.kernels.mixture import Adaptive
from causax.kernels.noise import Cells, NoiseFamily
from causax.kernels.spike_slab import (
    Regressions,
    SparseMatrix,
    SpikeSlab,
    draw_hyperparameters,
    draw_weights,
    draw_weights_collapsed,
)


class DagState(NamedTuple):
    """`rank` is each variable's place in the ordering. It and `spread` stay as they start."""

    edges: SparseMatrix
    noise: Any
    scale: Float[Array, " variable"]
    rank: Int[Array, " variable"]
    spread: Float[Array, " variable"]

    @property
    def free(self) -> Bool[Array, "source target"]:
        """The edges that the ordering allows."""
        return self.rank[:, None] < self.rank[None]


class DagGibbs(eqx.Module):
    """One sweep over the noise, the edges and their prior.

    Parameters
    ----------
    collapsed
        Draw each edge with its target's other weights integrated out, which mixes better when
        parents are correlated. The published sweep holds them fixed.
    scaled
        Learn each variable's `scale`, under a half-normal prior as wide as its least-squares
        residuals (`spread`). One noise prior then suits nearly deterministic relations too. In the
        published model `scale` is 1.
    rules
        Edges that are required or forbidden. The ordering must allow those that are required.
    """

    noise: NoiseFamily = eqx.field(default_factory=Adaptive)
    prior: SpikeSlab = eqx.field(default_factory=SpikeSlab)
    collapsed: bool = eqx.field(default=True, static=True)
    scaled: bool = eqx.field(default=True, static=True)
    rules: Rules | None = None

    def __check_init__(self) -> None:
        if self.scaled and getattr(self.noise, "shared", False):
            raise ValueError("scaled=True needs a noise family with parameters for each variable")

    def init(
        self, key: PRNGKeyArray, data: Data, rank: Int[Array, " variable"] | None = None
    ) -> DagState:
        """Start from least squares on all predecessors. The default ordering is the columns'."""
        rank = jnp.arange(len(data.values)) if rank is None else rank
        weights, spread = least_squares(data, rank)
        edges = self.prior.init(weights, rank[:, None] < rank[None])
        if self.collapsed:
            # The first sweep tests each edge against a random half of the rest, so chains differ.
            half = draws.uniform(key, weights.shape) < 0.5
            edges = edges._replace(included=edges.included & half)
        scale = spread if self.scaled else jnp.ones_like(spread)
        state = DagState(edges, None, scale, rank, spread)
        return state._replace(noise=self.noise.init(dag_errors(state, data), data.mask))

    def step(self, key: PRNGKeyArray, state: DagState, data: Data) -> tuple[DagState, None]:
        noise_key, edge_key, prior_key, scale_key = jax.random.split(key, 4)
        noise, cells = self.noise.step(noise_key, state.noise, dag_errors(state, data), data.mask)
        problem = edge_regressions(self.prior, state, cells, data)
        free = state.free
        if self.rules is not None:
            problem = problem._replace(log_odds=self.rules.log_odds(problem.log_odds))
            free &= self.rules.open
        if self.collapsed:
            weights, included = draw_weights_collapsed(edge_key, problem, state.edges.included)
        else:
            weights, included = draw_weights(edge_key, problem, state.edges.weights)
        edges = state.edges._replace(weights=weights, included=included)
        edges = draw_hyperparameters(prior_key, self.prior, edges, free)
        state = state._replace(edges=edges, noise=noise)
        return draw_error_scales(scale_key, self.noise, state) if self.scaled else state, None

    def log_density(self, state: DagState, data: Data) -> Float[Array, " row"]:
        """Return each row's exact log density."""
        cells = self.noise.log_density(state.noise, dag_errors(state, data))
        return jnp.where(data.mask, cells - jnp.log(state.scale)[:, None], 0).sum(axis=0)


class GaussianFit(NamedTuple):
    """Each variable's best Gaussian noise, and the log likelihood that its family gains."""

    rows: Int[Array, "#variable"]
    variance: Float[Array, " variable"]
    gain: Float[Array, " variable"]


def gaussian_fit(family: NoiseFamily, state: DagState, data: Data) -> GaussianFit:
    """Measure how far from Gaussian the errors are."""
    errors, count = dag_errors(state, data), data.mask.sum(axis=1)
    fit = jnp.where(data.mask, family.log_density(state.noise, errors), 0).sum(axis=1)
    variance = jnp.where(data.mask, errors**2, 0).sum(axis=1) / count
    return GaussianFit(count, variance, fit + count / 2 * (jnp.log(2 * jnp.pi * variance) + 1))


def dag_errors(state: DagState, data: Data) -> Float[Array, "variable row"]:
    """Return what the edges leave unexplained, in units of `state.scale`."""
    unmixing = (jnp.eye(len(state.scale)) - state.edges.weights.T) / state.scale[:, None]
    return matmul(unmixing, data.values)


def edge_regressions(prior: SpikeSlab, state: DagState, cells: Cells, data: Data) -> Regressions:
    """Return each variable's weighted regression on the others, given its cells' Gaussians."""
    weight = jnp.where(data.mask, cells.precision / state.scale[:, None] ** 2, 0)
    grams = weighted_grams(data.values, weight)
    linear = jnp.diagonal(grams, axis1=1, axis2=2)
    if cells.mean.size > 1:  # The symmetric families have one zero for every cell's mean.
        linear = linear - matmul(data.values, (weight * cells.mean * state.scale[:, None]).T)
    log_odds = prior.log_odds(state.edges, state.free)
    return Regressions(grams, linear, state.edges.slab_variance, log_odds)


def draw_error_scales(key: PRNGKeyArray, family: NoiseFamily, state: DagState) -> DagState:
    """Multiply each scale by c and shrink its noise by c, which keeps the likelihood."""
    shape, rate = family.shrink_prior(state.noise)
    by = jnp.sqrt(draws.gamma(key, shape + 0.5, rate + (state.scale / state.spread) ** 2 / 2))
    return state._replace(noise=family.shrink(state.noise, by), scale=state.scale * by)


def least_squares(
    data: Data, rank: Int[Array, " variable"]
) -> tuple[Float[Array, "source target"], Float[Array, " variable"]]:
    """Regress each variable on all that precede it; return the weights and residual spreads."""
    size, count = len(rank), data.rows.sum()
    ordered = data.values[jnp.argsort(rank)]
    gram = weighted_grams(ordered, data.rows / count)[..., 0]
    root = jnp.linalg.cholesky(gram + ridge(size, count) * jnp.eye(size))
    spread = jnp.diagonal(root)
    unmixing = spread[:, None] * solve_triangular(root, jnp.eye(size), lower=True)
    return -unmixing.T[rank][:, rank] + jnp.eye(size), spread[rank]
