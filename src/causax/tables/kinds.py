"""Tell categorical columns from continuous ones, for the methods that take both."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Shaped

from causax.tables.columns import DATE, as_frame, is_real_array, numeric_columns, unique_names
from causax.tables.messages import DataError
from causax.tables.spelling import looks_numeric
from causax.tables.totals import refuse_labelled_totals

MAX_CATEGORIES = 100
# Text that spells more numbers than this holds measurements.
_MAX_NUMERALS = 20
# Other words for "missing" can be categories, and `read_table` has already judged a file's.
_BLANK = ("", "nan", "<NA>")
# Case matters in single letters, and in genotypes such as AaBB.
_CODE = re.compile(r"\w|((\w)\2)+", re.IGNORECASE)

Categorical = bool | str | Iterable[Any]


def typed_columns(
    data: Any, declared: Categorical
) -> tuple[
    tuple[str, ...], Shaped[np.ndarray, "column row"], dict[int, str], Bool[np.ndarray, " column"]
]:
    """Do what `numeric_columns` does, but number the categories, and mark those columns."""
    if declared is False and is_real_array(data) and data.dtype != bool:
        return *numeric_columns(data), np.zeros(data.shape[1], bool)
    frame = as_frame(data)
    names = unique_names(frame.columns.tolist())
    chosen = _declared(names, declared)
    plain = np.array([dtype.kind in "iufc" for dtype in frame.dtypes], bool) & ~chosen
    if plain.all():
        return *numeric_columns(frame), ~plain

    refuse_labelled_totals(frame)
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


def column_name(names: tuple[str, ...], label: Any) -> str:
    """Return a label as text. A number stands for a column that was named by its position."""
    by_position = isinstance(label, int | np.integer) and f"x{label}" in names[label : label + 1]
    return f"x{label}" if by_position and str(label) not in names else str(label)


def _declared(names: tuple[str, ...], declared: Any) -> Bool[np.ndarray, " column"]:
    if declared is None or isinstance(declared, bool | np.bool_):
        return np.full(len(names), bool(declared))
    wanted = {
        column_name(names, name) for name in ([declared] if np.isscalar(declared) else declared)
    }
    if unknown := sorted(wanted.difference(names)):
        raise DataError(f"categorical names {unknown[0]!r}, but the table has no such column.")
    return np.array([name in wanted for name in names], bool)


def _codes(column: pd.Series, declared: bool) -> Int[np.ndarray, " row"] | None:
    """Number a column's categories, with -1 for a missing cell; None if it holds no categories."""
    values = column.array
    if isinstance(values, pd.Categorical):
        few = len(values.categories) <= MAX_CATEGORIES
        return (values if few else values.remove_unused_categories()).codes
    kind = pd.api.types.infer_dtype(column)
    if not declared and kind not in ("string", "bytes", "boolean", "mixed-integer"):
        return None
    codes, labels = pd.factorize(column)
    if not declared and len(labels) > max(len(codes) / 2, 2):
        return None
    words = pd.Series([str(label).strip() for label in labels], dtype=object)
    if not declared and not _are_categories(words, np.bincount(codes + 1)[1:]):
        return None
    words = words.mask(words.isin(_BLANK)).map(_category, na_action="ignore")
    return np.append(pd.factorize(words)[0], -1)[codes]


def _category(word: str) -> str:
    """Spell alike what was typed as ``North``, ``north`` and ``north.``."""
    word = unicodedata.normalize("NFKC", word).removesuffix(".")
    return word if _CODE.fullmatch(word) else word.casefold()


def _are_categories(words: pd.Series, counts: Int[np.ndarray, " word"]) -> bool:
    """Text holds categories, unless it spells dates, many numbers, or numbers and a stray word."""
    if sum(re.match(DATE, word) is not None for word in words) > len(words) / 2:
        return False
    numerals = np.array([looks_numeric(word) for word in words], bool)
    strays = counts[~numerals & ~words.isin(_BLANK)].sum()
    return numerals.sum() <= _MAX_NUMERALS and not 0 < strays <= counts.sum() / 100
