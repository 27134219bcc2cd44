"""The rows that a DAG was fitted to, which effects are estimated from. They are never saved."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.results.regression import Block, Regression
from causax.results.splines import Spline
from causax.tables import Table

Rows = Bool[np.ndarray, " row"]


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """A table, the rows that were `kept` if not all were, and imputations of its missing cells.

    Columns are numbered as in the input. Each of `fills` lists the cells in the order of
    `table.values[table.missing]`.
    """

    table: Table
    kept: Rows | None = None
    fills: tuple[Float[np.ndarray, " cell"], ...] = ()

    @functools.cached_property
    def splines(self) -> tuple[Spline, ...]:
        """Each column's terms."""
        return tuple(map(self.spline, range(len(self.table.names))))

    def spline(self, column: int) -> Spline:
        table, variable = self.table, self._variable(column)
        if column not in table.used:
            return Spline()
        if table.kinds[variable] == "nominal":
            return Spline(levels=len(table.levels[table.names[column]]))
        return Spline.of(self.cells(column)[self.recorded([column])])

    def cells(self, column: int, imputation: int = 0) -> Float[np.ndarray, " row"]:
        """Return a column in its own units."""
        table, variable = self.table, self._variable(column)
        cells = table.values[:, variable].copy()
        if self.fills and table.missing is not None:
            own = np.nonzero(table.missing)[1] == variable
            cells[table.missing[:, variable]] = self.fills[imputation][own]
        return cells * table.scale[variable] + table.mean[variable]

    def recorded(self, columns: Iterable[int]) -> Rows:
        """Mark the kept rows that have these columns' cells."""
        return self._without(self.table.missing, columns)

    def free(self, columns: Iterable[int]) -> Rows:
        """Mark the kept rows in which none of these columns was set from outside."""
        return self._without(self.table.forced, columns)

    def _without(self, marked: np.ndarray | None, columns: Iterable[int]) -> Rows:
        rows = np.ones(len(self.table.rows), bool) if self.kept is None else self.kept
        return rows if marked is None else rows & ~marked[:, self._variable(list(columns))].any(1)

    def _variable(self, column: int | list[int]) -> Int[np.ndarray, "..."]:
        return self.table.used.searchsorted(column)


class Regressions:
    """Regressions on one sample, which share each column's terms."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.spline = sample, functools.cache(sample.spline)
        self._block, self._outcomes = functools.cache(self._terms), functools.cache(self._responses)

    def fit(
        self,
        target: int,
        sources: Sequence[int],
        rows: Rows,
        imputation: int = 0,
        curved: Any = True,
    ) -> Regression:
        """Regress on those of the rows in which the target was recorded."""
        rows = rows & self.sample.recorded([target])
        blocks = [self._block(source, imputation) for source in sources]
        blocks = blocks if curved else [Block(terms[:count], count) for terms, count in blocks]
        return Regression.of(blocks, self._outcomes(target), None if rows.all() else rows)

    def _terms(self, column: int, imputation: int) -> Block:
        spline = self.spline(column)
        return Block(spline.terms(self.sample.cells(column, imputation)), spline.straight)

    def _responses(self, column: int) -> Float[np.ndarray, "outcome row"]:
        return self.spline(column).outcomes(self.sample.cells(column))
