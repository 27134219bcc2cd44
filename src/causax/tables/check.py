"""Decide which rows and columns of a table can be modelled, and standardise them."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.tables import screens
from causax.tables.columns import check_cells, numeric_columns
from causax.tables.interventions import Interventions, Marks, read_marks
from causax.tables.kinds import Categorical, typed_columns
from causax.tables.messages import DataError, cells, count, listing
from causax.tables.table import Table

# A skeleton holds about four copies of the table.
MAX_MIXED_CELLS = 250_000_000
_MIN_ROWS = 5
_MIN_COLUMNS = 2
# Small tables are checked side by side, about this many cells at a time.
_JOINED_CELLS = 2**16
# Up to this share of the rows may be dropped for their missing cells, which loses next to nothing.
_DROPPED_ROWS = 0.01
# Any two columns must both have values in this share of the rows.
_SHARED_ROWS = 0.1
_MARKER = "it marks the interventions"


def check_table(data: Any, interventions: Interventions = None) -> Table:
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

    Returns
    -------
    Table

    Raises
    ------
    DataError
        If the table needs a correction that only its owner can make, or too little is left.
    """
    return _checked(*numeric_columns(data), read_marks(data, interventions))


def check_tables(tables: Sequence[Any]) -> list[Table | Exception]:
    """Do what `check_table` does for each table, and return its error if it has one."""
    found: list[Any] = []
    alike: dict[tuple[int, ...], list[int]] = {}
    for number, data in enumerate(tables):
        found.append(own := _or_error(numeric_columns, data))
        if not isinstance(own, DataError):
            alike.setdefault(own[1].shape, []).append(number)
    for (size, rows), numbers in alike.items():
        step = max(1, _JOINED_CELLS // max(size * rows, 1))
        for block in (numbers[first : first + step] for first in range(0, len(numbers), step)):
            clean = _side_by_side([found[number] for number in block]) if block[1:] else {}
            for place, number in enumerate(block):
                found[number] = clean.get(place) or _or_error(_checked, *found[number])
    return found


def _or_error(work: Any, *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except DataError as error:
        return error


def _side_by_side(parts: list[tuple[tuple[str, ...], np.ndarray, Any]]) -> dict[int, Table]:
    """Check tables of one shape as one wide table. If that shows nothing, each one is clean."""
    names, matrices, _ = zip(*parts, strict=True)
    (size, rows), wide = matrices[0].shape, None
    if size >= _MIN_COLUMNS and rows >= 2 * size:
        with contextlib.suppress(DataError):
            wide = _checked(sum(names, ()), np.concatenate(matrices), {}, combinations=False)
    if wide is None or wide.notes:
        return {}
    tables = {}
    for place, own in enumerate(names):
        at = np.s_[place * size : (place + 1) * size]
        columns = np.arange(size), wide.values[:, at], wide.mean[at], wide.scale[at]
        tables[place] = Table(own, *columns, wide.rows, rows, {}, ())
    return {at: own for at, own in tables.items() if own.least_variance > screens.SUSPECT_VARIANCE}


def _checked(
    names: tuple[str, ...],
    matrix: Float[np.ndarray, "column row"],
    unusable: dict[int, str],
    marks: Marks | None = None,
    combinations: bool = True,
) -> Table:
    draft = _screened(names, matrix, unusable, None, marks)
    _standardise_continuous(draft)
    if combinations:
        _set_aside_combinations(draft)
    meaning = "the models take every column as continuous, so edges there, above all their"
    _note_few_valued(draft, f"{meaning} directions, are less reliable")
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
) -> "_Draft":
    n_columns, n_rows = matrix.shape
    if n_rows < _MIN_ROWS or n_columns < _MIN_COLUMNS:
        raise DataError(
            f"The table has {count(n_rows, 'row')} and {count(n_columns, 'column')}; give at "
            f"least {_MIN_ROWS} rows (observations) and {_MIN_COLUMNS} columns (variables)."
        )
    kinds = np.zeros(n_columns, bool) if categorical is None else categorical
    units = np.zeros(n_columns), np.ones(n_columns)
    draft = _Draft(names, matrix, np.arange(n_columns), np.arange(n_rows), n_rows, kinds, *units)
    if marks:
        draft.marked = marks.rows
        # Leaving out a column of labels needs no note, but one of measurements does.
        few = {at for at, _ in screens.few_valued(matrix[list(marks.markers)])}
        for at, column in enumerate(marks.markers):
            plain = at in few or column in unusable or kinds[column]
            unusable = unusable | {column: _MARKER if plain else f"{_MARKER}; a copy would stay"}
    draft.set_aside(unusable)
    _refuse_infinities(draft)
    draft.set_aside_where(screens.counters(draft.matrix), "it counts the rows")
    labels = (names[column] for column in draft.used.tolist())
    named_id = screens.identifiers(draft.matrix, labels) & draft.continuous
    draft.set_aside_where(named_id, "it is named as an ID")
    # Before rows are dropped, so that a useless column's gaps cost none.
    draft.set_aside_where(screens.constants(draft.matrix), "it is constant")
    draft.set_aside_where(screens.dates(draft.matrix) & draft.continuous, "it holds dates")
    _refuse_blank_doses(draft)
    _blank_typos(draft)
    _settle_missing(draft)
    return draft


@dataclass
class _Draft:
    """What is left of a table while it is checked. Indices count the columns still in use."""

    names: tuple[str, ...]
    matrix: Float[np.ndarray, "variable row"]
    used: Int[np.ndarray, " variable"]
    rows: Int[np.ndarray, " row"]
    n_input_rows: int
    categorical: Bool[np.ndarray, " column"]
    mean: Float[np.ndarray, " column"]
    scale: Float[np.ndarray, " column"]
    reasons: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    marked: dict[int, Bool[np.ndarray, " input_row"]] = field(default_factory=dict)
    gaps: bool = False

    def name(self, index: int | np.integer) -> str:
        return self.names[self.used[index]]

    @property
    def continuous(self) -> Bool[np.ndarray, " variable"]:
        return ~self.categorical[self.used]

    def numbers(self) -> tuple[Int[np.ndarray, " number"], Float[np.ndarray, "number row"]]:
        """Return the continuous columns' indices and values, which are a copy unless all are."""
        indices = np.flatnonzero(self.continuous)
        return indices, self.matrix if len(indices) == len(self.used) else self.matrix[indices]

    def table(self) -> Table:
        missing: Any = np.isnan(self.matrix) if self.gaps else np.False_
        forced = np.zeros(self.matrix.shape if self.marked else (), bool)
        for index, column in enumerate(self.used.tolist() if self.marked else []):
            forced[index] = self.marked[column][self.rows] if column in self.marked else False
        if missing.any():
            self.matrix[missing] = 0
        return Table(
            names=self.names,
            used=self.used,
            values=self.matrix.T,
            mean=self.mean[self.used],
            scale=self.scale[self.used],
            rows=self.rows,
            n_input_rows=self.n_input_rows,
            set_aside={name: self.reasons[name] for name in self.names if name in self.reasons},
            notes=tuple(self.notes),
            missing=missing.T if missing.any() else None,
            forced=forced.T if forced.any() else None,
        )

    def set_aside(self, reasons: Mapping[int, str]) -> None:
        if not reasons:
            return
        for index, reason in reasons.items():
            self.reasons[self.name(index)] = reason
            if reason != _MARKER:
                self.notes.append(f"Column {self.name(index)!r} was set aside: {reason}.")
        self.matrix = np.delete(self.matrix, list(reasons), axis=0)
        self.used = np.delete(self.used, list(reasons))
        if len(self.used) < _MIN_COLUMNS:
            gone = listing(f"{name!r} ({reason})" for name, reason in self.reasons.items())
            raise DataError(
                f"The table of {count(len(self.rows), 'row')} has "
                f"{count(len(self.used), 'column')} left after setting aside {gone}; "
                f"give at least {_MIN_COLUMNS} numeric columns that vary."
            )

    def set_aside_where(self, marked: Bool[np.ndarray, " variable"], reason: str) -> None:
        self.set_aside(dict.fromkeys(np.flatnonzero(marked).tolist(), reason))


def _refuse_infinities(draft: _Draft) -> None:
    infinite = np.isinf(draft.matrix)
    if infinite.any():
        index = infinite.any(axis=1).argmax()
        raise DataError(
            f"Found an infinity in {cells(draft.name(index), np.flatnonzero(infinite[index]))}; "
            "correct it, or leave the cell empty if the value is missing."
        )


def _refuse_blank_doses(draft: _Draft) -> None:
    for index, column in enumerate(draft.used.tolist() if draft.marked else []):
        blank = np.isnan(draft.matrix[index, draft.marked.get(column, [])])
        if 2 * blank.sum() > len(blank):
            raise DataError(
                f"{draft.name(index)!r} is empty in most of the rows where it was set;"
                " fill in the value that it was set to."
            )


def _blank_typos(draft: _Draft) -> None:
    indices, numbers = draft.numbers()
    for number, rows in screens.typos(numbers):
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


def _settle_missing(draft: _Draft) -> None:
    missing = np.isnan(draft.matrix)
    if not missing.any():
        return
    # Wholly empty rows are no one column's fault.
    n_filled = max(1, int((~missing.all(axis=0)).sum()))
    sparse = (~missing).sum(axis=1) < n_filled / 2
    draft.set_aside_where(sparse, "most of its cells are missing")
    missing = missing[~sparse]
    gaps, n_rows = missing.sum(axis=0), missing.shape[1]
    empty = gaps == len(missing)
    draft.gaps = int(np.count_nonzero(gaps[~empty])) > _DROPPED_ROWS * n_filled
    dropped = empty if draft.gaps else gaps > 0
    if dropped.any():
        where = _missing_cells(draft, missing[:, dropped])
        draft.notes.append(
            f"Dropped {dropped.sum():,} of {n_rows:,} rows for their missing cells: {where}."
        )
        draft.matrix, draft.rows = draft.matrix.compress(~dropped, axis=1), draft.rows[~dropped]
        if len(draft.rows) < _MIN_ROWS:
            raise DataError(f"{draft.notes[-1]} Give at least {_MIN_ROWS} rows with values.")
        draft.set_aside_where(
            screens.constants(draft.matrix), "it is constant in the complete rows"
        )
    if draft.gaps:
        missing = np.isnan(draft.matrix)
        _refuse_strangers(draft, missing)
        draft.notes.append(
            f"{count(int(missing.sum()), 'cell')} ({missing.mean():.2%}) had no value:"
            f" {_missing_cells(draft, missing)}. The fit uses the cells that are there, and assumes"
            " that a cell's being missing has nothing to do with its value."
        )


def _missing_cells(draft: _Draft, missing: Bool[np.ndarray, "variable row"]) -> str:
    gaps = missing.sum(axis=1)
    worst_first = np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps)]
    return listing(f"{gaps[index]:,} in {draft.name(index)!r}" for index in worst_first)


