"""Draws of the edges into hidden causes' children, in place of those of a fit given the causes."""

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.methods.hidden.district import Edge
from causax.methods.hidden.moves import Limits, Move
from causax.methods.hidden.parents import Choice
from causax.methods.hidden.search import MOST_CHILDREN, Search
from causax.results import EdgeDraws
from causax.results.hidden import Hidden
from causax.tables import Table

Draws = Int[np.ndarray, " draw"]


def spliced(
    search: Search, given: EdgeDraws, table: Table, rng: np.random.Generator
) -> tuple[Hidden, EdgeDraws]:
    """Return the search's causes, and the draws that were made `given` them, with their doubts."""
    size, twins = len(table.used), dict[Edge, list[float]]()
    draws = _Spliced(given, size, rng)
    for move, cause in search.doubts():
        draws.add(move, cause)
        twins |= move.twins() if move.settles else {}
    children = np.array(draws.children)
    inclusion, loadings = children.mean(axis=1), np.zeros((len(children), size))
    for own, district in zip(loadings, search.causes.values(), strict=False):
        own[list(district.members)] = district.cause_weights
    shared, touched = np.zeros((size, size)), np.flatnonzero(inclusion.any(axis=0))
    some = children[..., touched].transpose(1, 0, 2)
    shared[np.ix_(touched, touched)] = (some.mT @ some).mean(axis=0)
    likely = ((inclusion > 0.5) & (loadings != 0)).sum(axis=1) > 1
    hidden = Hidden(loadings[likely], inclusion[likely], shared, _remarks(search, table, twins))
    return hidden, draws.edge_draws(search.graph.limits)


def _remarks(search: Search, table: Table, twins: dict[Edge, list[float]]) -> tuple[str, ...]:
    said, names, rows = [], table.variables, len(search.columns.cells[0])
    for (source, target), weights in twins.items():
        low, high = np.array(weights) * table.scale[target] / table.scale[source]
        said.append(
            f"The weight of {names[source]} -> {names[target]} is about {low:.2g} or about"
            f" {high:.2g}, and the data cannot tell which. The one listed is their mean, and the"
            " loadings are for one of them."
        )
    if search.spent or any(len(own.members) == MOST_CHILDREN for own in search.causes.values()):
        said.append(
            "The search for hidden causes reached a limit, as it does under a cause of most columns"
            " of a narrow table. The causes and the edges may then be wrong."
        )
    if rows < len(table.rows):
        said.append(f"With such a cause, the fit uses {rows:,} rows chosen at random.")
    return tuple(said)


class _Spliced:
    """Draws of a graph on standardised columns, and of each cause's children.

    A fit given the causes knows nothing of how unsure those are. The moves around each do, so they
    redraw its children's edges.
    """

    def __init__(self, given: EdgeDraws, size: int, rng: np.random.Generator) -> None:
        self.given, self.size, self.rng = given, size, rng
        weights = np.concatenate(given.weights).T.astype(float)
        ends = zip(given.source.tolist(), given.target.tolist(), strict=True)
        self.count = weights.shape[1]
        self.weights: dict[Edge, Float[np.ndarray, " draw"]] = dict(zip(ends, weights, strict=True))
        self.children: list[Bool[np.ndarray, "draw variable"]] = []
        self._before = {edge: own.copy() for edge, own in self.weights.items()}
        self._altered = np.zeros((self.count, size), bool)

    def add(self, move: Move, cause: int | None) -> None:
        """Redraw a move's columns. One that is not about a new `cause` comes after that cause's."""
        rivals, nodes = move.rivals(), list(move.nodes)
        scores = np.array([own.score for own in rivals])
        chances = np.exp(scores - scores.max())
        # Evenly spread, so that a share of the draws is as exact as it can be.
        places = (self.rng.permutation(self.count) + 0.5) / self.count * chances.sum()
        picked = np.searchsorted(chances.cumsum(), places)
        if cause is None:
            self.children.append(np.zeros((self.count, self.size), bool))
        children, settled = self.children[-1 if cause is None else cause], move.settles
        free = settled | ~self._altered[:, nodes].any(axis=1)
        for number, rival in enumerate(rivals):
            present = rival.structure == move.found[0].structure
            draws = np.flatnonzero((picked == number) & free & (settled or not present))
            children[draws] = False
            children[np.ix_(draws, rival.children)] = True
            self._altered[np.ix_(draws, nodes)] |= not present
            for part in rival.parts if len(draws) else ():
                self._redraw(part, draws)

    def _redraw(self, part: Choice, draws: Draws) -> None:
        for edge, own in self.weights.items():
            if edge[1] in part.district.members:
                own[draws] = 0
        flips = self.rng.logistic(size=(len(draws), len(part.free))) < part.flips(part.held)
        patterns, alike = np.unique(part.held ^ flips, axis=0, return_inverse=True)
        for number, held in enumerate(patterns):
            (mean, covariance), some = part.given(held), draws[alike == number]
            noise = np.linalg.cholesky(covariance) @ self.rng.normal(size=(len(mean), len(some)))
            for edge, values in part.weights(held, mean[:, None] + noise).items():
                if edge[0] < self.size:
                    self.weights.setdefault(edge, np.zeros(self.count))[some] = values

    def edge_draws(self, limits: Limits) -> EdgeDraws:
        """Return the draws. One with a cycle or a forbidden path goes back to what it was."""
        source, target = np.array([*self.weights], int).reshape(-1, 2).T
        weights = np.reshape([*self.weights.values()], (-1, self.count))
        before = np.zeros_like(weights)
        before[: len(self._before)] = np.reshape([*self._before.values()], (-1, self.count))
        wrong = _cyclic(source, target, weights != 0, self.size)
        if limits.precedes.any():
            graphs = np.zeros((self.count, self.size, self.size), bool)
            graphs[:, source, target] = weights.T != 0
            wrong |= ~limits.kept_by(graphs)
        weights = np.where(wrong, before, weights)
        weights = weights.T.reshape(*self.given.weights.shape[:2], len(source))
        return EdgeDraws(source, target, weights, weights != 0).drawn()


def _cyclic(
    source: Int[np.ndarray, " edge"],
    target: Int[np.ndarray, " edge"],
    held: Bool[np.ndarray, "edge draw"],
    size: int,
) -> Bool[np.ndarray, " draw"]:
    """Take the edges from roots away for as long as there are any, and see if some stay."""
    into, count = (np.arange(size)[:, None] == target).astype(np.float32), -1
    while count != (count := int(held.sum())):
        held = held & (into @ held.astype(np.float32) > 0)[source]
    return held.any(axis=0)
