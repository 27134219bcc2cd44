"""Numerical screens for columns that would mislead a linear model.

Each takes one contiguous row per column. A cheap pass over the whole matrix picks the few
columns that deserve a closer look, so a clean table costs little.
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

MAX_CATEGORIES = 100
_MAX_LEVELS = 10
_MIN_GAPPED_ROWS = 30
_ID_NAME = re.compile(r"((^|[\W_])(id|Id|ID)|[a-z](Id|ID)|^index)$")
_MISSING_CODES = [10.0**digits - 1 for digits in range(2, 10)]
_MIN_JUMP = 10.0
_MAX_TYPOS = 3
# Up to this length, copying the doubtful columns is cheaper than looking at them one by one.
_SHORT_COLUMN = 4096
# Nearly all pairs that are no functions show it in this many rows.
_SCREENED_ROWS = 512
_TAIL_SIZE = 20
_TAIL_MULTIPLE = 12.0
# Above the rounding of float32 or six printed digits, and far below any measured noise.
_MIN_OWN_VARIANCE = 1e-10
# Below this share, what is left of a column may be only the rounding of its last digit.
SUSPECT_VARIANCE = 1e-3
# Past this width, comparing every pair of columns takes too much memory.
_MOST_PAIRED = 2000

# From a column's number to the variance of its rounding, in standard units.
Rounding = Callable[[int], float]


class Extremes(NamedTuple):
    """Each column's least and greatest cell, and whether it has missing ones."""

    low: Float[np.ndarray, " column"]
    high: Float[np.ndarray, " column"]
    gaps: Bool[np.ndarray, " column"]

    @classmethod
    def of(cls, matrix: Float[np.ndarray, "column row"]) -> "Extremes":
        gaps = np.isnan(low := matrix.min(axis=1))
        low = np.fmin.reduce(matrix, axis=1) if gaps.any() else low
        return cls(low, np.fmax.reduce(matrix, axis=1), gaps)

    @property
    def constant(self) -> Bool[np.ndarray, " column"]:
        return self.high - self.low <= 2 * np.spacing(np.abs(self.high))

    @property
    def infinite(self) -> Bool[np.ndarray, " column"]:
        return np.isinf(self.low) | np.isinf(self.high)


def constants(matrix: Float[np.ndarray, "column row"]) -> Bool[np.ndarray, " column"]:
    """Mark the columns whose values differ by no more than rounding."""
    return Extremes.of(matrix).constant


def counters(matrix: Float[np.ndarray, "column row"]) -> Bool[np.ndarray, " column"]:
    """Mark the columns that count up from row to row, even if filtering has left gaps."""
    rows, span = matrix.shape[1], matrix[:, -1] - matrix[:, 0]
    # In a short table, a sorted measurement could look like a count with gaps.
    found = (span >= rows - 1) & (span <= (rows - 1) * (2 if rows >= _MIN_GAPPED_ROWS else 1))
    steps = np.diff(matrix[found])
    found[found] = ((steps >= 1) & (steps % 1 == 0)).all(axis=1)
    return found


@functools.lru_cache(maxsize=16)  # The tables of a batch mostly have the same names.
def named_as_ids(names: tuple[str, ...]) -> Bool[np.ndarray, " column"]:
    """Mark the names that end in the word ID, or are "index"."""
    return np.array([bool(_ID_NAME.search(name)) for name in names], bool)


def whole_numbers(
    matrix: Float[np.ndarray, "column row"], among: Bool[np.ndarray, " column"]
) -> Bool[np.ndarray, " column"]:
    """Mark those of some columns that hold only whole numbers."""
    found = among.copy()
    found[among] = ~(matrix[among] % 1 > 0).any(axis=1)
    return found


def dates(matrix: Float[np.ndarray, "column row"]) -> Bool[np.ndarray, " column"]:
    """Mark the columns of whole numbers that spell a year, a month and a day."""
    first = np.fmax.reduce(matrix[:, :10], axis=1)
    found = (first > 1900_00_00) & (first < 2100_00_00)
    if found.any():
        numbers = np.nan_to_num(matrix[found], nan=2000_01_01)
        month, day = numbers // 100 % 100, numbers % 100
        valid = np.isin(month, range(1, 13)) & np.isin(day, range(1, 32))
        found[found] = (valid & (np.abs(numbers - 2000_00_00) < 100_00_00)).all(axis=1)
    return found


