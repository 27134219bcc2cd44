"""A table while it is being checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.kernels.ties import Ties
from causax.tables.messages import DataError, count, listing
from causax.tables.table import Table
from causax.tables.ties import find_ties, ties_among

MIN_ROWS = 5
MIN_COLUMNS = 2
MARKER = "it marks the interventions or the groups"


@dataclass
class Draft:
    """What is left of a table while it is checked. Indices count the columns still in use."""

    names: tuple[str, ...]
    matrix: Float[np.ndarray, "variable row"]
    used: Int[np.ndarray, " variable"]
    rows: Int[np.ndarray, " row"]
    n_input_rows: int
    categorical: Bool[np.ndarray, " column"]
    mean: Float[np.ndarray, " column"]
    scale: Float[np.ndarray, " column"]
    reasons: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    marked: dict[int, Bool[np.ndarray, " input_row"]] = field(default_factory=dict)
    arms: Int[np.ndarray, " input_row"] | None = None
    groups: Int[np.ndarray, " input_row"] | None = None
    ties: Ties | None = None
    gaps: bool = False

    def name(self, index: int | np.integer) -> str:
        return self.names[self.used[index]]

    @property
    def continuous(self) -> Bool[np.ndarray, " variable"]:
        return ~self.categorical[self.used]

    def numbers(self) -> tuple[Int[np.ndarray, " number"], Float[np.ndarray, "number row"]]:
        """Return the continuous columns' indices and values, which are a copy unless all are."""
        indices = np.flatnonzero(self.continuous)
        return indices, self.matrix if len(indices) == len(self.used) else self.matrix[indices]

    def find_ties(self) -> None:
        """Record the ties of the standardised columns, before anything moves their cells apart."""
        places = enumerate(self.used.tolist() if self.marked else [])
        forced = {at: self.marked[own][self.rows] for at, own in places if own in self.marked}
        self.ties = ties_among(find_ties(self.matrix, self.scale[self.used], forced), np.s_[:])

    def table(self) -> Table:
        missing: Any = np.isnan(self.matrix) if self.gaps else np.False_
        forced = np.zeros(self.matrix.shape if self.marked else (), bool)
        for index, column in enumerate(self.used.tolist() if self.marked else []):
            forced[index] = self.marked[column][self.rows] if column in self.marked else False
        if missing.any():
            self.matrix[missing] = 0
        return Table(
            names=self.names,
            used=self.used,
            values=self.matrix.T,
            mean=self.mean[self.used],
            scale=self.scale[self.used],
            rows=self.rows,
            n_input_rows=self.n_input_rows,
            set_aside={name: self.reasons[name] for name in self.names if name in self.reasons},
            notes=tuple(self.notes),
            missing=missing.T if missing.any() else None,
            forced=forced.T if forced.any() else None,
            arms=None if self.arms is None else self.arms[self.rows],
            groups=None if self.groups is None else self.groups[self.rows],
            ties=self.ties,
        )

    def set_aside(self, reasons: Mapping[int, str]) -> None:
        if not reasons:
            return
        for index, reason in reasons.items():
            self.reasons[self.name(index)] = reason
            if reason != MARKER:
                self.notes.append(f"Column {self.name(index)!r} was set aside: {reason}.")
        self.matrix = np.delete(self.matrix, list(reasons), axis=0)
        self.ties = ties_among(self.ties, np.delete(np.arange(len(self.used)), list(reasons)))
        self.used = np.delete(self.used, list(reasons))
        if len(self.used) < MIN_COLUMNS:
            gone = listing(f"{name!r} ({reason})" for name, reason in self.reasons.items())
            raise DataError(
                f"The table of {count(len(self.rows), 'row')} has "
                f"{count(len(self.used), 'column')} left after setting aside {gone}; "
                f"give at least {MIN_COLUMNS} numeric columns that vary."
            )

    def set_aside_where(self, marked: Bool[np.ndarray, " variable"], reason: str) -> None:
        self.set_aside(dict.fromkeys(np.flatnonzero(marked).tolist(), reason))
