"""Checking many small tables at once."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from causax.tables import detect
from causax.tables.check import check_columns
from causax.tables.columns import numeric_columns
from causax.tables.draft import MIN_COLUMNS
from causax.tables.messages import DataError
from causax.tables.table import Table
from causax.tables.ties import ties_among
from causax.tables.totals import near_totals

# Small tables are checked side by side, about this many cells at a time.
_JOINED_CELLS = 2**16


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
                found[number] = clean.get(place) or _or_error(check_columns, *found[number])
    return found


def _or_error(work: Any, *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except DataError as error:
        return error


def _side_by_side(parts: list[tuple[tuple[str, ...], np.ndarray, Any]]) -> dict[int, Table]:
    """Check tables of one shape as one wide table. If that shows nothing, each one is clean."""
    names, matrices, _ = zip(*parts, strict=True)
    (size, rows), joined, wide = matrices[0].shape, np.concatenate(matrices), None
    doubtful = near_totals(joined, len(parts))
    if size >= MIN_COLUMNS and rows >= 2 * size:
        with contextlib.suppress(DataError):
            wide = check_columns(sum(names, ()), joined, {}, combinations=False)
    if wide is None or wide.notes:
        return {}
    tables = {}
    for place, own in enumerate(names):
        if doubtful[place].any():
            continue
        at = np.s_[place * size : (place + 1) * size]
        columns = np.arange(size), wide.values[:, at], wide.mean[at], wide.scale[at]
        ties = ties_among(wide.ties, at)
        tables[place] = Table(own, *columns, wide.rows, rows, {}, (), ties=ties)
    return {at: own for at, own in tables.items() if own.least_variance > detect.SUSPECT_VARIANCE}