def rounding_variance(values: Float[np.ndarray, " row"], scale: float) -> float:
    """Return the share of a column's variance that is due to its last decimal place, if small."""
    for step in 10.0 ** -np.arange(7):
        if np.nanmax(np.abs(values / step - np.rint(values / step)), initial=0) < 1e-4:
            share = (step / scale) ** 2 / 12
            return share if share < SUSPECT_VARIANCE else 0.0
    return 0.0


def few_valued(matrix: Float[np.ndarray, "column row"]) -> Iterator[tuple[int, int]]:
    """Yield each column that repeats a handful of values, and how many it has."""
    limit = min(_MAX_LEVELS, matrix.shape[1] // 2)
    first = np.sort(matrix[:, : 4 * _MAX_LEVELS])
    steps = (first[:, 1:] > first[:, :-1]).sum(axis=1, dtype=np.int8)
    for index in np.flatnonzero(steps < limit):
        if (levels := np.isfinite(pd.unique(matrix[index])).sum()) <= limit:
            yield int(index), int(levels)


def determines(
    values: Float[np.ndarray, "column row"], pairs: Int[np.ndarray, "2 pair"]
) -> Bool[np.ndarray, " pair"]:
    """Mark the pairs whose second column is a function of the first, in the rows that have both."""
    steps = np.diff(values[:, :: 1 + values.shape[1] // _SCREENED_ROWS])
    same, changed = np.packbits(steps == 0, axis=1), np.packbits(np.abs(steps) > 0, axis=1)
    found = ~(same[pairs[0]] & changed[pairs[1]]).any(axis=1)
    for at in np.flatnonzero(found):
        both = values[pairs[:, at]]
        cause, effect = both.compress(~np.isnan(both).any(axis=0), axis=1)
        level, levels = pd.factorize(cause)
        usual = np.empty(len(levels))
        usual[level] = effect
        found[at] = (usual[level] == effect).all()
    return found


def far_cells(
    matrix: Float[np.ndarray, "column row"], extremes: Extremes
) -> Bool[np.ndarray, " column"]:
    """Mark the columns in which few cells are near the farthest, so that those may be `typos`."""
    centre, n_rows = _centres(matrix), matrix.shape[1]
    near = np.maximum(extremes.high - centre, centre - extremes.low)[:, None] / _MIN_JUMP

    def few_are_near(columns: Any, rows: slice) -> Bool[np.ndarray, " marked"]:
        distance = matrix[columns, rows] - centre[columns, None]
        found = (np.abs(distance, out=distance) > near[columns]).sum(axis=1, dtype=np.int32)
        return found <= max(_MAX_TYPOS, n_rows // 10)

    # In most columns, the first rows already show too many.
    found = few_are_near(np.s_[:], np.s_[: 10 + n_rows // 4])
    if n_rows <= _SHORT_COLUMN:
        found[found] = few_are_near(found, np.s_[:])
    return found


def typos(column: Float[np.ndarray, " row"]) -> Int[np.ndarray, " cell"]:
    """Return the rows of the cells that are too far out for the column's tail."""
    distance = np.abs(column - _centres(column[None]))
    found: list[int] = []
    # A huge typo hides a smaller one, so look again after each find.
    while len(rows := _detached(column, distance)):
        distance[rows] = 0
        found.extend(rows)
    return np.sort(np.array(found, np.intp))


def _centres(matrix: Float[np.ndarray, "column row"]) -> Float[np.ndarray, " column"]:
    """The median of about a hundred rows is centre enough. Missing cells sort last."""
    sample = np.sort(matrix[:, :: 1 + matrix.shape[1] // 128])
    return sample[np.arange(len(sample)), np.isfinite(sample).sum(axis=1, dtype=np.int32) // 2]


def _detached(
    column: Float[np.ndarray, " row"], distance: Float[np.ndarray, " row"]
) -> Int[np.ndarray, " cell"]:
    """Return the farthest rows if a gap parts them from the rest of the column, else none.

    No multiple of the standard deviation tells a typo from a heavy tail, but the gap does. In a
    tail of index 1/g, the log ratio of the two largest distances is exponential with mean g,
    whatever the number of rows. Hill's estimator takes g from the distances below the gap.
    """
    far = distance > np.fmax.reduce(distance) / _MIN_JUMP
    none = np.empty(0, dtype=np.intp)
    if not 0 < np.count_nonzero(far) <= max(_MAX_TYPOS, len(column) // 10):
        return none
    rows, rest = np.flatnonzero(far), distance[~far & (distance > 0)]
    if len(rest) <= len(rows):
        return none
    if abs(column[rows[0]]) in _MISSING_CODES and np.ptp(column[rows]) == 0:
        return rows
    if len(rows) > _MAX_TYPOS or len(rest) < _TAIL_SIZE // 2:
        return none
    size = min(_TAIL_SIZE, len(rest) // 2)
    tail = np.log(np.partition(rest, -size)[-size:])
    gap = np.log(distance[rows].min()) - tail.max()
    tail_weight = (tail[1:] - tail[0]).mean()
    return rows if gap > max(np.log(_MIN_JUMP), _TAIL_MULTIPLE * tail_weight) else none


def combinations(
    standard: Float[np.ndarray, "column row"], rounding: Rounding
) -> Iterator[tuple[int, Int[np.ndarray, " source"]]]:
    """Yield each standardised column that earlier ones determine, and which those are.

    This is a Cholesky factorisation of the correlations that skips a column whose pivot, the
    share of its variance that the earlier columns leave unexplained, is only rounding.
    """
    n_columns, n_rows = standard.shape
    if n_rows <= 1.2 * n_columns + 2:  # so few rows make columns dependent by chance
        return
    correlation = standard @ standard.T / n_rows
    factor = np.zeros_like(correlation)
    for j in range(n_columns):
        residual = correlation[j:, j] - factor[j:, :j] @ factor[j, :j]
        if residual[0] < SUSPECT_VARIANCE:
            from scipy.linalg import solve_triangular  # Slow to import, and seldom needed.

            kept = np.flatnonzero(factor.diagonal())
            weights = solve_triangular(factor[np.ix_(kept, kept)].T, factor[j, kept])
            # A source counts if it explains far more than chance would.
            large = weights**2 > max(_MIN_OWN_VARIANCE, 100 * residual[0])
            inherited = sum(
                weight**2 * rounding(k)
                for k, weight in zip(kept[large], weights[large], strict=True)
            )
            if residual[0] <= _MIN_OWN_VARIANCE + 2 * (rounding(j) + inherited):
                yield j, kept[large]
                continue
        factor[j:, j] = residual / np.sqrt(residual[0])


def combinations_among_gaps(
    standard: Float[np.ndarray, "column row"], rounding: Rounding
) -> Iterator[tuple[int, Int[np.ndarray, " source"]]]:
    """Do what `combinations` does on the complete rows; if they are too few, find only copies."""
    present = ~np.isnan(standard)
    complete = standard.compress(present.all(axis=0), axis=1)
    if complete.shape[1] > 1.2 * len(standard) + 2:
        complete -= complete.mean(axis=1, keepdims=True)
        # In place, as copies of a long table would take most of its check.
        spread = np.sqrt(np.einsum("cr,cr->c", complete, complete) / complete.shape[1])
        varied = np.flatnonzero(spread > 1e-6)
        complete = complete if len(varied) == len(complete) else complete[varied]
        complete /= spread[varied, None]
        found = [
            (varied[j], varied[of])
            for j, of in combinations(complete, lambda at: rounding(int(varied[at])))
        ]
    elif len(standard) > _MOST_PAIRED:
        return
    else:
        filled, seen = np.where(present, standard, 0), present.astype(float)
        rows, sums = seen @ seen.T, filled @ seen.T
        squares = filled**2 @ seen.T - sums**2 / rows
        alike = (filled @ filled.T - sums * sums.T / rows) ** 2 > (
            1 - SUSPECT_VARIANCE
        ) * squares * squares.T
        alike = np.tril(alike & (squares > 1e-6) & (squares.T > 1e-6), -1)
        found = [(j, np.flatnonzero(alike[j])[:1]) for j in np.flatnonzero(alike.any(axis=1))]
    for column, sources in found:
        # The complete rows may be a poor sample, so the relation must hold in all that it can.
        cells = standard[family := [*sources, column]]
        cells = cells[:, ~np.isnan(cells).any(axis=0)]
        cells -= cells.mean(axis=1, keepdims=True)
        cells /= cells.std(axis=1, keepdims=True)
        if any(
            j == len(sources)
            for j, _ in combinations(cells, [rounding(int(at)) for at in family].__getitem__)
        ):
            yield int(column), sources
