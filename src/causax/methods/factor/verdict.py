"""Scoring a linear DAG against factor models, by each row's density had it been left out."""

import graphlib
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse.csgraph import shortest_path

from causax import kernels
from causax.kernels.unmixing import Start, UnmixingState, pair_price
from causax.methods.chains import Run
from causax.methods.factor.predictive import factor_log_densities, leave_one_out
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import DagResult

# With few factors the shapes are few too, and fewer draws show their spread.
_DRAWS, _WIDE_DRAWS = 100, 40


class Scores(NamedTuple):
    """Each row's log density under one model, and the total as each of its chains has it."""

    rows: Float[np.ndarray, " row"]
    totals: Float[np.ndarray, " chain"]


class Contest(NamedTuple):
    """The DAG and the best factor model, and the Monte Carlo variance of their difference.

    `dependent` marks the variables whose errors in the DAG can be unmixed further. `refined` says
    whether the best factor model is the noise-free one that began as the DAG.
    """

    dag: Float[np.ndarray, " row"]
    factor: Float[np.ndarray, " row"]
    variance: float
    dependent: Bool[np.ndarray, " variable"]
    refined: bool


async def contest(options: Options, problem: Problem, dag: DagResult, run: Run) -> Contest:
    """Score the DAG, the factor model of `run`, and the DAG's refinement into a factor model."""
    start: Any = _start(problem, dag)
    acyclic, pairs = await _unmixed(options, problem, start)
    sampled = await _sampled(options, problem, run)
    variance = _variance_of_mean(acyclic.totals) + _variance_of_mean(sampled.totals)
    found = Contest(acyclic.rows, sampled.rows, variance, np.zeros(len(pairs), bool), False)
    if pairs.any():
        start = start._replace(allowed=~np.eye(len(pairs), dtype=bool))
    elif options.wide:  # Too few factors to express the DAG would be no rival for it.
        start = start._replace(fitted=_ancestors(start.parents) & ~start.parents)
    else:
        return found
    unmixed, _ = await _unmixed(options, problem, start)
    if unmixed.rows.sum() > acyclic.rows.sum():
        if not pairs.any():  # It has more edges, but is still a DAG.
            acyclic, found = unmixed, found._replace(dag=unmixed.rows)
        found = found._replace(dependent=pairs.any(axis=0))
    if unmixed.rows.sum() <= sampled.rows.sum():
        return found
    variance = _variance_of_mean(acyclic.totals - unmixed.totals)  # They share their draws.
    return found._replace(factor=unmixed.rows, variance=variance, refined=True)


def _ancestors(parents: Bool[np.ndarray, "child parent"]) -> Bool[np.ndarray, "child parent"]:
    """Mark the loadings that a DAG has, as a factor model with its errors for factors."""
    return np.isfinite(shortest_path(parents, unweighted=True)) & ~np.eye(len(parents), dtype=bool)


def _variance_of_mean(totals: Float[np.ndarray, " chain"]) -> float:
    return float(totals.var(ddof=1) / len(totals)) if len(totals) > 1 else 0.0


async def _sampled(options: Options, problem: Problem, run: Run) -> Scores:
    count = _WIDE_DRAWS if options.wide else _DRAWS
    densities = await factor_log_densities(options, problem, run.draws, count)
    # The draws come chain by chain.
    parts = np.array_split(densities.mean(axis=0).sum(axis=1), len(run.quantities.draws))
    return Scores(leave_one_out(densities), np.array([part.mean() for part in parts if part.size]))


def _start(problem: Problem, dag: DagResult) -> Start:
    """Take the drawn graph that is nearest to the edges' probabilities."""
    table, draws = problem.table, dag.edge_draws
    included = np.concatenate(draws.included)
    chosen = included[np.abs(included - included.mean(axis=0)).sum(axis=1).argmin()]
    edges = np.zeros(dag.weights.shape, bool)
    edges[draws.source[chosen], draws.target[chosen]] = True
    used = np.ix_(table.used, table.used)
    parents, weights = edges[used].T, (dag.weights * edges)[used].T
    order = graphlib.TopologicalSorter(dict(enumerate(map(np.flatnonzero, parents))))
    rank = np.argsort(list(order.static_order()))
    allowed = rank[:, None] > rank
    if problem.rules is not None:
        allowed &= ~problem.rules.forbidden.T
    unmixing = np.eye(len(rank)) - weights * table.scale / table.scale[:, None]
    unmixing = unmixing.astype(float if problem.place.double else np.float32)
    return Start(unmixing, parents, np.zeros_like(parents), allowed)  # type: ignore[arg-type]


async def _unmixed(
    options: Options, problem: Problem, start: Start
) -> tuple[Scores, Bool[np.ndarray, "source source"]]:
    """Fit a noise-free model. Return its scores, and the pairs that every chain found dependent.

    Shapes are charged by WAIC. A weight costs a nat, as in AIC, and a pair that had to be searched
    for costs what it takes to name it.
    """
    kernel = kernels.Unmixing(options.dag_sweep().noise)
    length = options.length("wide unmixing" if options.wide else "unmixing")
    starts = Start(*(np.stack([part] * length.chains) for part in start))  # type: ignore[arg-type]
    running: dict[str, Any] = {"observe": _nothing, "tally": _tally, **options.running("Verdict")}
    seed, (rows, size) = problem.seed_of("unmixing"), problem.table.values.shape
    samples = await problem.place.sample(
        kernel, seed, problem.data(), length.schedule, starts=starts, **running
    )
    if not samples.finite.all():
        raise FloatingPointError("The verdict is not finite. Look for extreme values in the table.")
    density, mean, square = (part[..., :rows] for part in samples.means)
    with np.errstate(divide="ignore"):  # A density can underflow, and is no less than exp(mean).
        cells = np.maximum(np.log(density), mean) - (square - mean**2)
    state: Any = samples.state
    unmixing = state.unmixing.astype(float)
    if isinstance(kernel.noise, kernels.Adaptive):
        # Learning a shape that is not there costs nats, which a factor model's noise avoids.
        normal = -((unmixing @ problem.table.values.T) ** 2 + math.log(2 * math.pi)) / 2 - 1 / rows
        cells = np.where((normal - cells).sum(axis=2, keepdims=True) > 0, normal, cells)
    new = state.fitted & ~(start.fitted | start.parents)
    charge = (state.fitted | start.parents).sum(axis=(1, 2)) + pair_price(size) * (
        new | new.mT
    ).sum(axis=(1, 2)) / 2
    each = cells.sum(axis=1) + (np.linalg.slogdet(unmixing)[1] - charge / rows)[:, None]
    return Scores(each.mean(axis=0), each.sum(axis=1)), state.dependent.all(axis=0)


def _nothing(kernel: Any, state: UnmixingState, info: Any, data: Any) -> None:
    return None


def _tally(kernel: Any, state: UnmixingState, cells: Any, data: Any) -> tuple[Any, ...]:
    return jnp.exp(cells), cells, cells**2
