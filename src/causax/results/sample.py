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
_COUNTED = "count", "ordinal"
# A source with more levels than this has the same effect in every row.
_MOST_VARYING = 6


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """A table, the rows that were `kept` if not all were, and imputations of its missing cells.

    Columns are numbered as in the input. Each of `fills` lists the cells in the order of
    `table.values[table.missing]`.
    """

    table: Table
    kept: Rows | None = None
    fills: tuple[Float[np.ndarray, " cell"], ...] = ()

    def spline(self, column: int) -> Spline:
        """Return a column's terms."""
        table, variable = self.table, self._variable(column)
        if column not in table.used:
            return Spline()
        if table.kinds[variable] == "nominal":
            return Spline(levels=len(table.levels[table.names[column]]))
        return Spline.of(
            self.cells(column)[self.recorded([column])], table.kinds[variable] in _COUNTED
        )

    def cells(self, column: int, imputation: int = 0) -> Float[np.ndarray, " row"]:
        """Return a column in its own units."""
        table, variable = self.table, self._variable(column)
        cells = table.values[:, variable].copy()
        if self.fills and table.missing is not None:
            cells[table.missing[:, variable]] = self.fills[imputation][self._owners == variable]
        return cells * table.scale[variable] + table.mean[variable]

    def filled(self, imputation: int = 0) -> Float[np.ndarray, "row variable"]:
        """Return the table's `values` under one imputation."""
        values = self.table.values.copy()
        if self.fills:
            values[self.table.missing] = self.fills[imputation]
        return values

    @functools.cached_property
    def _owners(self) -> Int[np.ndarray, " cell"]:
        return np.nonzero(np.asarray(self.table.missing))[1]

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
        fit = Regression.of(self.blocks(sources, imputation, curved), self._outcomes(target), rows)
        return fit._replace(discount=self.sample.table.discount)

    def blocks(self, sources: Sequence[int], imputation: int, curved: Any) -> list[Block]:
        """Return these columns' terms, with their curves or without."""
        blocks = [self._block(source, imputation) for source in sources]
        return blocks if curved else [Block(terms[:count], count) for terms, count in blocks]

    def standardised(
        self, target: int, sources: Sequence[int], rows: Rows, imputation: int = 0
    ) -> Regression:
        """Fit so that the first source's weights are its effect averaged over the rows.

        Under a logit or a logarithm, effects do not add up in the target's own units. So the
        other sources' prediction may have a curve too, and change the effect of a source's levels.
        """
        rows, outcomes = rows & self.sample.recorded([target]), self._outcomes(target)
        blocks, lines = (self.blocks(sources, imputation, curved) for curved in (True, False))
        if len(blocks) > 1 and len(outcomes) == 1:
            fit = Regression.of(lines, outcomes, rows)
            others = np.s_[fit.spans[1].start :]
            risk = fit.weights[others, 0] @ np.vstack([line.terms for line in lines[1:]])
            terms = Spline.of(risk[rows]).terms(risk)
            blocks.append(Block(terms[1:], 0))
            if self.spline(sources[0]).span < np.inf and blocks[0].straight < _MOST_VARYING:
                levels, terms = (
                    own - own[:, rows].mean(axis=1)[:, None] for own in (lines[0].terms, terms)
                )
                blocks.append(Block((levels[:, None] * terms).reshape(-1, len(rows)), 0))
        return Regression.of(blocks, outcomes, rows)._replace(discount=self.sample.table.discount)

    def _terms(self, column: int, imputation: int) -> Block:
        spline = self.spline(column)
        return Block(spline.terms(self.sample.cells(column, imputation)), spline.straight)

    def _responses(self, column: int) -> Float[np.ndarray, "outcome row"]:
        return self.spline(column).outcomes(self.sample.cells(column))
