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
from causax.tables.columns import CATEGORIES, check_cells, numeric_columns
from causax.tables.draft import Draft, Stack, stacked
from causax.tables.interventions import Groups, Interventions, read_marks
from causax.tables.kinds import Categorical, typed_columns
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


def check_table(data: Any, interventions: Interventions = None, groups: Groups = None) -> Table:
    """Check a table and standardise the part of it that can be modelled.

    Columns that carry nothing for a linear model are set aside, and cells that look mistyped count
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
        Columns that name each row's batch. The other columns are centred within each.

    Returns
    -------
    Table

    Raises
    ------
    DataError
        If the table needs a correction that only its owner can make, or too little is left.
    """
    return _check_alone(_draft(data, interventions, groups))


def check_mixed_table(
    data: Any, categorical: Categorical = False, interventions: Interventions = None
) -> tuple[Table, Bool[np.ndarray, " variable"]]:
    """Do what `check_table` does, but keep categorical columns, as numbers from 0, and mark them.

    Columns that determine each other stay, since finding them takes a square matrix.
    """
    check_cells(data, MAX_MIXED_CELLS)
    draft = Draft(*typed_columns(data, categorical), read_marks(data, interventions))
    return _check_alone(draft), ~draft.continuous


def check_tables(
    tables: Sequence[Any], interventions: Interventions = None, groups: Groups = None
) -> list[Table | DataError]:
    """Do what `check_table` does for each table, and return its error if it has one."""
    found = [_or_error(_draft, data, interventions, groups) for data in tables]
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


def _draft(data: Any, interventions: Interventions, groups: Groups) -> Draft:
    return Draft(*numeric_columns(data), None, read_marks(data, interventions, groups))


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
        elif draft.notes or draft.marks or not draft.continuous.all():  # It is like no other.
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
    continuous = np.flatnonzero(np.tile(first.continuous, len(drafts)))
    numbers = stack if first.continuous.all() else stack[continuous]
    mean, scale = np.zeros(len(stack)), np.ones(len(stack))
    mean[continuous], scale[continuous] = standardise(numbers, extremes)
    if numbers is not stack:
        stack[continuous] = numbers
    for index, levels in detect.few_valued(numbers):
        table, variable = divmod(int(continuous[index]), size)
        drafts[table].levels[int(first.used[variable])] = levels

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
    if not draft.mixed and (least_variance or 0) <= detect.SUSPECT_VARIANCE:
        _set_aside_combinations(draft)
    if draft.levels:
        _note_few_valued(draft)
    if draft.unusable and not draft.mixed:
        _note_categories(draft)
    if draft.marks and draft.marks.groups is not None:
        centre_within_groups(draft, draft.marks.groups[draft.rows])
        return draft.table()
    return draft.table(least_variance if len(draft.used) == size else None)


def _set_aside_combinations(draft: Draft) -> None:
    reasons = {}
    find = detect.combinations_among_gaps if draft.gaps else detect.combinations

    def rounding(index: int) -> float:
        mean, scale = draft.mean[index], draft.scale[index]
        return detect.rounding_variance(draft.matrix[index, :1000] * scale + mean, scale)

    for index, sources in find(draft.matrix, functools.cache(rounding)):
        kind = (
            "a copy, up to units,"
            if len(sources) == 1
            else "to within rounding a linear combination"
        )
        reasons[index] = f"it is {kind} of {listing(repr(draft.name(i)) for i in sources)}"
    draft.set_aside(reasons)


def _note_categories(draft: Draft) -> None:
    if left := [name for name, reason in draft.reasons.items() if reason.endswith(CATEGORIES)]:
        draft.notes.append(
            f"If {listing(map(repr, left))} affects other columns, as a batch or a sex can, leaving"
            " it out makes false edges: name it in groups (--group), or code two values as 0 and 1."
        )


def _note_few_valued(draft: Draft) -> None:
    found = [
        f"{draft.names[column]!r} ({levels} values)"
        for column, levels in draft.levels.items()
        # Nothing causes a column that is set in every row, so its directions are known.
        if draft.names[column] not in draft.reasons
        and not draft.marked.get(column, np.False_).all()
    ]
    meaning = (
        "they are tested as continuous unless you name them in categorical (--categorical)"
        if draft.mixed
        else "they are taken as amounts, not as labels, and between two such columns directions"
        " seldom show"
    )
    if found:
        draft.notes.append(f"Few distinct values in {listing(found, limit=20)}: {meaning}.")
