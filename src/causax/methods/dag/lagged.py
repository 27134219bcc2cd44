"""A DAG on dependent rows: within the series beside their past, and between the units."""

import dataclasses

import numpy as np

from causax.methods.dag import choice
from causax.methods.dependence.unrolled import keeps_kinds, unrolled
from causax.methods.hidden.fit import check_sought
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import LaggedDagResult
from causax.tables import Knowledge, Table


async def fit_lagged(options: Options, problem: Problem, chosen: bool) -> LaggedDagResult:
    """Return the posterior. The arguments are those of `fit_suited`."""
    table, dependence = problem.table, problem.dependence
    assert dependence is not None
    size = (dependence.lags + 1) * len(table.used)
    mixed = chosen and keeps_kinds(table, dependence)
    mixed &= not choice.too_large(len(table.rows), size)
    stacked = unrolled(table, dependence, mixed, np.random.default_rng(problem.entropy("past")))
    options.check_order_size(stacked)
    check_sought(options, stacked)

    knowledge, between = problem.knowledge, None
    if (means := dependence.between) is not None:
        constants = set(means.variables) - set(table.variables)
        known = _between_units(knowledge or Knowledge(), means, constants)
        by_unit = Problem(means, problem.seed, known, problem.groups)
        between = await choice.fit_suited(
            dataclasses.replace(options, hidden=False), by_unit, chosen
        )
        knowledge = knowledge and knowledge.requiring(table, constants, False)
    inner = Problem(stacked, problem.seed, knowledge, problem.groups)
    within = await choice.fit_suited(options, inner, mixed)
    # Deviations from a level or a trend are still in the columns' own units.
    labels = {key: within.settings[key] | own for key, own in _labels(table, stacked).items()}
    settings = within.settings | labels | {"knowledge": problem.assumptions["knowledge"]}
    pairs, own = within.dependent_pairs, set(table.names)
    blind = tuple(name for name in within.gaussian_variables if name in own)
    if dependence.timeline.units is not None:  # Through its level, a unit's past holds its noise.
        pairs = tuple(pair for pair in pairs if not stacked.past.keys() & pair)
    within = dataclasses.replace(
        within, settings=settings, dependent_pairs=pairs, gaussian_variables=blind
    )
    return LaggedDagResult.of(within, between, len(table.names), stacked.past)


def _labels(table: Table, stacked: Table) -> dict[str, dict]:
    """Return the kinds and the levels that the stacked columns had in the table."""
    given, names = table.as_settings(), stacked.variables
    bases = {name: stacked.past.get(name, (name,))[0] for name in names}
    return {
        key: {name: given[key][base] for name, base in bases.items() if base in given[key]}
        for key in ("kinds", "levels")
    }


def _between_units(knowledge: Knowledge, means: Table, constants: set[str]) -> Knowledge:
    """Put the constants before the columns that vary, unless the user's knowledge has them later.

    With none of them in between, the two fits' edges can form no cycle.
    """
    knowledge = knowledge.requiring(means, constants, True)
    names = np.array(means.variables, object)
    required, _ = knowledge.matrices(means)
    later = required | Knowledge(tiers=knowledge.tiers).matrices(means)[1].T
    varying = ~np.isin(names, list(constants))
    late, reached = np.zeros_like(varying), varying
    while (late != (reached := (late | varying) @ later & ~varying)).any():
        late = reached
    tier = np.where(varying, 1, 2 * late)
    backwards = names[np.argwhere((tier[:, None] > tier) & ~required)].tolist()
    return dataclasses.replace(knowledge, forbidden=[*knowledge.forbidden, *backwards])
