"""Scores of an estimated graph against the true one.

A graph is a ``[source, target]`` matrix whose non-zero entries are edges, or an object with such
an ``adjacency``. Nodes are matched by position, and the diagonal is ignored.
"""

from typing import Any, Protocol

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from causax.simulate.graphs import causal_order

__all__ = [
    "auc",
    "class_shd",
    "f1",
    "false_discovery_rate",
    "lagged_f1",
    "ordering_errors",
    "reversed_edges",
    "score",
    "score_links",
    "score_loadings",
    "shd",
    "true_negative_rate",
    "true_positive_rate",
]


class HasAdjacency(Protocol):
    """A fit or a simulation."""

    @property
    def adjacency(self) -> Any: ...


Graph = ArrayLike | HasAdjacency


def shd(estimate: Graph, truth: Graph) -> int:
    """Structural Hamming distance: the pairs that differ, so a reversed edge counts once."""
    found, true = _edges(estimate, truth)
    return int(_links(found != true).sum())


def class_shd(estimate: Graph, truth: Graph) -> int:
    """The SHD between two equivalence classes (CPDAGs), in which reversible edges go both ways.

    A graph with a cycle or a two-way edge is no DAG, and is taken to be a class already.
    """
    return shd(*map(_equivalence_class, _edges(estimate, truth)))


def true_positive_rate(estimate: Graph, truth: Graph) -> float:
    """The share of true edges found in the right direction; 1 if there are none to find."""
    found, true = _edges(estimate, truth)
    return _share(found[true], empty=1.0)


def true_negative_rate(estimate: Graph, truth: Graph) -> float:
    """The share of unlinked pairs left unlinked; 1 if every pair is linked."""
    found, true = map(_links, _edges(estimate, truth))
    return _share(~found[~true], empty=1.0)


def false_discovery_rate(estimate: Graph, truth: Graph, *, directed: bool = True) -> float:
    """The share of the edges found that are false; 0 if none was found.

    With ``directed=False`` each linked pair counts once and its direction is ignored, which is
    the way to score a skeleton.
    """
    found, true = _edges(estimate, truth)
    if not directed:
        found, true = _links(found), _links(true)
    return _share(~true[found], empty=0.0)


def f1(estimate: Graph, truth: Graph) -> float:
    """The harmonic mean of the directed edges' precision and recall; 1 if both graphs are empty."""
    found, true = _edges(estimate, truth)
    return _share(np.concatenate([found[true], true[found]]), empty=1.0)


def lagged_f1(estimate: Any, truth: Any) -> float:
    """`f1` over the edges from earlier steps, each at its own lag, but for a column's own past.

    Each is a ``[lag, source, target]`` array that starts at lag 0, a fit, or a `simulate.series`.
    """
    graphs = []
    for given in estimate, truth:
        likely = given.lagged_probability > 0.5 if hasattr(given, "lagged_probability") else given
        lagged = np.asarray(getattr(likely, "lagged_weights", likely))[1:] != 0
        graphs.append({*map(tuple, np.argwhere(lagged & ~np.eye(lagged.shape[1], dtype=bool)))})
    return 2 * len(graphs[0] & graphs[1]) / total if (total := sum(map(len, graphs))) else 1.0


def reversed_edges(estimate: Graph, truth: Graph) -> int:
    """The number of true edges found only in the wrong direction."""
    found, true = _edges(estimate, truth)
    return int((true & ~true.T & found.T & ~found).sum())


def auc(estimate: Graph, truth: Graph) -> float:
    """Area under the ROC curve: the chance that a true edge outranks another ordered pair.

    Pairs are ranked by the estimate's ``edge_probability`` if it has one, and otherwise by the
    magnitude of its entries. A tie counts half. NaN if the truth has no edges, or only edges.
    """
    scores, true = _magnitudes(getattr(estimate, "edge_probability", estimate), truth)
    positives = scores[true != 0]
    negatives = np.sort(scores[(true == 0) & ~np.eye(len(true), dtype=bool)])
    if not (positives.size and negatives.size):
        return float("nan")
    beaten = np.searchsorted(negatives, positives, side="left")
    beaten_or_tied = np.searchsorted(negatives, positives, side="right")
    return float(np.mean(beaten + beaten_or_tied) / (2 * negatives.size))


def ordering_errors(order: ArrayLike, truth: Graph) -> int:
    """The number of true edges that point backwards in `order`: column indices, causes first."""
    true, order = _magnitude(truth, "truth"), np.asarray(order)
    if order.ndim != 1 or not np.array_equal(np.sort(order), np.arange(len(true))):
        raise ValueError(f"order must list each column index from 0 to {len(true) - 1} once.")
    position = np.argsort(order)
    sources, targets = np.nonzero(true)
    return int((position[sources] > position[targets]).sum())


