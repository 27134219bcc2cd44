"""Ways to explain a few columns anew, with a cause or without.

A move sums one cause out, and takes any other cause of its columns as one more column, which holds
a draw from its posterior. So causes may overlap.
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from causax.kernels.base import Rules
from causax.methods.dag.reversals import keeping
from causax.methods.hidden.curves import curved_score
from causax.methods.hidden.district import Columns, District, Edge, Fit
from causax.methods.hidden.parents import Allowed, Choice, chosen, price

Edges = Bool[np.ndarray, "source target"]
Order = tuple[int, ...]
Weights = dict[Edge, float]

# An explanation this many nats below the best has no share in the posterior.
WINDOW = 5
# A start for an edge beside a cause lies this far from least squares, in standard deviations.
_BOW = 0.6
# Two fits of one structure are one if no weight differs by this much.
_ALIKE = 0.15
# Further components gain less than this.
_REFINED_A_ROW = 0.05
# As a rule they gain less than this, of which so many nats are chance.
_SLACK_A_ROW, _BY_CHANCE = 0.012, 12


class Limits(NamedTuple):
    """`Rules` on the host. No path may lead to a column from one that it `precedes`."""

    required: Edges
    forbidden: Edges
    precedes: Edges

    @classmethod
    def of(cls, rules: Rules | None, given: Bool[np.ndarray, " variable"]) -> "Limits":
        none = np.zeros((len(given),) * 2, bool)
        parts = [none if own is None else np.asarray(own) for own in rules or [None] * 3]
        # No edge can reach a given column anyway.
        return cls(parts[0], parts[1], parts[2] & ~given[:, None])

    def kept_by(self, graphs: Bool[np.ndarray, "draw source target"]) -> Bool[np.ndarray, " draw"]:
        return keeping(self.precedes, graphs) if self.precedes.any() else np.ones(len(graphs), bool)


@dataclasses.dataclass(eq=False)
class Graph:
    """Weighted edges, and causes. A cause is known by the column that holds its draw.

    `work` grows with the cost of the fits that have been made.
    """

    columns: Columns
    limits: Limits
    weights: Weights = dataclasses.field(default_factory=dict)
    causes: dict[int, District] = dataclasses.field(default_factory=dict)
    work: int = 0
    _fits: dict[tuple, tuple[Fit, float]] = dataclasses.field(default_factory=dict)
    _choices: dict[tuple, Choice] = dataclasses.field(default_factory=dict)

    @property
    def size(self) -> int:
        return len(self.limits.required)

    @property
    def edges(self) -> Edges:
        """Those between the table's own columns."""
        edges = np.zeros((len(self.columns.cells), self.size), bool)
        edges[*np.array([*self.weights], int).reshape(-1, 2).T] = True
        return edges[: self.size]

    def fit(self, members: Order, edges: list[Edge], held: Weights, bar: float = -np.inf) -> Fit:
        """Fit a district from its usual start. That is done once, unless it fell short of a bar."""
        starts = frozenset((edge, round(weight, 1)) for edge, weight in held.items())
        fit, missed = self._fits.get(
            key := (frozenset(members), frozenset(edges), starts), (None, 0)
        )
        if fit is None or max(fit.value, bar + WINDOW) < missed:
            fit = District.started(self.columns, members, edges, held).fitted(bar)
            self._fits[key], self.work = (fit, bar), self.work + 3 ** len(members)
        return fit

    def chosen(self, fit: Fit, allowed: Allowed) -> Choice:
        """Choose a fit's edges, once."""
        own = Allowed(
            *(frozenset(e for e in part if e[1] in fit.district.members) for part in allowed)
        )
        if (key := (fit.district, own)) not in self._choices:
            self._choices[key] = chosen(fit, own)
        return self._choices[key]


