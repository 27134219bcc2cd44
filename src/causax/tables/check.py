"""Decide which rows and columns of a table can be modelled, and standardise them."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.tables import detect
from causax.tables.columns import CATEGORIES, check_cells, numeric_columns
from causax.tables.draft import MARKER, MIN_COLUMNS, MIN_ROWS, Draft
from causax.tables.interventions import LEAST_ARM, Groups, Interventions, Marks, read_marks
from causax.tables.kinds import Categorical, typed_columns
from causax.tables.limits import MAX_MIXED_CELLS
from causax.tables.messages import DataError, cells, count, listing
from causax.tables.missing import settle_missing
from causax.tables.square import refuse_square
from causax.tables.table import Table
from causax.tables.totals import refuse_totals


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
    return check_columns(*numeric_columns(data), read_marks(data, interventions, groups))


def check_columns(
    names: tuple[str, ...],
    matrix: Float[np.ndarray, "column row"],
    unusable: dict[int, str],
    marks: Marks | None = None,
    combinations: bool = True,
) -> Table:
    """Do what `check_table` does, from what `numeric_columns` returns. It changes `matrix`."""
    draft = _screened(names, matrix, unusable, None, marks)
    _standardise_continuous(draft)
    if combinations:
        _set_aside_combinations(draft)
    draft.find_ties()
    meaning = "they are taken as amounts, not as labels, and between two such columns"
    _note_few_valued(draft, f"{meaning} directions seldom show")
    if left := [name for name, reason in draft.reasons.items() if reason.endswith(CATEGORIES)]:
        draft.notes.append(
            f"If {listing(map(repr, left))} affects other columns, as a batch or a sex can, leaving"
            " it out makes false edges: name it in groups (--group), or code two values as 0 and 1."
        )
    if marks and marks.groups is not None:
        draft.groups = marks.groups
        _centre_within(draft, marks.groups[draft.rows])
    return draft.table()


def check_mixed_table(
    data: Any, categorical: Categorical = False, interventions: Interventions = None
) -> tuple[Table, Bool[np.ndarray, " variable"]]:
    """Do what `check_table` does, but keep categorical columns, as numbers from 0, and mark them.

    Columns that determine each other stay, since finding them takes a square matrix.
    """
    check_cells(data, MAX_MIXED_CELLS)
    draft = _screened(*typed_columns(data, categorical), read_marks(data, interventions))
    _standardise_continuous(draft)
    _note_few_valued(
        draft, "they are tested as continuous unless you name them in categorical (--categorical)"
    )
    return draft.table(), ~draft.continuous


def _screened(
    names: tuple[str, ...],
    matrix: Float[np.ndarray, "column row"],
    unusable: dict[int, str],
    categorical: Bool[np.ndarray, " column"] | None,
    marks: Marks | None,
) -> Draft:
    n_columns, n_rows = matrix.shape
    kinds = np.zeros(n_columns, bool) if categorical is None else categorical
    refuse_square(matrix, [at for at in np.flatnonzero(~kinds).tolist() if at not in unusable])
    refuse_totals(matrix, ~kinds)
    if n_rows < MIN_ROWS or n_columns < MIN_COLUMNS:
        raise DataError(
            f"The table has {count(n_rows, 'row')} and {count(n_columns, 'column')}; give at "
            f"least {MIN_ROWS} rows (observations) and {MIN_COLUMNS} columns (variables)."
        )
    units = np.zeros(n_columns), np.ones(n_columns)
    draft = Draft(names, matrix, np.arange(n_columns), np.arange(n_rows), n_rows, kinds, *units)
    if marks:
        draft.marked, draft.arms = marks.rows, marks.arms
        # Leaving out a column of labels needs no note, but one of measurements does.
        few = {at for at, _ in detect.few_valued(matrix[list(marks.markers)])}
        for at, column in enumerate(marks.markers):
            plain = at in few or column in unusable or kinds[column]
            unusable = unusable | {column: MARKER if plain else f"{MARKER}; a copy would stay"}
    draft.set_aside(unusable)
    _refuse_infinities(draft)
    draft.set_aside_where(detect.counters(draft.matrix), "it counts the rows")
    labels = (names[column] for column in draft.used.tolist())
    named_id = detect.identifiers(draft.matrix, labels) & draft.continuous
    draft.set_aside_where(named_id, "it is named as an ID")
    # Before rows are dropped, so that a useless column's gaps cost none.
    draft.set_aside_where(detect.constants(draft.matrix), "it is constant")
    draft.set_aside_where(detect.dates(draft.matrix) & draft.continuous, "it holds dates")
    _refuse_blank_doses(draft)
    _blank_typos(draft)
    settle_missing(draft)
    return draft


def _refuse_infinities(draft: Draft) -> None:
    infinite = np.isinf(draft.matrix)
    if infinite.any():
        index = infinite.any(axis=1).argmax()
        raise DataError(
            f"Found an infinity in {cells(draft.name(index), np.flatnonzero(infinite[index]))}; "
            "correct it, or leave the cell empty if the value is missing."
        )


def _refuse_blank_doses(draft: Draft) -> None:
    for index, column in enumerate(draft.used.tolist() if draft.marked else []):
        blank = np.isnan(draft.matrix[index, draft.marked.get(column, [])])
        if 2 * blank.sum() > len(blank):
            raise DataError(
                f"{draft.name(index)!r} is empty in most of the rows where it was set;"
                " fill in the value that it was set to."
            )


def _blank_typos(draft: Draft) -> None:
    indices, numbers = draft.numbers()
    for number, rows in detect.typos(numbers):
        index = indices[number]
        for marked in draft.marked.values():
            if 2 * marked[rows].sum() >= marked.sum():  # It is a dose, or what the dose did.
                rows = rows[~marked[rows]]
        if not len(rows):
            continue
        values = listing(f"{value:.10g}" for value in np.unique(draft.matrix[index, rows]))
        draft.matrix[index, rows] = np.nan
        draft.notes.append(
            f"Treated {values} in {cells(draft.name(index), rows)} as missing: so far from the "
            "rest of the column, it looks like a typing error or a code for a missing value."
        )


def _standardise_continuous(draft: Draft) -> None:
    indices, numbers = draft.numbers()
    columns = draft.used[indices]
    draft.mean[columns], draft.scale[columns] = _standardise(numbers, draft.gaps)
    if numbers is not draft.matrix:
        draft.matrix[indices] = numbers


def _standardise(
    matrix: Float[np.ndarray, "variable row"], gaps: bool
) -> tuple[Float[np.ndarray, " variable"], Float[np.ndarray, " variable"]]:
    """Centre and scale in place, and return each variable's mean and standard deviation."""
    # Mapping to [0, 1] first removes a large offset exactly and keeps the squares in range.
    low = np.fmin.reduce(matrix, axis=1)
    span = np.fmax.reduce(matrix, axis=1) - low
    matrix -= low[:, None]
    matrix /= span[:, None]
    missing = np.divmod(np.flatnonzero(np.isnan(matrix) if gaps else []), matrix.shape[1])
    seen = matrix.shape[1] - np.bincount(missing[0], minlength=len(matrix))
    matrix[missing] = 0
    mean = matrix.sum(axis=1) / seen
    matrix -= mean[:, None]
    matrix[missing] = 0
    scale = np.sqrt(np.einsum("vr,vr->v", matrix, matrix) / seen)
    matrix /= scale[:, None]
    matrix[missing] = np.nan
    return low + span * mean, span * scale


