"""The "factor" method: a DAG on one ordering, which a factor model suggests."""

import dataclasses
import itertools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from causax import kernels
from causax.kernels.dag import gaussian_fit
from causax.kernels.order.start import first_ordering, obedient
from causax.methods.chains import Quantities, Run, diagnose, judge, run_chains
from causax.methods.constraints import parentless
from causax.methods.dag import program
from causax.methods.dag.candidates import Candidates, Ordering, best_found, most_visited
from causax.methods.dag.design import design_of
from causax.methods.dag.labels import named_findings
from causax.methods.dag.order import completed, fit_by_order
from causax.methods.dag.undecided import undecided_edges
from causax.methods.factor.fit import acceptance_rates, run_factors, unit_loadings
from causax.methods.factor.predictive import looks_gaussian
from causax.methods.factor.smoothing import smoothed
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import BestOrderings, DagResult, EdgeDraws
from causax.sampling import take
from causax.tables import Knowledge, Table

TOO_WIDE = "keep fewer columns (the default method of fit_dag needs no factors)"
# This many of the "order" method's best orderings can join the candidates.
_JOINING = 3
# An edge's weight is monitored if the edge is in this share of the draws.
_MONITORED_ABOVE = 0.05


class DagRun(NamedTuple):
    """The chains on the chosen ordering, and how it was chosen."""

    run: Run
    candidates: Candidates
    scores: Float[np.ndarray, " candidate"]
    search: Run


async def fit_by_factors(options: Options, problem: Problem) -> DagResult:
    """Search with a factor model, and sample the DAG on the ordering that fits best."""
    table, plain = problem.table, problem.table.observational
    options.check_rows(table, plain, "in which nothing was set")
    observed = smoothed(options, problem.on_rows(plain)).problem
    search = await run_factors(options, observed, "search", search=True)
    by_order, known = Options(noise=options.noise, progress=options.progress), []
    problem = await completed(by_order, problem)
    smooth = smoothed(options, problem).problem
    if table.forced is not None:
        # The factor model has not seen the directions that the interventions show.
        known = best_of(await fit_by_order(by_order, problem), problem)
        # The equations have no intercepts, so the columns are centred where all of them hold.
        centred = smooth.table.select(np.arange(len(plain)), like=np.flatnonzero(plain))
        smooth = dataclasses.replace(smooth, table=centred)
    found = await finish_dag(options, smooth, await run_dag(options, smooth, search, known=known))
    return (
        found if options.paper or table.ties is None else await _unjittered(options, problem, found)
    )


async def _unjittered(options: Options, problem: Problem, found: DagResult) -> DagResult:
    """Draw the edges again on the chosen ordering, from the values as they were recorded.

    Jitter weakens a cause, and a shape that is fitted to it gives no change in the mean. Nor can
    it show the direction of a link at a discrete column.
    """
    known, chosen = problem.knowledge or Knowledge(), found.orderings["ordering"][0]
    backward = [(later, first) for first, later in itertools.combinations(chosen, 2)]
    ordered = dataclasses.replace(known, forbidden=[*known.forbidden, *backward])
    by_order = Options(
        noise=options.noise, chains=options.chains, progress=options.progress, robust=False
    )
    again = await fit_by_order(by_order, dataclasses.replace(problem, knowledge=ordered))
    gaussian = np.isin(problem.names, found.gaussian_variables) | problem.table.discrete
    return dataclasses.replace(
        again,
        settings=found.settings,
        best_orderings=found.best_orderings,
        gaussian_variables=problem.named(gaussian),
        gaussian_edges=undecided_edges(
            problem.table, problem.rules, again.edge_probability, gaussian, one_ordering=True
        ),
    )


def best_of(averaged: DagResult, problem: Problem) -> list[Ordering]:
    """Return the "order" method's best orderings, to join the candidates."""
    best = np.searchsorted(problem.table.used, averaged.best_orderings.columns[:_JOINING])
    return list(map(tuple, best.tolist()))


async def run_dag(
    options: Options,
    problem: Problem,
    search: Run,
    score: Callable[[Any], Awaitable[float]] | None = None,
    known: Sequence[Ordering] = (),
) -> DagRun:
    """Run chains on each candidate ordering, and choose one.

    `score(draws)` replaces the choice by training likelihood. `known` holds more candidates.
    """
    found = await _obeying(problem, await _candidates(options, problem, search, known))
    kernel, length = (
        options.dag_sweep(problem.rules),
        options.length("dag" if options.paper else "trial"),
    )
    data = problem.data(_outside_equations(problem.table))
    running: dict[str, Any] = {"observe": _observe, "tally": _tally, **options.running("DAG")}
    starts = np.argsort(found.orderings).astype(np.int32).repeat(length.chains, axis=0)
    room = (options.candidates + _JOINING * bool(known)) * length.chains
    trial = kernel, problem.seed_of("trial"), data, length.schedule
    trials = await problem.place.sample(*trial, starts=starts, room=room, **running)

    tried = [take(trials, chains) for chains in np.arange(len(starts)).reshape(-1, length.chains)]
    scores = np.full(len(tried), -np.inf)
    for place, (_, draws, _, finite) in enumerate(tried):
        if finite.all():
            scores[place] = await score(draws) if score else _fit(options, problem, draws)
    chosen = tried[scores.argmax()]

    if options.paper:
        run = judge(problem, chosen, _monitor, length.schedule.sweeps)
    else:
        length = options.length("dag")
        starts = chosen.state.rank.repeat(length.chains, axis=0)
        run = await run_chains(
            kernel, problem, data, length, "dag", _monitor, starts=starts, **running
        )
    return DagRun(run, found, scores, search)


