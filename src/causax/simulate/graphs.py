"""Reading a user's graph or drawing one, and sorting it."""

from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from causax.simulate.simulation import numbered

# Node names and a weight matrix, in which NaN is an edge whose weight is still to be drawn.
Graph = tuple[list[str], Float[np.ndarray, "d d"]]


def read_graph(graph: Any) -> Graph:
    """Read a matrix, an edge list or a networkx ``DiGraph``."""
    if isinstance(graph, pd.DataFrame):
        names, weights = _from_frame(graph)
    elif hasattr(graph, "is_directed"):
        if not graph.is_directed():
            raise ValueError("The graph is undirected; pass a DiGraph.")
        names, weights = _from_edges(graph.nodes, graph.edges(data="weight", default=np.nan))
    else:
        weights = _from_matrix(np.asarray(graph))
        names = numbered(len(weights))
    if not names:
        raise ValueError("The graph has no nodes.")
    if len(set(names)) < len(names):
        raise ValueError("The graph's node names must be distinct.")
    return names, weights


def random_graph(rng: np.random.Generator, d: int, degree: float) -> Bool[np.ndarray, "d d"]:
    """Place ``d * degree / 2`` edges uniformly, each from an earlier node to a later one."""
    if not degree >= 0:
        raise ValueError(f"degree must be non-negative, not {degree!r}.")
    sources, targets = np.triu_indices(d, 1)
    chosen = rng.choice(len(sources), round(d * min(degree, d - 1) / 2), replace=False)
    graph = np.zeros((d, d), dtype=bool)
    graph[sources[chosen], targets[chosen]] = True
    return graph


def causal_order(
    graph: Shaped[np.ndarray, "d d"], names: Sequence[str] | None = None
) -> Int[np.ndarray, " d"]:
    """Sort the nodes so that each follows its parents, or raise a ValueError naming a cycle."""
    parents = {node: np.flatnonzero(column).tolist() for node, column in enumerate(graph.T)}
    try:
        return np.array(list(TopologicalSorter(parents).static_order()))
    except CycleError as error:
        names = names or numbered(len(graph))
        cycle = " -> ".join(names[node] for node in error.args[1])
        raise ValueError(f"The graph has a cycle: {cycle}. Remove one of its edges.") from None


def _from_matrix(matrix: np.ndarray) -> Float[np.ndarray, "d d"]:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A graph's matrix must be square, not of shape {matrix.shape}.")
    if matrix.dtype.kind not in "biuf" or not np.isfinite(matrix).all():
        raise ValueError("A graph's matrix must hold Booleans or finite numbers.")
    is_adjacency = matrix.dtype.kind != "f" and np.isin(matrix, (0, 1)).all()
    return np.where(matrix, np.nan, 0.0) if is_adjacency else matrix.astype(float)


def _from_frame(frame: pd.DataFrame) -> Graph:
    if frame.index.equals(frame.columns):
        return [str(name) for name in frame.columns], _from_matrix(frame.to_numpy())
    if not {"source", "target"} <= set(frame.columns):
        raise ValueError("An edge list needs the columns 'source' and 'target'.")
    # Empty targets make pandas read the node 7 as 7.0; convert_dtypes undoes that.
    ends = frame[["source", "target"]].convert_dtypes().astype("string").fillna("").to_numpy()
    if (ends[:, 0] == "").any():
        raise ValueError("Every row of an edge list needs a source.")
    given = frame.get("weight", frame.get("coefficient", np.full(len(frame), np.nan)))
    rows = zip(*ends.T, pd.Series(given).astype(float), strict=True)
    nodes = dict.fromkeys(name for name in ends.ravel() if name)
    return _from_edges(nodes, (row for row in rows if row[1]))


def _from_edges(nodes: Iterable[Any], edges: Iterable[tuple[Any, Any, float]]) -> Graph:
    index = {node: i for i, node in enumerate(nodes)}
    weights = np.zeros((len(index), len(index)))
    for source, target, weight in edges:
        if weights[index[source], index[target]] != 0:
            raise ValueError(f"The edge {source} -> {target} is listed twice.")
        weights[index[source], index[target]] = weight
    return [str(node) for node in index], weights
