"""From a user's table to the searches that its rows call for."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from causax.methods.dependence.examine import Dependence, discounted, examined
from causax.methods.dependence.innovations import suits_whole_past, without_past
from causax.methods.dependence.unrolled import unrolled
from causax.methods.skeleton.options import Options
from causax.methods.skeleton.table import SkeletonFit
from causax.tables import Table, check_mixed_table
from causax.tables.index import Index
from causax.tables.interventions import read_marks

# A column is nearly a random walk if it forgets its past fewer times than this over the table.
_FORGOTTEN = 70
_LEAST_FREEDOM = 8
# A test of many degrees of freedom would need more than its z-score scaled, if this were larger.
_MOST_DISCOUNT = 2


class Prepared(NamedTuple):
    """A search, and one `between` the units if any column is constant in each.

    With a `stacked` table, the search is of its innovations, and its lags are still to be tested.
    """

    fit: SkeletonFit
    between: SkeletonFit | None = None
    stacked: Table | None = None


def prepared(data: Any, options: Options, every_link: bool) -> Prepared:
    """Check a table and its rows. Unless `every_link` is wanted, a search takes the lags in."""
    listed, rows, known = options.categorical, options.rows, options.knowledge
    declared = [listed] if isinstance(listed, str) else listed if np.iterable(listed) else []
    index = Index.of(data, rows, [*(options.kinds or ()), *declared])
    table, _ = check_mixed_table(
        data, listed, options.interventions, kinds=options.kinds, aside=index.aside
    )
    table, dependence = examined(data, table, index, rows)
    marks, between = read_marks(data, options.interventions), None
    if dependence is None:
        return Prepared(SkeletonFit(table, marks, options))
    if 0 < dependence.discount <= _MOST_DISCOUNT:
        return Prepared(SkeletonFit(discounted(table, dependence), marks, options))
    if (means := dependence.between) is not None:
        constants = set(means.variables) - set(table.variables)
        theirs, ours = (
            dataclasses.replace(options, knowledge=known and known.requiring(table, constants, own))
            for own in (True, False)
        )
        between, options = SkeletonFit(means, marks, theirs, constants), ours
    stacked = unrolled(table, dependence, True, None)
    plain = stacked.of_kind("continuous").all() and stacked.missing is stacked.forced is None
    plain &= options.thorough and options.test in (None, "fisher_z", "mixed")
    plain &= 0 < len(stacked.past) == stacked.given.sum() and suits_whole_past(stacked)
    if not (every_link and plain):
        return Prepared(SkeletonFit(stacked, marks, options), between)
    stacked = _augmented(table, dependence, stacked)
    fit = SkeletonFit(without_past(stacked, True), marks, options)
    return Prepared(fit, between, None if table.rows_found.get("reversible") else stacked)


def _augmented(table: Table, dependence: Dependence, stacked: Table) -> Table:
    """Hold one more lag of each column that is nearly a random walk, and never test it.

    The other lags' statistics then have their usual distribution (Toda and Yamamoto 1995).
    """
    cells, place = stacked.values.T, stacked.variables.index
    walks = {
        base
        for name, (base, lag) in stacked.past.items()
        if lag == 1 and cells[place(name)] @ cells[place(base)] > len(stacked.rows) - _FORGOTTEN
    }
    if not walks or dependence.timeline.units is not None:
        return stacked
    longer = unrolled(table, dependence._replace(lags=dependence.lags + 1), True, None)
    lags = (longer.past.get(name, (name, 0)) for name in longer.variables)
    spare = np.array([lag > dependence.lags and base not in walks for base, lag in lags])
    longer = longer.without(spare, None)
    return longer if len(longer.rows) - len(longer.used) >= _LEAST_FREEDOM else stacked