def score(estimate: Graph, truth: Graph, *, order: ArrayLike | None = None) -> dict[str, float]:
    """Every metric by name; `ordering_errors` is among them if an `order` is given."""
    scores = {
        "shd": shd(estimate, truth),
        "class_shd": class_shd(estimate, truth),
        "true_positive_rate": true_positive_rate(estimate, truth),
        "true_negative_rate": true_negative_rate(estimate, truth),
        "false_discovery_rate": false_discovery_rate(estimate, truth),
        "f1": f1(estimate, truth),
        "reversed_edges": reversed_edges(estimate, truth),
        "auc": auc(estimate, truth),
    }
    if order is not None:
        scores["ordering_errors"] = ordering_errors(order, truth)
    return scores


def score_links(estimate: Graph, truth: Graph) -> dict[str, float]:
    """The metrics that ignore direction, which are those of a skeleton."""
    found, true = (np.triu(edges | edges.T) for edges in _edges(estimate, truth))
    rates = shd, true_positive_rate, true_negative_rate, false_discovery_rate, f1
    return {metric.__name__: metric(found, true) for metric in rates}


def score_loadings(estimate: Any, truth: ArrayLike) -> dict[str, float]:
    """Score a factor model's fit against true `[factor, variable]` loadings, once they are paired.

    `loading_error` is the size of the difference relative to that of the truth. The rates are
    those of the loadings that are more likely than not.
    """
    from scipy.optimize import linear_sum_assignment

    parts = estimate.loadings, estimate.inclusion_probability > 0.5, np.asarray(truth, float)
    count = max(map(len, parts))
    mean, found, true = (np.pad(part, ((0, count - len(part)), (0, 0))) for part in parts)
    pairing = linear_sum_assignment(-np.abs(true @ mean.T))[1]
    mean, found = mean[pairing], found[pairing]
    mean *= np.where(np.vecdot(mean, true) < 0, -1, 1)[:, None]
    return {
        "factors_found": int(found.any(axis=1).sum()),
        "loading_error": float(np.linalg.norm(mean - true) / np.linalg.norm(true)),
        "true_positive_rate": _share(found[true != 0], empty=1.0),
        "false_discovery_rate": _share(true[found] == 0, empty=0.0),
    }


def _magnitude(graph: Graph, role: str) -> Float[np.ndarray, "d d"]:
    matrix = np.abs(np.asarray(getattr(graph, "adjacency", graph), dtype=float))
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"The {role} must be a square matrix or have one as its adjacency; "
            f"its shape is {matrix.shape}."
        )
    np.fill_diagonal(matrix, 0)
    if np.isnan(matrix).any():
        raise ValueError(f"The {role} holds NaN; use 0 where there is no edge.")
    return matrix


def _magnitudes(
    estimate: Graph, truth: Graph
) -> tuple[Float[np.ndarray, "d d"], Float[np.ndarray, "d d"]]:
    found, true = _magnitude(estimate, "estimate"), _magnitude(truth, "truth")
    if found.shape != true.shape:
        raise ValueError(
            f"The estimate has shape {found.shape} and the truth {true.shape}; "
            "they must cover the same variables."
        )
    return found, true


def _edges(
    estimate: Graph, truth: Graph
) -> tuple[Bool[np.ndarray, "d d"], Bool[np.ndarray, "d d"]]:
    found, true = _magnitudes(estimate, truth)
    return found != 0, true != 0


def _equivalence_class(graph: Bool[np.ndarray, "d d"]) -> Bool[np.ndarray, "d d"]:
    """Add the reverse of each edge that is not compelled, by Chickering's (1995) labelling."""
    try:
        order = causal_order(graph)
    except ValueError:
        return graph
    parents, place = graph.T.copy(), np.argsort(order)
    compelled = np.zeros_like(parents)
    for node in order[parents[order].any(axis=1)]:
        own = parents[node]
        last = np.where(own, place, -1).argmax()
        # Reversing the last parent's edge would make a new collider, or undo one.
        fixed = (compelled[last] & ~own).any() or (own & ~parents[last]).sum() > 1
        compelled[node] = own if fixed else compelled[last]
    return graph | (parents & ~compelled)


def _links(edges: Bool[np.ndarray, "d d"]) -> Bool[np.ndarray, " pairs"]:
    """For each unordered pair, whether an edge joins it in either direction."""
    return (edges | edges.T)[~np.tri(len(edges), dtype=bool)]


def _share(flags: Bool[np.ndarray, " n"], empty: float) -> float:
    return float(flags.mean()) if flags.size else empty
