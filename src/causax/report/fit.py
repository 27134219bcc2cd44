"""The page of one fit: findings and caveats first, and then the evidence."""

from typing import Any

import numpy as np
import pandas as pd

from causax.report import words
from causax.report.drawings import drawing
from causax.report.page import Bullets, Name, Section, Sentence, Table, chance, page
from causax.results import Comparison, DagResult, FactorResult, SkeletonResult
from causax.results.base import Result
from causax.results.checks import Check, chain_check
from causax.tables.messages import count, listing

_METHODS = {
    Comparison: "A DAG compared with a factor model",
    DagResult: "A linear DAG",
    FactorResult: "A sparse factor model",
    SkeletonResult: "Links with a controlled false discovery rate",
}
# The effects of every source cost the square of the variables.
_ALL_EFFECTS_UP_TO, _MOST_SOURCES, _MOST_EFFECTS = 150, 10, 60
_MOST_LISTED = 40
_BOUNDS = {"lower": "90% from", "upper": "to"}


def render(
    result: Result, *, skeleton: SkeletonResult | None = None, title: str | None = None
) -> str:
    """Return one offline HTML page. `skeleton` is a second opinion, from the same table."""
    if type(result) not in _METHODS:
        raise TypeError(f"A report needs the result of a fit, not a {type(result).__name__}")
    if not isinstance(skeleton, SkeletonResult | None):
        raise TypeError(f"skeleton must come from fit_skeleton, not be a {type(skeleton).__name__}")
    both = result if isinstance(result, Comparison) else None
    fits = [both.dag, both.factors] if both else [result]
    fits += [skeleton] if skeleton and not isinstance(result, SkeletonResult) else []
    dag, factors = _first(fits, DagResult), _first(fits, FactorResult)
    skeleton = _first(fits, SkeletonResult)

    found: list[Sentence] = words.of_comparison(both) if both else []
    checks: dict[str, list[Check]] = {}
    main, further = list[Section](), list[Section]()
    if dag:
        edges, checks["DAG"] = dag.summary(), dag.checks
        found += words.of_dag(dag, edges, all(check.passed for check in checks["DAG"]))
        main += [_graph(dag), _edges(dag, edges, skeleton), _effects(dag, edges)]
        further += _dag_figures(dag)
    if both:
        if both.scored_dag is not dag:
            checks["Scored DAG"] = [chain_check(both.scored_dag.diagnostics, both.names)]
        further.insert(0, _comparison(both))
    if factors:
        checks["Factor model"] = factors.checks
        found += words.of_factors(factors, 0) if dag else words.of_factors(factors)
        (further if dag else main).append(_loadings(factors))
        further.append(Section("Traces of the factors", [drawing(factors, "traces", "Traces")]))
    if skeleton:
        found += words.of_skeleton(skeleton, dag)
        (main if skeleton is result else further).append(_skeleton(skeleton, dag))
    sections = [
        Section("Findings", [Bullets(found)], "findings"),
        Section("Caveats", [Bullets(words.caveats(result, fits, checks))], "caveats"),
        *main,
        _checks(checks, dag, factors),
        *further,
        _settings(result, dag, skeleton),
    ]
    subtitle = f"{_METHODS[type(result)]}, on {words.variables(result)}."
    return page(title or "Causal structure", subtitle, sections)


def _first[Fit: Result](fits: list[Result], kind: type[Fit]) -> Fit | None:
    return next((fit for fit in fits if isinstance(fit, kind)), None)


def _graph(dag: DagResult) -> Section:
    text = "Links that are more likely than not. An arrow points from cause to effect."
    return Section("Graph", [text, drawing(dag, "graph", "The graph; a table of edges follows")])


def _edges(dag: DagResult, edges: pd.DataFrame, skeleton: SkeletonResult | None) -> Section:
    if edges.empty:
        return Section("Edges", [])
    text = (
        "The weight is the direct change in the target for one more unit of the source, in the"
        " data's units and given that the edge is there. Reverse is the probability of the"
        " opposite edge."
    )
    if (edges["status"] == "found").all():
        edges = edges.drop(columns="status")
    if skeleton:
        links = skeleton.edges()
        pairs = set(map(frozenset, zip(links["source"], links["target"], strict=True)))
        ends = zip(edges["source"], edges["target"], strict=True)
        edges = edges.assign(in_skeleton=[frozenset(edge) in pairs for edge in ends])
    table = Table.of(
        edges.rename(columns=_BOUNDS), "summary() has them all.", probability=chance, reverse=chance
    )
    return Section("Edges", [text, table])


