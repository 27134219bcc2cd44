"""From a node model's scores and a prior on edges to each parent set's log posterior."""

import equinox as eqx
from jaxtyping import Array, Bool

from causax.kernels.base import Rules, Scalar
from causax.kernels.edge_prior import EdgePrior, LearnedSparsity
from causax.kernels.nodes.base import NodeModel
from causax.kernels.nodes.linear.model import Linear
from causax.kernels.nodes.moments import Moments, Square
from causax.kernels.nodes.sets import ParentSets, edge_density


class Score(eqx.Module):
    """The node model, the prior and the rules, with the data counted `temper` times less."""

    model: NodeModel = eqx.field(default_factory=Linear)
    prior: EdgePrior = eqx.field(default_factory=LearnedSparsity)
    temper: Scalar = 1.0
    rules: Rules | None = None

    @property
    def precedes(self) -> Bool[Array, "source target"] | None:
        return None if self.rules is None else self.rules.precedes

    def penalty(self, moments: Moments, edges: Scalar) -> Scalar | Square:
        """Return the cost of a parent, in a graph that has about this many edges."""
        density = edge_density(edges, len(moments.gram))
        odds = self.prior.checked_log_odds(density, len(moments.gram))
        return self.model.occam(moments, density, self.temper) - odds

    def final(self, sets: ParentSets, moments: Moments, edges: Scalar) -> ParentSets:
        """Return the sets with their log posteriors, in a graph that has about this many edges."""
        return self.model.tempered(moments, sets, self.temper).penalised(
            self.penalty(moments, edges)
        )
