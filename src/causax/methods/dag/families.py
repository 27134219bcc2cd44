"""Mixed and nonlinear tables: run `Additive` under each family that the table calls for."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from causax.kernels.base import Rules
from causax.kernels.design import Design
from causax.kernels.families import MOST_LEVELS, TERMS_EACH, Family, Response, Scale
from causax.kernels.ties import Ties
from causax.methods.chained import imputations
from causax.methods.dag.design import design_of
from causax.methods.dag.order import Member, Run, summaries
from causax.methods.dag.program import Room, Summary
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results.sample import Sample
from causax.tables import Table
from causax.tables.knowledge import Edges

LINEAR = Family(Scale.RECORDED, curved=False, uneven=False)
# No one of these is right about a real table, and their errors differ. The first holds the others.
POOL = (
    Family(),
    Family(Scale.WARPED, leak=0.2),
    Family(Scale.RECORDED, leak=0.15),
    Family(Scale.NORMAL_SCORES, uneven=False, shaped=False, leak=0.15),
    Family(uneven=False, leak=0.2),
    Family(Scale.WARPED, uneven=False, leak=0.2),
)
_QUICK = Family(Scale.WARPED, uneven=False)
# Linear equations suit a table unless the richest family gains this many nats a column.
_RICHER_BY = 2.0
# A value is a pile if it holds this share of the rows, and so many times either neighbour's.
_PILE_SHARE, _PILE_HEIGHT = 0.03, 4
# With more values than this, what lies above a pile at the floor has an equation of its own.
_HURDLE_VALUES = 10
_COUNT_MODES = 3
_SPARE_STEP = 32
# Tables of counts are enough once a variable and two parents have so many rows in a cell. They are
# quick, so several searches are pooled.
_ROWS_IN_CELL, _SEARCHES = 100, 4
# For that, columns count as having at least the first of these. Past the second, few parents fit.
_MEAN_LEVELS = 3, 4


class Members(NamedTuple):
    """The posteriors to pool. If cells are missing, each has its own of `sample.fills`."""

    runs: list[Run]
    summaries: list[Summary]
    sample: Sample
    averaged: bool


def responses(table: Table, pile_share: float = _PILE_SHARE) -> np.ndarray:
    """Choose each column's likelihood. A density suits rounded values, but not a pile."""
    found = np.where(table.of_kind("continuous"), Response.CONTINUOUS, Response.ORDERED)
    for variable in np.flatnonzero(table.discrete):
        rows = np.s_[:] if table.missing is None else ~table.missing[:, variable]
        if table.forced is not None and (free := ~table.forced[:, variable]).any():
            rows = free if table.missing is None else free & rows
        counts = np.unique(table.values[rows, variable], return_counts=True)[1]
        beside = np.maximum(np.r_[1, counts[:-1]], np.r_[counts[1:], 1])
        piles = counts > np.maximum(pile_share * counts.sum(), _PILE_HEIGHT * beside)
        # Counts that were rescaled still have their commonest value at the very start.
        if piles.any() or (table.coarse[variable] and counts.argmax() < _COUNT_MODES):
            hurdle = piles[0] and len(counts) > _HURDLE_VALUES
            found[variable] = Response.HURDLE if hurdle else Response.ORDERED
    return np.where(table.of_kind("nominal"), Response.NOMINAL, found).astype(np.int32)


