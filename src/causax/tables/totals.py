"""Find rows of totals or means at either end of a table."""

import math
import re

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from causax.tables.messages import DataError, count, listing

Matrix = Float[np.ndarray, "column row"]

# A footer can hold several statistics, and notes.
_FOOTER_ROWS = 8
# The end rows that each one's total leaves out: itself and those below, or only itself if first.
_LEFT_OUT = np.tri(1 + _FOOTER_ROWS).T
_LEFT_OUT[0, 1:] = 0
_LEAST_ROWS = 4
_SAMPLE_ROWS = 200
_TOTALS = r"(grand |column |overall |sub-?)?(totals?|sums?|means?|averages?|avg)"
# These are names too, as Max and SD are, so alone they prove nothing.
_OTHERS = r"all|overall|n|count|median|min(imum)?|max(imum)?|s\.?[de]|std?\.? ?(dev)?|variance"
_TOTAL, _STATISTIC = (
    re.compile(rf"\s*({words})[\s.:]*", re.IGNORECASE)
    for words in (_TOTALS, f"{_TOTALS}|{_OTHERS}")
)
# An observation passes for a total with at most about this chance.
_CHANCE = 1e-6
# A cell that one observation in ten would match is no evidence.
_TELLING = 0.1
_POWERS = 10.0 ** np.arange(7)
_PLACES = np.append(0, 1 / _POWERS[::-1])


def refuse_labelled_totals(frame: pd.DataFrame) -> None:
    """Raise if a row at either end is labelled as a total, in the index or in a column."""
    for row, label in _labelled(frame, _TOTAL).items():
        raise DataError(
            f"Row {row} (counting from 0) is labelled {label!r}, so it looks like a row of totals"
            " or means; remove it and any subtotals, or rename it if it is an observation."
        )


def near_totals(
    stack: Matrix, numeric: Bool[np.ndarray, " column"], tables: int
) -> Bool[np.ndarray, " table"]:
    """Mark the stacked tables that have an end row in which most cells could be sums or means."""
    votes = _votes(stack) * numeric
    return (votes.reshape(len(votes), tables, -1).sum(axis=2) > 0).any(axis=0)


def refuse_totals(matrix: Matrix, numeric: Bool[np.ndarray, " column"]) -> None:
    """Raise if a row at either end holds the sums or the means of the rows before it."""
    for row in _summing_rows(matrix if numeric.all() else matrix[numeric])[:1]:
        raise DataError(
            f"Row {row} (counting from 0) holds the totals or means of the rows"
            f" {'above' if row else 'below'} it, and is no observation; remove it, and any other"
            " row of statistics."
        )


def footer(frame: pd.DataFrame) -> tuple[int, list[str]]:
    """Count the last rows that are statistics of the rest, and give a note if there are any."""
    matrix, rows = frame.select_dtypes("number").to_numpy(float).T, len(frame)
    labelled, start = _labelled(frame, _STATISTIC), rows
    while start - 1 in labelled:
        start -= 1
    totals = [row for row in range(start, rows) if _TOTAL.fullmatch(labelled[row])]
    if not any(_chance(matrix[:, row], matrix[:, :start]) < 1 for row in totals):
        start = rows - (_summing_rows(matrix)[-1:] == [rows - 1])
    labels = listing(repr(labelled[row]) for row in range(start, rows) if row in labelled)
    note = (
        f"Left out {count(rows - start, 'row')} of totals or means at the end of the file"
        f"{labels and f' ({labels})'}. To keep an observation there, move it further up."
    )
    return rows - start, [note] if start < rows else []


def _summing_rows(matrix: Matrix) -> list[int]:
    """Return the end rows that sum or average the rows above them, or for the first, below it."""
    ends, most = _ends(matrix.shape[1]), _votes(matrix).sum(axis=1) > 0
    return [
        row
        for row in np.compress(most, ends).tolist()
        if _chance(matrix[:, row], matrix[:, :row] if row else matrix[:, 1:]) < _CHANCE
    ]


