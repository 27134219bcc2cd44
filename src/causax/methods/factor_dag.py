"""The "factor" method: a DAG on one ordering, which a factor model suggests."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from causax import kernels
from causax.kernels.dag import gaussian_fit
from causax.methods.candidates import Candidates, Ordering, best_found, most_visited
from causax.methods.chains import Quantities, Run, diagnose, judge, run_chains
from causax.methods.factors import acceptance_rates, run_factors, unit_loadings
from causax.methods.plan import Plan
from causax.methods.predictive import looks_gaussian
from causax.methods.problem import Problem, batch_data, batch_keys
from causax.results import DagResult, EdgeDraws
from causax.sampling import sample_many, take

TOO_WIDE = "keep fewer columns (the default method of fit_dag needs no factors)"
# An edge's weight is monitored if the edge is in this share of the draws.
_MONITORED_ABOVE = 0.05


class DagRun(NamedTuple):
    """The chains on the chosen ordering, and how it was chosen."""

    run: Run
    candidates: Candidates
    scores: Float[np.ndarray, " candidate"]
    search: Run


def fit_by_factors(plan: Plan, problem: Problem) -> DagResult:
    """Search with a factor model, and sample the DAG on the ordering that fits best."""
    with problem.computing():
        (run,) = run_dags(plan, [problem], run_factors(plan, [problem], "search", search=True))
    return finish_dag(plan, problem, run)


def run_dags(
    plan: Plan,
    problems: Sequence[Problem],
    searches: Sequence[Run],
    score: Callable[[int, Any], float] | None = None,
    known: Sequence[Sequence[Ordering]] | None = None,
) -> list[DagRun]:
    """Run chains on each candidate ordering, and choose one.

    `score(place of the problem, draws)` replaces the choice by training likelihood. `known`
    holds more candidates for each problem.
    """
    found = [_candidates(plan, *pair) for pair in zip(problems, searches, strict=True)]
    if known:
        found = [own.joined(more) for own, more in zip(found, known, strict=True)]
    kernel, length = plan.dag_sweep(), plan.length("dag" if plan.paper else "trial")
    options: dict[str, Any] = {"observe": _observe, "tally": _tally, "progress": plan.label("DAG")}
    # A problem with fewer candidates than its neighbours repeats some.
    count = max(len(own.orderings) for own in found)
    ranks = np.array(
        [np.resize(np.argsort(own.orderings), (count, len(own.orderings[0]))) for own in found]
    )
    data = batch_data([problem.table for problem in problems])
    starts = ranks.repeat(length.chains, axis=1).astype(np.int32)
    keys = batch_keys(problems, "trial")
    trials = sample_many(kernel, keys, data, length.schedule, starts=starts, **options)

    scores, chosen = [], []
    for place, (problem, own) in enumerate(zip(problems, found, strict=True)):
        chains = np.arange(len(own.orderings) * length.chains).reshape(-1, length.chains)
        tried = [take(trials, (place, numbers)) for numbers in chains]
        values = [
            (score(place, trial.draws) if score else _fit(plan, problem, trial.draws))
            if trial.finite.all()
            else -np.inf
            for trial in tried
        ]
        scores.append(np.array(values))
        chosen.append(tried[np.argmax(values)])

    if plan.paper:
        sweeps = length.schedule.sweeps
        runs = [judge(*pair, _monitor, sweeps) for pair in zip(problems, chosen, strict=True)]
    else:
        length = plan.length("dag")
        best: Int[np.ndarray, "problem 1 variable"] = np.stack([own.state.rank for own in chosen])
        starts = best.repeat(length.chains, axis=1)
        runs = run_chains(kernel, problems, length, "dag", _monitor, starts=starts, **options)
    return [DagRun(*parts) for parts in zip(runs, found, scores, searches, strict=True)]


def _candidates(plan: Plan, problem: Problem, search: Run) -> Candidates:
    ranks = search.draws["rank"]
    if plan.paper:
        return most_visited(ranks, plan.candidates)
    return best_found(ranks, unit_loadings(search.draws), problem.table.values, plan.candidates)


def _fit(plan: Plan, problem: Problem, draws: dict[str, Any]) -> float:
    fit = draws["log likelihood"].mean(dtype=float)
    return fit if plan.paper else problem.penalised(fit, draws["state"].edges.weights)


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


def finish_dag(plan: Plan, problem: Problem, fitted: DagRun) -> DagResult:
    """Put the chosen ordering's draws in the data's units."""
    run, (orderings, usage), scores, search = fitted
    names, scale = problem.names, problem.table.scale
    units, probability = scale / scale[:, None], run.means["included"].mean(axis=0)
    draws = run.draws["state"].edges.weights * units
    weights = draws.sum(axis=(0, 1)) / np.maximum(np.count_nonzero(draws, axis=(0, 1)), 1)
    table = pd.DataFrame(
        {
            "ordering": [tuple(names[variable] for variable in own) for own in orderings],
            "usage": usage,
            "score": scores - scores.max(),
        }
    )
    gaussian = looks_gaussian(run.draws)
    blind = (probability > 0.5) & gaussian & gaussian[:, None]
    acceptance = {"permutation": acceptance_rates(search)["permutation"]}
    settings = {
        "method": "factor",
        "candidates": int(plan.candidates),
        **plan.settings(plan.length("dag")),
    }
    return DagResult(
        **problem.labels(settings),
        edge_probability=problem.widen(probability, 2),
        weights=problem.widen(weights, 2),
        edge_draws=EdgeDraws.from_dense(problem.widen(draws, 2)),
        orderings=table.sort_values("score", ascending=False, kind="stable", ignore_index=True),
        gaussian_edges=tuple((names[i], names[j]) for i, j in np.argwhere(blind)),
        diagnostics=diagnose(run, run.means["included"], acceptance),
    )
