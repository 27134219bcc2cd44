"""One acyclic graph that stands for a posterior."""

import numpy as np
from jaxtyping import Bool, Float


def summary_graph(
    probability: Float[np.ndarray, "source target"],
) -> Bool[np.ndarray, "source target"]:
    """Return each link that is more likely than not, in its likelier direction.

    Where those directions form a cycle, the least certain one turns, or goes if it was never
    drawn the other way.
    """
    margin = probability - probability.T
    graph = (probability + probability.T > 0.5) & ((margin > 0) | np.triu(margin == 0))
    edges = np.argwhere(graph)
    # An edge of a cycle has another before it and another after it.
    while not (
        inner := np.isin(edges[:, 0], edges[:, 1]) & np.isin(edges[:, 1], edges[:, 0])
    ).all():
        edges = edges[inner]
    reaches = np.eye(len(graph), dtype=bool)
    for source, target in edges[np.argsort(-margin[tuple(edges.T)], kind="stable")]:
        if reaches[target, source]:
            graph[source, target], graph[target, source] = False, probability[target, source] > 0
        else:
            reaches[reaches[:, source]] |= reaches[target]
    return graph
