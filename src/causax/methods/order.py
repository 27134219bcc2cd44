"""The "order" method: orderings, then checks of the fit, then a graph for each ordering."""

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
from causax.methods import misfit
from causax.methods.orderings import Drawn, Exact, Searched, ordering_sampler
from causax.methods.plan import Plan
from causax.methods.problem import Problem, as_key
from causax.results import DagResult, EdgeDraws
from causax.sampling.compiling import compiled

# Every edge that is at least this likely gets a place in the final draws.
_DRAWN_ABOVE = 0.01
_LEAST_WIDTH = 16


class _Pass(NamedTuple):
    drawn: Drawn
    fitted: Refit


def fit_by_order(plan: Plan, problem: Problem) -> DagResult:
    """Fit, and fit again with less trust in the data if the residuals call for it."""
    whole, discount = problem.table, 1.0
    with problem.computing():
        sampler = ordering_sampler(plan, problem)
        fit = _fit(plan, sampler, discount)
    if plan.robust:
        errors = misfit.residuals(whole, np.asarray(fit.fitted.weights))
        if (outlying := misfit.outlying_rows(whole, errors)).any():
            problem = Problem(whole.select(np.flatnonzero(~outlying)), problem.seed)
            with problem.computing():
                sampler = ordering_sampler(plan, problem)
                fit = _fit(plan, sampler, discount)
            errors = misfit.residuals(problem.table, np.asarray(fit.fitted.weights))
        discount = misfit.misfit(errors)
    with problem.computing():
        if discount > 1:
            fit = _fit(plan, sampler, discount)
        slots, weights = _draw_graphs(problem, sampler, fit, discount)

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
        misfit=discount,
    )


def _fit(plan: Plan, sampler: Exact | Searched, discount: float) -> _Pass:
    drawn = sampler.draw(discount)
    parents = drawn.tally.commonest
    shapes = Shapes.named(plan.noise_name)
    return _Pass(drawn, compiled(refit, _width(parents))(shapes, sampler.moments, parents))


def _draw_graphs(
    problem: Problem, sampler: Exact | Searched, fit: _Pass, discount: float
) -> tuple[Int[np.ndarray, "slot target"], Float[np.ndarray, "draw slot target"]]:
    (sets, orderings, tally, _), moments = fit.drawn, sampler.moments
    fitted, prior, merit = compiled(_weigh)(fit.fitted, tally, discount)
    draw = compiled(_draw_edges, _width(np.asarray(merit) >= _DRAWN_ABOVE))
    parts = moments.gram, moments.rows, discount, sets, orderings, fitted, prior, merit
    slots, weights = draw(problem.words("edges"), *parts)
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
