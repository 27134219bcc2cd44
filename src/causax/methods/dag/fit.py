"""`fit_dag`: the posterior over DAGs, by either method."""

import dataclasses
from typing import TYPE_CHECKING, Any

from causax import kernels
from causax.checks import check_choice
from causax.methods.dag import choice
from causax.methods.dag.lagged import fit_lagged
from causax.methods.fitting import batchable, warn_of_notes, warn_of_problems
from causax.methods.hidden.fit import check_sought
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import DagResult
from causax.sampling.checkpoint import Folder
from causax.tables import DataError, Knowledge, detect
from causax.tables.columns import shape_of
from causax.tables.draft import MIN_ROWS
from causax.tables.interventions import Groups, Interventions, group_names
from causax.tables.kinds import Kinds

if TYPE_CHECKING:
    from causax.kernels import EdgePrior, NodeModel, NoiseFamily, Shapes

METHODS, MODELS = ("order", "factor"), ("auto", "linear")


@batchable(draws=1000, quick=True)
async def fit_dag(
    data: Any,
    *,
    method: str | None = None,
    noise: "str | NoiseFamily | Shapes | None" = None,
    model: "str | NodeModel | None" = "auto",
    prior: "EdgePrior | None" = None,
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
) -> DagResult:
    """Fit a DAG, with equations that suit each column's kind and the shape of its effects.

    Parameters
    ----------
    data
        A data frame or an (N, d) array whose rows are observations.
    method
        "order" (the default) averages over orderings of the variables. "factor" takes one
        ordering from a factor model, as published; it is the default under `preset="paper"`.
    noise
        The noise's distribution: "adaptive" (the default), "laplace", "student_t", or your own
        `kernels.NoiseFamily`. Naming one makes the model "linear".
    model
        "auto" keeps linear equations if they suit the table, and otherwise averages over families
        with curves, changing spread and warps. "linear" holds every continuous variable to a linear
        equation with one noise distribution. Or your own `kernels.NodeModel`.
    prior
        Your own `kernels.EdgePrior`, for the "order" method.
    knowledge
        Edges that are required or forbidden, and tiers. They hold in every draw.
    interventions
        For each variable that was set from outside, a Boolean mask of those rows, or
        `{column: values}` for the rows in which another column has one of the values. Or the name
        of a column that says which variable was set in each row.
    hidden
        Whether to look for causes that the table lacks: "auto" does if the residuals of linear
        equations depend on each other, True always, and a number looks for at most so many.
    robust
        Let the "order" method leave out outlying rows, centre the arms of an experiment, and count
        the data for less, where the residuals call for it. It says when it does.
    candidates
        The most orderings to list, and for the "factor" method to try.
    groups, kinds, time, unit, lags, preset, chains, warmup, sweeps, seed, progress, checkpoint
        As for `fit_factors`. The "order" method keeps one draw for each sweep of each chain.
    """
    check_choice("method", method, METHODS)
    named = model if isinstance(model, str) else None
    check_choice("model", named, MODELS)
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
        model=None if isinstance(model, str) else model,
        linear=named == "linear" or noise is not None,
        prior=prior,
    )
    by_order = (method or ("factor" if options.paper else "order")) == "order"
    if not by_order and (options.model is not None or prior is not None):
        raise ValueError('model and prior are options of method="order" alone.')
    if not by_order or options.model is not None or prior is not None:
        if hidden not in ("auto", False):
            raise ValueError('hidden needs method="order", with no model or prior of your own.')
        options = dataclasses.replace(options, hidden=False)
    # Centring within groups is sound only for linear equations in amounts.
    chosen = by_order and options.model is None and not group_names(groups)
    large = chosen and choice.too_large(*shape_of(data))
    chosen &= not large
    rows = options.rows(time, unit, lags)
    problem = await Problem.of(
        data, seed, knowledge, interventions, groups, kinds=kinds, nominal=chosen, rows=rows
    )
    problem = problem.discounted() if by_order else problem
    # A prior is over the table's own columns, and the factor method has no given ones.
    if prior is not None or not by_order:
        problem = problem.innovations()
    if problem.dependence is not None:
        result: DagResult = await fit_lagged(options, problem, chosen)
        await warn_of_notes(result.notes)
    elif by_order:
        options.check_order_size(problem.table)
        check_sought(options, problem.table)
        if options.model is not None and not isinstance(model, kernels.Linear):
            problem = _complete_rows(problem)
        await warn_of_notes(problem.table.notes)
        result = await choice.fit_suited(options, problem, chosen)
        if large and (result.misfit > 1 or set(result.kinds.values()) != {"continuous"}):
            result = dataclasses.replace(result, notes=(*result.notes, choice.TOO_LARGE))
            await warn_of_notes([choice.TOO_LARGE])
    else:
        from causax.methods.dag.by_factors import TOO_WIDE, fit_by_factors  # Slow to import.

        options.check_size(problem.table, TOO_WIDE)
        await warn_of_notes(problem.table.notes)
        result = await fit_by_factors(options, problem.filled())
    await warn_of_problems("DAG", result.diagnostics)
    await warn_of_notes(result.cautions)
    return result


def _complete_rows(problem: Problem) -> Problem:
    """Missing cells are drawn under linear equations, which would straighten another model's."""
    if problem.table.missing is None:
        return problem
    rows = problem.table.complete
    which = f"A model of your own uses only the {rows.sum():,} rows with no missing cell"
    if rows.sum() < MIN_ROWS or detect.constants(problem.table.values[rows].T).any():
        raise DataError(f"{which}, and these are too few: leave out the emptiest columns.")
    table = problem.on_rows(rows).table
    table = dataclasses.replace(table, notes=(*table.notes, f"{which}."))
    return dataclasses.replace(problem, table=table)
