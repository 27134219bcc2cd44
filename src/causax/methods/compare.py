"""`compare_models`: does a DAG predict the table as well as a factor model?"""

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from causax.checks import check_choice
from causax.methods.chains import Run
from causax.methods.dag.by_factors import TOO_WIDE, finish_dag, run_dag
from causax.methods.dag.fit import MODELS, fit_dag
from causax.methods.dag.order import fit_by_order
from causax.methods.factor.fit import finish_factors, run_factors
from causax.methods.factor.predictive import dag_log_densities, factor_log_densities, posterior_mean
from causax.methods.factor.room import with_room
from causax.methods.factor.smoothing import Smoothed, smoothed
from causax.methods.factor.verdict import contest
from causax.methods.fitting import Method, batchable, warn_of_notes, warn_of_problems
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import Comparison, DagResult, FactorResult
from causax.sampling.checkpoint import Folder
from causax.tables import Knowledge, Table
from causax.tables.interventions import Groups, Interventions
from causax.tables.kinds import Kinds
from causax.tables.knowledge import check_knowledge
from causax.tables.messages import listing

# The published comparison scores this share of the rows.
_HELD_OUT = 0.2
_TITLES = {"dag": "DAG", "scored_dag": "The comparison's DAG", "factors": "Factor model"}
_PLAIN = "with no cell missing or set"
# The factor model contains every DAG, so it must lead by this many standard errors.
_LEAD = 2
# Few factors fit a DAG's table in many poor ways, which no length of chain would reconcile.
_BUDGET = 4e7
# Jitter is taken to make up at most this share of a residual's variance, to keep its cost finite.
_MOST_JITTER = 0.9


@batchable(draws=1000)
async def compare_models(
    data: Any,
    *,
    noise: str | None = None,
    model: str = "auto",
    preset: str | None = None,
    knowledge: Knowledge | None = None,
    interventions: Interventions = None,
    groups: Groups = None,
    kinds: Kinds = None,
    time: Any = None,
    unit: Any = None,
    lags: int | str = "auto",
    hidden: bool | int | str = "auto",
    robust: bool = True,
    candidates: int = 10,
    chains: int | None = None,
    warmup: int | None = None,
    sweeps: int | None = None,
    seed: int = 0,
    progress: bool = True,
    checkpoint: Folder = None,
) -> Comparison:
    """Fit a DAG and a factor model under one noise family, and compare their predictions.

    By default both are fitted to every row, and each row is scored by an estimate of its density
    had it been left out. The factor model contains every DAG, so it is preferred only if it wins
    by two standard errors. With `preset="paper"` a fifth of the rows is held out, and the larger
    density wins. The arguments are those of `fit_dag`. `model`, `hidden` and `robust` apply to
    `dag` alone: the two models that are scored are linear, and leave out the nominal columns.
    """
    check_choice("model", model, MODELS)
    check_knowledge(knowledge)
    options = Options(
        noise=noise,
        preset=preset,
        chains=chains,
        warmup=warmup,
        sweeps=sweeps,
        candidates=candidates,
        progress=progress,
        robust=robust,
        hidden=hidden,
        checkpoint=checkpoint,
    )
    rows = options.rows(time, unit, lags)
    problem = await Problem.of(data, seed, None, interventions, groups, kinds=kinds, rows=rows)
    problem, known = problem.innovations(), knowledge
    if knowledge and not options.paper:  # `fit_dag` takes the others, or refuses them.
        known = knowledge.requiring(problem.table, problem.table.set_aside, False)
    problem = dataclasses.replace(problem, knowledge=known)
    options.check_size(problem.table, TOO_WIDE)
    plain, posterior = _plain_rows(options, problem), None
    if not options.paper:  # The options' chain lengths are meant for the Gibbs samplers.
        given: dict[str, Any] = {"noise": noise, "model": model, "knowledge": knowledge}
        given |= {"interventions": interventions, "groups": groups, "kinds": kinds}
        given |= {"hidden": hidden, "robust": robust, "candidates": candidates, **vars(rows)}
        given |= {"progress": progress, "checkpoint": checkpoint}
        posterior = await Method.of(fit_dag, given).start(data, seed)
    plain = await _with_notes(plain, problem, posterior)
    smooth = smoothed(options, plain)
    if posterior is None:
        found = await _as_published(options, smooth.problem)
    else:
        options = await with_room(options, smooth.problem, quick=True)
        found = await _left_out(options, plain.table, smooth)
    train, test, ratio, error = found.train, found.test, found.log_ratio, found.standard_error

    recorded = plain.on_rows(np.isin(plain.table.rows, train.table.rows)).table
    factors = finish_factors(options, train, found.factors, recorded, smooth.jitter_variance, {})
    spread = smooth.site_spread[np.searchsorted(plain.table.rows, test.table.rows)]
    log_scale = np.log(train.table.scale).sum() + len(problem.names) * np.log(spread)
    settings = {"candidates": int(candidates), "held_out": _HELD_OUT if options.paper else 0.0}
    settings |= problem.assumptions | {"refined": found.refined}
    won = ratio < (0 if options.paper else -_LEAD * error)
    result = Comparison(
        **train.labels(options.settings(options.length("factors")) | settings),
        preferred="factor" if won else "dag",
        log_ratio=ratio,
        standard_error=error,
        dag_log_density=test.lengthen(found.dag_rows - log_scale),
        factor_log_density=test.lengthen(found.factor_rows - log_scale),
        dag=posterior or found.dag,
        scored_dag=found.dag,
        factors=factors,
        touched=(found.dependent or _sharing(factors)) if won else (),
    )
    for name, diagnostics in result.diagnostics.items():
        if name != "dag" or posterior is None:  # `fit_dag` has warned of its own.
            await warn_of_problems(_TITLES[name], diagnostics)
    await warn_of_notes([] if posterior else found.dag.cautions)
    return result


