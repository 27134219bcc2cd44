"""Turn whatever holds a table into named columns of numbers."""

import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from causax.tables.categories import Categories, Label
from causax.tables.detect import MAX_CATEGORIES
from causax.tables.kinds import Categorical, Kinds, declared_kinds, wrong_kind
from causax.tables.messages import DataError, cells, listing, too_many_cells
from causax.tables.spelling import DATE, MISSING_WORDS, looks_numeric, sample
from causax.tables.totals import refuse_labelled_totals

_NUMBER_KINDS = "iuf"
_REAL_KINDS = "b" + _NUMBER_KINDS
_AMOUNTS = "continuous", "count"
_DATES = "dates or times"
_IDENTIFIERS = "text labels, such as IDs"

# The positions of some columns, each with the reason why it is no variable.
Aside = Sequence[tuple[int, str]]


class Columns(NamedTuple):
    """A table as real numbers. The dictionaries go by position.

    Attributes
    ----------
    matrix
        One row per column, with NaN for a missing cell and a code for a category. Unless it owns
        its cells, it is a view of the user's table, which must not be changed.
    unusable
        Why a column cannot be modelled. Its cells are all NaN.
    kinds
        The kinds that were declared, or that follow from a column's type.
    levels
        The labels of each column of categories.
    """

    names: tuple[str, ...]
    matrix: Shaped[np.ndarray, "column row"]
    unusable: dict[int, str]
    kinds: dict[int, str]
    levels: dict[int, tuple[Label, ...]]

    @classmethod
    def of(
        cls, data: Any, kinds: Kinds = None, categorical: Categorical = False, aside: Aside = ()
    ) -> "Columns":
        """Read a frame, a mapping of columns or an array, but for the columns that are `aside`."""
        # A frame would cost more than a small table's whole check.
        if _is_array_of_numbers(data) and kinds is None and categorical is False and not aside:
            return cls(default_names(data.shape[1]), data.T, {}, {}, {})
        frame = as_frame(data)
        names = unique_names(frame.columns.tolist())
        declared, dtypes = declared_kinds(names, kinds, categorical), set(frame.dtypes.tolist())
        plain = all(isinstance(dtype, np.dtype) and dtype.kind in _NUMBER_KINDS for dtype in dtypes)
        if not (plain and isinstance(frame.index, pd.RangeIndex)):
            refuse_labelled_totals(frame)
        if plain and not (declared or aside):
            return cls(names, frame.to_numpy(None if len(dtypes) == 1 else float).T, {}, {}, {})
        columns = cls(names, np.full(frame.shape[::-1], np.nan), dict(aside), {}, {})
        for index, (_, column) in enumerate(frame.items()):
            if index not in columns.unusable:
                columns._read(index, column, declared.get(index))
        return columns

    def _read(self, index: int, column: pd.Series, declared: str | Sequence[Any] | None) -> None:
        name = self.names[index]
        kind, listed = (
            (declared, None) if isinstance(declared, str | None) else ("ordinal", declared)
        )
        if kind:
            self.kinds[index] = kind
        forced = kind == "nominal" or listed is not None
        as_labels = forced or (column.dtype.kind not in _NUMBER_KINDS and kind not in _AMOUNTS)
        if as_labels and (found := Categories.of(column, forced)):
            self._code(index, found.in_order(name, listed) if kind == "ordinal" else found, kind)
        elif not (contents := _other_contents(column)):
            self.matrix[index] = _as_numbers(name, column)
        elif kind:
            raise wrong_kind(name, kind, f"it holds {contents}")
        else:
            self.unusable[index] = f"it holds {contents}"

    def _code(self, index: int, found: Categories, declared: str | None) -> None:
        if found.are_identifiers and not declared:
            self.unusable[index] = f"it holds {_IDENTIFIERS}"
        elif (count := len(found.labels)) > MAX_CATEGORIES:
            self.unusable[index] = f"it has {count:,} categories, and the limit is {MAX_CATEGORIES}"
        else:
            self.matrix[index] = np.where(found.codes < 0, np.nan, found.codes)
            self.kinds[index] = declared or ("ordinal" if found.ordered else "nominal")
            self.levels[index] = found.labels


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


def _is_array_of_numbers(data: Any) -> bool:
    return type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind in _NUMBER_KINDS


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
    return _IDENTIFIERS if 2 * len(times) > len(values) else "text"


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
