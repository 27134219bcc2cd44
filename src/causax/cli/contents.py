"""What the output folder holds of each kind of result: a part of the summary, and tables."""

from typing import Any

import numpy as np
import pandas as pd

Contents = tuple[dict[str, Any], dict[str, pd.DataFrame]]

DAG_FILES = ("edges.csv", "orderings.csv")
FACTOR_FILES = ("loadings.csv", "noise.csv", "scores.csv")


def of_dag(dag: Any, skeleton: Any = None) -> Contents:
    orderings = dag.orderings.assign(ordering=dag.orderings["ordering"].map(" < ".join))
    summary = {
        "edges": dag.summary().to_dict("records"),
        "ordering": dag.orderings["ordering"][0],
        "cautions": dag.cautions,
        "outlying_rows": dag.outlying_rows.tolist(),
        "misfit": dag.misfit,
        "diagnostics": _of_diagnostics(dag.diagnostics),
    }
    edges = dag.edges()
    ends = tuple(pd.Index(dag.names).get_indexer(edges[end]) for end in ("source", "target"))
    edges["in_summary"] = dag.adjacency[ends]
    if skeleton:
        edges["q_value"] = skeleton.q_values[ends]
    return summary, dict(zip(DAG_FILES, (edges, orderings), strict=True))


def of_factors(factors: Any) -> Contents:
    noise = pd.DataFrame({"variable": factors.names, "noise_variance": factors.noise_variance})
    noise = noise[~noise["variable"].isin(list(factors.set_aside))]
    scores = pd.DataFrame(factors.scores, columns=factors.factor_names).loc[:, factors.active]
    summary = {
        "in_use": int(factors.active.sum()),
        "loadings": factors.table(0.5).to_dict("records"),
        "diagnostics": _of_diagnostics(factors.diagnostics),
    }
    loadings = factors.table()
    tables = (
        loadings[loadings["factor"].isin(scores.columns)],
        noise,
        scores.reset_index(names="row"),
    )
    return summary, dict(zip(FACTOR_FILES, tables, strict=True))


def of_skeleton(skeleton: Any) -> dict[str, Any]:
    fields = ("test", "fdr_bound", "hypotheses", "guarantee", "cautions")
    edges = skeleton.edges().to_dict("records")
    return {field: getattr(skeleton, field) for field in fields} | {"edges": edges}


def links_side_by_side(skeleton: Any, dag: Any) -> pd.DataFrame:
    """List the links that either method finds. A column outside the DAG has no probability."""
    names = np.array(skeleton.names, object)
    probability = np.full(skeleton.adjacency.shape, np.nan)
    if dag:
        modelled = np.array([name not in dag.set_aside for name in names])
        probability = np.where(modelled & modelled[:, None], dag.link_probability, np.nan)
    ends = np.nonzero(np.triu(skeleton.adjacency | (probability > 0.5)))
    columns = {"probability": probability[ends], "q_value": skeleton.q_values[ends]}
    links = pd.DataFrame({"source": names[ends[0]], "target": names[ends[1]], **columns})
    return links.sort_values(["q_value", "probability"], ascending=[True, False], kind="stable")


def _of_diagnostics(diagnostics: Any) -> dict[str, Any]:
    fields = "converged independent problems max_r_hat min_ess disagreement acceptance chains"
    return {field: getattr(diagnostics, field) for field in [*fields.split(), "sweeps", "restarts"]}
