"""What every result has."""

import dataclasses
from typing import Any

import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The fields of every result.

    Attributes
    ----------
    names
        Every input column, in input order.
    settings
        The settings that were used, with every default filled in.
    set_aside
        The columns that were not modelled, each with the reason. They stay isolated.
    notes
        What was done to the table before the fit.
    """

    names: tuple[str, ...]
    settings: dict[str, Any]
    set_aside: dict[str, str]
    notes: tuple[str, ...]


def format_table(table: pd.DataFrame, most: int = 30) -> str:
    """Render the first rows of a table for a terminal."""
    if table.empty:
        return "(none)"
    chances: Any = dict.fromkeys(["probability", "reverse"], "{:.2f}".format)
    text = table.head(most).to_string(index=False, float_format="{:.3g}".format, formatters=chances)
    return text if len(table) <= most else f"{text}\n... and {len(table) - most} more"
