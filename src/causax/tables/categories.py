"""Number the levels of a column of text, Booleans or categories."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from causax.tables.kinds import wrong_kind
from causax.tables.messages import listing
from causax.tables.spelling import DATE, MISSING_WORDS, looks_numeric

# Text that spells more numbers than this holds measurements.
_MAX_NUMERALS = 20
# Other words for "missing" can be categories, and `read_table` has already judged a file's.
_BLANK = frozenset({"", "nan", "<NA>"})
# Case matters in single letters, and in genotypes such as AaBB.
_CODE = re.compile(r"\w|((\w)\2)+", re.IGNORECASE)

Label = str | bool | int | float


class Categories(NamedTuple):
    """Each row's code, with -1 for a missing cell, and each code's label."""

    codes: Int[np.ndarray, " row"]
    labels: tuple[Label, ...]
    ordered: bool = False

    @classmethod
    def of(cls, column: pd.Series, declared: bool) -> "Categories | None":
        """Number a column's levels; None if it holds no categories and none were `declared`."""
        if isinstance(values := column.array, pd.Categorical):
            values = values.remove_unused_categories()
            return cls(values.codes, tuple(map(_plain, values.categories)), bool(values.ordered))
        contents = pd.api.types.infer_dtype(column)
        if not declared and contents not in ("string", "bytes", "boolean", "mixed-integer"):
            return None
        codes, cells = pd.factorize(column)
        if not declared and _are_identifiers(len(cells), len(codes)):
            return None
        labels, rows = list(map(_plain, cells)), np.bincount(codes + 1)[1:]
        words = [str(label).strip() for label in labels]
        if not declared and not _are_categories(words, rows):
            return None
        blank = MISSING_WORDS if _are_numbers(words) else _BLANK
        # Of several spellings the commonest stands, and nothing depends on the order of the rows.
        commonest = sorted(range(len(words)), key=lambda at: (-rows[at], str(labels[at])))
        spelt = {
            _spelling(labels[at]): labels[at] for at in commonest[::-1] if words[at] not in blank
        }
        return cls(codes, tuple(labels))._renumbered(sorted(spelt.values(), key=_rank))

    @property
    def are_identifiers(self) -> bool:
        return _are_identifiers(len(self.labels), len(self.codes))

    def in_order(self, name: str, levels: Sequence[Any] | None) -> "Categories":
        """Order the levels as listed. Without a list, only numbers have an order of their own."""
        if levels is None:
            if self.ordered or len(self.labels) <= 2:
                return self._replace(ordered=True)
            if not _are_numbers([str(label) for label in self.labels]):
                advice = (
                    "give a list of them in order as its kind, or an ordered pandas Categorical"
                )
                raise wrong_kind(name, "ordinal", f"the order of its levels is unknown; {advice}")
            levels = sorted(self.labels, key=_rank)
        place = {_spelling(level): at for at, level in enumerate(levels)}
        if lacking := [repr(label) for label in self.labels if _spelling(label) not in place]:
            raise wrong_kind(name, "ordinal", f"the list of its levels lacks {listing(lacking)}")
        distinct = {_spelling(label): label for label in self.labels}
        labels = [distinct[spelling] for spelling in sorted(distinct, key=place.__getitem__)]
        return self._renumbered(labels)._replace(ordered=True)

    def _renumbered(self, labels: list[Label]) -> "Categories":
        """Take new labels. A cell that is spelt like none of them is missing."""
        code = {_spelling(label): at for at, label in enumerate(labels)}
        codes = np.array([*(code.get(_spelling(label), -1) for label in self.labels), -1])
        return Categories(codes[self.codes], tuple(labels))


def _plain(cell: Any) -> Label:
    """Return a label that JSON can hold."""
    cell = cell.item() if isinstance(cell, np.generic) else cell
    finite = isinstance(cell, float) and math.isfinite(cell)
    return cell if finite or isinstance(cell, str | int) else str(cell)


def _spelling(label: Any) -> str:
    """Spell alike what was typed as ``North``, ``north`` and ``north.``, or as 1 and 1.0."""
    word = str(label).removesuffix(".0") if isinstance(label, float) else str(label).strip()
    word = unicodedata.normalize("NFKC", word).removesuffix(".")
    return word if _CODE.fullmatch(word) else word.casefold()


def _number(label: Label) -> float:
    """Return the number that a label spells, or infinity."""
    try:
        return math.inf if math.isnan(number := float(label)) else number
    except ValueError:
        return math.inf


def _rank(label: Label) -> tuple[float, str, str]:
    """Numbers go by size, and words by the alphabet, in which no, false and absent come first."""
    return _number(label), _spelling(label).casefold(), str(label)


def _are_numbers(words: list[str]) -> bool:
    numbers = [_number(word) < math.inf for word in words if word not in MISSING_WORDS]
    return bool(numbers) and all(numbers)


def _are_identifiers(levels: int, rows: int) -> bool:
    return levels > max(rows / 2, 2)


def _are_categories(words: list[str], rows: Int[np.ndarray, " word"]) -> bool:
    """Text holds categories, unless it spells dates, many numbers, or numbers and a stray word."""
    if sum(re.match(DATE, word) is not None for word in words) > len(words) / 2:
        return False
    numerals = np.array([looks_numeric(word) for word in words], bool)
    strays = rows[~numerals & np.array([word not in _BLANK for word in words], bool)].sum()
    return numerals.sum() <= _MAX_NUMERALS and not 0 < strays <= rows.sum() / 100
