"""Which node model a table gets: `Linear` if that suits, and otherwise `Additive`."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool

from causax.methods.constraints import oriented
from causax.methods.dag.order import fit_by_order
from causax.methods.fitting import DATA_FAULTS
from causax.methods.options import Options
from causax.methods.problem import Problem, padded_length
from causax.results import DagResult
from causax.sampling.layout import Layout
from causax.sampling.lockstep import in_lockstep
from causax.sampling.threads import in_threads

# Past these, `Additive` would take many minutes or gigabytes.
MAX_COLUMNS, MAX_CELLS = 150, 10_000_000
TOO_LARGE = (
    f"With over {MAX_COLUMNS} columns or {MAX_CELLS:,} cells, every equation is linear and every"
    " column is taken as an amount."
)


def too_large(rows: int, columns: int) -> bool:
    return columns > MAX_COLUMNS or rows * columns > MAX_CELLS


async def fit_suited(options: Options, problem: Problem, chosen: bool) -> DagResult:
    """Return the posterior. If the node model is not to be `chosen`, it is the options'."""
    result = await (_by_kinds(options, problem) if chosen else fit_by_order(options, problem))
    if result.settings["model"] == "linear":
        options = dataclasses.replace(options, linear=True)
    refit = functools.partial(halves, options, problem, chosen)
    return dataclasses.replace(result, refit=refit)


async def _by_kinds(options: Options, problem: Problem) -> DagResult:
    table = problem.table
    if table.ties is None and set(table.kinds) == {"continuous"}:
        kinds = np.zeros(len(table.kinds), np.int32)
    else:
        from causax.methods.dag.families import responses

        kinds = responses(table)
    # In a pair, no other edge vouches for the form of the equations.
    lone = len(kinds) == 2 and not options.linear and not oriented(table, problem.rules).any()
    if lone and not kinds.all():
        return await _by_families(options, problem, kinds, True)
    if kinds.any():
        return await _by_families(options, problem, kinds, False if options.linear else None)
    linear = await fit_by_order(options, problem)
    if options.linear or not (linear.misfit > 1 or linear.dependent_pairs):
        return linear
    if linear.shifted_variables and linear.sample is not None:
        problem = dataclasses.replace(problem, table=linear.sample.table)
    found = {name: getattr(linear, name) for name in ("dependent_pairs", "shifted_variables")}
    del linear
    return dataclasses.replace(await _by_families(options, problem, kinds, True), **found)


async def _by_families(
    options: Options, problem: Problem, kinds: np.ndarray, averaged: bool | None
) -> DagResult:
    # A plain table is spared these imports.
    from causax.methods.dag.families import members_of
    from causax.methods.dag.pooled import pooled

    return pooled(options, problem, await members_of(options, problem, kinds, averaged))


def halves(
    options: Options, problem: Problem, chosen: bool, splits: int
) -> list[Bool[np.ndarray, "source target"]]:
    """Return the summary graph of each half of some random splits, unless it cannot be fitted."""
    options = dataclasses.replace(options, progress=False, checkpoint=None)
    rng, rows = np.random.default_rng(problem.entropy("halves")), len(problem.table.rows)
    parts = [part for _ in range(splits) for part in np.array_split(rng.permutation(rows), 2)]
    jobs = list(zip(parts, rng.integers(2**31, size=len(parts)).tolist(), strict=True))

    async def graph_of(part: np.ndarray, seed: int) -> np.ndarray:
        # At the whole table's length and precision, the halves need no program of their own.
        same = {"length": padded_length(rows), "precise": problem.place.double}
        half = dataclasses.replace(
            problem, table=problem.table.select(np.sort(part)), seed=seed, **same
        )
        return (await fit_suited(options, half, chosen)).adjacency

    def batch(jobs: list[tuple], layout: Layout | None = None) -> list[np.ndarray]:
        events = in_lockstep([graph_of(*job) for job in jobs], layout, DATA_FAULTS)
        return [event for _, event in events if isinstance(event, np.ndarray)]

    if (layout := Layout.of(len(jobs))).vectorised and not problem.place.small:
        return batch(jobs, layout)
    return [graph for own in in_threads(batch, [[job] for job in jobs]) for graph in own]
