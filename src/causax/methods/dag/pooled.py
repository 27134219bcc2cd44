"""From several families' posteriors to one `DagResult`, with weights from regressions."""

import collections
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from causax.kernels.families import Response
from causax.kernels.limits import GAUSSIAN_BELOW
from causax.methods.constraints import oriented
from causax.methods.dag.families import Members
from causax.methods.dag.labels import diagnostics_of, settings_of
from causax.methods.dag.program import Summary
from causax.methods.dag.reversals import Graphs, keeping, walked
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import BestOrderings, DagResult, EdgeDraws
from causax.results.contrasts import described
from causax.results.curves import Contrast, Curves, drawn
from causax.results.sample import Regressions
from causax.results.summary_graph import summary_graph

# The share of the draws in which a direction is left to the colliders: for any edge, once linear
# equations have failed, and between two variables whose noise shows nothing. In a table
# of two columns no direction then passes 0.9.
_DOUBT, _DOUBT_WITHOUT_NOISE, _DOUBT_IN_A_PAIR = 1 / 10, 1 / 2, 1 / 4
_KEPT_ROWS = 1000


def pooled(options: Options, problem: Problem, members: Members, left_out: np.ndarray) -> DagResult:
    """Take the draws from each member in turn. The input rows `left_out` had wrong cells."""
    table, recipe, count = problem.table, members.runs[0].recipe, len(members.runs)
    rng, regressions = np.random.default_rng(problem.entropy("pool")), Regressions(members.sample)
    member = np.tile(np.arange(recipe.sweeps) % count, recipe.chains)
    graphs = np.zeros((len(member), *[len(table.used)] * 2), bool)
    for number, summary in enumerate(members.summaries):
        graphs[member == number] = _graphs(summary)[member == number]

    discrete = np.asarray(members.runs[0].design.responses) != Response.CONTINUOUS
    residuals = _residuals(regressions, summary_graph(graphs.mean(axis=0)), ~discrete)
    blind = discrete | (not members.averaged) & _gaussian(residuals)
    # Beside its units' means, a discrete column's equation is too rough to decide a direction.
    rough = discrete & bool(table.rows_found.get("levels"))
    unshown = blind[:, None] & blind | rough[:, None] | rough
    doubt = np.where(unshown, _DOUBT_WITHOUT_NOISE, _DOUBT * members.averaged)
    doubt = np.maximum(doubt, _DOUBT_IN_A_PAIR * (members.averaged and len(blind) == 2))
    known = oriented(table, problem.rules)
    if options.prior is not None:  # Reversals would undo a prior's leaning.
        odds = np.asarray(options.prior.among(table.names, table.used).log_odds(0.5))
        known = known | (odds != odds.T)
    # Spread evenly over the members and the chains.
    places = np.arange(len(member)) * (5**0.5 - 1) / 2 % 1
    turned = walked(graphs, places[:, None, None] < doubt * ~(known | known.T), rng)
    if problem.rules is not None and problem.rules.precedes is not None:
        allowed = keeping(np.asarray(problem.rules.precedes), turned)
        turned = np.where(allowed[:, None, None], turned, graphs)
    graphs = turned

    settings = settings_of(options, problem, recipe, len(members.sample.fills))
    settings |= {"model": "averaged" if members.averaged else "linear", "robust": options.robust}
    settings["families"] = count if members.averaged else 1
    labels = problem.labels(settings)
    curved = discrete | members.averaged  # The mean of a logit bends.
    edges = _edges(regressions, graphs, member, curved, recipe.chains, labels["settings"], rng)
    probability, weights = edges["edge_draws"].moments(len(table.names))
    runs = (diagnostics_of(problem, recipe, summary.trace) for summary in members.summaries)
    kept = residuals[:: 1 + (len(residuals) - 1) // _KEPT_ROWS].astype(np.float32)
    return DagResult(
        **labels,
        **edges,
        edge_probability=probability,
        weights=weights,
        best_orderings=_best_orderings(
            table.used, members.summaries, recipe.candidates, len(member)
        ),
        diagnostics=max(runs, key=lambda run: (not run.converged, run.max_r_hat)),
        outlying_rows=left_out,
        gaussian_variables=problem.named(blind),
        residuals=np.where(
            problem.widen(np.ones(len(blind), bool), 1), problem.widen(kept, 1), np.nan
        ),
        sample=members.sample,
    )


def _graphs(summary: Summary) -> Graphs:
    size, (source,) = len(summary.held), np.asarray(summary.source)
    graphs = np.zeros((size, size, summary.included[0].size), bool)
    graphs[source, np.arange(len(source)) % size] = summary.included.reshape(len(source), -1)
    return np.moveaxis(graphs, -1, 0)


def _residuals(
    regressions: Regressions,
    graph: Bool[np.ndarray, "source target"],
    wanted: Bool[np.ndarray, " variable"],
) -> Float[np.ndarray, "row variable"]:
    """Standardise what the parents leave of some variables. The other cells are NaN."""
    sample = regressions.sample
    residuals, used = np.full(sample.table.values.shape, np.nan), sample.table.used
    for variable, column in zip(np.flatnonzero(wanted), used[wanted].tolist(), strict=True):
        if (rows := sample.free([column]) & sample.recorded([column])).sum() > 1:
            (errors,) = regressions.fit(column, used[graph[:, variable]].tolist(), rows).errors
            residuals[rows, variable] = errors / (errors.std() or 1)
    return residuals


def _gaussian(residuals: Float[np.ndarray, "row variable"]) -> Bool[np.ndarray, " variable"]:
    """Mark the residuals whose skewness and kurtosis gain little, less a nat for each."""
    rows, cells = np.maximum(np.isfinite(residuals).sum(axis=0), 1), np.nan_to_num(residuals)
    squares = cells * cells
    skewness, kurtosis = ((squares * power).sum(axis=0) / rows for power in (cells, squares))
    return rows * (skewness**2 / 12 + (kurtosis - 3) ** 2 / 48) - 2 < GAUSSIAN_BELOW


def _edges(
    regressions: Regressions,
    graphs: Graphs,
    member: np.ndarray,
    curved: Bool[np.ndarray, " variable"],
    chains: int,
    settings: dict[str, Any],
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Regress each target on each of its drawn parent sets, for these fields of a result."""
    sample = regressions.sample
    used, names = sample.table.used, sample.table.names
    imputation, curves = member % max(len(sample.fills), 1), {}
    for variable, target in enumerate(used.tolist()):
        groups, fits = collections.defaultdict(list), collections.defaultdict(list)
        for draw, key in enumerate(
            zip(map(bytes, graphs[:, :, variable]), imputation.tolist(), strict=True)
        ):
            groups[key].append(draw)
        for (_, own), draws in groups.items():
            if sources := used[graphs[draws[0], :, variable]].tolist():
                fit = regressions.fit(target, sources, sample.free([target]), own, curved[variable])
                for number, source in enumerate(sources):
                    fits[source].append((np.array(draws), *fit.block(number)))
        curves |= {(source, target): drawn(own, len(graphs), rng) for source, own in fits.items()}

    ends = np.array(list(curves), int).reshape(-1, 2).T
    included = graphs[:, *used.searchsorted(ends)]
    weights, contrasts = np.zeros(included.shape), []
    for edge, ((source, target), curve) in enumerate(curves.items()):
        spline = regressions.spline(source)
        contrast = Contrast().settled(spline, curve)
        weights[:, edge] = contrast.of(spline, regressions.spline(target), curve)
        if text := described(settings, names[source], names[target], contrast):
            contrasts.append((names[source], names[target], text))
    summary = summary_graph(graphs.mean(axis=0))[*used.searchsorted(ends)]
    shown = {pair: curves[pair] for pair, likely in zip(curves, summary, strict=True) if likely}
    by_chain = (draws.reshape(chains, len(graphs) // chains, -1) for draws in (weights, included))
    return {
        "edge_draws": EdgeDraws(*ends, *by_chain),
        "splines": tuple(map(regressions.spline, range(len(names)))),
        "edge_curves": Curves.of(shown),
        "contrasts": tuple(contrasts),
    }


def _best_orderings(
    used: np.ndarray, summaries: list[Summary], most: int, draws: int
) -> BestOrderings:
    """List the orderings that any member lists, each scored against that member's best."""
    found: dict[tuple[int, ...], tuple[float, float]] = {}
    for summary in summaries:
        listed = summary.orderings.tolist(), summary.scores.tolist(), summary.visits.tolist()
        for ordering, score, visits in zip(*listed, strict=True):
            best, usage = found.get(tuple(ordering), (-np.inf, 0))
            if visits:
                found[tuple(ordering)] = max(best, score), usage + visits / draws / len(summaries)
    orderings = sorted(found, key=found.__getitem__, reverse=True)[:most]
    scores, usages = np.array([found[ordering] for ordering in orderings]).T
    return BestOrderings(used[np.array(orderings)], usages, scores)
