"""A table while it is being checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from causax.kernels.ties import Ties
from causax.tables.categories import Label
from causax.tables.interventions import Marks
from causax.tables.messages import DataError, count, listing
from causax.tables.square import refuse_square
from causax.tables.table import Table
from causax.tables.ties import ties_among

MIN_ROWS = 5
MIN_COLUMNS = 2
MARKER = "it marks the interventions or the groups"
TIME, UNIT = "it gives the time", "it names the units"

# The columns of tables that have one shape, one table after another.
Stack = Float[np.ndarray, "table_column row"]


@dataclass(eq=False, slots=True)
class Draft:
    """What is left of a table while it is checked.

    A column is numbered as in the input, and a variable among the columns that are still in use.
    The first five fields are those of `Columns`, and a column that `kinds` lacks is continuous once
    the table is measured. `numeric` marks the variables that are no codes. A `mixed` table is for
    the tests of links, and `nominal` says whether to keep the columns of that kind.
    """

    names: tuple[str, ...]
    matrix: Shaped[np.ndarray, "variable row"]
    unusable: dict[int, str]
    kinds: dict[int, str]
    levels: dict[int, tuple[Label, ...]]
    marks: Marks | None
    nominal: bool
    mixed: bool = False
    n_input_rows: int = field(init=False)
    used: Int[np.ndarray, " variable"] = field(init=False)
    rows: Int[np.ndarray, " row"] = field(init=False)
    numeric: Bool[np.ndarray, " variable"] = field(init=False)
    mean: Float[np.ndarray, " variable"] = field(init=False)
    scale: Float[np.ndarray, " variable"] = field(init=False)
    reasons: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    ties: Ties | None = None
    gaps: bool = False

    def __post_init__(self) -> None:
        """Refuse a table whose shape shows that it holds no observations."""
        n_columns, n_rows = self.matrix.shape
        refuse_square(self.matrix, {*self.unusable, *self.levels})
        if n_rows < MIN_ROWS or n_columns < MIN_COLUMNS:
            raise DataError(
                f"The table has {count(n_rows, 'row')} and {count(n_columns, 'column')}; give at "
                f"least {MIN_ROWS} rows (observations) and {MIN_COLUMNS} columns (variables)."
            )
        self.n_input_rows = n_rows

    def name(self, index: int | np.integer) -> str:
        return self.names[self.used[index]]

    @property
    def unordered(self) -> Bool[np.ndarray, " variable"]:
        """The variables whose codes are no amounts."""
        return np.array([self.kinds.get(column) == "nominal" for column in self.used.tolist()])

    @property
    def marked(self) -> dict[int, Bool[np.ndarray, " input_row"]]:
        """The input rows in which each column was set from outside."""
        return self.marks.rows if self.marks else {}

    @property
    def forced(self) -> dict[int, Bool[np.ndarray, " row"]]:
        """The kept rows in which each variable was set from outside."""
        places = enumerate(self.used.tolist() if self.marked else [])
        return {
            at: self.marked[column][self.rows] for at, column in places if column in self.marked
        }

    def table(self, least_variance: float | None = None) -> Table:
        """Finish the draft. A `least_variance` that is known saves the table from finding it."""
        missing = forced = arms = groups = None
        if self.gaps and (blank := np.isnan(self.matrix)).any():
            self.matrix[blank], missing = 0, blank.T
        if self.marks:
            arms = self.marks.arms[self.rows]
            groups = None if self.marks.groups is None else self.marks.groups[self.rows]
            if any(rows.any() for rows in self.forced.values()):
                forced = np.zeros(self.matrix.shape, bool).T
                for index, rows in self.forced.items():
                    forced[:, index] = rows
        left_out = filter(self.reasons.__contains__, self.names if self.reasons else ())
        used = self.used.tolist()
        table = Table(
            names=self.names,
            used=self.used,
            values=self.matrix.T,
            mean=self.mean,
            scale=self.scale,
            kinds=tuple([self.kinds.get(column, "continuous") for column in used]),
            levels={self.names[at]: self.levels[at] for at in used if at in self.levels},
            rows=self.rows,
            n_input_rows=self.n_input_rows,
            set_aside={name: self.reasons[name] for name in left_out},
            notes=tuple(self.notes),
            missing=missing,
            forced=forced,
            arms=arms,
            groups=groups,
            group_labels=self.marks.group_labels if self.marks else (),
            ties=self.ties,
        )
        if least_variance is not None:
            vars(table)["least_variance"] = least_variance  # Where its cached property looks.
        return table

    def set_aside(self, reasons: Mapping[int, str]) -> None:
        if not reasons:
            return
        for index, reason in reasons.items():
            self.reasons[self.name(index)] = reason
            if reason not in (MARKER, TIME, UNIT):
                self.notes.append(f"Column {self.name(index)!r} was set aside: {reason}.")
        kept = np.delete(np.arange(len(self.used)), list(reasons))
        self.matrix, self.used = self.matrix[kept], self.used[kept]
        self.numeric, self.mean, self.scale = self.numeric[kept], self.mean[kept], self.scale[kept]
        self.ties = ties_among(self.ties, kept)
        if len(self.used) < MIN_COLUMNS:
            gone = listing(f"{name!r} ({reason})" for name, reason in self.reasons.items())
            raise DataError(
                f"The table of {count(len(self.rows), 'row')} has "
                f"{count(len(self.used), 'column')} left after setting aside {gone}; "
                f"give at least {MIN_COLUMNS} columns that vary."
            )

    def set_aside_where(self, marked: Bool[np.ndarray, " variable"], reason: str) -> None:
        self.set_aside(dict.fromkeys(np.flatnonzero(marked).tolist(), reason))


def stacked(
    drafts: list[Draft], room: Float[np.ndarray, "table column row"] | None = None
) -> Stack:
    """Copy tables of one shape into one array, and start each draft afresh on its part of it."""
    first = drafts[0].matrix
    n_columns, n_rows = first.shape
    if len(drafts) == 1 and first.flags.owndata:  # It was made for this draft, in float64.
        room = first[None]
    elif room is None:
        room = np.empty((len(drafts), n_columns, n_rows))
    used, rows, unknown = np.arange(n_columns), np.arange(n_rows), np.zeros(n_columns)
    every = np.ones(n_columns, bool)
    for draft, part in zip(drafts, room, strict=True):
        part[...] = draft.matrix
        draft.matrix, draft.used, draft.rows = part, used, rows
        draft.numeric = ~np.isin(used, list(draft.levels)) if draft.levels else every
        draft.mean = draft.scale = unknown
    return room.reshape(-1, n_rows)
