"""Tables as CSV text in which a spreadsheet finds no formula to run."""

import re
from typing import Any

import pandas as pd

# Some locales also take the full-width signs, and some split a line at its semicolons or tabs.
_SIGN = "[-=+@\uff0d\uff1d\uff0b\uff20]"
_FORMULA = re.compile(rf"^(?=[\t\r\n]|\s*{_SIGN})|(?<=[;\t\r\n])(?={_SIGN})")


def as_csv(table: pd.DataFrame) -> str:
    """Put an apostrophe before any text that could start a formula, in cells and in the header."""
    table = table.rename(columns=_inert)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        cells = table[name].astype(object)
        table[name] = cells.replace(_FORMULA, "'", regex=True)
    return table.to_csv(index=False)


def _inert(name: Any) -> str:
    return _FORMULA.sub("'", str(name))
