"""The posterior over a linear DAG."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from causax.results.base import Result, format_table, weight_table
from causax.results.diagnostics import Diagnostics
from causax.tables.messages import count, listing

if TYPE_CHECKING:
    import networkx
    import xarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DagResult(Result):
    """What `fit_dag` returns. Entry [i, j] of a matrix is the edge i -> j.

    Attributes
    ----------
    edge_probability
        The posterior probability of each edge, given the chosen ordering.
    weights
        Each edge's mean weight in the data's units, given that it is there.
    weight_draws
        Thinned draws of the weights, with zero for an absent edge.
    orderings
        The candidates, best first: `ordering` (names, causes first), `usage` (its share of the
        permutation search's visits) and `score` (what it was chosen by, in nats below the best).
    gaussian_edges
        The likely edges with no usable departure from Gaussian noise at either end.
    """

    edge_probability: Float[np.ndarray, "source target"]
    weights: Float[np.ndarray, "source target"]
    weight_draws: Float[np.ndarray, "chain draw source target"]
    orderings: pd.DataFrame
    gaussian_edges: tuple[tuple[str, str], ...]
    diagnostics: Diagnostics

    @property
    def cautions(self) -> list[str]:
        """A sentence on the directions that the probabilities overstate, if there are any."""
        edges = listing(f"{source} -> {target}" for source, target in self.gaussian_edges)
        text = (
            f"The direction of {edges} is uncertain, whatever its probability: at both ends the"
            " noise family fits no better than a Gaussian, which cannot tell cause from effect."
        )
        return [text] if edges else []

    @property
    def link_probability(self) -> Float[np.ndarray, "variable variable"]:
        """The probability of an edge in either direction."""
        return self.edge_probability + self.edge_probability.T

    @property
    def adjacency(self) -> Bool[np.ndarray, "source target"]:
        """The summary graph: each link that is more likely than not, in its likelier direction."""
        return (self.link_probability > 0.5) & (self.edge_probability > self.edge_probability.T)

    def edges(self, min_probability: float = 0.05, level: float = 0.9) -> pd.DataFrame:
        """List the edges, likeliest first; `lower` and `upper` bound a weight, given its edge."""
        parts = self.edge_probability, self.weights, self.weight_draws
        return weight_table(*parts, (self.names, self.names), min_probability, level)

    def to_networkx(self) -> "networkx.DiGraph":
        """Return the summary graph, with each edge's probability and weight."""
        import networkx

        graph = networkx.DiGraph()
        graph.add_nodes_from(self.names)
        for edge in zip(*np.nonzero(self.adjacency), strict=True):
            graph.add_edge(
                *(self.names[end] for end in edge),
                probability=float(self.edge_probability[edge]),
                weight=float(self.weights[edge]),
            )
        return graph

    def to_xarray(self) -> "xarray.Dataset":
        """Return the draws of the weights, in the layout that ArviZ reads."""
        import xarray

        chains, draws = self.weight_draws.shape[:2]
        names = list(self.names)
        axes = {"chain": range(chains), "draw": range(draws), "source": names, "target": names}
        return xarray.Dataset({"weights": (tuple(axes), self.weight_draws)}, axes)

    def __repr__(self) -> str:
        variables = count(len(self.names) - len(self.set_aside), "variable")
        title = f"DAG on {variables}: {count(int(self.adjacency.sum()), 'likely edge')}"
        return "\n".join(
            [title, format_table(self.edges(0.5)), *self.cautions, repr(self.diagnostics)]
        )
