"""How numbers and missing values are spelled in text cells."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from causax.tables.messages import DataError

# "None" is left out on purpose: it is a real category in many data sets.
MISSING_WORDS = frozenset(
    {"", ".", "-", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>"}
    | {"NaN", "nan", "NAN", "-nan", "NULL", "null"}
)
DATE = r"\d{1,4}([-/. ])\w{1,9}\1\d{1,4}|\w{3,9} \d\d?, \d{4}|\d\d?:\d\d"
_MINUS = "\N{MINUS SIGN}"
_OTHER_MARK = {".": ",", ",": "."}
_GROUPING = {mark: rf"[{other}'\u2019\s]" for mark, other in _OTHER_MARK.items()}
_NUMBER = {
    mark: re.compile(
        rf"[-+{_MINUS}]?(?=[{mark}]?\d)([1-9]\d{{0,2}}({grouping}\d{{3}})+|\d*)([{mark}]\d*)?"
        rf"([eE][-+]?\d+)?"
    )
    for mark, grouping in _GROUPING.items()
}


def looks_numeric(cell: str) -> bool:
    """Say whether a cell is meant as a number, even one dressed as ``12%`` or ``($3.50)``."""
    cell = cell.strip("-()%$€£ ")
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def decimal_mark(cells: Iterable[str]) -> str:
    """Return the decimal mark, from the cells that can be read in only one way."""
    proof: dict[str, str] = {}
    doubtful = None
    for cell in cells:
        marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
        if len(marks) == 1:
            proof.setdefault(marks[0], cell)
        elif marks and "," in cell:
            doubtful = doubtful or cell
    if len(proof) == 2:
        raise DataError(
            f"it has both decimal points ({proof['.']!r}) and decimal commas ({proof[',']!r}); "
            "use one of them throughout."
        )
    if doubtful and not proof:
        raise DataError(
            f"the comma in {doubtful!r} could mark decimals or thousands; save the numbers with "
            "a decimal point and no thousands separator."
        )
    return next(iter(proof), ".")


def parse_cells(column: pd.Series, mark: str) -> pd.Series:
    """Trim a column of text, and convert it if most of its cells are numbers.

    Stray words stay as they are among the numbers, for `check_table` to point at.
    """
    if pd.api.types.infer_dtype(column) == "string":
        cells = column.str.strip()
    else:  # pandas has converted part of the column
        cells = column.map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    cells = cells.mask(cells.isin(MISSING_WORDS - {"-"} if (cells == "+").any() else MISSING_WORDS))
    if np.mean([isinstance(_parse(cell, mark), str) for cell in sample(cells)] or 0) > 0.5:
        return cells
    return pd.Series([_parse(cell, mark) for cell in cells.tolist()], index=column.index)


def sample(column: pd.Series) -> pd.Series:
    """Return evenly spaced cells that are not missing, enough to tell what a column holds."""
    present = column.dropna()
    return present.iloc[:: 1 + len(present) // 1000]


def _parse(cell: object, mark: str) -> object:
    if not isinstance(cell, str) or not _NUMBER[mark].fullmatch(cell):
        return cell
    return float(re.sub(_GROUPING[mark], "", cell).replace(mark, ".").replace(_MINUS, "-"))
