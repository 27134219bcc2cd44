"""Tell categorical columns from continuous ones, for the methods that take both."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from causax.tables.columns import as_frame, numeric_columns, unique_names
from causax.tables.messages import DataError
from causax.tables.spelling import MISSING_WORDS, looks_numeric

MAX_CATEGORIES = 100
# Text that spells more numbers than this holds measurements.
_MAX_NUMERALS = 20

Categorical = bool | str | Iterable[Any]


def typed_columns(
    data: Any, declared: Categorical
) -> tuple[
    tuple[str, ...], Float[np.ndarray, "column row"], dict[int, str], Bool[np.ndarray, " column"]
]:
    """Do what `numeric_columns` does, but number the categories, and mark those columns."""
    frame = as_frame(data)
    names = unique_names(frame.columns.tolist())
    chosen = _declared(names, declared)
    plain = np.array([dtype.kind in "iufc" for dtype in frame.dtypes], bool) & ~chosen
    if plain.all():
        return *numeric_columns(frame), ~plain

    matrix, unusable, categorical = np.empty(frame.shape[::-1]), {}, np.zeros(len(names), bool)
    for index, (_, column) in enumerate(frame.items()):
        if not plain[index] and (codes := _codes(column, chosen[index])) is not None:
            categorical[index], matrix[index] = True, codes
            matrix[index, codes < 0] = np.nan
            if (count := codes.max(initial=0) + 1) > MAX_CATEGORIES:
                unusable[index] = f"it has {count:,} categories, and the limit is {MAX_CATEGORIES}"
    if len(rest := np.flatnonzero(~categorical)):
        _, matrix[rest], reasons = numeric_columns(frame.iloc[:, rest])
        unusable |= {int(rest[index]): reason for index, reason in reasons.items()}
    return names, matrix, unusable, categorical


def _declared(names: tuple[str, ...], declared: Categorical) -> Bool[np.ndarray, " column"]:
    if isinstance(declared, bool):
        return np.full(len(names), declared)
    wanted = {str(name) for name in ([declared] if isinstance(declared, str) else declared)}
    if unknown := sorted(wanted.difference(names)):
        raise DataError(f"categorical names {unknown[0]!r}, but the table has no such column.")
    return np.array([name in wanted for name in names], bool)


def _codes(column: pd.Series, declared: bool) -> Int[np.ndarray, " row"] | None:
    """Number a column's categories, with -1 for a missing cell; None if it holds no categories."""
    values = column.array
    if isinstance(values, pd.Categorical):
        few = len(values.categories) <= MAX_CATEGORIES
        return (values if few else values.remove_unused_categories()).codes
    if column.dtype.kind in "mM" and not declared:
        return None
    codes, labels = pd.factorize(values)
    if not declared and len(labels) > max(len(codes) / 2, 2):
        return None
    words = [str(label).strip() for label in labels]
    if not declared and len(words) > _MAX_NUMERALS and np.mean([*map(looks_numeric, words)]) > 0.5:
        return None
    spelled, _ = pd.factorize(np.array([None if w in MISSING_WORDS else w for w in words], object))
    return np.append(spelled, -1)[codes]
