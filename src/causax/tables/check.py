"""Decide which rows and columns of a table can be modelled, and standardise them.

There is one checker, and it takes a stack of tables of one shape. Each pass over the cells is one
NumPy call for the whole stack, and only a table in which a pass finds something is handled alone.
A single table is a stack of one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from causax.tables import detect
from causax.tables.clean import Findings, clean
from causax.tables.columns import Aside, Columns, check_cells
from causax.tables.draft import Draft, Stack, stacked
from causax.tables.interventions import Groups, Interventions, read_marks
from causax.tables.kinds import Categorical, Kinds, inferred_kinds
from causax.tables.limits import MAX_MIXED_CELLS
from causax.tables.messages import DataError, listing
from causax.tables.standardise import centre_within_groups, standardise
from causax.tables.table import Table, least_variances
from causax.tables.ties import find_ties, ties_among

# A stack of this many cells stays in the processor's cache, and makes NumPy's overhead small.
_STACK_CELLS = 2**18
# NumPy copies rows that are shorter than its buffer when it broadcasts, which takes twice as long.
_BUFFER_CELLS = 256
# Up to this width, the least eigenvalue is the cheapest proof that no column repeats the others.
_NARROW = 100


def check_table(
    data: Any,
    interventions: Interventions = None,
    groups: Groups = None,
    *,
    kinds: Kinds = None,
    nominal: bool = False,
    aside: Aside = (),
) -> Table:
    """Check a table and standardise the part of it that can be modelled.

    Columns that carry nothing for a model are set aside, and cells that look mistyped count
    as missing. Missing cells are marked, unless so few rows have any that those can be dropped.
    Each of these leaves a sentence in `Table.notes`; no warning is issued here.

    Parameters
    ----------
    data : DataFrame, mapping or array_like
        A pandas or polars frame, a mapping from names to columns, or an (N, d) array, whose
        columns are named ``x0``, ``x1``, ... Rows are observations. It is not modified.
    interventions : mapping or str, optional
        The cells that were set from outside, as `fit_dag` takes them.
    groups : str or list, optional
        Columns that name each row's batch. The other columns are centred within each,
        unless they are nominal.
    kinds : mapping, optional
        For any column, "continuous", "binary", "ordinal", "count" or "nominal" in place of the
        kind that would be inferred; or a list of its levels in order.
    nominal : bool
        Whether to keep the nominal columns, which only some models can take.
    aside : list, optional
        The positions of columns to leave out, each with the reason.

    Returns
    -------
    Table

    Raises
    ------
    DataError
        If the table needs a correction that only its owner can make, or too little is left.
    """
    return _check_alone(_draft(data, interventions, groups, kinds, nominal, aside))


def check_mixed_table(
    data: Any,
    categorical: Categorical = False,
    interventions: Interventions = None,
    *,
    kinds: Kinds = None,
    aside: Aside = (),
) -> tuple[Table, Bool[np.ndarray, " variable"]]:
    """Do what `check_table` does, but keep categorical columns, as numbers from 0, and mark them.

    Columns that determine each other stay, since finding them takes a square matrix.
    """
    check_cells(data, MAX_MIXED_CELLS)
    columns, marks = Columns.of(data, kinds, categorical, aside), read_marks(data, interventions)
    draft = Draft(*columns, marks, nominal=True, mixed=True)
    return _check_alone(draft), ~draft.numeric


def check_tables(
    tables: Sequence[Any],
    interventions: Interventions = None,
    groups: Groups = None,
    *,
    kinds: Kinds = None,
    nominal: bool = False,
) -> list[Table | DataError]:
    """Do what `check_table` does for each table, and return its error if it has one."""
    found = [_or_error(_draft, data, interventions, groups, kinds, nominal) for data in tables]
    alike: dict[tuple[int, ...], list[Draft]] = {}
    for draft in found:
        if isinstance(draft, Draft):
            alike.setdefault(draft.matrix.shape, []).append(draft)
    checked: dict[Draft, Table | DataError] = {}
    for (columns, rows), drafts in alike.items():
        # One large array gets huge pages, which are several times cheaper to fill.
        room, step = (
            np.empty((len(drafts), columns, rows)),
            max(1, _STACK_CELLS // (columns * rows)),
        )
        for first in range(0, len(drafts), step):
            block = drafts[first : first + step]
            checked |= _check_stack(block, stacked(block, room[first : first + step]))
    return [checked.get(draft, draft) for draft in found]


def _draft(
    data: Any,
    interventions: Interventions,
    groups: Groups,
    kinds: Kinds,
    nominal: bool,
    aside: Aside = (),
) -> Draft:
    return Draft(
        *Columns.of(data, kinds, aside=aside), read_marks(data, interventions, groups), nominal
    )


def _check_alone(draft: Draft) -> Table:
    if isinstance(checked := _check_stack([draft], stacked([draft]))[draft], DataError):
        raise checked
    return checked


def _or_error(work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except DataError as error:
        return error


@np.errstate()  # It restores the buffer's size.
def _check_stack(drafts: list[Draft], stack: Stack) -> dict[Draft, Table | DataError]:
    np.setbufsize(_BUFFER_CELLS)
    extremes, checked = detect.Extremes.of(stack), {}
    for draft, findings in Findings.of(drafts, stack, extremes):
        if error := _or_error(clean, draft, findings):
            checked[draft] = error
        elif draft.notes or draft.reasons or draft.marks or draft.levels:  # It is like no other.
            checked |= _measured([draft], draft.matrix)
    if not checked:
        return _measured(drafts, stack, extremes)
    rest = [draft for draft in drafts if draft not in checked]
    return checked | (_measured(rest, stacked(rest)) if rest else {})


def _measured(
    drafts: list[Draft], stack: Stack, extremes: detect.Extremes | None = None
) -> dict[Draft, Table | DataError]:
    """Standardise cleaned tables that have the same columns in use, and finish their checks."""
    first, size = drafts[0], len(drafts[0].used)
    for index, kind in inferred_kinds(stack).items():
        table, variable = divmod(index, size)
        drafts[table].kinds.setdefault(int(first.used[variable]), kind)
    if first.mixed and first.levels:  # The tests of links take the codes as they are.
        mean, scale, numbers = np.zeros(size), np.ones(size), stack[first.numeric]
        mean[first.numeric], scale[first.numeric] = standardise(numbers)
        stack[first.numeric] = numbers
    else:
        mean, scale = standardise(stack, extremes)

    ties, least = None, [None] * len(drafts)
    if not first.mixed:
        ties = find_ties(stack, scale, first.forced)
        if not first.gaps and size <= min(_NARROW, stack.shape[1] // 2):
            least = least_variances(stack.reshape(len(drafts), size, -1)).tolist()
    checked = {}
    for table, draft in enumerate(drafts):
        part = slice(table * size, (table + 1) * size)
        draft.mean, draft.scale, draft.ties = mean[part], scale[part], ties_among(ties, part)
        checked[draft] = _or_error(_finished, draft, least[table])
    return checked


def _finished(draft: Draft, least_variance: float | None) -> Table:
    size = len(draft.used)
    if draft.levels and not draft.mixed:
        _set_aside_relabellings(draft)
    if not draft.mixed and (least_variance or 0) <= detect.SUSPECT_VARIANCE:
        _set_aside_combinations(draft)
    if draft.marks and draft.marks.groups is not None:
        centre_within_groups(draft, draft.marks.groups[draft.rows])
        return draft.table()
    return draft.table(least_variance if len(draft.used) == size else None)


def _set_aside_relabellings(draft: Draft) -> None:
    """Set aside each nominal column that puts the rows in the same groups as another column."""
    unordered, reasons = draft.unordered, dict[int, str]()
    for index in np.flatnonzero(unordered).tolist():
        others = np.flatnonzero(~unordered | (np.arange(len(unordered)) < index))
        pairs = np.stack([np.full_like(others, index), others])
        pairs = pairs[:, detect.determines(draft.matrix, pairs)]
        for original in pairs[1, detect.determines(draft.matrix, pairs[::-1])][:1]:
            reasons[index] = f"it is a copy, up to labels, of {draft.name(original)!r}"
    draft.set_aside(reasons)


def _set_aside_combinations(draft: Draft) -> None:
    reasons, amounts = {}, np.flatnonzero(~draft.unordered)
    matrix = draft.matrix if len(amounts) == len(draft.used) else draft.matrix[amounts]
    find = detect.combinations_among_gaps if draft.gaps else detect.combinations

    def rounding(index: int) -> float:
        mean, scale = draft.mean[amounts[index]], draft.scale[amounts[index]]
        return detect.rounding_variance(matrix[index, :1000] * scale + mean, scale)

    for index, sources in find(matrix, functools.cache(rounding)) if len(amounts) else ():
        kind = (
            "a copy, up to units,"
            if len(sources) == 1
            else "to within rounding a linear combination"
        )
        names = listing(repr(draft.name(source)) for source in amounts[sources])
        reasons[int(amounts[index])] = f"it is {kind} of {names}"
    draft.set_aside(reasons)