def _effects(dag: DagResult, edges: pd.DataFrame) -> Section:
    text = (
        "The change in the target when the source is raised by one unit from outside, along every"
        " path. It is averaged over all plausible graphs, with zero for those that have no path;"
        " the probability is that of any effect. The likely effects are listed, clearest first."
    )
    children = dag.adjacency.sum(axis=1)
    if not children.any():
        return Section("Total effects", [])
    sources: list[Any] = [None]
    if len(dag.names) > _ALL_EFFECTS_UP_TO:
        hubs = np.argsort(-children, kind="stable")[:_MOST_SOURCES]
        sources = [dag.names[at] for at in hubs if children[at]]
        text += f" Only the {count(len(sources), 'source')} with the most edges were followed."
    effects = pd.concat([dag.total_effects(source, min_probability=0.5) for source in sources])
    if effects.empty:
        return Section("Total effects", ["No effect in any one direction is more likely than not."])
    effects = words.clearest(effects, "mean").rename(columns=_BOUNDS | {"mean": "effect"})
    direct = edges[["source", "target"]].assign(direct_edge=edges["status"].replace("found", "yes"))
    effects = effects.merge(direct, "left", ["source", "target"]).fillna({"direct_edge": "no"})
    if (edges["status"] != "found").any():
        text += " An effect that runs through an assumed or undecided edge is no surer than it."
    table = Table.of(effects, "total_effects() has them all.", _MOST_EFFECTS, probability=chance)
    return Section("Total effects", [text, table])


def _checks(checks: dict[str, list[Check]], dag: Any, factors: Any) -> Section:
    lines: list[Sentence] = [
        [
            Name("Passed" if check.passed else "Failed"),
            f" — {check.name}{f' ({model})' * (len(checks) > 1)}. {check.message}",
        ]
        for model, own in checks.items()
        for check in own
    ]
    runs = [
        f"{model}: {repr(fit.diagnostics).splitlines()[0]}"
        for model, fit in (("DAG", dag), ("Factor model", factors))
        if fit
    ]
    return Section("Checks", [Bullets(lines), " ".join(runs)] if lines else [])


def _dag_figures(dag: DagResult) -> list[Section]:
    kinds = {"Edge probabilities": "matrix"}
    if dag.residuals.size:
        kinds["Residuals"] = "residuals"
    if not dag.diagnostics.independent:
        kinds["Traces of the edges"] = "traces"
    return [Section(title, [drawing(dag, kind, title)]) for title, kind in kinds.items()]


def _comparison(both: Comparison) -> Section:
    text = (
        "Each row is scored by how well either model predicts it. A steady slope means that the"
        " rows agree, and a jump that one row weighs heavily."
    )
    return Section("DAG or factors", [text, drawing(both, "comparison", "The DAG's running lead")])


def _loadings(fit: FactorResult) -> Section:
    blocks: list[Any] = [drawing(fit, "loadings", "The loadings; a table follows")]
    if len(likely := fit.table(0.5).rename(columns=_BOUNDS)):
        text = "The likely loadings in the data's units, each given that it is there."
        blocks += [text, Table.of(likely, "table() has them all.", probability=chance)]
    return Section("Factors", blocks)


def _skeleton(fit: SkeletonResult, dag: DagResult | None) -> Section:
    text = (
        "Two variables are linked if no tested set of others explains their dependence. A link's"
        " q-value is the least false discovery rate at which it is found."
    )
    blocks: list[Any] = [text, drawing(fit, "graph", "The skeleton; a table of links follows")]
    if len(links := fit.edges()):
        if dag:
            links["DAG"] = words.link_probability(dag, links)
        names = {"source": "variable", "target": "linked to", "given": "assumed"}
        names |= {"p_value": "p-value", "q_value": "q-value", "DAG": "probability in DAG"}
        formats = dict.fromkeys(["p-value", "q-value"], _small) | {names["DAG"]: chance}
        blocks.append(
            Table.of(links.rename(columns=names), "edges() has them all.", 200, **formats)
        )
    return Section("Skeleton", [*blocks, drawing(fit, "discoveries", "Links found at each rate")])


def _small(value: float) -> str:
    return "<0.0001" if value < 1e-4 else f"{value:.2g}"


def _settings(result: Result, dag: DagResult | None, skeleton: SkeletonResult | None) -> Section:
    rows = list(_flat(result.settings))
    for model, fit in ("DAG", dag), ("skeleton", skeleton):
        if fit and fit is not result:
            own = [row for row in _flat(fit.settings) if row not in rows]
            rows += [(f"{model}: {name}", value) for name, value in own]
    text = "The same table, settings, seed and versions give the same result."
    return Section("Settings", [text, Table.of(pd.DataFrame(rows, columns=["setting", "value"]))])


def _flat(settings: dict[str, Any]) -> list[tuple[str, str]]:
    """Put the seed first, and prior knowledge, interventions and kinds in words."""
    rows: dict[str, Any] = {"seed": None} | settings
    knowledge, forced = rows.pop("knowledge", None) or {}, rows.pop("interventions", None) or {}
    for kind in "required", "forbidden":
        rows[f"{kind} edges"] = [" → ".join(edge) for edge in knowledge.get(kind, ())]
    rows["forbidden paths"] = [
        " → … → ".join(ends) for ends in knowledge.get("forbidden_paths", ())
    ]
    rows |= {f"tier {at}": tier for at, tier in enumerate(knowledge.get("tiers", ()), 1)}
    rows["interventions"] = [f"{name} in {count(own, 'row')}" for name, own in forced.items()]
    kinds, levels = rows.pop("kinds", {}), rows.pop("levels", {})
    for name, kind in kinds.items():
        rows.setdefault(f"{kind} columns", []).append(name)
    rows |= {f"levels of {name}": labels for name, labels in levels.items()}
    shown = {
        name: listing(value, _MOST_LISTED) if isinstance(value, list | tuple) else str(value)
        for name, value in rows.items()
        if value is not None
    }
    return [(name, value) for name, value in shown.items() if value]
