"""The posterior over a DAG."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from causax.checks import check_whole
from causax.results import dag_exports, dag_words, export, questions, status, totals
from causax.results.base import Result, format_table
from causax.results.checks import Check, chain_check, failures, noise_check, residual_check
from causax.results.curves import Curves
from causax.results.diagnostics import Diagnostics
from causax.results.draws import EdgeDraws, check_levels
from causax.results.effects import AdjustedEffect, Effect
from causax.results.groups import GroupWeights
from causax.results.hidden import Hidden
from causax.results.sample import Sample
from causax.results.splines import Spline
from causax.results.summary_graph import summary_graph
from causax.tables.messages import DataError, count

if TYPE_CHECKING:
    import networkx
    import xarray
NO_LAGS = "This fit has no lags; fit_dag(lags=1) asks for one."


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
        Which edges each draw has, and their weights.
    best_orderings
        What `orderings` lists, as arrays.
    outlying_rows
        The positions of the input rows that were left out as outliers.
    misfit
        The data were counted as this many times fewer rows, because the model fits them badly.
    shifted_variables
        The variables whose levels differed between the arms of an experiment, beyond what was set.
        If there are any, the fit used only the variation within the arms.
    gaussian_edges
        The likely edges whose direction the data cannot tell, with Gaussian noise at both ends.
    gaussian_variables
        The variables whose noise fits hardly better than a Gaussian, or is lost in their ties.
    dependent_pairs
        The variables whose residuals depend on each other, most clearly first.
    residuals
        Each variable's standardised residual in up to 1,000 evenly spaced rows. It is NaN for a
        column that was set aside or has no noise, and for a cell that was missing or set.
    splines, edge_curves, contrasts
        Unless every equation is linear in amounts: each column's terms, draws of their weights for
        the summary graph's edges, and the levels that an edge's weight is about.
    group_weights
        What `by_group` lists, as arrays.
    hidden
        What `hidden_causes` lists, as arrays, if the fit has any.
    sample, deconfounded, refit
        The rows, those with a draw of any hidden causes regressed out, and what fits halves of
        them. A saved file holds none of these.
    """

    edge_probability: Float[np.ndarray, "source target"]
    weights: Float[np.ndarray, "source target"]
    edge_draws: EdgeDraws
    best_orderings: BestOrderings
    diagnostics: Diagnostics
    outlying_rows: Int[np.ndarray, " outlier"] = dataclasses.field(
        default_factory=lambda: np.arange(0)
    )
    misfit: float = 1.0
    shifted_variables: tuple[str, ...] = ()
    gaussian_edges: tuple[tuple[str, str], ...] = ()
    gaussian_variables: tuple[str, ...] = ()
    dependent_pairs: tuple[tuple[str, str], ...] = ()
    residuals: Float[np.ndarray, "row variable"] = dataclasses.field(
        default_factory=lambda: np.empty((0, 0))
    )
    splines: tuple[Spline, ...] = ()
    edge_curves: Curves = dataclasses.field(default_factory=Curves.of)
    contrasts: tuple[tuple[str, str, str], ...] = ()
    group_weights: GroupWeights = dataclasses.field(default_factory=GroupWeights.none)
    hidden: Hidden | None = None
    saved_effects: Curves | None = None
    sample: Sample | None = None
    deconfounded: Sample | None = None
    refit: Callable[[int], list[np.ndarray]] | None = None

    _RECORD = "dag"
    _FIGURES = "graph", "curves", "matrix", "traces", "residuals"

    @property
    def averaged(self) -> bool:
        """Whether linear equations did not suit, so that the posterior is over richer families."""
        return self.settings.get("model") == "averaged"

    @property
    def decisions(self) -> list[str]:
        """A sentence for each thing decided from the data, with the option to overrule it."""
        return [*super().decisions, *dag_words.decisions(self)]

    @property
    def advice(self) -> list[str]:
        """A sentence on what would settle the undecided directions, if there are any."""
        return questions.advice(self.open_questions())

    @property
    def _noise_check(self) -> Check:
        # Setting a variable shows the direction of its edges, whatever the noise.
        blind = set(self.gaussian_variables).difference(self.settings.get("interventions") or ())
        gaussian = np.flatnonzero([name in blind for name in self.names])
        links = self.link_probability > 0.5
        if self.splines:  # The probabilities show which of these directions are in doubt.
            links = np.zeros_like(links)
            links[*self._undecided.T] = links[*self._undecided.T[::-1]] = True
        linked = links[np.ix_(gaussian, gaussian)].any(axis=0)
        return noise_check([self.names[at] for at in gaussian[linked]], self.gaussian_edges)

    @property
    def checks(self) -> list[Check]:
        """Whether the noise is non-Gaussian, the residuals independent, and the chains agreed."""
        # A node model of the user's own may say nothing of its noise, and have no residuals.
        checks = [self._noise_check] if self.settings.get("noise", True) else []
        custom = self.settings.get("model", "linear") != "linear"
        if self.dependent_pairs or not (self.splines or (custom and not self.residuals.size)):
            checks.append(residual_check(self.dependent_pairs, self.averaged))
        return [*checks, chain_check(self.diagnostics, self.names)]

    @functools.cached_property
    def orderings(self) -> pd.DataFrame:
        """The best orderings, with their share of the draws and score in nats below the best."""
        columns, usage, score = self.best_orderings
        named = list(map(tuple, np.array(self.names, object)[columns]))
        return pd.DataFrame({"ordering": named, "usage": usage, "score": score})

    @property
    def cautions(self) -> list[str]:
        """A sentence for each way in which the table does not suit the model."""
        return dag_words.cautions(self)

    @property
    def link_probability(self) -> Float[np.ndarray, "variable variable"]:
        """The probability of an edge in either direction."""
        return self.edge_probability + self.edge_probability.T

    @property
    def causes(self) -> Hidden:
        """`hidden`, which is empty if the fit has no hidden cause."""
        return self.hidden or Hidden.none(len(self.names))

    @property
    def confounded_probability(self) -> Float[np.ndarray, "variable variable"]:
        """The probability that two columns share a hidden cause. It is zero if none was sought."""
        return self.causes.confounded

    @property
    def hidden_loadings(self) -> Float[np.ndarray, "cause variable"]:
        """The direct effect of one standard deviation of each likely hidden cause."""
        return self.causes.loadings

    def hidden_causes(self) -> pd.DataFrame:
        """List the columns on which each likely hidden cause bears directly."""
        return self.causes.table(self.names)

    @property
    def lagged_probability(self) -> Float[np.ndarray, "lag source target"]:
        """The probability of each edge at each lag. The first is `edge_probability`."""
        return self.edge_probability[None]

    @property
    def lagged_weights(self) -> Float[np.ndarray, "lag source target"]:
        """The weight of each edge at each lag, given that it is there."""
        return self.weights[None]

    @property
    def unrolled(self) -> "DagResult":
        """The posterior with each lag of a column as a column of its own."""
        return self

    def with_lags(self, table: pd.DataFrame) -> pd.DataFrame:
        """Turn a table of `unrolled`'s edges into one with the columns' own names and a `lag`."""
        return table

    @functools.cached_property
    def adjacency(self) -> Bool[np.ndarray, "source target"]:
        """Each link that is more likely than not, in its likelier direction. It is acyclic."""
        return summary_graph(self.edge_probability)

    def edges(self, min_probability: float = 0.05, level: float = 0.9) -> pd.DataFrame:
        """List the edges, likeliest first; `lower` and `upper` bound a weight, given its edge."""
        parts = self.edge_probability, self.weights, (self.names, self.names)
        edges = self.edge_draws.table(*parts, min_probability, level)
        if not self.contrasts:
            return edges
        texts = {(source, target): text for source, target, text in self.contrasts}
        ends = zip(edges["source"], edges["target"], strict=True)
        return edges.assign(contrast=np.array([texts.get(pair, "") for pair in ends], object))

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """List the summary graph's edges, with the probability of each one's `reverse`.

        `status` is "found", "direction undecided", "direction assumed" or "assumed".
        """
        source, target = self._places(edges := self.edges(0, level))
        edges.insert(3, "reverse", self.edge_probability[target, source])
        edges = edges[self.adjacency[source, target]].reset_index(drop=True)
        judged = status.statuses(edges.to_numpy()[:, :4], self.gaussian_edges, self.settings)
        return edges.assign(status=np.array(judged, object))

    def total_effect(
        self,
        source: Any,
        target: Any,
        level: float = 0.9,
        *,
        contrast: tuple[Any, Any] | None = None,
        outcome: Any = None,
        lag: int = 0,
    ) -> Effect:
        """Return the effect of one variable on another's mean along every path, over all graphs.

        Parameters
        ----------
        contrast
            Two values or levels of the source, (from, to). Without it, the effect is that of one
            more unit, averaged over the rows. A nominal source needs one.
        outcome
            For a nominal target, the level whose probability is meant.
        lag
            How many steps after the source was changed, once, the target is read.
        """
        if lag:
            raise ValueError(NO_LAGS)
        return totals.one_effect(self, source, target, level, contrast, outcome)

    def total_effects(
        self,
        source: Any = None,
        target: Any = None,
        min_probability: float = 0.05,
        level: float = 0.9,
    ) -> pd.DataFrame:
        """List the `total_effect` of each pair, or of those with this source or this target.

        For a nominal column it takes the levels that differ most, and `contrast` names them.
        """
        return totals.effect_table(self, source, target, min_probability, level)

    def adjusted_effect(
        self,
        source: Any,
        target: Any,
        level: float = 0.9,
        *,
        contrast: tuple[Any, Any] | None = None,
        outcome: Any = None,
    ) -> AdjustedEffect:
        """Return the total effect from one regression, which is not shrunk towards no effect.

        It takes for granted that the source may affect the target, and adjusts for what most graphs
        then say to. The arguments are those of `total_effect`.
        """
        return totals.adjusted_effect(self, source, target, level, contrast, outcome)

    def curve(self, source: Any, target: Any, level: float = 0.9) -> pd.DataFrame:
        """Tabulate an edge of the summary graph: how the target's mean moves with the source.

        `mean`, `lower` and `upper` are changes from a central `value` of the source, or from its
        first level. A nominal target has rows for each `outcome`.
        """
        return totals.edge_curve(self, source, target, level)

    def stability(self, splits: int = 10) -> pd.DataFrame:
        """Fit both halves of some random splits of the rows, and see which edges come back.

        For each edge of the summary graph it gives the shares of the halves that have the `same`
        arrow, have it `reversed`, and in which the link is `absent`.
        """
        check_whole("splits", splits, 1)
        if self.refit is None:
            raise totals.no_rows("stability")
        if not (graphs := self.refit(splits)):
            raise DataError("Half of the rows are too few for a fit.")
        edges, share = self.summary()[["source", "target", "probability"]], np.mean(graphs, axis=0)
        source, target = self._places(edges)
        same, turned = share[source, target], share[target, source]
        return edges.assign(
            same=same, reversed=turned, absent=np.round(1 - same - turned, 12) + 0.0
        )

    @property
    def differing_edges(self) -> list[tuple[str, str]]:
        """The edges of the summary graph whose weights differ between the `groups`."""
        return self.group_weights.differing(self.names)

    def by_group(self, level: float = 0.9) -> pd.DataFrame:
        """List each group's weight of the `differing_edges`, and the chance that it `differs`."""
        check_levels(0, level)
        return self.group_weights.table(self.names, level)

    def open_questions(self) -> pd.DataFrame:
        """Rank the tiers and the interventions by how many undecided directions each `settles`."""
        return questions.open_questions(self.edge_draws, self.names, self._undecided)

    @functools.cached_property
    def _undecided(self) -> Int[np.ndarray, "link 2"]:
        edges = self.summary()
        return np.transpose(self._places(edges[edges["status"] == status.UNDECIDED]))

    def _places(self, edges: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        place = pd.Index(self.names).get_indexer
        return place(pd.Index(edges["source"])), place(pd.Index(edges["target"]))

    @functools.cached_property
    def effect_curves(self) -> Curves:
        """Every total effect of a fit with curves, so that a file needs none of the rows."""
        return self.saved_effects or totals.all_curves(self)

    def graphs(self, weighted: bool = True) -> Iterator[Shaped[np.ndarray, "source target"]]:
        """Yield each drawn DAG as a matrix: its weights, or else True for each of its edges."""
        edges = self.edge_draws
        for drawn in np.concatenate(edges.weights if weighted else edges.included):
            graph = np.zeros_like(self.weights, None if weighted else bool)
            graph[edges.source, edges.target] = drawn
            yield graph

    def to_networkx(self) -> "networkx.DiGraph":
        """Return the summary graph, with nodes' kinds and edges' probabilities and weights."""
        return dag_exports.to_networkx(self)

    def to_dot(self, path: export.Destination = None) -> str:
        """Return the summary graph in Graphviz's language, and write it if there is a path."""
        return export.written(dag_exports.to_dot(self), path)

    def to_graphml(self, path: export.Destination = None) -> str:
        """Return `to_networkx()` as GraphML, and write it if there is a path."""
        return export.written(export.graphml(self.to_networkx()), path)

    def to_xarray(self) -> "xarray.Dataset":
        """Return the draws of the weights, in the layout that ArviZ reads."""
        return dag_exports.to_xarray(self)

    def _draw(self, kind: str, on: Any) -> None:
        from causax.results.dag_figures import FIGURES  # Matplotlib is slow to import.

        FIGURES[kind](self if kind in ("graph", "responses") else self.unrolled, on)

    def _html(self) -> str:
        return self._block(
            self.summary(), [*self.decisions, *self.cautions, *failures(self.checks), *self.advice]
        )

    def __repr__(self) -> str:
        variables = count(len(self.names) - len(self.set_aside), "variable")
        edges, noise = self.summary(), self._noise_check
        title = f"DAG on {variables}: {count(len(edges), 'likely link')}"
        table = format_table(
            edges.iloc[:, :-1] if set(edges["status"]) <= {status.FOUND} else edges
        )
        gaussian = [] if noise.passed or self.gaussian_edges else [noise.message]
        hidden = failures([residual_check(self.dependent_pairs, True)]) * self.averaged
        remarks = *self.decisions, *self.cautions, *hidden, *gaussian, *self.advice
        return "\n".join([title, table, *remarks, repr(self.diagnostics)])
