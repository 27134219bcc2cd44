"""Screen a stack of tables for faulty columns and cells, and deal with those of one table."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from causax.tables import detect
from causax.tables.draft import MARKER, Draft, Stack
from causax.tables.kinds import check_values
from causax.tables.messages import DataError, cells, listing
from causax.tables.missing import settle_missing
from causax.tables.totals import near_totals, refuse_totals

Marked = Bool[np.ndarray, " column"]


class Findings(NamedTuple):
    """What each screen says of one table's input columns. `totals` and `typos` are suspicions."""

    totals: Marked
    infinite: Marked
    counters: Marked
    identifiers: Marked
    constants: Marked
    dates: Marked
    typos: Marked
    gaps: Marked

    @classmethod
    def of(
        cls, drafts: list[Draft], stack: Stack, extremes: detect.Extremes
    ) -> Iterator[tuple[Draft, "Findings"]]:
        """Screen all the tables at once, and yield those that need cleaning."""
        numeric = np.concatenate([draft.numeric for draft in drafts])
        named = np.concatenate([detect.named_as_ids(draft.names) for draft in drafts])
        with np.errstate(invalid="ignore"):  # Infinities are refused before the rest is read.
            found = cls(
                totals=np.repeat(near_totals(stack, numeric, len(drafts)), len(drafts[0].names)),
                infinite=extremes.infinite,
                counters=detect.counters(stack),
                identifiers=detect.whole_numbers(stack, named & numeric),
                constants=extremes.constant,
                dates=detect.dates(stack) & numeric,
                typos=detect.far_cells(stack, extremes) & numeric,
                gaps=extremes.gaps,
            )
        by_table = np.reshape(found, (len(found), len(drafts), -1))
        doubtful = np.asarray(by_table.any(axis=(0, 2))).tolist()
        for table, draft in enumerate(drafts):
            if doubtful[table] or draft.unusable or draft.marks or draft.kinds:
                yield draft, cls(*by_table[:, table])


def clean(draft: Draft, found: Findings) -> None:
    """Refuse what only the table's owner can put right, and set aside or blank the rest."""
    if found.totals.any():
        refuse_totals(draft.matrix, draft.numeric)
    draft.set_aside(draft.unusable | _markers(draft))
    for index in np.flatnonzero(found.infinite[draft.used])[:1]:
        rows = np.flatnonzero(np.isinf(draft.matrix[index]))
        raise DataError(
            f"Found an infinity in {cells(draft.name(index), rows)}; "
            "correct it, or leave the cell empty if the value is missing."
        )
    # Before rows are dropped, so that a useless column's gaps cost none.
    for marked, reason in (
        (found.counters, "it counts the rows"),
        (found.identifiers, "it is named as an ID"),
        (found.constants, "it is constant"),
        (found.dates, "it holds dates"),
    ):
        draft.set_aside_where(marked[draft.used], reason)
    _set_aside_nominal(draft)
    _refuse_blank_doses(draft)
    blanked = [_blank_typos(draft, index) for index in np.flatnonzero(found.typos[draft.used])]
    if any(blanked) or found.gaps[draft.used].any():
        settle_missing(draft)
    for variable, column in enumerate(draft.used.tolist()):
        if draft.kinds.get(column, "continuous") != "continuous":
            _settle_kind(draft, variable, column)


def _set_aside_nominal(draft: Draft) -> None:
    """Leave out the categories that a method cannot take. Two levels are always in order."""
    if draft.nominal or not draft.levels:
        return
    many = np.array([len(draft.levels.get(column, ())) > 2 for column in draft.used.tolist()])
    marked = draft.unordered & many
    if left := [repr(draft.name(at)) for at in np.flatnonzero(marked)]:
        draft.set_aside_where(marked, "it holds unordered categories")
        draft.notes.append(
            f"If {listing(left)} affects other columns, as a batch or a region can, leaving it out"
            " makes false edges: name it in groups (--group)."
        )


def _settle_kind(draft: Draft, index: int, column: int) -> None:
    """Hold a kind against the cells that are left, and drop the levels that none of them has."""
    cells = draft.matrix[index]
    seen = ~np.isnan(cells)
    values = np.sort(pd.unique(cells[seen]))
    check_values(draft.names[column], draft.kinds[column], values)
    if labels := draft.levels.get(column):
        cells[seen] = np.searchsorted(values, cells[seen])
        draft.levels[column] = tuple(labels[int(code)] for code in values)
        if len(values) == 2:
            draft.kinds[column] = "binary"


def _markers(draft: Draft) -> dict[int, str]:
    """Leaving out a column of labels needs no note, but one of measurements does."""
    if not draft.marks:
        return {}
    markers = draft.marks.markers
    few = {at for at, _ in detect.few_valued(draft.matrix[list(markers)])}
    return {
        column: MARKER
        if at in few or column in draft.unusable or not draft.numeric[column]
        else f"{MARKER}; a copy would stay"
        for at, column in enumerate(markers)
    }


def _refuse_blank_doses(draft: Draft) -> None:
    for index, rows in draft.forced.items():
        blank = np.isnan(draft.matrix[index, rows])
        if 2 * blank.sum() > len(blank):
            raise DataError(
                f"{draft.name(index)!r} is empty in most of the rows where it was set;"
                " fill in the value that it was set to."
            )


def _blank_typos(draft: Draft, index: np.intp) -> bool:
    """Count a column's mistyped cells as missing, and say whether it had any."""
    rows = detect.typos(draft.matrix[index])
    for marked in draft.marked.values():
        if 2 * marked[rows].sum() >= marked.sum():  # It is a dose, or what the dose did.
            rows = rows[~marked[rows]]
    if not len(rows):
        return False
    values = listing(f"{value:.10g}" for value in np.unique(draft.matrix[index, rows]))
    draft.matrix[index, rows] = np.nan
    draft.notes.append(
        f"Treated {values} in {cells(draft.name(index), rows)} as missing: so far from the "
        "rest of the column, it looks like a typing error or a code for a missing value."
    )
    return True
