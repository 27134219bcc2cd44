"""The page of one fit: findings and caveats first, and then the evidence."""

from typing import Any

import numpy as np
import pandas as pd

from causax.checks import check_whole
from causax.report import words
from causax.report.drawings import drawing
from causax.report.edges import edge_table, open_directions
from causax.report.effects import total_effects
from causax.report.page import BOUNDS, Bullets, Name, Section, Sentence, Table, chance, page
from causax.results import Comparison, DagResult, FactorResult, LaggedDagResult, SkeletonResult
from causax.results.base import Result
from causax.results.checks import Check, chain_check
from causax.results.trends import trends
from causax.tables.messages import count, listing

_METHODS: dict[type, str] = {
    Comparison: "{} compared with a factor model",
    DagResult: "{}",
    LaggedDagResult: "{}",
    FactorResult: "A sparse factor model",
    SkeletonResult: "Links with a controlled false discovery rate",
}
_MOST_LISTED = 40


def render(
    result: Result,
    *,
    skeleton: SkeletonResult | None = None,
    title: str | None = None,
    splits: int | None = None,
) -> str:
    """Return one offline HTML page. The arguments are those of `write_report`."""
    check_whole("splits", 0 if splits is None else splits, 0)
    if type(result) not in _METHODS:
        raise TypeError(f"A report needs the result of a fit, not a {type(result).__name__}")
    if not isinstance(skeleton, SkeletonResult | None):
        raise TypeError(f"skeleton must come from fit_skeleton, not be a {type(skeleton).__name__}")
    both = result if isinstance(result, Comparison) else None
    fits: list[Result] = [both.dag, both.factors] if both else [result]
    fits += [skeleton] if skeleton and not isinstance(result, SkeletonResult) else []
    dag, factors = _first(fits, DagResult), _first(fits, FactorResult)
    skeleton = _first(fits, SkeletonResult)

    found: list[Sentence] = words.of_comparison(both) if both else []
    checks: dict[str, list[Check]] = {}
    main, further = list[Section](), list[Section]()
    if dag:
        whole = dag.unrolled
        edges, trend, checks["DAG"] = whole.summary(), trends(whole), dag.checks
        found += words.of_dag(dag, edges, trend, all(check.passed for check in checks["DAG"]))
        main += [
            _graph(dag),
            edge_table(whole, edges, trend, skeleton, splits),
            _hidden(dag),
            _groups(dag),
            _curves(whole),
            open_directions(whole),
            total_effects(dag, dag.summary()),
            _responses(dag),
        ]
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
        found += words.of_skeleton(skeleton, dag and dag.unrolled)
        (main if skeleton is result else further).append(_skeleton(skeleton, dag))
    decisions = fits[0].decisions
    sections = [
        Section("Findings", [Bullets(found)], "findings"),
        Section("Caveats", [Bullets(words.caveats(result, fits, checks))], "caveats"),
        Section("Decided from the data", [Bullets(decisions)] * bool(decisions)),
        *main,
        _checks(checks, dag, factors),
        *further,
        _settings(result, dag, skeleton),
    ]
    method = _METHODS[type(result)].format(dag and words.model_of(dag).name)
    subtitle = f"{method}, on {words.variables(dag or result)}."
    return page(title or "Causal structure", subtitle, sections)


def _first[Fit: Result](fits: list[Result], kind: type[Fit]) -> Fit | None:
    return next((fit for fit in fits if isinstance(fit, kind)), None)


def _graph(dag: DagResult) -> Section:
    text = "Links that are more likely than not. An arrow points from cause to effect."
    return Section("Graph", [text, drawing(dag, "graph", "The graph; a table of edges follows")])


def _curves(dag: DagResult) -> Section:
    # The table of edges says all that there is to a straight line.
    shown = dag.splines and dag.adjacency.any()
    return Section("Curves", [drawing(dag, "curves", "Each edge's curve")] if shown else [])


def _hidden(dag: DagResult) -> Section:
    causes = dag.hidden_causes()
    text = (
        "Causes that the table lacks. A loading is the direct change in the target for one standard"
        " deviation of the cause, whose own sign is arbitrary."
    )
    table = Table.of(causes, "hidden_causes() has them all.", probability=chance)
    return Section("Hidden causes", [text, table] if len(causes) else [])


def _groups(dag: DagResult) -> Section:
    weights = dag.by_group().rename(columns=BOUNDS)
    text = "These edges' weights differ between the groups. Each is from that group's rows alone."
    blocks = (
        [text, Table.of(weights, "by_group() has them all.", differs=chance)]
        if len(weights)
        else []
    )
    return Section("Weights by group", blocks)


def _responses(dag: DagResult) -> Section:
    shown = isinstance(dag, LaggedDagResult) and dag.past
    return Section(
        "Responses", [drawing(dag, "responses", "Effects by their lag")] if shown else []
    )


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
    if np.isfinite(dag.residuals).any():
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
    if len(likely := fit.table(0.5).rename(columns=BOUNDS)):
        text = "The likely loadings in the data's units, each given that it is there."
        blocks += [text, Table.of(likely, "table() has them all.", probability=chance)]
    return Section("Factors", blocks)


def _skeleton(fit: SkeletonResult, dag: DagResult | None) -> Section:
    text = (
        "Two variables are linked if no tested set of others explains their dependence. A link's"
        " q-value is the least false discovery rate at which it is found."
    )
    blocks: list[Any] = [text, drawing(fit, "graph", "The skeleton; a table of links follows")]
    if len(links := fit.unrolled_edges()):
        if dag:
            links["DAG"] = words.link_probability(dag.unrolled, links)
        names = {"source": "variable", "target": "linked to", "given": "assumed"}
        names |= {"p_value": "p-value", "q_value": "q-value", "DAG": "probability in DAG"}
        formats = dict.fromkeys(["p-value", "q-value"], _small) | {names["DAG"]: chance}
        blocks.append(
            Table.of(links.rename(columns=names), "edges() has them all.", 200, (), **formats)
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
    rows |= {f"rows: {name}": own for name, own in (rows.pop("dependence", None) or {}).items()}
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
