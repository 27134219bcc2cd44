"""What knowledge and interventions say of a table's edges and orderings."""

import graphlib

import numpy as np
from jaxtyping import Bool

from causax.kernels import design
from causax.kernels.base import Rules
from causax.kernels.limits import LEAST_FREE_ROWS, MAX_PARENTS
from causax.tables import DataError, Knowledge, Table, detect
from causax.tables.knowledge import Edges
from causax.tables.messages import listing

_MOST_TRENDS = 6


def parentless(table: Table) -> Bool[np.ndarray, " variable"]:
    """Mark the variables that were set in so many rows that nothing shows their own causes."""
    marked = np.zeros(len(table.used), bool)
    for column in [] if table.forced is None else np.flatnonzero(table.forced.any(axis=0)):
        free = table.values[~table.forced[:, column], column]  # type: ignore[index]
        marked[column] = len(free) < LEAST_FREE_ROWS or free.std() < 1e-5
    return marked


def unseen(table: Table) -> Bool[np.ndarray, "source target"]:
    """Mark the edges that no row can show: the source does not vary where the target is free."""
    marked = np.tile(parentless(table), (len(table.used), 1))
    for target in np.flatnonzero(np.any(table.forced, axis=0) & ~marked[0]):  # type: ignore[arg-type]
        free = np.flatnonzero(~table.forced[:, target])  # type: ignore[index]
        doubtful = np.flatnonzero(detect.constants(table.values[free[:LEAST_FREE_ROWS]].T))
        marked[doubtful, target] = detect.constants(table.values[np.ix_(free, doubtful)].T)
    return marked


def blind_spots(table: Table) -> list[str]:
    """Return a note on each kind of edge that the interventions hide."""
    names, roots = table.variables, parentless(table)
    notes = []
    if found := listing(repr(names[at]) for at in np.flatnonzero(roots)):
        notes.append(f"Nothing shows the causes of {found}, set from outside in nearly every row.")
    if found := listing(
        f"{names[i]} -> {names[j]}" for i, j in np.argwhere(unseen(table) & ~roots)
    ):
        notes.append(
            f"Nothing shows whether {found}: the source is constant in the rows where the target"
            " was not set. Such an edge is left out."
        )
    return notes


def edge_rules(table: Table, knowledge: Knowledge | None) -> Rules | None:
    """Return the edges that must be there and those that cannot be, if there are any."""
    given = None if table.own is None else table.given
    if knowledge is None and table.forced is None and given is None:
        return None
    knowledge = knowledge or Knowledge()
    required, forbidden = knowledge.matrices(table)
    precedes = _precedences(table, knowledge, required, forbidden)
    hidden = np.False_ if table.forced is None else unseen(table)
    for edge in table.used[np.argwhere(required & hidden)][:1]:
        source, target = (table.names[end] for end in edge)
        raise DataError(f"{source} -> {target} is required, but the interventions hide its weight.")
    for column in table.used[required.sum(axis=0) >= MAX_PARENTS][:1]:
        raise DataError(f"{table.names[column]!r} must have under {MAX_PARENTS} required parents.")
    forbidden |= hidden
    if given is not None and given.any():
        forbidden |= given | forbidden_at_lags(table, knowledge)
        # A discrete cause needs its trend beside it. Charging for that would make it an effect.
        if table.trends.sum() <= _MOST_TRENDS:
            required |= table.trends[:, None] & ~forbidden
        precedes = given[:, None] & ~given | (False if precedes is None else precedes)
    return Rules(required, forbidden, precedes) if (required | forbidden).any() else None  # type: ignore[arg-type]


def forbidden_at_lags(table: Table, knowledge: Knowledge) -> Edges:
    """What is forbidden stays so at every lag. Tiers order only the columns of one step."""
    banned = Knowledge(forbidden=[*knowledge.forbidden, *knowledge.forbidden_paths])
    names = table.variables
    place = {name: at for at, name in enumerate(names)}
    return banned.matrices(table)[1][[place[table.past.get(name, (name,))[0]] for name in names]]


def _precedences(
    table: Table, knowledge: Knowledge, required: Edges, forbidden: Edges
) -> Edges | None:
    """Put each forbidden path's target before its source, unless the forbidden edges block it.

    That exception lets two columns be kept from each other, which no ordering could do.
    """
    if not knowledge.forbidden_paths:
        return None
    paths = Knowledge(forbidden=knowledge.forbidden_paths).matrices(table)[1]
    itself = np.eye(len(paths), dtype=bool)
    reach, count = ~forbidden | itself, -1
    while count != (count := int(reach.sum())):
        reach = np.linalg.matrix_power(reach.astype(np.float32), 2) > 0
    precedes = (paths & reach & ~itself).T
    earlier = dict(enumerate(np.flatnonzero(own).tolist() for own in (required | precedes).T))
    try:
        graphlib.TopologicalSorter(earlier).prepare()
    except graphlib.CycleError as error:
        names = [repr(table.names[column]) for column in table.used[error.args[1]]]
        raise DataError(
            "A forbidden path puts its target before its source, but no ordering has"
            f" {' before '.join(names)}. If no other column affects these, put them alone in the"
            " first tier and all the others in later ones. Otherwise list one of those paths under"
            " `forbidden`, which rules out only the direct edge."
        ) from None
    return precedes if precedes.any() else None


def oriented(table: Table, rules: Rules | None) -> Bool[np.ndarray, "source target"]:
    """Mark the edges whose direction does not rest on the noise."""
    none = np.zeros(len(table.used), bool)
    return design.oriented(none if table.forced is None else table.forced.any(axis=0), rules)
