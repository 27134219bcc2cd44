"""The "order" method: orderings, then checks of the fit, then a graph for each ordering."""

import dataclasses
from collections.abc import Awaitable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from causax.kernels.noise import GAUSSIAN_BELOW
from causax.kernels.order.edges import Tally, draw_edges
from causax.kernels.order.refit import Refit, Square, refit
from causax.kernels.order.score import Moments, Orderings
from causax.kernels.order.shapes import Shapes
from causax.kernels.order.sparsity import edge_odds
from causax.methods.misfit import Inspection
from causax.methods.orderings import Drawn, Exact, Searched, ordering_sampler
from causax.methods.plan import MAX_VARIABLES, Plan
from causax.methods.problem import Problem
from causax.results import BestOrderings, DagResult, EdgeDraws
from causax.results.summary_graph import compelled, summary_graph
from causax.sampling.driver import as_key
from causax.tables import Table

# Every edge that is at least this likely gets a place in the final draws.
_DRAWN_ABOVE = 0.01
_LEAST_WIDTH = 16
_FINEST_SPREAD = 0.02
# For hashing orderings.
_SALT = np.random.default_rng(0).integers(2**63, size=MAX_VARIABLES)


class _Pass(NamedTuple):
    """One fit of the orderings, with the data counted `misfit` times less."""

    problem: Problem
    sampler: Exact | Searched
    misfit: float
    drawn: Drawn
    fitted: Refit
    prior: Square
    merit: Square

    def check(self, table: Table | None = None) -> Awaitable[Inspection]:
        return Inspection.of(table or self.problem.table, np.asarray(self.fitted.weights))


async def fit_by_order(plan: Plan, problem: Problem) -> DagResult:
    """Fit, and fit again with less trust in the data if the residuals call for it."""
    whole, fit = problem.table, await _fit(plan, problem)
    if plan.robust:
        fit, check = await _without_outliers(plan, fit)
        if check.misfit > 1:
            fit = await _fit(plan, fit.problem, fit.sampler, check.misfit)
    problem, length = fit.problem, fit.sampler.length
    slots, weights = await _draw_graphs(fit)

    settings = {"method": "order", "robust": plan.robust, "candidates": int(plan.candidates)}
    edges = _edge_draws(problem, slots, weights.reshape(length.chains, -1, *slots.shape))
    probability, mean = edges.moments(len(whole.names))
    kept = np.zeros(whole.n_input_rows, bool)
    kept[problem.table.rows] = True
    return DagResult(
        **problem.labels(settings | plan.settings(length)),
        edge_probability=probability,
        weights=mean,
        edge_draws=edges,
        best_orderings=_best_orderings(problem, fit.drawn.orderings, plan.candidates),
        diagnostics=fit.drawn.diagnostics,
        outlying_rows=whole.rows[~kept[whole.rows]],
        misfit=fit.misfit,
        **(await fit.check()).findings(),
        gaussian_edges=_set_by_the_prior(fit, probability),
    )


async def _fit(
    plan: Plan, problem: Problem, sampler: Exact | Searched | None = None, misfit: float = 1.0
) -> _Pass:
    sampler = sampler or await ordering_sampler(plan, problem)
    drawn = await sampler.draw(misfit)
    parts = Shapes.named(plan.noise_name), sampler.moments, drawn.tally, misfit
    weighed = await problem.place.call(_weigh, *parts, static=(_width(drawn.tally.commonest),))
    fit = _Pass(problem, sampler, misfit, drawn, *weighed)
    # A short table's correlations cannot show beforehand that float32 is too coarse.
    if not problem.place.double and fit.fitted.spread.min() < _FINEST_SPREAD:
        return await _fit(plan, dataclasses.replace(problem, precise=True), None, misfit)
    return fit


