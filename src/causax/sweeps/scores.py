"""The metrics of each kind of result, against what was simulated."""

from typing import Any

import numpy as np

from causax import metrics
from causax.results import Comparison, DagResult, FactorResult, SkeletonResult


def score(result: Any, truth: Any) -> dict[str, Any]:
    """Return whichever metrics the truth allows. Any other result is taken for a graph."""
    graph, linear = truth.adjacency, hasattr(truth, "loadings")
    if isinstance(result, Comparison):
        fit, true = (result.factors, "factor") if graph is None else (result.dag, "dag")
        verdict = result.verdict | {"correct": result.preferred == true}
        return verdict | score(fit, truth) | {"converged": result.converged}
    if isinstance(result, FactorResult):
        found = metrics.score_loadings(result, _true_loadings(truth)) if linear else {}
        return found | {"converged": result.diagnostics.converged}
    if isinstance(result, SkeletonResult):
        found = {} if graph is None else metrics.score_links(result, graph)
        return found | {"links": result.discoveries, "fdr_bound": result.fdr_bound}
    if not isinstance(result, DagResult):
        return metrics.score(result, truth)
    best = result.best_orderings.columns[0]
    order = best if len(best) == len(result.names) else None
    found = {} if graph is None else metrics.score(result, graph, order=order)
    if hasattr(truth, "lagged_weights"):
        found["lagged_f1"] = metrics.lagged_f1(result, truth)
    if linear and graph is not None and truth.loadings is not None:
        found["confounded_f1"] = metrics.f1(result.confounded_probability > 0.5, truth.confounded)
    return found | {"edges": int(result.adjacency.sum()), "converged": result.diagnostics.converged}


def _true_loadings(truth: Any) -> np.ndarray:
    """A DAG's factors are its variables' noises, and any hidden causes."""
    if truth.weights is None:
        return truth.loadings
    reach, step = np.eye(len(truth.weights)), truth.weights
    for _ in range(len(reach).bit_length()):  # Unlike an inverse, this keeps zeros exact.
        reach, step = reach + reach @ step, step @ step
    hidden = [] if truth.loadings is None else [truth.loadings]
    return np.vstack([np.diag(np.sqrt(truth.noise_variance)), *hidden]) @ reach
