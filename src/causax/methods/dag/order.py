"""The "order" method: passes over the table, as its residuals and its missing cells call for."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from causax.kernels.noise import GAUSSIAN_BELOW
from causax.methods.dag.mending import mended
from causax.methods.dag.order_pass import Pass
from causax.methods.dag.undecided import undecided_edges
from causax.methods.imputation import filled_under
from causax.methods.options import MAX_VARIABLES, Options
from causax.methods.problem import Problem
from causax.results import BestOrderings, DagResult, Diagnostics, EdgeDraws

# With `_gaps` above this, a chain of passes can stick to its first graph, so there are several.
_STICKY, _FRESH_STARTS = 0.65, 12
_LEAST_COMPLETE = 40
# For hashing orderings.
_SALT = np.random.default_rng(0).integers(2**63, size=MAX_VARIABLES)


class _Share(NamedTuple):
    """The draws that one pass gives to the result; the weights are in the data's units."""

    edges: EdgeDraws
    rank: Int[np.ndarray, "draw variable"]
    score: Float[np.ndarray, " draw"]
    diagnostics: Diagnostics

    @classmethod
    async def of(cls, fit: Pass, which: slice = np.s_[-1:]) -> "_Share":
        (source, target, weights), table = await fit.graphs(), fit.problem.table
        weights = weights[:, which] * (table.scale[target] / table.scale[source])
        rank, _, score = map(np.asarray, fit.drawn.orderings)
        edges = EdgeDraws(table.used[source], table.used[target], weights, weights != 0)
        return cls(edges, rank[which], score[which] - score.max(), fit.drawn.diagnostics)


async def fit_by_order(options: Options, problem: Problem) -> DagResult:
    """Fit, and fit again with less trust in the data if the residuals call for it.

    With missing cells, the passes are a chain: each draws those cells anew under a graph from the
    pass before, and gives the result its share of the draws.
    """
    rows, gaps = problem.table.rows, problem.table.missing is not None
    problem = await completed(options, problem)
    fit, findings = await _first_pass(options, problem)
    problem, misfit, length = fit.problem, fit.misfit, fit.sampler.length
    passes = min(_imputations(problem), length.sweeps)
    shares = [await _Share.of(fit, np.s_[::passes])]
    for number in range(1, passes):
        del fit  # It holds two copies of the table.
        problem, start = _redrawn(problem, shares[-1]), shares[-1].rank[-1]
        if _gaps(problem) > _STICKY and number % -(-passes // _FRESH_STARTS) == 0:
            problem = await completed(options, problem.filled())
        fit = await Pass.over(options, problem, misfit, start=start)
        problem = fit.problem
        shares.append(await _Share.of(fit, np.s_[number::passes]))

    table, edges = problem.table, EdgeDraws.join([share.edges for share in shares])
    probability, mean = edges.moments(len(table.names))
    settings = {"method": "order", "robust": options.robust, "candidates": int(options.candidates)}
    settings |= {"imputations": passes * gaps, **problem.assumptions}
    settings["discrete"] = list(problem.named(table.discrete))
    kept = np.zeros(table.n_input_rows, bool)
    kept[table.rows] = True
    gaussian = np.asarray(fit.fitted.gain) < GAUSSIAN_BELOW
    return DagResult(
        **problem.labels(settings | options.settings(length)),
        **findings,
        edge_probability=probability,
        weights=mean,
        edge_draws=edges,
        best_orderings=_best_orderings(problem, shares, options.candidates),
        diagnostics=_least_settled([share.diagnostics for share in shares]),
        outlying_rows=rows[~kept[rows]],
        misfit=misfit,
        gaussian_variables=problem.named(gaussian),
        gaussian_edges=undecided_edges(table, problem.rules, probability, gaussian),
    )


async def _first_pass(options: Options, problem: Problem) -> tuple[Pass, dict[str, Any]]:
    """Return the fit that the residuals' checks leave, and what they found."""
    fit = await Pass.over(options, problem)
    inspection, moved = await fit.inspect(), np.zeros(len(problem.names), bool)
    if options.robust:
        fit, inspection, moved = await mended(options, fit, inspection)
        if inspection.misfit > 1:
            fit = await Pass.over(options, fit.problem, inspection.misfit, fit.sampler)
    return fit, inspection.findings() | {"shifted_variables": problem.named(moved)}


async def completed(options: Options, problem: Problem) -> Problem:
    """Warm the missing cells up, from their Gaussian start."""
    if problem.table.missing is None:
        return problem
    passes, complete, start = _imputations(problem) // 4, problem.table.complete, None
    if _gaps(problem) > _STICKY and complete.sum() >= _LEAST_COMPLETE + len(problem.names):
        # Gaussian cells can point an edge the wrong way, and cells drawn under it would then agree.
        share = await _Share.of(await Pass.over(options, problem.on_rows(complete)))
        problem = _redrawn(problem, share)
        passes //= 2
    for _ in range(passes):
        fit = await Pass.over(options, problem, start=start)
        problem, share = fit.problem, await _Share.of(fit)
        del fit
        problem, start = _redrawn(problem, share), share.rank[-1]
    return problem


def _gaps(problem: Problem) -> float:
    """Return about the share of rows in which the two emptiest columns are not seen together."""
    missing = problem.table.missing
    return 0.0 if missing is None else float(np.sort(missing.mean(axis=0))[-2:].sum())


def _imputations(problem: Problem) -> int:
    """The more is missing, the more slowly the passes forget each other."""
    gaps = _gaps(problem)
    return int(np.clip(60 * gaps, 4, 24)) if gaps else 1


def _redrawn(problem: Problem, share: _Share) -> Problem:
    """Draw the missing cells under the share's last graph."""
    table, graphs = problem.table, share.edges
    source, target = np.searchsorted(table.used, graphs[:2])
    weights = np.zeros((len(table.used),) * 2)
    weights[source, target] = graphs.weights[-1, -1] * table.scale[source] / table.scale[target]
    table = filled_under(problem.table, weights, np.random.default_rng(problem.entropy("cells")))
    return dataclasses.replace(problem, table=table, imputation=problem.imputation + 1)


def _least_settled(passes: list[Diagnostics]) -> Diagnostics:
    if len(passes) == 1:
        return passes[0]
    return max(passes, key=lambda own: (len(own.problems), own.max_r_hat))


def _best_orderings(problem: Problem, shares: list[_Share], count: int) -> BestOrderings:
    rank = np.concatenate([share.rank for share in shares])
    score = np.concatenate([share.score for share in shares])
    hashes = rank @ _SALT[: rank.shape[1]]
    _, first, visits = np.unique(hashes, return_index=True, return_counts=True)
    best = np.lexsort((first, -visits, -score[first]))[:count]
    columns, score = problem.table.used[np.argsort(rank[first[best]])], score[first[best]]
    return BestOrderings(columns, visits[best] / len(rank), score.astype(float) - score[0])