async def _without_outliers(plan: Plan, fit: _Pass) -> tuple[_Pass, Inspection]:
    """Refit without faulty rows. Those only suspected must prove faulty under the new fit."""
    table, check = fit.problem.table, await fit.check()
    shared = check.shared_extremes()
    faulty = shared if shared.any() else check.suspect_rows()
    kept = np.flatnonzero(~check.rows_to_drop(faulty))
    if len(kept) == len(faulty):
        return fit, check
    trial = await _fit(plan, dataclasses.replace(fit.problem, table=table.select(kept)))
    if not shared.any():
        extreme = (await trial.check(table.select(np.arange(len(faulty)), like=kept))).extreme
        if (extreme.sum(axis=0)[faulty] > 1).mean() <= 0.5:
            return fit, check
    return trial, await trial.check()


def _set_by_the_prior(
    fit: _Pass, probability: Float[np.ndarray, "source target"]
) -> tuple[tuple[str, str], ...]:
    """Name the confident edges that neither the noise nor a collider orients."""
    if np.count_nonzero(gaussian := np.asarray(fit.fitted.gain) < GAUSSIAN_BELOW) < 2:
        return ()
    used, names = fit.problem.table.used, fit.problem.names
    probability = probability[np.ix_(used, used)]
    blind = (probability > 0.9) & gaussian & gaussian[:, None]
    if blind.any():
        blind &= ~compelled(summary_graph(probability), known=~(gaussian & gaussian[:, None]))
    return tuple((names[source], names[target]) for source, target in np.argwhere(blind))


def _draw_graphs(
    fit: _Pass,
) -> Awaitable[tuple[Int[np.ndarray, "slot target"], Float[np.ndarray, "draw slot target"]]]:
    (sets, orderings, _, _), moments = fit.drawn, fit.sampler.moments
    parts = (
        moments.gram,
        moments.rows,
        fit.misfit,
        sets,
        orderings,
        fit.fitted,
        fit.prior,
        fit.merit,
    )
    seed, width = fit.problem.words("edges"), _width(fit.merit >= _DRAWN_ABOVE)
    return fit.problem.place.call(_draw_edges, seed, *parts, static=(width,))


def _weigh(
    width: int, shapes: Shapes, moments: Moments, tally: Tally, misfit: float
) -> tuple[Refit, Square, Square]:
    """Refit the commonest parents; return that, each edge's prior, and its claim to be drawn."""
    fitted = refit(width, shapes, moments, tally.commonest).widened(misfit)
    posterior, prior = edge_odds(fitted.effect, fitted.error, tally.before)
    return fitted, prior, jax.numpy.maximum(tally.listed, tally.before * jax.nn.sigmoid(posterior))


def _draw_edges(width: int, seed: Array, *parts: Any) -> tuple[Array, Array]:
    return draw_edges(width, as_key(seed), *parts)


def _width(wanted: Any) -> int:
    """Round the most sources that any target wants up, so that tables share compiled code."""
    others = len(wanted) - 1
    if others <= 1.5 * _LEAST_WIDTH:
        return others
    most = max(int(np.asarray(wanted).sum(axis=0).max()), _LEAST_WIDTH)
    return min(1 << (most - 1).bit_length(), others)


def _edge_draws(
    problem: Problem,
    slots: Int[np.ndarray, "slot target"],
    weights: Float[np.ndarray, "chain draw slot target"],
) -> EdgeDraws:
    """Keep the edges that were ever drawn, in the data's units and the input's columns."""
    if not np.isfinite(weights).all():
        raise FloatingPointError(
            "The weights are not finite. Look for columns that nearly determine each other."
        )
    slot, target = np.nonzero(weights.any(axis=(0, 1)))
    source, table = slots[slot, target], problem.table
    values = weights[..., slot, target] * (table.scale[target] / table.scale[source])
    return EdgeDraws(table.used[source], table.used[target], values)


def _best_orderings(problem: Problem, orderings: Orderings, count: int) -> BestOrderings:
    rank, score = np.asarray(orderings.rank), np.asarray(orderings.score)
    _, first, visits = np.unique(
        rank @ _SALT[: rank.shape[1]], return_index=True, return_counts=True
    )
    best = np.lexsort((first, -visits, -score[first]))[:count]
    columns, score = problem.table.used[np.argsort(rank[first[best]])], score[first[best]]
    return BestOrderings(columns, visits[best] / len(rank), score.astype(float) - score[0])