def _refuse_strangers(draft: _Draft, missing: Bool[np.ndarray, "variable row"]) -> None:
    """Refuse columns that are so seldom seen together that nothing can be said of their link."""
    seen, n_rows = (~missing).sum(axis=1), missing.shape[1]
    least = max(_SHARED_ROWS * n_rows, _MIN_ROWS)
    doubtful = np.flatnonzero(seen + seen.min() - n_rows < least)
    present = (~missing[doubtful]).astype(np.float32)
    shared = present @ present.T + np.eye(len(doubtful)) * n_rows
    if shared.min(initial=n_rows) < least:
        one, other = doubtful[list(np.unravel_index(shared.argmin(), shared.shape))]
        raise DataError(
            f"Too little is left: {draft.name(one)!r} and {draft.name(other)!r} both have values in"
            f" only {shared.min():,.0f} of {n_rows:,} rows; drop one of them, or the rows that"
            " lack one."
        )


def _standardise_continuous(draft: _Draft) -> None:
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


def _set_aside_combinations(draft: _Draft) -> None:
    reasons = {}
    find = screens.combinations_among_gaps if draft.gaps else screens.combinations

    def rounding(index: int) -> float:
        mean, scale = draft.mean[draft.used[index]], draft.scale[draft.used[index]]
        return screens.rounding_variance(draft.matrix[index, :1000] * scale + mean, scale)

    for index, sources in find(draft.matrix, functools.cache(rounding)):
        kind = (
            "a copy, up to units,"
            if len(sources) == 1
            else "to within rounding a linear combination"
        )
        reasons[index] = f"it is {kind} of {listing(repr(draft.name(i)) for i in sources)}"
    draft.set_aside(reasons)


def _note_few_valued(draft: _Draft, meaning: str) -> None:
    indices, numbers = draft.numbers()
    found = [
        f"{draft.name(indices[number])!r} ({levels} values)"
        for number, levels in screens.few_valued(numbers)
    ]
    if found:
        draft.notes.append(f"Few distinct values in {listing(found, limit=20)}: {meaning}.")
