"""What knowledge and interventions say of a table's edges and orderings."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from causax.kernels import Rules
from causax.kernels.order.stepwise import MAX_PARENTS
from causax.tables import DataError, Knowledge, Table

# An equation needs this many rows in which its variable was not set.
_LEAST_ROWS = 10


def parentless(table: Table) -> Bool[np.ndarray, " variable"]:
    """Mark the variables that were set in so many rows that nothing shows their own causes."""
    marked = np.zeros(len(table.used), bool)
    for column in [] if table.forced is None else np.flatnonzero(table.forced.any(axis=0)):
        free = table.values[~table.forced[:, column], column]  # type: ignore[index]
        marked[column] = len(free) < _LEAST_ROWS or free.std() < 1e-5
    return marked


def edge_rules(table: Table, knowledge: Knowledge | None) -> Rules | None:
    """Return the edges that must be there and those that cannot be, if there are any."""
    if knowledge is None and table.forced is None:
        return None
    required, forbidden = (knowledge or Knowledge()).matrices(table)
    roots, parents = parentless(table), required.sum(axis=0)
    for column in np.flatnonzero((roots & (parents > 0)) | (parents >= MAX_PARENTS))[:1]:
        why = "it was set in nearly every row" if roots[column] else "that is past the limit"
        name = table.names[table.used[column]]
        raise DataError(f"{parents[column]} of the edges into {name!r} are required, but {why}.")
    forbidden |= roots
    return Rules(required, forbidden) if required.any() or forbidden.any() else None  # type: ignore[arg-type]


def obedient(
    ordering: Int[np.ndarray, " place"], table: Table, knowledge: Knowledge | None
) -> Int[np.ndarray, " place"]:
    """Delay variables until after their required parents and, if possible, the earlier tiers."""
    if knowledge is None:
        return ordering
    required, later = (
        knowledge.matrices(table)[0],
        Knowledge(tiers=knowledge.tiers).matrices(table)[1],
    )
    parents, elders, left, placed = required.sum(axis=0), later.sum(axis=1), np.array(ordering), []
    while len(left):
        placed.append(first := left[np.argmin(2 * (parents[left] > 0) + (elders[left] > 0))])
        parents, elders, left = (
            parents - required[first],
            elders - later[:, first],
            left[left != first],
        )
    return np.array(placed)


def oriented(table: Table, rules: Rules | None) -> Bool[np.ndarray, "source target"]:
    """Mark the edges whose direction does not rest on the noise."""
    was_set: Any = (
        np.zeros(len(table.used), bool) if table.forced is None else table.forced.any(axis=0)
    )
    known = was_set | was_set[:, None]
    return known if rules is None else known | np.asarray(rules.required | rules.forbidden.T)
