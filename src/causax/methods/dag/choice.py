"""Which node model a table gets: `Linear` if that suits, and otherwise `Additive`."""

import dataclasses
import functools

import numpy as np

from causax.kernels.families import Response
from causax.methods.constraints import oriented
from causax.methods.dag.batch_effects import could_shift, only_curved
from causax.methods.dag.by_site import unless_alike
from causax.methods.dag.families import Pool, responses
from causax.methods.dag.halves import halves
from causax.methods.dag.order import fit_by_order
from causax.methods.dag.pooled import pooled
from causax.methods.dag.wrong_cells import wrong_rows
from causax.methods.hidden.fit import confounded, plainly_confounded
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import DagResult
from causax.tables.knowledge import Edges

# Past these, `Additive` would take many minutes or gigabytes.
MAX_COLUMNS, MAX_CELLS = 150, 10_000_000
TOO_LARGE = (
    f"With over {MAX_COLUMNS} columns or {MAX_CELLS:,} cells, every equation is linear and every"
    " column is taken as an amount."
)
# `Linear` allows for a pile with a smaller share of the rows, and keeps the shape of the rest.
_LARGE_PILE = 0.1


def too_large(rows: int, columns: int) -> bool:
    return columns > MAX_COLUMNS or rows * columns > MAX_CELLS


async def fit_suited(options: Options, problem: Problem, chosen: bool) -> DagResult:
    """Return the posterior. If the node model is not to be `chosen`, it is the options'."""
    result = await plainly_confounded(options, problem) or await (
        _by_kinds(options, problem) if chosen else _by_lines(options, problem)
    )
    alike = options.linear or options.model or result.hidden is not None
    if problem.table.groups is not None and not alike:
        result = await unless_alike(options, problem, result)
    refit = functools.partial(_refit, options, problem, chosen, result.settings["model"])
    return dataclasses.replace(result, refit=refit)


def _refit(
    options: Options, problem: Problem, chosen: bool, model: str, splits: int
) -> list[Edges]:
    linear = options.linear or model == "linear"
    again = dataclasses.replace(options, linear=linear, progress=False, checkpoint=None)
    return halves(functools.partial(fit_suited, again, chosen=chosen), problem, splits)


async def _by_lines(options: Options, problem: Problem) -> DagResult:
    linear = await fit_by_order(options, problem)
    return await confounded(options, problem, linear) or linear


async def _by_kinds(options: Options, problem: Problem) -> DagResult:
    table, kinds = problem.table, responses(problem.table)
    # In a pair, no other edge vouches for the form of the equations.
    lone = len(kinds) == 2 and not (options.linear or options.prior or kinds.all())
    if lone and not (options.seeks_hidden or oriented(table, problem.rules).any()):
        return await _by_families(options, problem, kinds, True)
    arms = options.robust and could_shift(table) and np.ptp(table.arms) > 0  # type: ignore[arg-type]
    plain = not (kinds.any() and responses(table, _LARGE_PILE).any())
    amounts = kinds == Response.HURDLE
    totals = amounts.sum() > 1 and not kinds[~amounts].any()
    if plain or totals or options.seeks_hidden or (arms and not table.of_kind("nominal").any()):
        linear = await fit_by_order(options, problem)
        if (plain or options.seeks_hidden) and (
            found := await confounded(options, problem, linear)
        ):
            return found
        if shifted := [table.names.index(name) for name in linear.shifted_variables]:
            # Centring the arms is sound only for lines, so a real batch effect keeps to those.
            if options.linear or not only_curved(table, linear.adjacency, shifted):
                return linear
        elif plain:
            suspect = (linear.misfit > 1 or linear.dependent_pairs) and not options.linear
            return await _unless_linear(options, problem, kinds, linear) if suspect else linear
        elif totals and _adds_up(linear, table.used[amounts]):
            return linear
    return await _by_families(options, problem, kinds, False if options.linear else None)


def _adds_up(linear: DagResult, amounts: np.ndarray) -> bool:
    """Whether one amount is another plus noise of its own, which a hurdle cannot express."""
    sure = (linear.edge_probability[np.ix_(amounts, amounts)] > 0.9).any(axis=0)
    shown = {linear.names[target] for target in amounts[sure]} - set(linear.gaussian_variables)
    return bool(shown) and linear.misfit == 1 and not linear.dependent_pairs


async def _by_families(
    options: Options, problem: Problem, kinds: np.ndarray, averaged: bool | None
) -> DagResult:
    return await _from_pool(options, Pool(options, problem, kinds), averaged)


async def _from_pool(options: Options, pool: Pool, averaged: bool | None) -> DagResult:
    given = pool.problem
    if options.robust and (wrong := await wrong_rows(pool)).any():
        pool = Pool(options, given.part(np.flatnonzero(~wrong), given.seed), pool.kinds)
    members = await pool.members(averaged)
    return pooled(
        options, pool.problem, members, np.setdiff1d(given.table.rows, pool.problem.table.rows)
    )


async def _unless_linear(
    options: Options, problem: Problem, kinds: np.ndarray, linear: DagResult
) -> DagResult:
    """Pool the families, if they do better than a linear fit whose residuals are dependent."""
    used, place = problem.table.used, problem.names.index
    suspected = np.zeros((len(used), len(used)), bool)
    for one, other in linear.dependent_pairs:
        suspected[place(one), place(other)] = True
    # Wrong cells would pass for curves.
    kept = ~np.isin(problem.table.rows, linear.outlying_rows)
    pool = Pool(
        options, problem if kept.all() else problem.part(np.flatnonzero(kept), problem.seed), kinds
    )
    if not await pool.improves_on(linear.adjacency[np.ix_(used, used)], suspected):
        return linear
    result = await _from_pool(options, pool if kept.all() else Pool(options, problem, kinds), True)
    return dataclasses.replace(result, dependent_pairs=linear.dependent_pairs)