class _Scored(NamedTuple):
    """Both models, fitted to `train`, and the log densities that they give the rows of `test`."""

    train: Problem
    test: Problem
    dag: DagResult
    factors: Run
    dag_rows: Float[np.ndarray, " row"]
    factor_rows: Float[np.ndarray, " row"]
    log_ratio: float
    standard_error: float
    dependent: tuple[str, ...] = ()
    refined: bool = False


async def _left_out(options: Options, recorded: Table, smooth: Smoothed) -> _Scored:
    """Score every row by an estimate of its density had it been left out."""
    problem = smooth.problem
    # The DAG must be free to use whatever the jittered columns show, as the factor models are.
    amounts = problem.table.as_amounts(np.ones(len(problem.names), bool), untied=True)
    by_order = dataclasses.replace(options, chains=None, warmup=None, sweeps=None)
    dag = await fit_by_order(by_order, dataclasses.replace(problem, table=amounts))
    run = await run_factors(options, problem, budget=_BUDGET)
    found = await contest(options, problem, dag, run)
    difference = found.dag - found.factor
    # A lead that the jitter alone could have made is no evidence.
    variance = found.variance + _cost_of_jitter(dag, recorded, smooth) ** 2
    verdict = float(difference.sum()), _standard_error(difference, variance)
    # Few factors that beat the DAG's refinement say best where they act.
    dependent = problem.named(found.dependent) if found.refined or not options.wide else ()
    return _Scored(problem, problem, dag, run, *found[:2], *verdict, dependent, found.refined)


async def _as_published(options: Options, problem: Problem) -> _Scored:
    """Hold rows out, and choose the DAG's ordering and then the model by their density."""
    train, test = _hold_out(problem)

    async def held_out_score(draws: Any) -> float:
        return _joint(await dag_log_densities(options, test, draws))

    run = await run_factors(options, train, search=True)
    dag_run = await run_dag(options, train, run, held_out_score)
    dag = await dag_log_densities(options, test, dag_run.run.draws)
    factor = await factor_log_densities(options, test, run.draws)
    rows = posterior_mean(dag), posterior_mean(factor)
    verdict = _joint(dag) - _joint(factor), _standard_error(rows[0] - rows[1])
    return _Scored(train, test, await finish_dag(options, train, dag_run), run, *rows, *verdict)


def _sharing(factors: FactorResult) -> tuple[str, ...]:
    """Name the columns that probably share a factor with another."""
    likely = factors.inclusion_probability > 0.5
    return tuple(itertools.compress(factors.names, likely[likely.sum(axis=1) > 1].any(axis=0)))


def _plain_rows(options: Options, problem: Problem) -> Problem:
    """Keep the rows that both models describe and can score."""
    rows = problem.table.complete & problem.table.observational
    if not rows.all():
        options.check_rows(problem.table, rows, _PLAIN)
    return problem.on_rows(rows)


async def _with_notes(plain: Problem, problem: Problem, posterior: DagResult | None) -> Problem:
    """Say what the verdict leaves out, after what was done to the table for the DAG."""
    table, told = plain.table, posterior.notes if posterior else ()
    notes, rows = list(told if posterior else table.notes), len(problem.table.rows)
    if posterior and posterior.sample:
        rows = max(rows, len(posterior.sample.table.rows))
    if posterior and (lacking := [own for own in table.set_aside if own in posterior.kinds]):
        notes.append(
            f"The verdict and the factor model leave out {listing(map(repr, lacking))}, which only"
            " the DAG can take."
        )
    if len(table.rows) < rows:
        notes.append(f"The verdict and the factor model use the {len(table.rows):,} rows {_PLAIN}.")
    await warn_of_notes(notes[len(told) :])
    return dataclasses.replace(plain, table=dataclasses.replace(table, notes=tuple(notes)))


def _standard_error(difference: Float[np.ndarray, " row"], variance: float = 0.0) -> float:
    """Return the error of the rows' sum, from their spread and any other `variance`."""
    return float(np.sqrt(difference.var(ddof=1) * len(difference) + variance))


def _cost_of_jitter(dag: DagResult, recorded: Table, smooth: Smoothed) -> float:
    """Return the nats that a DAG loses to its parents' jitter. A factor model can undo that."""
    table = smooth.problem.table
    used, scale = np.ix_(table.used, table.used), table.scale
    weights = (dag.weights * dag.edge_probability)[used] * scale[:, None] / scale
    residual = (table.values - table.values @ weights).var(axis=0)
    share = smooth.jitter_variance / recorded.scale**2 @ weights**2 / residual
    return float(-len(table.rows) / 2 * np.log(1 - np.minimum(share, _MOST_JITTER)).sum())


def _hold_out(problem: Problem) -> tuple[Problem, Problem]:
    """Split the rows at random, and standardise both parts by the training part."""
    table = problem.table
    order = np.random.default_rng(problem.entropy("split")).permutation(len(table.values))
    test, train = map(np.sort, np.split(order, [round(_HELD_OUT * len(order))]))
    parts = table.select(train), table.select(test, like=train)
    fitted = dataclasses.replace(problem, table=parts[0])
    return fitted, Problem(parts[1], problem.seed, precise=fitted.place.double)


def _joint(log_densities: Float[np.ndarray, "copy draw row"]) -> float:
    """Return the log density of all rows together, averaged over the posterior."""
    each = logsumexp(log_densities, axis=0, b=1 / len(log_densities)).sum(axis=1)
    return float(logsumexp(each, b=1 / len(each)))
