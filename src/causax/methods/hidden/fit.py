"""Look for hidden causes behind a linear fit, and give one posterior over them and the edges."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from causax.methods.dag.order import completed, fit_by_order
from causax.methods.hidden import pervasive
from causax.methods.hidden.dependence import may_depend
from causax.methods.hidden.district import Columns
from causax.methods.hidden.draws import Spliced
from causax.methods.hidden.pervasive import Causes
from causax.methods.hidden.search import Search
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import DagResult, EdgeDraws
from causax.results.hidden import Hidden
from causax.tables import DataError, Table

MAX_COLUMNS = 300
# Causes of a few columns are judged on at most so many rows, and none is sought in fewer.
_MOST_ROWS, _LEAST_ROWS = 8192, 100
_ROWS_PER_COLUMN = 3
# The share of the dependence that may be left.
_LEFT = 0.25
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
    if not options.hidden or _obstacle(table) or not (asked or _suspect(table, linear)):
        return None
    whole, kept = await completed(options, problem), ~np.isin(table.rows, linear.outlying_rows)
    fit = _Fit(options, whole.part(np.flatnonzero(kept), problem.seed), linear)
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


def _suspect(table: Table, linear: DagResult) -> bool:
    """The quick screen. Groups and rows that count for less would pass it by themselves."""
    if table.groups is not None or table.discount > 1 or linear.shifted_variables:
        return False
    if linear.misfit > 1 or linear.dependent_pairs:
        return True
    smooth = table.used[table.continuous & ~table.given]
    return may_depend(
        linear.residuals[:, smooth].T, linear.link_probability[np.ix_(smooth, smooth)] > 0.5
    )


class _Fit:
    """A complete table, and the causes that have been found in it so far."""

    def __init__(self, options: Options, problem: Problem, linear: DagResult) -> None:
        self.options = dataclasses.replace(options, progress=False, checkpoint=None)
        self.problem, self.table, self.fit = problem, problem.table, linear
        counted = not isinstance(options.hidden, bool | str)
        self.most = int(options.hidden) if counted else len(self.table.used)
        self.rng = np.random.default_rng(problem.entropy("hidden"))

    async def result(self) -> DagResult | None:
        asked, size = self.options.seeks_hidden, len(self.table.used)
        wide = await pervasive.pervasive(self.problem, self._graph, self._given, self.most)
        parts, causes = list[Hidden](), np.empty((0, len(self.table.rows)))
        if wide is not None:
            causes, self.fit, self.most = wide.causes, wide.fit, self.most - len(wide.causes)
            means, chances = pervasive.loadings(self.table, wide)
            apart = np.prod(1 - chances[:, None] * chances[..., None], axis=0)
            parts.append(Hidden(means, chances, 1 - apart))
        draws = self._standard(self.fit)
        if self.most and (wide is None or asked or _suspect(self.table, self.fit)):
            before, search = self.fit, await self._searched(causes)
            if search.beaten:
                self.fit = before
            elif search.causes:
                hidden, draws = self._spliced(search)
                parts.append(hidden)
        if not parts:
            return None
        scale, widen = self.table.scale, self.problem.widen
        loadings, inclusion = (np.vstack([own[at] for own in parts]) for at in (0, 1))
        signs = np.sign(np.take_along_axis(loadings, np.abs(loadings).argmax(axis=1)[:, None], 1))
        shared = (1 - np.prod([1 - own.confounded for own in parts], axis=0)) * ~np.eye(
            size, dtype=bool
        )
        hidden = Hidden(
            widen(loadings * signs * scale + 0.0, 1), widen(inclusion, 1), widen(shared, 2)
        )
        units = scale[draws.target] / scale[draws.source]
        ends = self.table.used[draws.source], self.table.used[draws.target]
        draws = EdgeDraws(*ends, draws.weights * units, draws.included)
        probability, weights = draws.moments(len(self.table.names))
        return dataclasses.replace(
            self.fit, edge_draws=draws, edge_probability=probability, weights=weights, hidden=hidden
        )

    @property
    def _graph(self) -> Bool[np.ndarray, "source target"]:
        return self.fit.adjacency[np.ix_(self.table.used, self.table.used)]

    async def _given(self, causes: Causes, rows: np.ndarray | None = None) -> DagResult:
        """Fit the table with the causes regressed out. It keeps its shape, and so its program."""
        problem = self.problem if rows is None else self.problem.part(rows, self.problem.seed)
        return await fit_by_order(
            self.options, problem.with_cells(_without(problem.table.values, causes))
        )

    def _standard(self, fit: DagResult) -> EdgeDraws:
        """Return the draws, between the standardised columns."""
        draws, scale = fit.edge_draws, self.table.scale
        source, target = self.table.used.searchsorted([draws.source, draws.target])
        weights = draws.weights * scale[source] / scale[target]
        return EdgeDraws(source, target, weights, draws.included)

    async def _searched(self, causes: Causes) -> Search:
        """Take turns at seeking causes, and at fitting the whole graph given those."""
        table, rules = self.table, self.problem.rules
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
        for turn in range(_TURNS * (bool(search.causes) and not search.beaten)):
            self.fit = await self._given(
                np.vstack([causes, search.columns.of(search.causes)]), part
            )
            if turn == _TURNS - 1 or not search.revised(self._graph):
                break
        return search

    def _spliced(self, search: Search) -> tuple[Hidden, EdgeDraws]:
        size = len(self.table.used)
        spliced = Spliced(self._standard(self.fit), size, self.rng)
        for move, cause in search.doubts():
            spliced.add(move, cause)
        children = np.array(spliced.children)
        inclusion, loadings = children.mean(axis=1), np.zeros((len(children), size))
        for own, district in zip(loadings, search.causes.values(), strict=False):
            own[list(district.members)] = district.cause_weights
        shared = np.zeros((size, size))
        touched = np.flatnonzero(inclusion.any(axis=0))
        some = children[..., touched].transpose(1, 0, 2)
        shared[np.ix_(touched, touched)] = (some.mT @ some).mean(axis=0)
        likely = ((inclusion > 0.5) & (loadings != 0)).sum(axis=1) > 1
        return Hidden(loadings[likely], inclusion[likely], shared), spliced.edge_draws()


def _without(cells: Float[np.ndarray, "row variable"], causes: Causes) -> np.ndarray:
    causes = causes - causes.mean(axis=1, keepdims=True)
    return cells - causes.T @ np.linalg.lstsq(causes.T, cells)[0]
