"""The layers of a drawing, and an order within each that makes few crossings, after Sugiyama."""

import itertools

import networkx as nx
import numpy as np
from jaxtyping import Float, Int

Edge = tuple[int, int]
Order = Int[np.ndarray, " node"]
# Which nodes of one layer are joined to which of the next.
Joins = Float[np.ndarray, "upper lower"]

# One try for each length. Ending downwards suits a tree of effects, and upwards a tree of causes.
_SWEEPS = (6, 7, 8, 9)


def layered(edges: list[Edge]) -> tuple[list[list[int]], list[list[int]]]:
    """Return the layers, each in order, and every edge's stops from source to target.

    The graph is connected and acyclic, with nodes numbered from 0. An edge has a stop in each layer
    that it skips, and these are numbered after the nodes.
    """
    rank, chains = _ranks(edges), []
    for source, target in edges:
        skipped = range(rank[source] + 1, rank[target])
        chains.append([source, *range(len(rank), len(rank) + len(skipped)), target])
        rank += skipped
    layers = [np.flatnonzero(np.equal(rank, at)) for at in range(max(rank) + 1)]
    place = {node: at for layer in layers for at, node in enumerate(layer.tolist())}
    joins = [np.zeros((len(upper), len(lower))) for upper, lower in itertools.pairwise(layers)]
    for chain in chains:
        for one, other in itertools.pairwise(chain):
            joins[rank[one]][place[one], place[other]] = 1
    rng = np.random.default_rng(0)
    tries = (_untangled([rng.permutation(len(own)) for own in layers], joins, n) for n in _SWEEPS)
    best = min(tries, key=lambda orders: _total(orders, joins))
    return [layer[order].tolist() for layer, order in zip(layers, best, strict=True)], chains


def _ranks(edges: list[Edge]) -> list[int]:
    """Make the edges as short as they can be, in all, with each at least one layer long.

    This linear program is the dual of a cheapest flow, whose edges are exactly one layer long.
    """
    graph = nx.DiGraph()
    graph.add_edges_from(edges, weight=-1)
    for node, attributes in graph.nodes.items():
        attributes["demand"] = graph.in_degree(node) - graph.out_degree(node)
    flow = nx.min_cost_flow(graph)
    graph.add_edges_from([(other, one) for one, other in edges if flow[one][other]], weight=1)
    graph.add_edges_from([("top", node) for node in flow], weight=0)
    height = nx.single_source_bellman_ford_path_length(graph, "top")
    return [-height[node] for node in range(len(flow))]


def _untangled(orders: list[Order], joins: list[Joins], sweeps: int) -> list[Order]:
    """Sort each layer by its neighbours' mean place, down and up the page, and then sift."""
    down = list(range(len(orders)))
    for sweep in range(sweeps):
        for at in down[-2::-1] if sweep % 2 else down[1:]:
            joined = _sides(at, orders, joins)[-(sweep % 2)]
            degree = joined.sum(axis=1)
            mean = joined @ np.linspace(0, 1, joined.shape[1]) / degree.clip(1)
            wanted = np.where(degree, mean, np.linspace(0, 1, len(mean)))
            orders[at] = orders[at][np.argsort(wanted, kind="stable")]
    for at in (down + down[::-1]) * 2:
        crossings = np.sum([_crossings(own) for own in _sides(at, orders, joins)], axis=0)
        orders[at] = orders[at][_sifted(crossings)]
    return orders


def _sides(at: int, orders: list[Order], joins: list[Joins]) -> list[Joins]:
    """Return a layer's joins to the layer above and to the one below, as they now stand."""
    above = [joins[at - 1].T[orders[at]][:, orders[at - 1]]] if at else []
    return above + ([joins[at][orders[at]][:, orders[at + 1]]] if at < len(joins) else [])


def _crossings(joined: Joins) -> Float[np.ndarray, "left right"]:
    """Count the crossings of two nodes' edges, if the first stands to the left of the second."""
    return joined @ (joined.cumsum(axis=1) - joined).T


def _total(orders: list[Order], joins: list[Joins]) -> float:
    below = (_sides(at, orders, joins)[-1] for at in range(len(joins)))
    return sum(np.triu(_crossings(joined), 1).sum() for joined in below)


def _sifted(crossings: Float[np.ndarray, "left right"]) -> list[int]:
    """Move each node in turn to the place in its layer where it makes the fewest crossings."""
    order = list(range(len(crossings)))
    for node, passing in enumerate(crossings.T - crossings):
        order.remove(node)
        order.insert(int(np.argmin(np.append(0, passing[order].cumsum()))), node)
    return order
