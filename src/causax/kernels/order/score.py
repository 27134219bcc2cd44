"""The score of one variable's parent set: an approximation to its log marginal likelihood.

    score(i, S) = -N log s + gain(r / s) - price * |S|

where r is the least-squares residual of i on S, and s is its standard deviation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.base import Data, Scalar
from causax.kernels.linalg import weighted_grams
from causax.kernels.order.shapes import Shapes, knot_distances

# The score of a parent set that cannot be used. It is finite, so that differences stay numbers.
IMPOSSIBLE = -1e30
# This many residuals at a time stay in a core's cache.
_BATCH = 1024


class Moments(NamedTuple):
    """A standardised table with its correlations. Rows that are not `used` are zero."""

    values: Float[Array, "row variable"]
    used: Bool[Array, " row"]
    gram: Float[Array, "variable variable"]
    rows: Float[Array, ""]

    @classmethod
    def of(cls, data: Data) -> "Moments":
        """Summarise the rows that have every cell, and which must be standardised."""
        used = data.mask.all(axis=0)
        values, rows = jnp.where(used[None], data.values, 0), used.sum(dtype=float)
        return cls(values.T, used, weighted_grams(values, used[None] / rows)[..., 0], rows)


class ParentSets(NamedTuple):
    """For each target, the parent sets that it may have, with their scores and residual variances.

    Each target's first set is the empty one, so that every ordering is possible.
    """

    members: Bool[Array, "source set target"]
    scores: Float[Array, "set target"]
    variance: Float[Array, "set target"]

    @property
    def sizes(self) -> Float[Array, "set target"]:
        return self.members.sum(axis=0, dtype=self.scores.dtype)

    def priced(self, price: Scalar, rows: Scalar, misfit: Scalar = 1.0) -> "ParentSets":
        """Charge for each parent, and count the data as `misfit` times fewer rows.

        A model that fits badly distorts the residuals' shapes most, so the gain fades faster.
        """
        gaussian = _gaussian_score(self.variance, self.sizes, rows)
        scores = (gaussian + (self.scores - gaussian) / misfit**0.5) / misfit - price * self.sizes
        return self._replace(scores=jnp.where(self.scores > IMPOSSIBLE, scores, IMPOSSIBLE))


class Orderings(NamedTuple):
    """Draws of each variable's place and parent set, and each ordering's log probability."""

    rank: Int[Array, "*draw variable"]
    chosen: Int[Array, "*draw target"]
    score: Float[Array, "*draw"]


def rounding() -> float:
    """Return the residual variance below which there is only rounding."""
    return 20 * float(jnp.finfo(jnp.result_type(float)).eps)


def score_sets(
    shapes: Shapes,
    moments: Moments,
    members: Bool[Array, "source set target"],
    unmixing: Float[Array, "source set target"],
    variance: Float[Array, "set target"],
) -> ParentSets:
    """Score the regressions whose residuals are `values @ unmixing`, before any price."""
    variance, count = jnp.maximum(variance, rounding()), variance.size
    blocks = -(-count // _BATCH)
    width = -(-count // (16 * blocks)) * 16
    unit = (unmixing * jax.lax.rsqrt(variance)[None]).reshape(-1, count)
    unit = jnp.pad(unit, ((0, 0), (0, blocks * width - count))).reshape(-1, blocks, width)

    def gain(block: Float[Array, "source batch"]) -> Float[Array, " batch"]:
        return shapes.gain(knot_distances(moments.values, moments.used, block), moments.rows)

    gains = jax.lax.map(gain, unit.swapaxes(0, 1)).ravel()[:count].reshape(variance.shape)
    sets = ParentSets(members, gains, variance)
    return sets._replace(scores=gains + _gaussian_score(variance, sets.sizes, moments.rows))


def parent_price(edges: Scalar, variables: int, rows: Scalar) -> Float[Array, ""]:
    """Return the cost of a parent, in a graph that has about this many edges.

    It is BIC's price less the prior log odds of an edge. Sparse graphs tend to have strong edges
    and dense ones weak edges, which adds a slope in the density.
    """
    density = (edges + 1) / (variables * (variables - 1) / 2 + 3)
    return jnp.maximum(jnp.log(rows**0.5 * (1 - density) / density) + 1.5 - 4 * density, 0.5)


def overfit(size: Float[Array, "..."], rows: Scalar) -> Float[Array, "..."]:
    """Return what parents gain by chance when rows are few, beyond what a fixed price covers."""
    return 2 * size * (size + 1) / jnp.maximum(rows - size - 2, 1e-3)


def _gaussian_score(
    variance: Float[Array, "set target"], sizes: Float[Array, "set target"], rows: Scalar
) -> Float[Array, "set target"]:
    return -rows / 2 * jnp.log(variance) - overfit(sizes, rows)