class Pool:
    """One table, ready for any family. `kinds` has each column's `Response`."""

    def __init__(self, options: Options, problem: Problem, kinds: np.ndarray) -> None:
        table, rng = problem.table, np.random.default_rng(problem.entropy("imputations"))
        fills = () if table.missing is None else imputations(table, len(POOL), rng)
        self.options, self.problem = dataclasses.replace(options, robust=False), problem
        self.sample, self.kinds = Sample(table, fills=fills), kinds
        self.designs = [_design(problem, kinds, fill) for fill in fills or [None]]
        levels = np.array([len(table.levels.get(name, ())) for name in problem.names])
        spare = np.maximum(levels[kinds == Response.NOMINAL] - 1 - TERMS_EACH, 0).sum()
        present = {Response.ORDERED if own == Response.HURDLE else Response(own) for own in kinds}
        equations = () if _suits_counts(problem, kinds) else tuple(sorted(present))
        self.room = Room(int(spare + -spare % _SPARE_STEP), equations)

    async def members(self, averaged: bool | None) -> Members:
        """Fit linear equations or every family. Unless `averaged` says which, the data do."""
        runs, found = list[Run](), list[Summary]()
        if averaged is None and Response.CONTINUOUS in self.room.responses:
            both = [self._run(0, family) for family in (LINEAR, POOL[0])]
            averaged = _richer(*(fitted := await summaries(both)))
            runs, found = [both[averaged]], [fitted[averaged]]
        count = max(len(self.designs), 1 if self.room.responses else _SEARCHES)
        families = list(enumerate(POOL if averaged else [LINEAR] * count))
        rest = [self._run(*member) for member in families[len(runs) :]]
        return Members(runs + rest, found + await summaries(rest), self.sample, bool(averaged))

    async def improves_on(self, graph: Edges, suspected: Edges) -> bool:
        """Whether the richest family beats lines on this graph, to which it may add some edges."""
        rules = self.designs[0].rules
        assert rules is not None
        allowed = graph | (suspected | suspected.T) & ~rules.forbidden
        order = None if rules.precedes is None else np.zeros_like(graph)
        design = self.designs[0]._replace(rules=Rules(graph, ~allowed, order))  # type: ignore[arg-type]
        return _richer(*await summaries([self._run(0, own, design) for own in (LINEAR, POOL[0])]))

    async def rough_graph(self) -> Edges:
        """Return the likely edges under one quick family."""
        (summary,) = await summaries([self._run(0, _QUICK)])
        return np.asarray(summary.held) > summary.included[0].size / 2

    def _run(self, number: int, family: Family, design: Design | None = None) -> Run:
        design = design or self.designs[number % len(self.designs)]
        return Run(self.options, self.problem, Member(number, family, self.room, design))


def _richer(linear: Summary, richest: Summary) -> bool:
    # A root has no equation to straighten, although a warp may suit its distribution.
    caused = (linear.held + richest.held).sum(axis=0) > linear.included[0].size / 2
    return bool((richest.gain - linear.gain)[caused].sum() > _RICHER_BY * len(caused))


def _suits_counts(problem: Problem, kinds: np.ndarray) -> bool:
    """Whether every column is discrete, and there are so many rows that logits would add little."""
    table, (least, most) = problem.table, _MEAN_LEVELS
    # Required parents could be more than a table has room for.
    if not kinds.all() or (problem.rules is not None and problem.rules.required.any()):
        return False
    cells = table.values if table.missing is None else np.where(table.missing, np.nan, table.values)
    levels = np.array([np.isfinite(np.unique(column)).sum() for column in cells.T])
    enough = len(cells) >= _ROWS_IN_CELL * max(levels.mean(), least) ** 3
    return bool(enough and levels.mean() <= most and levels.max() <= MOST_LEVELS)


def _design(problem: Problem, kinds: np.ndarray, fill: np.ndarray | None) -> Design:
    """Give every table the same parts, so that more of them share a program."""
    table, design = problem.table, design_of(problem)
    values = np.asarray(design.values)[: len(table.rows)]
    if fill is not None:
        values[table.missing] = fill
    for variable in np.flatnonzero(kinds == Response.NOMINAL):
        # The commonest levels come first, since a target's later ones are modelled as one.
        _, codes, counts = np.unique(values[:, variable], return_inverse=True, return_counts=True)
        values[:, variable] = np.argsort(np.argsort(-counts, kind="stable"))[codes]
    ties = design.ties or Ties(*np.zeros((2, len(kinds)), bool), *np.zeros((2, len(kinds))))
    none: Any = np.zeros((len(kinds), len(kinds)), bool)
    rules = design.rules or Rules(none, none)
    return design._replace(missing=None, arm=None, ties=ties, rules=rules, responses=kinds)  # type: ignore[arg-type]
