"""What every result has."""

import dataclasses
import os
from typing import Any

import pandas as pd

# How a table's numbers are written, in a terminal and in a notebook.
TABLE_STYLE: dict[str, Any] = {
    "index": False,
    "na_rep": "-",
    "float_format": "{:.3g}".format,
    "formatters": dict.fromkeys(["probability", "reverse"], "{:.2f}".format),
}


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

    # These modules know every kind of result, and load slow libraries, so they are imported late.
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `causax.load` reads."""
        from causax.results.storage import save

        save(self, path)

    def plot(self, kind: str | None = None, ax: Any = None) -> Any:
        """Return a matplotlib figure; docs/plots.md lists the kinds."""
        from causax.results.plotting import plot

        return plot(self, kind, ax)

    def _repr_html_(self) -> str:
        from causax.results.notebook import as_html

        return as_html(self)


def format_table(table: pd.DataFrame, most: int = 30) -> str:
    """Render the first rows of a table for a terminal."""
    if table.empty:
        return "(none)"
    text = table.head(most).to_string(**TABLE_STYLE)
    return text if len(table) <= most else f"{text}\n... and {len(table) - most} more"