async def _obeying(problem: Problem, found: Candidates) -> Candidates:
    """Move each candidate's variables behind those that must precede them, and earlier tiers."""
    if (known := problem.knowledge) is None or problem.rules is None:
        return found
    later = Knowledge(tiers=known.tiers).matrices(problem.table)[1]
    rules = problem.rules.ordered, later.T & ~np.eye(len(later), dtype=bool)
    calls = [(np.array(ordering), *rules) for ordering in found.orderings]
    moved = dict(zip(found.orderings, await problem.place.map(obedient, calls), strict=True))
    return found.reordered(moved.__getitem__)


def _outside_equations(table: Table) -> Bool[np.ndarray, "row variable"] | None:
    """Mark the cells that say nothing of their own variable's causes."""
    forced = None if table.forced is None else table.forced & ~parentless(table)
    marks = [cells for cells in (table.missing, forced) if cells is not None]
    return np.any(marks, axis=0) if marks else None


async def _candidates(
    options: Options, problem: Problem, search: Run, known: Sequence[Ordering]
) -> Candidates:
    ranks, count, others = search.draws["rank"], options.candidates, []
    if options.paper:
        return most_visited(ranks, count).joined(known)
    if not known:
        # Now and then every chain suggests wrongly, so the "order" method's start competes too.
        start = await problem.place.call(first_ordering, design_of(problem, filled=True))
        others.append(tuple(start.tolist()))
    loadings = unit_loadings(search.draws)
    return best_found(ranks, loadings, problem.table.values, count, others).joined(known)


def _fit(options: Options, problem: Problem, draws: dict[str, Any]) -> float:
    fit = draws["log likelihood"].mean(dtype=float)
    return fit if options.paper else fit - problem.penalty(draws["state"].edges.weights)


def _observe(
    kernel: kernels.DagGibbs, state: kernels.DagState, info: None, data: kernels.Data
) -> dict[str, Any]:
    edges: Any = kernels.SparseMatrix(state.edges.weights, None, None, None)  # type: ignore[arg-type]
    return {
        "state": state._replace(edges=edges),
        "log likelihood": kernel.log_density(state, data).sum(),
        "gaussian": gaussian_fit(kernel.noise, state, data),
    }


def _tally(kernel: Any, state: kernels.DagState, info: None, data: kernels.Data) -> dict[str, Any]:
    return {"included": state.edges.included}


def _monitor(problem: Problem, draws: dict[str, Any]) -> Quantities:
    names, weights = problem.names, draws["state"].edges.weights
    source, target = np.nonzero((weights != 0).mean(axis=(0, 1)) >= _MONITORED_ABOVE)
    labels = [f"weight[{names[i]} -> {names[j]}]" for i, j in zip(source, target, strict=True)]
    totals = np.stack([draws["log likelihood"], np.count_nonzero(weights, axis=(2, 3))], axis=-1)
    values = np.concatenate([weights[..., source, target], totals], axis=-1)
    return Quantities([*labels, "log likelihood", "number of edges"], values)


async def finish_dag(options: Options, problem: Problem, fitted: DagRun) -> DagResult:
    """Put the chosen ordering's draws in the data's units."""
    run, (orderings, usage), scores, search = fitted
    scale = problem.table.scale
    units, probability = scale / scale[:, None], run.means["included"].mean(axis=0)
    draws = run.draws["state"].edges.weights * units
    weights = draws.sum(axis=(0, 1)) / np.maximum(np.count_nonzero(draws, axis=(0, 1)), 1)
    likely = weights / units * (probability > 0.5)
    findings = await problem.place.call(program.inspect, design_of(problem, filled=True), likely)
    columns = problem.table.used[np.array(orderings)]
    listed = BestOrderings(columns, np.array(usage), scores - scores.max())
    gaussian, widened = looks_gaussian(run.draws), problem.widen(probability, 2)
    acceptance = {"permutation": acceptance_rates(search)["permutation"]}
    settings = {
        "method": "factor",
        "candidates": int(options.candidates),
        **problem.assumptions,
        **options.settings(options.length("dag")),
    }
    return DagResult(
        **problem.labels(settings),
        **named_findings(problem.table, findings),
        edge_probability=widened,
        weights=problem.widen(weights, 2),
        edge_draws=EdgeDraws.from_dense(problem.widen(draws, 2)),
        best_orderings=take(listed, np.argsort(-scores, kind="stable")),
        gaussian_variables=problem.named(gaussian),
        gaussian_edges=undecided_edges(
            problem.table, problem.rules, widened, gaussian, one_ordering=True
        ),
        diagnostics=diagnose(run, run.means["included"], acceptance),
    )
