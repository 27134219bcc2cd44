"""The "order" method: orderings, then checks of the fit, then a graph for each ordering."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from causax.kernels.order.edges import draw_edges
from causax.kernels.order.refit import Refit, refit
from causax.kernels.order.score import Orderings
from causax.kernels.order.shapes import Shapes
from causax.kernels.order.sparsity import edge_odds
from causax.methods.misfit import Check
from causax.methods.orderings import Drawn, Exact, Searched, ordering_sampler
from causax.methods.plan import Plan
from causax.methods.problem import Problem, as_key
from causax.results import DagResult, EdgeDraws
from causax.results.summary_graph import compelled, summary_graph
from causax.sampling.compiling import compiled
from causax.tables import Table

# Every edge that is at least this likely gets a place in the final draws.
_DRAWN_ABOVE = 0.01
_LEAST_WIDTH = 16
_FINEST_SPREAD = 0.02


class _Pass(NamedTuple):
    """One fit of the orderings, with the data counted `misfit` times less."""

    problem: Problem
    sampler: Exact | Searched
    misfit: float
    drawn: Drawn
    fitted: Refit

    def check(self, table: Table | None = None) -> Check:
        return Check(table or self.problem.table, np.asarray(self.fitted.weights))


def fit_by_order(plan: Plan, problem: Problem) -> DagResult:
    """Fit, and fit again with less trust in the data if the residuals call for it."""
    whole, fit = problem.table, _fit(plan, problem)
    if plan.robust:
        fit, check = _without_outliers(plan, fit)
        if (misfit := check.misfit()) > 1:
            fit = _fit(plan, fit.problem, fit.sampler, misfit)
    problem, sampler = fit.problem, fit.sampler
    with problem.computing():
        slots, weights = _draw_graphs(fit)

    length = sampler.length
    settings = {"method": "order", "robust": plan.robust, "candidates": int(plan.candidates)}
    edges = _edge_draws(problem, slots, weights.reshape(length.chains, -1, *slots.shape))
    probability, mean = edges.moments(len(whole.names))
    return DagResult(
        **problem.labels(settings | plan.settings(length)),
        edge_probability=probability,
        weights=mean,
        edge_draws=edges,
        orderings=_best_orderings(problem, jax.device_get(fit.drawn.orderings), plan.candidates),
        diagnostics=fit.drawn.diagnostics,
        outlying_rows=np.setdiff1d(whole.rows, problem.table.rows, assume_unique=True),
        misfit=fit.misfit,
        gaussian_edges=_set_by_the_prior(fit, probability),
    )


def _fit(
    plan: Plan, problem: Problem, sampler: Exact | Searched | None = None, misfit: float = 1.0
) -> _Pass:
    with problem.computing():
        sampler = sampler or ordering_sampler(plan, problem)
        drawn = sampler.draw(misfit)
        parents, shapes = drawn.tally.commonest, Shapes.named(plan.noise_name)
        fitted = compiled(refit, _width(parents))(shapes, sampler.moments, parents)
    # A short table's correlations cannot show beforehand that float32 is too coarse.
    if not problem.double and np.asarray(fitted.spread).min() < _FINEST_SPREAD:
        return _fit(plan, dataclasses.replace(problem, precise=True), None, misfit)
    return _Pass(problem, sampler, misfit, drawn, fitted)


def _without_outliers(plan: Plan, fit: _Pass) -> tuple[_Pass, Check]:
    """Refit without faulty rows. Those only suspected must prove faulty under the new fit."""
    table, check = fit.problem.table, fit.check()
    shared = check.shared_extremes()
    faulty = shared if shared.any() else check.suspect_rows()
    kept = np.flatnonzero(~check.rows_to_drop(faulty))
    if len(kept) == len(faulty):
        return fit, check
    trial = _fit(plan, dataclasses.replace(fit.problem, table=table.select(kept)))
    if not shared.any():
        extreme = trial.check(table.select(np.arange(len(faulty)), like=kept)).extreme
        if (extreme.sum(axis=0)[faulty] > 1).mean() <= 0.5:
            return fit, check
    return trial, trial.check()


def _set_by_the_prior(
    fit: _Pass, probability: Float[np.ndarray, "source target"]
) -> tuple[tuple[str, str], ...]:
    """Name the confident edges that neither the noise nor a collider orients."""
    used, names = fit.problem.table.used, fit.problem.names
    probability, gaussian = probability[np.ix_(used, used)], np.asarray(fit.fitted.gain) < 2
    blind = (probability > 0.9) & gaussian & gaussian[:, None]
    if blind.any():
        blind &= ~compelled(summary_graph(probability), known=~(gaussian & gaussian[:, None]))
    return tuple((names[source], names[target]) for source, target in np.argwhere(blind))


def _draw_graphs(
    fit: _Pass,
) -> tuple[Int[np.ndarray, "slot target"], Float[np.ndarray, "draw slot target"]]:
    (sets, orderings, tally, _), moments, discount = fit.drawn, fit.sampler.moments, fit.misfit
    fitted, prior, merit = compiled(_weigh)(fit.fitted, tally, discount)
    draw = compiled(_draw_edges, _width(np.asarray(merit) >= _DRAWN_ABOVE))
    parts = moments.gram, moments.rows, discount, sets, orderings, fitted, prior, merit
    slots, weights = draw(fit.problem.words("edges"), *parts)
    return np.asarray(slots), np.asarray(weights)


def _weigh(fitted: Refit, tally: Any, discount: float) -> tuple[Refit, Array, Array]:
    fitted = fitted.widened(discount)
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


def _best_orderings(problem: Problem, orderings: Orderings, count: int) -> pd.DataFrame:
    rank = np.ascontiguousarray(orderings.rank)
    whole = rank.view(f"V{rank[0].nbytes}").ravel()
    _, first, visits = np.unique(whole, return_index=True, return_counts=True)
    best = np.lexsort((-visits, -orderings.score[first]))[:count]
    names, score = np.array(problem.names, object), orderings.score[first[best]].astype(float)
    return pd.DataFrame(
        {
            "ordering": list(map(tuple, names[np.argsort(rank[first[best]])])),
            "usage": visits[best] / len(rank),
            "score": score - score[0],
        }
    )