@np.errstate(all="ignore")
def _votes(matrix: Matrix) -> Int[np.ndarray, "end column"]:
    """Give an end row's cell 1 if it could be a sum or a mean, 0 if it is missing, or else -1."""
    cells, (total, size) = matrix.T[ends := _ends(matrix.shape[1])], _sums(matrix)
    present = np.isfinite(cells)
    left_out = _LEFT_OUT[: len(ends), : len(ends)]
    total, size = total - left_out @ np.where(present, cells, 0), size - left_out @ present
    return 2 * (_misses(cells, total, size) <= 1).any(axis=0) - present


@np.errstate(all="ignore")
def _chance(row: Float[np.ndarray, " column"], body: Matrix) -> float:
    """Return the chance that an observation has so many cells so near the sum or the mean.

    It is 1 unless most of the row's cells are.
    """
    total, size = _sums(body)
    sample = body[:, :: 1 + body.shape[1] // _SAMPLE_ROWS]
    seen, mean = np.isfinite(sample).sum(axis=1), total / size
    spread = np.sqrt(np.nansum((sample - mean[:, None]) ** 2, axis=1) / seen)
    targets = np.array([total, mean])
    place = np.fmin.reduce(_last_place(np.c_[row, sample[:, :10]]), axis=1)
    reach = np.maximum(np.abs(row - targets), place / 2)
    # Cauchy's density errs on the side of an observation, except among tied values.
    chance = 2 * reach / spread / np.pi / (1 + ((targets - mean) / spread) ** 2)
    ties = (np.abs(sample - targets[..., None]) <= reach[..., None]).sum(axis=2) / seen
    chance = np.where(_misses(row, total, size) <= 1, np.maximum(chance, ties), 1).min(axis=0)
    telling, varied = chance[chance < _TELLING], int((np.isfinite(row) & (spread > 0)).sum())
    if 2 * len(telling) <= varied:
        return 1.0
    ways = math.log(math.comb(max(varied, len(telling)), len(telling)))
    return float(np.exp(ways + np.log(telling).sum()))


def _misses(cells: np.ndarray, total: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return each cell's distance from the sum and from the mean, as a share of rounding's."""
    place = _last_place(cells)
    # A total may be of the cells as they were before each was rounded.
    return np.abs([(cells - total) / np.sqrt(size), cells - total / size]) / place


def _last_place(cells: np.ndarray) -> np.ndarray:
    """Return the unit of each cell's last decimal, and no less than six digits would give."""
    units = np.multiply.outer(_POWERS, cells)
    # A cell that is whole in one unit is whole in every smaller one.
    units -= np.rint(units)
    whole = (np.abs(units, out=units) < 1e-6).sum(axis=0, dtype=np.int8)
    return np.maximum(_PLACES[whole], 1e-6 * np.abs(cells))


def _sums(matrix: Matrix) -> tuple[Float[np.ndarray, " column"], Int[np.ndarray, " column"]]:
    """Sum and count each column's cells, with no copy of a long table."""
    total, size = matrix.sum(axis=1), np.full(len(matrix), matrix.shape[1])
    for column in np.flatnonzero(np.isnan(total)):
        cells = matrix[column][~np.isnan(matrix[column])]
        total[column], size[column] = cells.sum(), len(cells)
    return total, size


def _ends(rows: int) -> list[int]:
    """Return the first row and the last few, if there are enough others to summarise."""
    return [0, *range(max(rows - _FOOTER_ROWS, _LEAST_ROWS), rows)] if rows > _LEAST_ROWS else []


def _labelled(frame: pd.DataFrame, words: re.Pattern[str]) -> dict[int, str]:
    """Return the end rows that have one of these labels.

    A label that comes back is a category, unless it is a subtotal's.
    """
    ends, index = _ends(len(frame)), frame.index
    # A MultiIndex counts as text.
    levels = map(index.get_level_values, range(index.nlevels)) if index.dtype.kind == "O" else ()
    texts = [at for at, dtype in enumerate(frame.dtypes.tolist()) if dtype.kind == "O"]
    columns = [*levels, *(frame.iloc[:, at] for at in texts)]
    return {
        row: label
        for labels in (column.array for column in columns if column.dtype.kind == "O")
        for row, label in zip(ends, labels.take(np.array(ends, int)).tolist(), strict=True)
        if isinstance(label, str) and words.fullmatch(label)
        if "sub" in label.lower() or labels.isin([label]).sum() == 1
    }
