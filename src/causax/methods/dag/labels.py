"""From the program's arrays to a `DagResult`, with names and in the data's units."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Bool

from causax.kernels.limits import GAUSSIAN_BELOW, MAX_PARENTS
from causax.kernels.order.state import Findings, Trace
from causax.methods.chains import Quantities, Run, diagnose
from causax.methods.dag.program import Recipe
from causax.methods.dag.undecided import undecided_edges
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import BestOrderings, DagResult, Diagnostics, EdgeDraws
from causax.results.sample import Sample
from causax.sampling import r_hat
from causax.tables import Table

# Draws keep the precision that they were made in, unless two columns' scales are this many times
# apart: the squares of their weights would then come near the end of float32's range.
_WIDEST_UNITS = 1e12


def labelled(
    options: Options,
    given: Problem,
    problem: Problem,
    recipe: Recipe,
    summary: Any,
    shifted: Bool[np.ndarray, " variable"] | None,
) -> DagResult:
    """Label the summary of `problem`, which is the one `given` unless its arms were `shifted`."""
    table, draws = problem.table, recipe.chains * recipe.sweeps
    units = table.scale / table.scale[:, None]
    probability = problem.widen(summary.held / draws, 2)
    settings = settings_of(options, problem, recipe, int(summary.shares) * recipe.augmented)
    if options.model is not None and np.isnan(summary.gain).all():
        settings["noise"] = None
    rows, kept = given.table.rows, summary.used[: len(table.rows)]
    whole = len(table.rows) == len(rows) and kept.all()
    listed, gaussian = np.count_nonzero(summary.visits), summary.gain < GAUSSIAN_BELOW
    visits, scores = summary.visits[:listed] / draws, summary.scores[:listed].astype(float)
    found = summary.findings
    return DagResult(
        **problem.labels(settings),
        **({} if found is None else named_findings(table, found)),
        edge_probability=probability,
        weights=problem.widen(summary.mean * units, 2),
        edge_draws=_edge_draws(table, summary, units),
        best_orderings=BestOrderings(table.used[summary.orderings[:listed]], visits, scores),
        diagnostics=diagnostics_of(problem, recipe, summary.trace),
        outlying_rows=rows[:0] if whole else np.setdiff1d(rows, table.rows[kept]),
        misfit=1.0 if found is None or found.misfit <= table.discount else float(found.misfit),
        shifted_variables=() if shifted is None else problem.named(shifted),
        gaussian_variables=problem.named(gaussian),
        gaussian_edges=undecided_edges(table, problem.rules, probability, gaussian),
        sample=Sample(table, None if kept.all() else kept),
    )


def settings_of(
    options: Options, problem: Problem, recipe: Recipe, imputations: int
) -> dict[str, Any]:
    """Return what every result of the "order" method records."""
    settings = {"method": "order", "model": "linear", "robust": options.robust}
    settings |= {"candidates": recipe.candidates, "imputations": imputations, **problem.assumptions}
    settings["hidden"] = (
        options.hidden if isinstance(options.hidden, bool | str) else int(options.hidden)
    )
    return (
        settings
        | {"discrete": list(problem.named(problem.table.discrete))}
        | options.settings(recipe)
    )


def named_findings(table: Table, findings: Findings) -> dict[str, Any]:
    """Return what a `DagResult` keeps of the residuals."""
    dependence, residuals, pairs = np.asarray(findings.dependence), findings.residuals, []
    if dependence.max() > 1:
        found = np.argwhere(dependence > 1)
        pairs = table.used[found[np.argsort(-dependence[tuple(found.T)], kind="stable")]].tolist()
    kept = np.compress(findings.listed, residuals, axis=0)
    if len(table.used) < len(table.names):
        narrow, kept = kept, np.full((len(kept), len(table.names)), np.nan, np.float32)
        kept[:, table.used] = narrow
    named = tuple((table.names[one], table.names[other]) for one, other in pairs)
    return {"dependent_pairs": named, "residuals": kept}


def _edge_draws(table: Table, summary: Any, units: np.ndarray) -> EdgeDraws:
    """Keep the slots that hold an edge. Each share of the draws has its own slots."""
    shares, size, parts = int(summary.shares), len(table.used), []
    kind = summary.weights.dtype if units.max() < _WIDEST_UNITS else float
    for share in range(shares):
        source, draws = summary.source[share], np.s_[..., share::shares]
        slots = np.flatnonzero(summary.held[source, np.arange(len(source)) % size])
        source, target = source[slots], slots % size
        weights = summary.weights.take(slots, axis=0).astype(kind, copy=False)
        # NumPy is several times quicker on one long axis than on two short ones.
        flat = weights.reshape(len(slots), summary.weights[0].size)
        flat *= units[source, target, None].astype(kind)
        included = summary.included.take(slots, axis=0)
        by_edge = weights[draws].transpose(1, 2, 0), included[draws].transpose(1, 2, 0)
        parts.append(EdgeDraws(table.used[source], table.used[target], *by_edge))
    return parts[0] if shares == 1 else EdgeDraws.join(parts)


def diagnostics_of(problem: Problem, recipe: Recipe, trace: Trace | None) -> Diagnostics:
    if trace is None:
        return Diagnostics.of_independent_draws(recipe.chains, recipe.sweeps)
    names, monitored = problem.names, int(trace.monitored)
    ends = zip(trace.source[:monitored], trace.target[:monitored], strict=True)
    labels = [f"edge[{names[source]} -> {names[target]}]" for source, target in ends]
    held = np.asarray(trace.held)[..., :monitored]
    quantities = Quantities(["score", "number of edges", *labels], np.dstack([trace.totals, held]))
    run = Run(None, None, quantities, r_hat(quantities.draws), {}, int(trace.sweeps))
    faults = [] if trace.settled else ["The search was still improving when it ran out of rounds."]
    for full in np.flatnonzero(trace.parents >= MAX_PARENTS)[:1]:
        faults.append(f"{names[full]!r} reached the search's limit of {MAX_PARENTS} parents.")
    diagnostics = diagnose(run, held.mean(axis=1), {"relocation": float(trace.moved)})
    return dataclasses.replace(diagnostics, faults=tuple(faults))
