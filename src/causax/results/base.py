"""What every result has."""

import dataclasses
import os
from typing import Any, ClassVar

import pandas as pd

from causax.files import save_bytes
from causax.results import dependence, netcdf, notebook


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

    # The result's name in the schema of saved files, and its figures, with the default first.
    _RECORD: ClassVar[str]
    _FIGURES: ClassVar[tuple[str, ...]]

    @property
    def kinds(self) -> dict[str, str]:
        """Each modelled column's kind, by name. It is empty in files saved before 0.4.0."""
        return self.settings.get("kinds", {})

    @property
    def decisions(self) -> list[str]:
        """A sentence for each thing decided from the data, with the option to overrule it."""
        return dependence.sentences(self.settings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `causax.load` reads. An earlier one goes once it is whole."""
        save_bytes(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        """Return the contents of the file that `save` writes."""
        return netcdf.write(self._RECORD, self)

    def plot(self, kind: str | None = None, ax: Any = None) -> Any:
        """Return a matplotlib figure; docs/plots.md lists the kinds.

        `ax` is an Axes, or an empty Figure, to draw on. Without it, pyplot opens a new figure.
        """
        if (kind := self._FIGURES[0] if kind is None else kind) not in self._FIGURES:
            raise ValueError(self._no_such_figure(kind))
        if ax is None:
            from causax.plots.figure import open_figure  # Matplotlib is slow to import.

            ax = open_figure()
        self._draw(kind, ax)
        return ax.get_figure(root=True)

    def _no_such_figure(self, kind: object) -> str:
        kinds = " or ".join(map(repr, self._FIGURES))
        return f"kind must be {kinds} for a {type(self).__name__}, not {kind!r}."

    def _draw(self, kind: str, on: Any) -> None:
        """Draw one of `_FIGURES` on an empty Figure or an Axes."""
        raise NotImplementedError

    def _html(self) -> str:
        """Return what a notebook shows."""
        raise NotImplementedError

    def _block(self, table: pd.DataFrame, remarks: list[str]) -> str:
        """Return the headline, a table, and the remarks followed by the notes."""
        return notebook.block(notebook.headline(self), table, len(table), [*remarks, *self.notes])

    def _repr_html_(self) -> str:
        return notebook.cell(self._html())


def format_table(table: pd.DataFrame, most: int = 30) -> str:
    """Render the first rows of a table for a terminal."""
    if table.empty:
        return "(none)"
    text = table.head(most).to_string(**notebook.TABLE_STYLE)
    return text if len(table) <= most else f"{text}\n... and {len(table) - most} more"
