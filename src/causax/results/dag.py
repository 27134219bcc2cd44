"""The posterior over a linear DAG."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from causax.results.base import Result, format_table
from causax.results.diagnostics import Diagnostics
from causax.results.draws import EdgeDraws
from causax.results.summary_graph import summary_graph
from causax.tables.messages import count, listing

if TYPE_CHECKING:
    import networkx
    import xarray


class BestOrderings(NamedTuple):
    """The modelled columns' positions, causes first, in each of the best orderings."""

    columns: Int[np.ndarray, "ordering place"]
    usage: Float[np.ndarray, " ordering"]
    score: Float[np.ndarray, " ordering"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DagResult(Result):
    """What `fit_dag` returns. Entry [i, j] of a matrix is the edge i -> j.

    Attributes
    ----------
    edge_probability
        The posterior probability of each edge. The "factor" method's is given one ordering.
    weights
        Each edge's mean weight in the data's units, given that it is there.
    edge_draws
        Draws of the weights, for every edge that was ever drawn.
    best_orderings
        What `orderings` lists, as arrays.
    outlying_rows
        The positions of the input rows that were left out as outliers.
    misfit
        The data were counted as this many times fewer rows, because the model fits them badly.
    gaussian_edges
        The likely edges whose direction the data cannot tell, with Gaussian noise at both ends.
    """

    edge_probability: Float[np.ndarray, "source target"]
    weights: Float[np.ndarray, "source target"]
    edge_draws: EdgeDraws
    best_orderings: BestOrderings
    diagnostics: Diagnostics
    outlying_rows: Int[np.ndarray, " row"] = dataclasses.field(default_factory=lambda: np.arange(0))
    misfit: float = 1.0
    gaussian_edges: tuple[tuple[str, str], ...] = ()

    @functools.cached_property
    def orderings(self) -> pd.DataFrame:
        """The best orderings, with their share of the draws and score in nats below the best."""
        columns, usage, score = self.best_orderings
        named = list(map(tuple, np.array(self.names, object)[columns]))
        return pd.DataFrame({"ordering": named, "usage": usage, "score": score})

    @property
    def cautions(self) -> list[str]:
        """A sentence for each way in which the table does not suit the model."""
        found = []
        if rows := len(self.outlying_rows):
            found.append(
                f"Left out {count(rows, 'row')} with an extreme residual, because some of these are"
                " extreme in several columns at once, as wrong cells are. The result lists them as"
                " outlying_rows; robust=False (--no-robust) keeps them."
            )
        if self.misfit > 1:
            found.append(
                "The residuals depend on each other, as under nonlinearity, rounding or a hidden"
                f" cause. The data were given {1 / self.misfit:.0%} of their usual weight, which"
                " drops faint edges; read the directions with caution. robust=False"
                " (--no-robust) gives them full weight."
            )
        if edges := listing(f"{source} -> {target}" for source, target in self.gaussian_edges):
            found.append(
                f"The direction of {edges} is uncertain, whatever its probability: at both ends the"
                " noise family fits no better than a Gaussian, which cannot tell cause from effect."
            )
        return found

    @property
    def link_probability(self) -> Float[np.ndarray, "variable variable"]:
        """The probability of an edge in either direction."""
        return self.edge_probability + self.edge_probability.T

    @functools.cached_property
    def adjacency(self) -> Bool[np.ndarray, "source target"]:
        """Each link that is more likely than not, in its likelier direction. It is acyclic."""
        return summary_graph(self.edge_probability)

    def edges(self, min_probability: float = 0.05, level: float = 0.9) -> pd.DataFrame:
        """List the edges, likeliest first; `lower` and `upper` bound a weight, given its edge."""
        parts = self.edge_probability, self.weights, (self.names, self.names)
        return self.edge_draws.table(*parts, min_probability, level)

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """List the summary graph's edges. `reverse` is the probability of the other direction."""
        edges, place = self.edges(0, level), pd.Index(self.names).get_indexer
        source, target = place(pd.Index(edges["source"])), place(pd.Index(edges["target"]))
        edges.insert(3, "reverse", self.edge_probability[target, source])
        return edges[self.adjacency[source, target]].reset_index(drop=True)

    def graphs(self) -> Iterator[Float[np.ndarray, "source target"]]:
        """Yield each drawn DAG, as a matrix of weights with zero for an absent edge."""
        source, target, weights = self.edge_draws
        for drawn in np.concatenate(weights):
            graph = np.zeros_like(self.weights)
            graph[source, target] = drawn
            yield graph

    def to_networkx(self) -> "networkx.DiGraph":
        """Return the summary graph, with each edge's probability, its reverse's, and its weight."""
        import networkx

        graph = networkx.DiGraph()
        graph.add_nodes_from(self.names)
        for edge in zip(*np.nonzero(self.adjacency), strict=True):
            graph.add_edge(
                *(self.names[end] for end in edge),
                probability=float(self.edge_probability[edge]),
                reverse=float(self.edge_probability[edge[::-1]]),
                weight=float(self.weights[edge]),
            )
        return graph

    def to_xarray(self) -> "xarray.Dataset":
        """Return the draws of the weights, in the layout that ArviZ reads."""
        import xarray

        source, target, weights = self.edge_draws
        names = np.array(self.names, object)
        axes = {"chain": range(weights.shape[0]), "draw": range(weights.shape[1])}
        ends = {"source": ("edge", names[source]), "target": ("edge", names[target])}
        labels = {"edge": names[source] + " -> " + names[target]}
        return xarray.Dataset({"weights": ((*axes, "edge"), weights)}, axes | labels | ends)

    def __repr__(self) -> str:
        variables = count(len(self.names) - len(self.set_aside), "variable")
        title = f"DAG on {variables}: {count(int(self.adjacency.sum()), 'likely link')}"
        table = format_table(self.summary())
        return "\n".join([title, table, *self.cautions, repr(self.diagnostics)])
