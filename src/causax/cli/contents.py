"""What the output folder holds of each kind of result: a part of the summary, and tables."""

from typing import Any

import numpy as np
import pandas as pd

from causax.report import render
from causax.results import Comparison, DagResult, FactorResult, SkeletonResult
from causax.results.trends import trends

_DAG = ("edges.csv", "orderings.csv", "effects.csv", "kinds.csv", "hidden.csv")
_FACTORS = ("loadings.csv", "noise.csv", "scores.csv")
FILES = {
    "analyze": (*_DAG, *_FACTORS, "diagnostics.csv", "links.csv"),
    "compare": (*_DAG, *_FACTORS, "diagnostics.csv"),
    "dag": (*_DAG, "diagnostics.csv"),
    "factors": (*_FACTORS, "diagnostics.csv"),
    "skeleton": ("edges.csv",),
    "neighbors": ("edges.csv",),
}


def parts(result: Any) -> dict[str, Any]:
    """Return the fits that a result is made of, by their names in the summary."""
    if isinstance(result, Comparison):
        return {"dag": result.dag, "factors": result.factors}
    names = {DagResult: "dag", FactorResult: "factors", SkeletonResult: "skeleton"}
    return {name: result for kind, name in names.items() if isinstance(result, kind)}


def summary(result: Any) -> dict[str, Any]:
    """Return what `summary.json` says of a result."""
    of = {"dag": _of_dag, "factors": _of_factors, "skeleton": of_skeleton}
    found = {field: getattr(result, field) for field in ("names", "settings", "set_aside", "notes")}
    found |= result.verdict | {"touched": result.touched} if isinstance(result, Comparison) else {}
    return found | {name: of[name](fit) for name, fit in parts(result).items()}


def headline(result: Any) -> dict[str, Any]:
    """Return a result's row in a batch's `datasets.csv`."""
    if isinstance(result, SkeletonResult):
        return {"links": result.discoveries, "fdr_bound": result.fdr_bound}
    if isinstance(result, Comparison):
        return result.verdict | {"converged": result.converged}
    return {"converged": result.diagnostics.converged}


def tables(result: Any, skeleton: Any = None) -> dict[str, pd.DataFrame]:
    """Return a result's tables by file name. `skeleton` adds its q-values to a DAG's edges."""
    if isinstance(result, SkeletonResult):
        return {"edges.csv": result.edges()}
    fits, found = parts(result), dict[str, pd.DataFrame]()
    if "dag" in fits:
        found |= zip(_DAG, _dag_tables(fits["dag"], skeleton), strict=True)
    if "factors" in fits:
        found |= zip(_FACTORS, _factor_tables(fits["factors"]), strict=True)
    chains = {name: own.table for name, own in _chains(result).items()}
    return found | {"diagnostics.csv": pd.concat(chains, names=["model"]).reset_index("model")}


def document_names(command: str) -> tuple[str, ...]:
    """Return the names that `documents` may use."""
    graphs = () if command == "factors" else ("graph.dot", "graph.graphml")
    return "report.html", "fit.nc", *graphs, *("links.nc",) * (command == "analyze")


def documents(result: Any, skeleton: Any, title: str, splits: int | None) -> dict[str, str | bytes]:
    """Return the files that are not tables."""
    found: dict[str, str | bytes] = {"fit.nc": result.to_bytes()}
    beside = None if skeleton is result else skeleton
    found["report.html"] = render(result, skeleton=beside, title=title, splits=splits)
    if skeleton:
        found["links.nc"] = skeleton.to_bytes()
    if graph := parts(result).get("dag") or parts(result).get("skeleton"):
        found |= {"graph.dot": graph.to_dot(), "graph.graphml": graph.to_graphml()}
    return found


def _chains(result: Any) -> dict[str, Any]:
    if isinstance(result, Comparison):
        return result.diagnostics
    return {name: fit.diagnostics for name, fit in parts(result).items()}


def _of_dag(dag: Any) -> dict[str, Any]:
    return {
        "model": dag.settings.get("model", "linear"),
        "set_aside": dag.set_aside,
        "kinds": dag.kinds,
        "levels": dag.settings["levels"],
        "decisions": dag.decisions,
        "edges": dag.with_lags(_with_trends(dag.unrolled, dag.unrolled.summary())).to_dict(
            "records"
        ),
        "advice": dag.advice,
        "ordering": dag.orderings["ordering"][0],
        "cautions": dag.cautions,
        "checks": [check._asdict() for check in dag.checks],
        "outlying_rows": dag.outlying_rows.tolist(),
        "misfit": dag.misfit,
        "shifted_variables": dag.shifted_variables,
        "diagnostics": _of_diagnostics(dag.diagnostics),
    }


def _dag_tables(dag: Any, skeleton: Any) -> tuple[pd.DataFrame, ...]:
    whole = dag.unrolled
    edges, place = whole.edges(), {name: at for at, name in enumerate(whole.names)}
    ends = tuple([place[name] for name in edges[end].tolist()] for end in ("source", "target"))
    edges = _with_trends(whole, edges.assign(in_summary=whole.adjacency[ends]))
    if skeleton:
        edges["q_value"] = skeleton.q_values_of(edges["source"], edges["target"])
    edges = dag.with_lags(edges)
    orderings = dag.orderings.assign(ordering=list(map(" < ".join, dag.orderings["ordering"])))
    levels = [", ".join(map(str, dag.settings["levels"].get(name, ()))) for name in dag.kinds]
    kinds = {"variable": list(dag.kinds), "kind": list(dag.kinds.values()), "levels": levels}
    return edges, orderings, dag.total_effects(), pd.DataFrame(kinds), dag.hidden_causes()


def _with_trends(dag: Any, edges: pd.DataFrame) -> pd.DataFrame:
    """Say of the summary graph's edges which way they move their targets, and their status."""
    ends = list(zip(edges["source"], edges["target"], strict=True))
    status = dag.summary().set_index(["source", "target"])["status"].to_dict()
    words = {"trend": trends(dag), "status": status}
    return edges.assign(
        **{
            key: np.array([own.get(pair, "") for pair in ends], object)
            for key, own in words.items()
        }
    )


def _of_factors(factors: Any) -> dict[str, Any]:
    return {
        "in_use": int(factors.active.sum()),
        "decisions": factors.decisions,
        "correlation": factors.factor_correlation[factors.active][:, factors.active].tolist(),
        "loadings": factors.table(0.5).to_dict("records"),
        "diagnostics": _of_diagnostics(factors.diagnostics),
    }


def _factor_tables(factors: Any) -> tuple[pd.DataFrame, ...]:
    noise = pd.DataFrame({"variable": factors.names, "noise_variance": factors.noise_variance})
    noise = noise[~noise["variable"].isin(list(factors.set_aside))]
    scores = scores_table(factors, factors.scores)
    loadings = factors.table()
    return loadings[loadings["factor"].isin(scores.columns)], noise, scores


def scores_table(factors: Any, scores: Any) -> pd.DataFrame:
    """Return rows' scores on the factors in use."""
    table = pd.DataFrame(scores, columns=factors.factor_names).loc[:, factors.active]
    return table.reset_index(names="row")


def of_skeleton(skeleton: Any) -> dict[str, Any]:
    fields = ("test", "fdr_bound", "hypotheses", "guarantee", "cautions", "decisions")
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
