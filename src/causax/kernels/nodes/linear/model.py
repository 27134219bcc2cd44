"""`Linear`: a weighted sum of the parents, plus noise whose shape is learned."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from causax.kernels.base import Rules, Scalar
from causax.kernels.design import Design
from causax.kernels.edge_prior import EdgePrior
from causax.kernels.linalg import matmul
from causax.kernels.nodes.base import Fit, Graphs, NodeModel, Proposals
from causax.kernels.nodes.linear.edges import draw_edges, edge_priors
from causax.kernels.nodes.linear.gains import noise_gains
from causax.kernels.nodes.linear.refit import Refit, refit
from causax.kernels.nodes.linear.subsets import every_parent_set
from causax.kernels.nodes.moments import Moments, Square
from causax.kernels.nodes.sets import Orderings, ParentSets, Tally, gaussian_score
from causax.kernels.nodes.stepwise import select_parents
from causax.kernels.order.shapes import Shapes
from causax.kernels.xla import barrier

# Sparse graphs tend to have strong edges and dense ones weak edges, which cost less to describe.
# This line in the density, and its ceiling, were chosen on simulations.
_STRENGTH_AT_ZERO, _STRENGTH_SLOPE, _MOST_STRENGTH = 3.5, 7, 1.5
# Under the learned prior a parent costs at least this, or a dense graph would become complete.
_LEAST_PENALTY = 0.5
# float32 cannot resolve a residual with a smaller standard deviation.
_FINEST_SPREAD = 0.02


class Equations(NamedTuple):
    """The typical graph's refit, and each edge's prior log odds for the draws."""

    refit: Refit
    log_odds: Square


class Linear(NodeModel):
    """The default node model, which docs/order.md describes.

    Parameters
    ----------
    shapes
        The prior over the noise's shape.
    width
        The most sources that a target can have over all the draws. The cost of the draws grows as
        its cube.
    """

    shapes: Shapes = eqx.field(default_factory=Shapes.named)
    width: int = eqx.field(default=32, static=True)

    def summarise(self, design: Design) -> None:
        return None  # The moments have all that it needs.

    def score(
        self, moments: Moments, proposals: Proposals, needed: Bool[Array, "set target"]
    ) -> ParentSets:
        members, weights, variance = proposals
        assert weights is not None and variance is not None
        sets, unmixing = ParentSets(members, variance, variance), jnp.eye(len(moments.gram))[None]
        gains = noise_gains(self.shapes, moments, unmixing - weights, variance, needed)
        return sets._replace(scores=gains + gaussian_score(variance, sets.sizes, moments.counts))

    def score_all(self, moments: Moments) -> ParentSets:
        return every_parent_set(self.shapes, moments)

    def propose(
        self,
        moments: Moments,
        graph: Bool[Array, "source target"],
        allowed: Bool[Array, "target problem source"],
        penalty: Float[Array, "target problem"],
        required: Bool[Array, "target source"] | None,
    ) -> Proposals:
        weights, variance = select_parents(moments, allowed, penalty, required)
        weights = weights.swapaxes(0, 1)
        return Proposals(barrier(weights != 0), weights, variance.T)

    def tempered(self, moments: Moments, sets: ParentSets, temper: Scalar) -> ParentSets:
        return sets.priced(0.0, moments.counts, temper)

    def occam(self, moments: Moments, density: Scalar, temper: Scalar) -> Scalar:
        """Return BIC's penalty, moved by how strong the edges of such a graph tend to be."""
        strength = jnp.minimum(_STRENGTH_AT_ZERO - _STRENGTH_SLOPE * density, _MOST_STRENGTH)
        least = _LEAST_PENALTY + jnp.log(density / (1 - density))
        return jnp.maximum(jnp.log(moments.rows / temper) / 2 + strength, least)

    def fit(
        self, moments: Moments, tally: Tally, prior: EdgePrior, rules: Rules | None, temper: Scalar
    ) -> Fit:
        slots = self.slots(len(moments.gram))
        fitted = refit(slots, self.shapes, moments, tally.graph).tempered(temper)
        gain = fitted.gain
        if moments.ties is not None:  # A discrete target's gain is not its residual's.
            _, scores, variance = typical = tally.typical
            whole = scores - gaussian_score(variance, typical.sizes, moments.counts)
            gain = jnp.where(moments.ties.discrete, whole[0], gain)
        log_odds, likely = edge_priors(fitted, tally, prior, rules)
        # A short table's correlations cannot show beforehand that float32 is too coarse.
        precise = (fitted.spread.min() >= _FINEST_SPREAD) | (gain.dtype == jnp.float64)
        return Fit(likely, gain, precise, Equations(fitted, log_odds))

    def residuals(
        self, moments: Moments, fit: Fit, values: Float[Array, "row variable"]
    ) -> Float[Array, "target row"]:
        return linear_residuals(fit.parameters.refit.weights * moments.units, values)

    def draw(
        self,
        key: PRNGKeyArray,
        moments: Moments,
        fit: Fit,
        sets: ParentSets,
        orderings: Orderings,
        temper: Scalar,
    ) -> Graphs:
        (fitted, log_odds), size = fit.parameters, len(moments.gram)
        source, weights = draw_edges(
            self.slots(size), key, moments, temper, sets, orderings, fitted, log_odds, fit.likely
        )
        units = jnp.broadcast_to(moments.units, (size, size))[source, jnp.arange(size)[None]]
        return Graphs(source, weights != 0, weights * units[None])

    def slots(self, variables: int) -> int:
        return min(self.width, variables - 1)

    def widened(self, slots: int) -> "Linear":
        return dataclasses.replace(self, width=slots)


def linear_residuals(
    weights: Square, values: Float[Array, "row variable"]
) -> Float[Array, "target row"]:
    """Return what these weights leave of each column, at the cells' own precision."""
    unmixing = (jnp.eye(len(weights)) - weights).astype(values.dtype)
    return matmul(unmixing.T, barrier(values.T))
