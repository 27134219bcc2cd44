"""Refining a DAG into the noise-free factor model that fits best, one pair of sources at a time.

With a source for each variable and no other noise, a row's density is

    |det W| prod_i p_i((W x)_i)

and a DAG is the case W = I - B. Nothing needs integrating out, and a sweep costs a few products of
W with the table. Two runs with one key draw the same shapes for the sources that neither changes,
so those cancel exactly when the runs are compared.
"""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data
from causax.kernels.linalg import matmul
from causax.kernels.mixture import Adaptive
from causax.kernels.noise import NoiseFamily, Values
from causax.kernels.xla import barrier

Pairs = Bool[Array, "source source"]
Square = Float[Array, "source source"]

# Pairs are tested once in this many sweeps, so that the shapes and weights can settle in between.
_TESTED_EVERY = 20
# With independent sources, some pair passes a test once in about e^_MARGIN tables.
_MARGIN = 3.0
# Two Gaussian sources have an information of 1, at which no rotation of them can be told.
_LEAST_INFORMATION = 1.05
# Newton's steps are damped, bounded, and in the end shortened to average over the shapes' draws.
_DAMPING, _LONGEST, _COOLING = 0.7, 0.3, 10


class Start(NamedTuple):
    """A first W, and what may change in it.

    Source i takes in the variables that are its `parents`, and the sources that are `fitted`. Those
    that are `allowed` join the latter if the pair proves dependent.
    """

    unmixing: Float[Array, "source variable"]
    parents: Bool[Array, "source variable"]
    fitted: Pairs
    allowed: Pairs


class UnmixingState(NamedTuple):
    """`unmixing` gives sources of unit variance, which are `scale` times draws from the `shapes`.

    `dependent` marks the pairs that have failed a test of independence.
    """

    unmixing: Float[Array, "source variable"]
    shapes: Any
    scale: Float[Array, " source"]
    parents: Bool[Array, "source variable"]
    fitted: Pairs
    allowed: Pairs
    dependent: Pairs
    sweeps: Int[Array, ""]


class Unmixing(eqx.Module):
    """Draws each source's shape, and in the first `climbing` sweeps takes Newton steps on W.

    After those W is fixed, and the sweep is a Gibbs sampler of the shapes.
    """

    noise: NoiseFamily = eqx.field(default_factory=Adaptive)
    climbing: int = eqx.field(default=200, static=True)

    def init(self, key: PRNGKeyArray, data: Data, start: Start) -> UnmixingState:
        unmixing = _standardised(start.unmixing, data)
        shapes = self.noise.init(matmul(unmixing, data.values), data.mask)
        scale, none = jnp.ones(len(unmixing)), jnp.zeros_like(start.fitted)
        return UnmixingState(unmixing, shapes, scale, *start[1:], none, jnp.int32(0))

    def step(
        self, key: PRNGKeyArray, state: UnmixingState, data: Data
    ) -> tuple[UnmixingState, Values]:
        """Also returns each cell's log density under the new shapes, less log |det W|."""
        shape_key, scale_key = jax.random.split(key)
        sources = matmul(state.unmixing, data.values)
        shapes, _ = self.noise.step(
            shape_key, state.shapes, sources / state.scale[:, None], data.mask
        )
        # As in `DagGibbs`, a half-normal scale lets one prior on shapes suit peaks of any width.
        shape, rate = self.noise.shrink_prior(shapes)
        by = jnp.sqrt(draws.gamma(scale_key, shape + 0.5, rate + state.scale**2 / 2))
        state = state._replace(
            shapes=self.noise.shrink(shapes, by), scale=state.scale * by, sweeps=state.sweeps + 1
        )
        cells = self.log_density(state, sources)
        climbing = state.sweeps <= self.climbing
        return jax.lax.cond(
            climbing, lambda: self._climb(state, sources, data), lambda: state
        ), cells

    def log_density(self, state: UnmixingState, sources: Values) -> Values:
        """Return each cell's log density."""
        scale = state.scale[:, None]
        return self.noise.log_density(state.shapes, sources / scale) - jnp.log(scale)

    def _climb(self, state: UnmixingState, sources: Values, data: Data) -> UnmixingState:
        size, rows = len(sources), data.mask.sum(dtype=float)
        score = -jax.grad(lambda cells: self.log_density(state, cells).sum())(sources)
        score = barrier(jnp.where(data.mask, score, 0))
        slope = jnp.where(jnp.eye(size, dtype=bool), 0, matmul(score, sources.T) / rows)
        information = jnp.maximum((score**2).sum(axis=1) / rows, _LEAST_INFORMATION)

        gain = rows / 2 * slope * newton_step(slope, information, jnp.ones_like(state.fitted))
        failed = gain + gain.T > pair_price(size) + _MARGIN
        tested = (state.sweeps % _TESTED_EVERY == 0) & (4 * state.sweeps <= 3 * self.climbing)
        dependent = state.dependent | (tested & failed)
        fitted = state.fitted | (dependent & state.allowed)

        step = newton_step(slope, information, fitted)
        step = step + _along_parents(slope, information, state)
        step = step / jnp.maximum(jnp.linalg.norm(step, axis=1, keepdims=True) / _LONGEST, 1)
        late = jnp.maximum(state.sweeps - 3 * self.climbing // 4, 0)
        step = step * _DAMPING / (1 + late / _COOLING)
        unmixing = _standardised(state.unmixing - matmul(step, state.unmixing), data)
        return state._replace(unmixing=unmixing, fitted=fitted, dependent=dependent)


def newton_step(slope: Square, information: Float[Array, " source"], free: Pairs) -> Square:
    """Return how much of source j to take from source i, where that is `free`.

    Near independence the Hessian has a block [[information_i, 1], [1, information_j]] for each
    pair, and nothing else.
    """
    both, own, other = (free & free.T).astype(slope.dtype), information[:, None], information[None]
    return jnp.where(free, (other * slope - both * slope.T) / (own * other - both), 0)


def _along_parents(
    slope: Square, information: Float[Array, " source"], state: UnmixingState
) -> Square:
    """Return each source's best step down the slope of its parents' weights, which adds no edge."""
    mixing = jnp.linalg.inv(state.unmixing)
    gradient = jnp.where(state.parents, matmul(slope, mixing.T), 0)
    direction = matmul(gradient, mixing)
    curvature = information * (direction**2).sum(axis=1)
    return direction * ((gradient**2).sum(axis=1) / jnp.where(curvature > 0, curvature, 1))[:, None]


def pair_price(size: int) -> float:
    """Return the nats that it takes to name one pair of so many sources."""
    return math.log(size * (size - 1) / 2)


def _standardised(
    unmixing: Float[Array, "source variable"], data: Data
) -> Float[Array, "source variable"]:
    squares = jnp.where(data.mask, matmul(unmixing, data.values) ** 2, 0)
    return unmixing * jax.lax.rsqrt(squares.sum(axis=1, keepdims=True) / data.mask.sum(dtype=float))
