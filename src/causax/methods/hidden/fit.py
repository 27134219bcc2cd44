"""Look for hidden causes behind a linear fit, and give one posterior over them and the edges."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from causax.methods.dag.order import completed, fit_by_order
from causax.methods.hidden import pervasive
from causax.methods.hidden.dependence import may_depend
from causax.methods.hidden.district import Columns
from causax.methods.hidden.draws import spliced
from causax.methods.hidden.moves import Limits
from causax.methods.hidden.pervasive import Causes
from causax.methods.hidden.search import Search
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import DagResult, EdgeDraws
from causax.results.hidden import Hidden
from causax.results.sample import Sample
from causax.tables import DataError, Table

MAX_COLUMNS = 300
# Causes of a few columns are judged on at most so many rows, and none is sought in fewer.
_MOST_ROWS, _LEAST_ROWS = 8192, 100
_ROWS_PER_COLUMN = 3
# The share of the dependence that may be left.
_LEFT = 0.25
# From this width, a direction with this share of the variance is taken for a cause at once.
_WIDE, _PLAIN_SHARE = 50, 0.15
# The turns that the search takes with a fit of the whole graph.
_TURNS = 3


def check_sought(options: Options, table: Table) -> None:
    """Refuse a search that was asked for and cannot be made."""
    if options.seeks_hidden and (reason := _obstacle(table)):
        raise DataError(f"Hidden causes cannot be sought in this table: {reason}.")


def _obstacle(table: Table) -> str | None:
    rows, size = table.values.shape
    if size > MAX_COLUMNS:
        return f"it has over {MAX_COLUMNS} columns"
    if rows < max(_LEAST_ROWS, _ROWS_PER_COLUMN * size):
        return f"that takes {_LEAST_ROWS} rows, and {_ROWS_PER_COLUMN} for each column"
    if table.of_kind("nominal").any():
        return "it has nominal columns"
    if not table.observational.all():
        return "some of its rows have interventions"
    return None


async def confounded(options: Options, problem: Problem, linear: DagResult) -> DagResult | None:
    """Return the posterior with hidden causes, if they are what the `linear` one lacks."""
    asked, table = options.seeks_hidden, problem.table
    if not options.hidden or _obstacle(table) or not (asked or _suspect(problem, linear)):
        return None
    whole, kept = await completed(options, problem), ~np.isin(table.rows, linear.outlying_rows)
    missing = None if table.missing is None else table.missing[kept]
    fit = _Fit(options, whole.part(np.flatnonzero(kept), problem.seed), missing, linear)
    found = await fit.result()
    # Causes that leave much of the residuals' dependence are standing in for something else.
    if found is None or not (asked or found.misfit**2 - 1 <= _LEFT * (linear.misfit**2 - 1)):
        return None
    return dataclasses.replace(
        found,
        settings=linear.settings,
        outlying_rows=np.union1d(linear.outlying_rows, found.outlying_rows),
        sample=linear.sample,
        deconfounded=found.sample,
    )


async def plainly_confounded(options: Options, problem: Problem) -> DagResult | None:
    """Try causes first if one direction holds much of a wide table's variance.

    Without them its graph would be so dense as to take many minutes. Since there is then no plain
    fit to beat, the one with causes must pass every check of its residuals.
    """
    table, size = problem.table, len(problem.table.used)
    if (
        size < _WIDE
        or not options.hidden
        or _obstacle(table)
        or not (table.continuous & ~table.given).all()
    ):
        return None
    if (
        _screened_out(table)
        or np.linalg.eigvalsh(table.values.T @ table.values)[-1] < _PLAIN_SHARE * table.values.size
    ):
        return None
    # The missing cells hold their means, as a fit would take as long to fill them in.
    whole = problem.with_cells(table.values.copy())
    found = await _Fit(options, whole, table.missing, None).result()
    if found is None or found.misfit > 1 or found.dependent_pairs:
        return None
    return dataclasses.replace(found, sample=Sample(table), deconfounded=found.sample)


def _screened_out(table: Table) -> bool:
    """Groups, and rows that count for less, would look confounded by themselves."""
    return table.groups is not None or table.discount > 1


def _suspect(problem: Problem, linear: DagResult) -> bool:
    """The quick screen."""
    table = problem.table
    if _screened_out(table) or linear.shifted_variables:
        return False
    if linear.misfit > 1 or linear.dependent_pairs:
        return True
    tested = linear.link_probability[np.ix_(table.used, table.used)] > 0.5
    if problem.rules is not None:  # No edge can stand for a cause where none is allowed.
        tested |= np.asarray(problem.rules.forbidden & problem.rules.forbidden.T)
    smooth = table.continuous & ~table.given
    return may_depend(linear.residuals[:, table.used[smooth]].T, tested[np.ix_(smooth, smooth)])


class _Fit:
    """A table whose `missing` cells have been filled in, and the causes found in it so far."""

    def __init__(
        self,
        options: Options,
        problem: Problem,
        missing: np.ndarray | None,
        linear: DagResult | None,
    ) -> None:
        self.missing = missing
        self.options = dataclasses.replace(options, progress=False, checkpoint=None)
        self.problem, self.table, self.fit = problem, problem.table, linear
        counted = not isinstance(options.hidden, bool | str)
        self.most = int(options.hidden) if counted else len(self.table.used)
        self.rng = np.random.default_rng(problem.entropy("hidden"))

    async def result(self) -> DagResult | None:
        wide = await pervasive.pervasive(self.problem, self._graph, self._given, self.most)
        parts, causes = list[Hidden](), np.empty((0, len(self.table.rows)))
        if wide is not None:
            causes, self.fit, self.most = wide.causes, wide.fit, self.most - len(wide.causes)
            parts.append(pervasive.loadings(self.table, wide))
        if (fit := self.fit) is None:
            return None
        draws = self._standard(fit)
        more = wide is None or self.options.seeks_hidden or _suspect(self.problem, fit)
        if self.most and more and (search := await self._searched(causes)).succeeded:
            hidden, draws = spliced(
                search, self._standard(fit := self.fit or fit), self.table, self.rng
            )
            parts.append(hidden)
        return self._labelled(fit, draws, parts) if parts else None

    def _labelled(self, fit: DagResult, draws: EdgeDraws, parts: list[Hidden]) -> DagResult:
        """Put draws and causes of the standardised columns into a result."""
        scale, used, widen = self.table.scale, self.table.used, self.problem.widen
        loadings, inclusion, shared, remarks = zip(*parts, strict=True)
        loadings, shared = np.vstack(loadings), 1 - np.prod(1 - np.array(shared), axis=0)
        signs = np.sign(np.take_along_axis(loadings, np.abs(loadings).argmax(axis=1)[:, None], 1))
        np.fill_diagonal(shared, 0)
        loadings, inclusion = loadings * signs * scale + 0.0, np.vstack(inclusion)
        hidden = Hidden(widen(loadings, 1), widen(inclusion, 1), widen(shared, 2), sum(remarks, ()))
        weights = draws.weights * scale[draws.target] / scale[draws.source]
        draws = EdgeDraws(used[draws.source], used[draws.target], weights, draws.included)
        probability, weights = draws.moments(len(self.table.names))
        return dataclasses.replace(
            fit, edge_draws=draws, edge_probability=probability, weights=weights, hidden=hidden
        )

    @property
    def _graph(self) -> Bool[np.ndarray, "source target"]:
        used = self.table.used
        if self.fit is None:
            return np.zeros((len(used), len(used)), bool)
        return self.fit.adjacency[np.ix_(used, used)]

    async def _given(self, causes: Causes, rows: np.ndarray | None = None) -> DagResult:
        """Fit the table with the causes regressed out. It keeps its shape, and so its program."""
        problem = self.problem if rows is None else self.problem.part(rows, self.problem.seed)
        problem = problem.with_cells(_without(problem.table.values, causes))
        if self.missing is not None:  # Or the filled cells would count as data.
            table = problem.table.replaced(missing=self.missing[np.s_[:] if rows is None else rows])
            problem = dataclasses.replace(problem, table=table)
        return await fit_by_order(self.options, problem)

    def _standard(self, fit: DagResult) -> EdgeDraws:
        """Return the draws, between the standardised columns."""
        draws, scale = fit.edge_draws, self.table.scale
        source, target = self.table.used.searchsorted([draws.source, draws.target])
        weights = draws.weights * scale[source] / scale[target]
        return EdgeDraws(source, target, weights, draws.included)

    async def _searched(self, causes: Causes) -> Search:
        """Take turns at seeking causes, and at fitting the whole graph given those."""
        table, rules = self.table, Limits.of(self.problem.rules, self.table.given)
        rows = np.sort(self.rng.permutation(len(table.rows))[:_MOST_ROWS])
        part = rows if len(rows) < len(table.rows) else None
        cells, causes = _without(table.values, causes)[rows].T, causes[:, rows]
        cells -= cells.mean(axis=1, keepdims=True)
        steps = np.zeros(len(cells)) if table.ties is None else table.ties.step / table.scale
        members = table.continuous & ~table.given
        members &= np.True_ if table.forced is None else ~table.forced.any(axis=0)
        limits = members, self.most, self.options.seeks_hidden
        search = Search(Columns([*cells], steps), self._graph, rules, *limits, self.rng)
        search.run()
        for turn in range(_TURNS * search.succeeded):
            self.fit = await self._given(
                np.vstack([causes, search.columns.of(search.causes)]), part
            )
            if turn == _TURNS - 1 or not search.revised(self._graph):
                break
        return search


def _without(cells: Float[np.ndarray, "row variable"], causes: Causes) -> np.ndarray:
    causes = causes - causes.mean(axis=1, keepdims=True)
    return cells - causes.T @ np.linalg.lstsq(causes.T, cells)[0]