def _centre_within(draft: Draft, groups: Int[np.ndarray, " row"]) -> None:
    """Take each group's level from its rows in which nothing was set, if it has enough."""
    partly = [own[draft.rows] for own in draft.marked.values() if not own.all()]
    plain = ~np.any([np.zeros(len(groups), bool), *partly], axis=0)
    basis = plain | (np.bincount(groups, plain) < LEAST_ARM)[groups]
    for column in draft.matrix:
        seen = ~np.isnan(column)
        seen &= basis | (np.bincount(groups, seen & basis) == 0)[groups]
        sums, rows = (np.bincount(groups, own) for own in (np.where(seen, column, 0), seen))
        column -= (sums / np.maximum(rows, 1))[groups]
    flat = np.array([np.nanstd(column) < 1e-9 for column in draft.matrix])
    draft.set_aside_where(flat, "it is constant in each group")
    draft.scale[draft.used] *= _standardise(draft.matrix, draft.gaps)[1]


def _set_aside_combinations(draft: Draft) -> None:
    reasons = {}
    find = detect.combinations_among_gaps if draft.gaps else detect.combinations

    def rounding(index: int) -> float:
        mean, scale = draft.mean[draft.used[index]], draft.scale[draft.used[index]]
        return detect.rounding_variance(draft.matrix[index, :1000] * scale + mean, scale)

    for index, sources in find(draft.matrix, functools.cache(rounding)):
        kind = (
            "a copy, up to units,"
            if len(sources) == 1
            else "to within rounding a linear combination"
        )
        reasons[index] = f"it is {kind} of {listing(repr(draft.name(i)) for i in sources)}"
    draft.set_aside(reasons)


def _note_few_valued(draft: Draft, meaning: str) -> None:
    indices, numbers = draft.numbers()
    found = [
        f"{draft.name(indices[number])!r} ({levels} values)"
        for number, levels in detect.few_valued(numbers)
        # Nothing causes a column that is set in every row, so its directions are known.
        if not draft.marked.get(draft.used[indices[number]], np.False_).all()
    ]
    if found:
        draft.notes.append(f"Few distinct values in {listing(found, limit=20)}: {meaning}.")
