"""Turn whatever holds a table into named columns of numbers."""

import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from causax.tables.messages import DataError, cells, listing, too_many_cells
from causax.tables.spelling import MISSING_WORDS, looks_numeric, sample
from causax.tables.totals import refuse_labelled_totals

_REAL_KINDS = "biuf"
CATEGORIES = "text categories"
_DATES = "dates or times"
DATE = r"\d{1,4}([-/. ])\w{1,9}\1\d{1,4}|\w{3,9} \d\d?, \d{4}|\d\d?:\d\d"


def numeric_columns(
    data: Any,
) -> tuple[tuple[str, ...], Shaped[np.ndarray, "column row"], dict[int, str]]:
    """Turn a frame, a mapping of columns or an array into one matrix of real numbers.

    Returns
    -------
    names : tuple of str
        Every column's name.
    matrix : ndarray
        One row per column, with NaN for a missing cell. Unless it owns its cells, it is a view of
        `data`, which must not be changed.
    not_numeric : dict
        What each column that is not numeric holds, by position. Its cells are all NaN.
    """
    if is_real_array(data):  # A frame would cost more than a small table's whole check.
        return default_names(data.shape[1]), data.T, {}
    frame = as_frame(data)
    names = unique_names(frame.columns.tolist())
    dtypes = set(frame.dtypes.tolist())
    real = all(isinstance(dtype, np.dtype) and dtype.kind in _REAL_KINDS for dtype in dtypes)
    if not (real and isinstance(frame.index, pd.RangeIndex)):
        refuse_labelled_totals(frame)
    if real:
        return names, frame.to_numpy(None if len(dtypes) == 1 else np.float64).T, {}

    matrix = np.full(frame.shape[::-1], np.nan)
    not_numeric = {}
    for index, (_, column) in enumerate(frame.items()):
        if contents := _other_contents(column):
            not_numeric[index] = f"it holds {contents}"
        else:
            matrix[index] = _as_numbers(names[index], column)
    return names, matrix, not_numeric


def shape_of(data: Any) -> tuple[int, int]:
    """Return a table's rows and columns, or zeros for what is no table."""
    try:
        shape: Any = getattr(data, "shape", ())
        return shape if len(shape) == 2 else as_frame(data).shape
    except DataError, TypeError:
        return 0, 0


def check_cells(data: Any, limit: int) -> None:
    """Refuse a table that is too large, before anything is copied."""
    rows, columns = shape_of(data)
    if rows * columns > limit:
        raise DataError(too_many_cells(rows, columns, limit))


def is_real_array(data: Any) -> bool:
    """Whether a table is a plain two-dimensional array of real numbers."""
    return type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind in _REAL_KINDS


@functools.lru_cache(maxsize=16)
def default_names(n_columns: int) -> tuple[str, ...]:
    """Name columns that came without names."""
    return tuple(f"x{index}" for index in range(n_columns))


def unique_names(labels: Iterable[object]) -> tuple[str, ...]:
    """Return the labels as text, refusing any that repeat."""
    names = tuple(map(str, labels))
    if repeated := [repr(name) for name, times in Counter(names).items() if times > 1]:
        raise DataError(f"More than one column is named {listing(repeated)}; rename or drop one.")
    return names


def as_frame(data: Any) -> pd.DataFrame:
    """Wrap a frame, a mapping of columns or an array."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, str | os.PathLike):
        raise DataError(f"Expected a table but got the path {str(data)!r}; call read_table on it.")
    if hasattr(data, "get_columns"):  # polars, whose own to_pandas needs pyarrow
        data = {column.name: column.to_numpy() for column in data.get_columns()}
    try:
        if isinstance(data, Mapping):
            return pd.DataFrame(dict(data))
        array = np.asanyarray(data)
    except (ValueError, TypeError) as error:
        raise DataError(
            f"The data are not a rectangle of rows and columns ({str(error).split('.')[0]}); "
            "give every column one value per row, with NaN where it is missing."
        ) from error
    if array.ndim == 1 and array.dtype.names:
        return pd.DataFrame(array)
    if array.ndim != 2:
        raise DataError(
            f"Expected a table of rows and columns but got {type(data).__name__} of shape "
            f"{array.shape}; pass a data frame or an (N, d) array."
        )
    return pd.DataFrame(array, columns=list(default_names(array.shape[1])), copy=False)


def _other_contents(column: pd.Series) -> str | None:
    """Say what a column holds, or return None if it is mostly numbers."""
    if column.dtype.kind in _REAL_KINDS + "c":
        return None
    if column.dtype.kind in "mM":
        return _DATES
    values = sample(column).to_numpy(object)
    words = [str(value).strip() for value in values]
    values = values[np.array([word not in MISSING_WORDS for word in words], bool)]
    times = Counter(word for word in words if word not in MISSING_WORDS)

    def mostly(test: Callable[[str], Any]) -> bool:
        return 2 * sum(number for word, number in times.items() if test(word)) > len(values)

    if mostly(re.compile(DATE).match):
        return _DATES
    if not times or mostly(looks_numeric):  # measurements, which must not go unmodelled
        return None
    if pd.notna(pd.to_numeric(values, errors="coerce")).mean() > 0.5:
        return None
    return "text labels, such as IDs" if 2 * len(times) > len(values) else CATEGORIES


def _as_numbers(name: str, column: pd.Series) -> Float[np.ndarray, " row"]:
    numbers = column
    if column.dtype.kind not in _REAL_KINDS:
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        if numbers.dtype.kind == "c":
            raise DataError(
                f"Column {name!r} holds complex numbers; pass their real and imaginary parts "
                "as separate columns."
            )
        for row in np.flatnonzero(numbers.isna() & column.notna()).tolist():
            if (word := str(column.iloc[row]).strip()) not in MISSING_WORDS:
                raise DataError(
                    f"Found {word[:40]!r} in the numeric {cells(name, [row])}; "
                    "write a plain number, also for a detection limit, or leave the cell empty if "
                    "the value is missing."
                )
    return numbers.to_numpy(dtype=np.float64, na_value=np.nan)