class Explanation(NamedTuple):
    """The districts of some columns. Only the first may have a cause."""

    order: Order
    parts: tuple[Choice, ...]

    @property
    def score(self) -> float:
        return sum(part.score for part in self.parts)

    @property
    def children(self) -> Order:
        first = self.parts[0].district
        return first.members if first.loadings.size else ()

    @property
    def weights(self) -> Weights:
        return {e: w for part in self.parts for e, w in part.district.edge_weights.items()}

    @property
    def structure(self) -> tuple:
        edges = frozenset(edge for part in self.parts for edge in part.district.edges)
        return frozenset(self.children), edges


class Move:
    """Explanations of some `nodes`, with `cause` summed out. The first is the present one."""

    def __init__(self, graph: Graph, cause: int | None, nodes: Order) -> None:
        self.graph, self.cause, self.nodes = graph, cause, nodes
        self.weights = {e: w for e, w in graph.weights.items() if e[1] in nodes and e[0] != cause}
        # Draws from a model that lacks a cause would hide it. So a new one is sought without them,
        # and the other causes' children stand in as parents.
        self.unseen = {
            e: w for e, w in self.weights.items() if e[0] >= graph.size and cause is None
        }
        proxies = {i for source, _ in self.unseen for i in graph.causes[source].members}
        self.weights = {e: w for e, w in self.weights.items() if e not in self.unseen}
        self.inner = {edge: w for edge, w in self.weights.items() if edge[0] in nodes}
        self.pool = {i for i, _ in self.weights if i < graph.size} | proxies
        self.pool -= {*nodes}
        edges, district = graph.edges, graph.causes.get(cause)  # type: ignore[arg-type]
        whole = _descendants(edges, nodes)
        self.order = tuple(sorted(nodes, key=lambda node: sum(own[node] for own in whole.values())))
        edges[:, nodes] = False
        self.below, self.found = _descendants(edges, nodes), list[Explanation]()
        self.outside, self.banned = edges, graph.limits.forbidden.copy()
        if graph.limits.precedes.any():
            reach = np.array([*_descendants(edges, (*range(graph.size),)).values()])
            self.banned[:, nodes] |= (reach[list(nodes)] @ graph.limits.precedes @ reach).T
        # Such a move is about all that there is to say of a cause.
        self.settles = district is not None and len(district.members) == len(nodes)
        self._resume(self.order, district, self.weights)
        if self.unseen:
            self._try(self.order, (), {})
            self.found = [max(self.found, key=lambda own: own.score)]

    @property
    def best(self) -> Explanation:
        return max(self.found, key=lambda own: own.score)

    @property
    def gain(self) -> float:
        """What the best gains, if it has another structure."""
        present, best = self.found[0], self.best
        if self.unseen and (not best.children or best.score < present.score + WINDOW):
            return 0
        return best.score - present.score if best.structure != present.structure else 0

    @functools.cached_property
    def _curved_score(self) -> float:
        # A parent of only one node cannot make two dependent, and may have a cause of its own.
        sources = [source for source, _ in self.weights]
        bent = {*self.nodes, *(source for source in sources if sources.count(source) > 1)}

        def total(order: Order) -> float:
            edges, allowed = self._every(order), self._allowed(order)
            if not allowed.required <= allowed.edges:
                return -np.inf
            inner = ({i for i in order if (i, node) in allowed.edges} for node in order)
            lone = (self._alone(node, edges, allowed) for node in order)
            return sum(curved_score(own, bent, more) for own, more in zip(lone, inner, strict=True))

        return max(total(self.order), total(self.order[::-1]))

    def curved_lead(self) -> float:
        """Return the nats by which curves or changing spread, in either order, beat the best."""
        lead, fit = self._curved_score - self.best.score, self.best.parts[0].district.top
        # Their noise has more components, which alone could make them win.
        for _ in range({0: 0, 2: 5}.get(len(self.best.children), 4) - fit.district.shapes.shape[2]):
            if 0 < lead < _REFINED_A_ROW * len(self.graph.columns.cells[0]):
                fit, lead = (finer := fit.district.refined().top), lead - finer.value + fit.value
        return lead

    @property
    def _slack(self) -> float:
        return max(_SLACK_A_ROW * len(self.graph.columns.cells[0]) - _BY_CHANCE, 0)

    def refine(self) -> "Move":
        """Give a cause of all the nodes more components, if it may have lost for want of them."""
        whole = (own for own in self.found if len(own.children) == len(self.nodes) <= 3)
        near = max(whole, key=lambda own: own.score, default=None)
        if near and self._slack and self.gain <= 0 and near.score > self.best.score - self._slack:
            finer = near.parts[0].district.refined()
            self._resume(near.order, finer, finer.edge_weights)
        return self

    def rivals(self) -> list[Explanation]:
        """List the distinct explanations that have a share in the posterior."""
        kept: list[Explanation] = []
        for own in sorted(self.found, key=lambda own: -own.score):
            weights = own.weights
            repeats = (
                other.structure == own.structure
                and all(abs(weight - weights[e]) < _ALIKE for e, weight in other.weights.items())
                for other in kept
            )
            if own.score >= self.best.score - WINDOW and not any(repeats):
                kept.append(own)
        return kept

    def twins(self) -> dict[Edge, list[float]]:
        """Return the edges between the nodes that have two weights which fit about equally."""
        best, *others = self.rivals()
        alike = (
            own for own in others if own.structure == best.structure and own.score > best.score - 1
        )
        return {
            edge: sorted([weight, own.weights[edge]])
            for own in alike
            for edge, weight in best.weights.items()
            if edge[0] in self.nodes and abs(weight - own.weights[edge]) >= _ALIKE
        }

    def paired(self) -> "Move":
        """Try two columns with an edge, a cause, or both."""
        orders = self.order, self.order[::-1]
        for order in orders:
            self._try(order, (), {})
        self.pool |= {i for i, _ in self.best.weights if i < self.graph.size} - {*self.nodes}
        for order in orders:
            self._try(order, order, {})
        return self.bowed(*self.nodes)

    def bowed(self, one: int, other: int) -> "Move":
        """Try a cause of all the nodes, beside an edge between two. It may hide or inflate that."""
        swap, present = {one: other, other: one}, self.found[0].children
        for order in self.order, tuple(swap.get(node, node) for node in self.order):
            source, target = (node for node in order if node in swap)
            if (edge := (source, target)) not in (allowed := self._allowed(order)).edges:
                continue
            kept = {e: w for e, w in self.inner.items() if {*e} <= {*present} and {*e} != {*edge}}
            edges = sorted({*self._pooled(allowed), edge})
            first, second = (District.started(self.graph.columns, (j,), edges, {}) for j in edge)
            for sign in 1, -1:
                shift = sign * _BOW * second.unit[0] / first.unit[0]
                self._try(order, order, kept | {edge: second.edge_weights[edge] + shift})
        return self

    def grown(self, quick: bool = False) -> "Move":
        """Try the last node as one more child, in each place."""
        child = self.nodes[-1]
        others = tuple(node for node in self.order if node != child)
        if not quick:
            self._try(self.order, self.order, self.inner)
        for place in range(len(self.nodes)):
            order = *others[:place], child, *others[place:]
            self._try(order, order, {e: w for e, w in self.inner.items() if child not in e})
        return self

    def varied(self) -> "Move":
        """Try the cause's children in other orders, with one fewer, and as the cause itself."""
        if len(self.nodes) == 2:
            self.paired()
        for node in self.nodes * (len(self.nodes) > 2):
            others = tuple(other for other in self.order if other != node)
            kept = {edge: weight for edge, weight in self.inner.items() if node not in edge}
            for order in (node, *others), (*others, node):
                self._try(order, order, kept)
                self._try(order, others, kept)
        best = max((own for own in self.found if own.children), key=lambda own: own.score)
        for place, node in enumerate(best.children):
            order = node, *(other for other in best.order if other != node)
            allowed, swapped = self._allowed(order), best.parts[0].district.swapped(place)
            weights = best.weights | swapped.edge_weights
            # It has the same likelihood, so it can gain only by edges that its new ones cancel.
            spare = (
                len(weights) - len(best.weights) - sum(abs(w) < _ALIKE for w in weights.values())
            )
            if weights.keys() <= allowed.edges and spare <= 1:
                self._resume(order, swapped, weights)
                # With the same edges the two are one model, whatever the ascents made of them.
                if (last := self.found[-1]).structure == best.structure:
                    first = last.parts[0]._replace(score=best.parts[0].score)
                    self.found[-1] = last._replace(parts=(first, *last.parts[1:]))
        return self

    def _allowed(self, order: Order) -> Allowed:
        graph, edges = self.graph, set[Edge]()
        drawn = {edge for edge in self.weights if edge[0] >= graph.size}
        required = {
            (i, node)
            for node in order
            for i in np.flatnonzero(graph.limits.required[:, node]).tolist()
        }
        for place, node in enumerate(order):
            later = np.any([self.below[own] for own in order[place:]], axis=0)
            edges |= {(i, node) for i in np.flatnonzero(~later & ~self.banned[:, node]).tolist()}
        return Allowed(frozenset(edges | drawn), frozenset(required | drawn))

    def _pooled(self, allowed: Allowed) -> list[Edge]:
        """Any node may turn out to need any other's parents."""
        return sorted({edge for edge in allowed.edges if edge[0] in self.pool} | allowed.required)

    def _every(self, order: Order) -> list[Edge]:
        allowed = self._allowed(order)
        return [*self._pooled(allowed), *(edge for edge in allowed.edges if edge[0] in order)]

    def _try(self, order: Order, children: Order, held: Weights) -> None:
        """Add the explanation in which the `children` share a cause, and the rest stand alone."""
        allowed = self._allowed(order)
        if not allowed.required <= allowed.edges:
            return
        every = self._every(order)
        parts = [self._alone(node, every, allowed) for node in order if node not in children]
        if children:
            held = {edge: weight for edge, weight in held.items() if edge in allowed.edges}
            edges = [edge for edge in self._pooled(allowed) if edge[1] in children]
            # Each outside parent will stay the parent of some child.
            sources = {i for i, j in self.weights if j in children and i in self.pool}
            least = price(len(self.graph.columns.cells[0]), max(len(sources) - 1, 0), len(children))
            bar = self.best.score - WINDOW - self._slack - sum(part.score for part in parts) + least
            if (fit := self.graph.fit(children, edges, held, bar)).value < bar:
                return
            parts.insert(0, self.graph.chosen(fit, allowed))
        self._add(Explanation(order, tuple(parts)))

    def _add(self, found: Explanation) -> None:
        """Keep an explanation, unless its edges together make a forbidden path."""
        edges = self.outside.copy()
        for source, target in found.weights:
            if source < len(edges):
                edges[source, target] = True
        if not self.found or self.graph.limits.kept_by(edges[None]).all():
            self.found.append(found)

    def _alone(self, node: int, edges: Iterable[Edge], allowed: Allowed) -> Choice:
        own = sorted({edge for edge in edges if edge[1] == node})
        return self.graph.chosen(self.graph.fit((node,), own, {}), allowed)

    def _resume(self, order: Order, cause: District | None, weights: Weights) -> None:
        """Add the explanation that starts from these weights."""
        allowed, children = self._allowed(order), cause.members if cause else ()
        parts = [self._alone(node, weights, allowed) for node in order if node not in children]
        if cause is not None:
            own = {edge: weight for edge, weight in weights.items() if edge[1] in children}
            start = cause if own.keys() == {*cause.edges} else cause.with_edges(own)
            parts.insert(0, self.graph.chosen(start.top, allowed))
        self._add(Explanation(order, tuple(parts)))


def _descendants(edges: Edges, nodes: Order) -> dict[int, Bool[np.ndarray, " variable"]]:
    """Each node counts among its own."""
    reach, count = np.eye(len(edges), dtype=bool)[list(nodes)], 0
    while count != (count := int(reach.sum())):
        reach |= reach @ edges
    return dict(zip(nodes, reach, strict=True))
