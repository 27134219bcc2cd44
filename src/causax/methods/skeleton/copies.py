"""Columns that are copies or functions of another, so that no test can tell which has a link."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.fdr.extended import Pairs
from causax.fdr.gaps import Correlations
from causax.fdr.hypotheses import Ends
from causax.fdr.links import Learner
from causax.tables import Table, detect

# Above this correlation, a column keeps under 2% of its variance given the other.
_NEAR_COPY = 0.99
# In fewer rows, a relation with a few percent of exceptions often shows none.
_FUNCTION_ROWS = 100

Values = Float[np.ndarray, "variable row"]
Positions = Int[np.ndarray, " _variable"]


class Variables(NamedTuple):
    """What a skeleton searches: a table's columns, with one standing for each set of copies.

    Attributes
    ----------
    positions
        The input column that each variable is named for.
    number
        Each input column's variable, which copies share; -1 if it has none.
    derived
        Categories, each with a variable that it determines.
    """

    values: Values
    categorical: Bool[np.ndarray, " variable"]
    positions: Positions
    number: Int[np.ndarray, " column"]
    derived: Ends

    def trusted_functions(self) -> Ends:
        """Return the derived pairs that rest on enough rows to change the search."""
        rows = np.array([np.isfinite(sum(self.values[pair])).sum() for pair in self.derived.T])
        return self.derived[:, rows >= _FUNCTION_ROWS]


def near_copies(variables: Variables, learner: Learner, pairs: Pairs) -> Ends:
    """Return the linked columns so alike that each separates the other from the rest."""
    ends, gaps, values = np.stack(pairs[:2]), learner.gaps, variables.values
    rows = gaps.count(*ends) if gaps else values.shape[1]
    sure = learner.search.test.p_value(pairs.evidence) <= np.exp(-rows / 2)
    order = np.argsort(-pairs.evidence, kind="stable")
    ends = ends[:, order[(sure & ~variables.categorical[ends].any(axis=0))[order]]]
    if gaps:
        alike = Correlations(np.nan_to_num(values), gaps).among(ends.T)[:, 0, 1]
    else:
        alike = np.vecdot(*values[ends]) / rows
    return ends[:, np.abs(alike) > _NEAR_COPY]


def copies_and_functions(
    variables: Variables, table: Table, learner: Learner, pairs: Pairs
) -> tuple[Ends, Ends]:
    """Return the copies that a search met, and the derived pairs, old and new."""
    near = near_copies(variables, learner, pairs)
    columns = table.used.searchsorted(variables.positions[near.T])
    units = variables.values[near.T], table.mean[columns], table.scale[columns]
    copies = near[:, np.fromiter(map(_rescaled, *units, strict=True), bool)]
    derived = variables.derived
    if (functions := _functions(variables, learner)).size:
        mutual = detect.determines(variables.values, functions[::-1])
        copies = np.hstack([copies, functions[:, mutual]])
        derived = np.unique(np.hstack([derived, functions[:, ~mutual]]), axis=1)
    return copies, derived


def merged(variables: Variables, copies: Ends, required: Ends, target: int) -> Variables:
    """Make one variable of each set of copies, named for the target or a required end."""
    values, categorical, before, number, derived = variables
    # A number that relabels a category could not separate its effects, so the category is kept.
    preferred = np.lexsort((before, np.isnan(values).sum(axis=1), ~categorical))
    kept, variable = np.unique(_originals(copies, preferred), return_inverse=True)
    number, positions = np.append(variable, -1)[number], before[kept]
    # Of several names for one variable, the last to be assigned stays.
    for named in required, target:
        named = np.intersect1d(named, before)[::-1]
        positions[number[named]] = named
    derived = np.unique(variable[derived], axis=1)
    return Variables(values[kept], categorical[kept], positions, number, derived)


def with_copies_set_aside(table: Table, before: Variables, after: Variables) -> Table:
    """Say which variable stands for each column that a merge took away."""
    reasons = {}
    for at in np.setdiff1d(before.positions, after.positions):
        original = table.names[after.positions[after.number[at]]]
        reasons[table.names[at]] = f"it is a copy of {original!r}, up to labels or units"
    notes = (f"Column {name!r} was set aside: {reason}." for name, reason in reasons.items())
    return dataclasses.replace(
        table, set_aside=table.set_aside | reasons, notes=(*table.notes, *notes)
    )


def _functions(variables: Variables, learner: Learner) -> Ends:
    """Return the categories that determine an associate, each with that associate."""
    if not variables.categorical.any():
        return np.empty((2, 0), np.intp)
    search, count = learner.search, len(variables.values)
    x, y, evidence, *_ = learner.associated(np.ones(count, bool))
    # Columns with a rare category, or with few rows in common, can match by chance.
    sure = evidence >= search.test.evidence_at(search.threshold / count)
    ends = np.hstack([[x[sure], y[sure]], [y[sure], x[sure]]])
    ends = ends[:, variables.categorical[ends[0]]]
    return ends[:, detect.determines(variables.values, ends)]


def _rescaled(
    pair: Float[np.ndarray, "2 row"], mean: Float[np.ndarray, " 2"], scale: Float[np.ndarray, " 2"]
) -> bool:
    """Say whether two standardised columns differ only in units and rounding, as a DAG's would."""
    recorded = pair * scale[:, None] + mean[:, None]
    rounding = list(map(detect.rounding_variance, recorded, scale, strict=True))
    return any(detect.combinations_among_gaps(pair, rounding.__getitem__))


def _originals(copies: Ends, preferred: Positions) -> Positions:
    """Return the most `preferred` column that each repeats, or else itself.

    A copy of a copy is left alone, since a column with few cells can match two that differ.
    """
    rank, found = np.argsort(preferred), np.arange(len(preferred))
    for first, later in preferred[np.unique(np.sort(rank[copies], axis=0), axis=1)].T:
        if found[first] == first and found[later] == later:
            found[later] = first
    return found
