"""Mixed and nonlinear tables: run `Additive` under each family that the table calls for."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from causax.kernels.base import Rules
from causax.kernels.design import Design
from causax.kernels.families import TERMS_EACH, Family, Response, Scale
from causax.kernels.ties import Ties
from causax.methods.dag.chained import imputations
from causax.methods.dag.design import design_of
from causax.methods.dag.order import Member, Run, summaries
from causax.methods.dag.program import Room, Summary
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results.sample import Sample
from causax.tables import Table

LINEAR = Family(Scale.RECORDED, curved=False, uneven=False)
# No one of these is right about a real table, and their errors differ. The first holds the others.
POOL = (
    Family(),
    Family(uneven=False, leak=0.15),
    Family(Scale.WARPED, leak=0.2),
    Family(Scale.RECORDED, leak=0.1),
    Family(uneven=False, shaped=False, leak=0.15),
    Family(Scale.NORMAL_SCORES, uneven=False, shaped=False, leak=0.1),
)
# Linear equations suit a table unless the richest family gains this many nats a column.
_RICHER_BY = 2.0
# A value is a pile if it holds this share of the rows, and so many times either neighbour's.
_PILE_SHARE, _PILE_HEIGHT = 0.03, 4
# With more values than this, what lies above a pile at the floor has an equation of its own.
_HURDLE_VALUES = 10
_SPARE_STEP = 32
# Tables of counts are enough once a variable and two parents have so many rows in a cell, on
# average, counting three levels at least and allowing ten at most. They are quick, so several
# searches are pooled.
_ROWS_IN_CELL, _LEVELS, _SEARCHES = 100, (3, 10), 4


class Members(NamedTuple):
    """The posteriors to pool. If cells are missing, each has its own of `sample.fills`."""

    runs: list[Run]
    summaries: list[Summary]
    sample: Sample
    averaged: bool


def responses(table: Table) -> np.ndarray:
    """Choose each column's likelihood. A density suits rounded values, but not a pile."""
    found = np.where(table.of_kind("continuous"), Response.CONTINUOUS, Response.ORDERED)
    for variable in np.flatnonzero(table.discrete):
        rows = np.s_[:] if table.missing is None else ~table.missing[:, variable]
        if table.forced is not None and (free := ~table.forced[:, variable]).any():
            rows = free if table.missing is None else free & rows
        counts = np.unique(table.values[rows, variable], return_counts=True)[1]
        beside = np.maximum(np.r_[1, counts[:-1]], np.r_[counts[1:], 1])
        piles = counts > np.maximum(_PILE_SHARE * counts.sum(), _PILE_HEIGHT * beside)
        if piles.any():
            hurdle = piles[0] and len(counts) > _HURDLE_VALUES
            found[variable] = Response.HURDLE if hurdle else Response.ORDERED
    return np.where(table.of_kind("nominal"), Response.NOMINAL, found).astype(np.int32)


async def members_of(
    options: Options, problem: Problem, kinds: np.ndarray, averaged: bool | None
) -> Members:
    """Fit linear equations, or the pool. Unless `averaged` says which, the evidence does."""
    table, rng = problem.table, np.random.default_rng(problem.entropy("imputations"))
    fills = () if table.missing is None else imputations(table, len(POOL), rng)
    sample, options = Sample(table, fills=fills), dataclasses.replace(options, robust=False)
    levels = np.array([len(table.levels.get(name, ())) for name in problem.names])
    spare = np.maximum(levels[kinds == Response.NOMINAL] - 1 - TERMS_EACH, 0).sum()
    present = {Response.ORDERED if kind == Response.HURDLE else Response(kind) for kind in kinds}
    counted = _suits_counts(table, kinds)
    room = Room(int(spare + -spare % _SPARE_STEP), () if counted else tuple(sorted(present)))
    designs = [_design(problem, kinds, fill) for fill in fills or [None]]

    def runs_of(families: Sequence[Family], first: int) -> list[Run]:
        return [
            Run(options, problem, Member(at, family, room, designs[at % len(designs)]))
            for at, family in enumerate(families, first)
        ]

    runs, found = list[Run](), list[Summary]()
    if averaged is None and Response.CONTINUOUS in present:
        both = runs_of([LINEAR], 0) + runs_of(POOL[:1], 0)
        linear, richest = fitted = await summaries(both)
        # A root has no equation to straighten, although a warp may suit its distribution.
        caused = (linear.held + richest.held).sum(axis=0) > linear.included[0].size / 2
        averaged = bool((richest.gain - linear.gain)[caused].sum() > _RICHER_BY * len(kinds))
        runs, found = [both[averaged]], [fitted[averaged]]
    families = POOL if averaged else [LINEAR] * max(len(designs), counted * _SEARCHES)
    rest = runs_of(families[len(runs) :], len(runs))
    return Members(runs + rest, found + await summaries(rest), sample, bool(averaged))


def _suits_counts(table: Table, kinds: np.ndarray) -> bool:
    """Whether every column is discrete, and there are so many rows that logits would add little."""
    if not kinds.all():
        return False
    levels, (least, most) = [len(np.unique(column)) for column in table.values.T], _LEVELS
    cells = max(float(np.mean(levels)), least) ** 3
    return (
        max(levels) <= most + (table.missing is not None)
        and len(table.rows) >= _ROWS_IN_CELL * cells
    )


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
    rules = design.rules or Rules(*np.zeros((2, len(kinds), len(kinds)), bool))
    return design._replace(missing=None, arm=None, ties=ties, rules=rules, responses=kinds)  # type: ignore[arg-type]
