"""The "order" method: prepare a table, run `DagPosterior` on it, and run again if need be."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from causax.kernels.design import Design
from causax.kernels.families import Family
from causax.kernels.limits import sampler_name
from causax.kernels.order.state import Checks, Stage, State, Status
from causax.kernels.xla import split_static
from causax.methods.dag import program
from causax.methods.dag.batch_effects import could_shift, levelled, shifted
from causax.methods.dag.design import design_of
from causax.methods.dag.labels import labelled
from causax.methods.dag.program import Recipe, Room, Summary
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import DagResult
from causax.sampling.checkpoint import Checkpoint
from causax.sampling.compiling import quick_compiling
from causax.sampling.layout import take
from causax.sampling.progress import progress_bar
from causax.sampling.steps import vectorised
from causax.tables import Table

# Up to this many columns every other one has a slot in the draws. Wider tables start with fewer.
_NARROW, _LEAST_SLOTS = 25, 16
# Past this many cells a fit could take seconds, so it runs by stages. Gaps need many passes.
_QUICK_CELLS, _QUICK_CELLS_WITH_GAPS = 2**18, 2**15
# A long stage comes back after about this much work, to answer Ctrl-C and to save.
_CALL_WORK = 2e9
# A round of the search costs about this many times more under `Additive`.
_ADDITIVE_COST = 30
_LONG_STAGES = {Stage.SEARCH: "Search", Stage.SAMPLE: "Orderings"}


async def fit_by_order(options: Options, problem: Problem) -> DagResult:
    """Return the posterior over orderings and graphs."""
    run = Run(options, problem)
    summary = await (run.whole() if run.is_one_call else run.by_stages())
    if summary is None or int(summary.status) & Status.IMPRECISE:
        return await fit_by_order(options, dataclasses.replace(problem, precise=True))
    return labelled(options, problem, run.problem, run.recipe, _finite(run, summary), run.shifted)


async def summaries(runs: list["Run"]) -> list[Summary]:
    """Run members of one pool, on a core each if they are small.

    None is ever imprecise: `Additive` gets standardised cells, and floors its own spreads.
    """
    found: list[Any]
    if runs and runs[0].is_one_call:
        calls = [(run.custom, run.seed, run.design, np.True_) for run in runs]
        found = await runs[0].place.map(program.whole, calls, (runs[0].recipe,))
    else:
        found = [await run.by_stages() for run in runs]
    return list(map(_finite, runs, found, strict=True))


def _finite(run: "Run", summary: Summary) -> Summary:
    if int(summary.status) & Status.NOT_FINITE:
        custom = "Check that the model's scores are numbers, and finite with no parents."
        advice = (
            custom if run.options.model else "Look for columns that nearly determine each other."
        )
        raise FloatingPointError(f"The posterior is not finite. {advice}")
    return summary


async def completed(options: Options, problem: Problem) -> Problem:
    """Fill the missing cells in with draws from the posterior's warm-up."""
    if problem.table.missing is None:
        return problem
    run = Run(options, problem)
    state = await run.advance(await run.init(), lambda state: state.completion.share >= 0)
    if int(state.status) & Status.IMPRECISE:
        return await completed(options, dataclasses.replace(problem, precise=True))
    return dataclasses.replace(problem, table=_filled(problem.table, state))


class Member(NamedTuple):
    """One of a pool of runs under `Additive`. Its design has no missing cells."""

    number: int
    family: Family
    room: Room
    design: Design


class Run:
    """One table's calls of the program."""

    def __init__(self, options: Options, problem: Problem, member: Member | None = None) -> None:
        self.options, self.problem, self.place = options, problem, problem.place
        self.design = design_of(problem) if member is None else member.design
        self.seed = problem.seed_of("order" if member is None else f"member {member.number}")
        if self.place.small and quick_compiling():
            self.place = self.place._replace(quick=True)
        self.shifted: np.ndarray | None = None
        table, parts = problem.table, options.custom_parts(problem.table)
        static, traced = (None, list[Any]()) if parts is None else split_static(parts)
        self.custom = traced, member and member.family.as_arrays()
        sampler = sampler_name(*table.values.shape, fitted=member is not None)
        self.work = np.float32(_CALL_WORK / (1 if member is None else _ADDITIVE_COST))
        length = options.length("relocation" if sampler == "Searched" else "exact")
        self.recipe = Recipe(
            noise=options.noise_name if parts is None or parts[0] is None else None,
            sampler=sampler,
            chains=length.chains,
            warmup=length.warmup,
            sweeps=length.sweeps,
            lengthen=length.budget > 0,
            robust=bool(options.robust),
            augmented=self.design.missing is not None,
            candidates=int(options.candidates),
            slots=_slots(len(table.used), 0),
            custom=static,
            room=None if member is None else member.room,
        )

    @property
    def is_one_call(self) -> bool:
        """Whether nothing needs the host between the stages."""
        table = self.problem.table
        most = _QUICK_CELLS_WITH_GAPS if self.recipe.augmented else _QUICK_CELLS
        saves = self.options.checkpoint is not None and self.recipe.sampler != "Exact"
        small = len(table.used) <= _NARROW and table.values.size <= most
        return small and not saves and not (self.options.robust and could_shift(table))

    async def whole(self) -> Summary:
        """Make one call. In a `vmap`, the tables that need more passes then get their own batch."""
        retry = np.bool_(not await vectorised())
        summary = await self._call(program.whole, self.seed, self.design, retry)
        if int(summary.status) & Status.RETRY:
            summary = await self._call(program.whole, self.seed, self.design, np.True_)
        return summary

    async def by_stages(self) -> Summary | None:
        """Make a call for each stage, or return None as soon as one needs more precision."""
        # A name for the earlier state would keep its copies of the table alive.
        state = await self.advance(await self._checked(), lambda state: False)
        if int(state.status) & Status.IMPRECISE:
            return None
        return await self._call(program.finish, self.design, state)

    async def _checked(self) -> State:
        """Run until the residuals have been checked, those of an experiment's arms too."""
        state = await self.advance(await self.init(), lambda state: state.checks == Checks.DONE)
        if self.options.robust and state.findings is not None and could_shift(self.problem.table):
            return await self._levelled(state)
        return state

    async def init(self) -> State:
        return await self._call(program.init, self.seed, self.design)

    async def advance(self, state: State, reached: Callable[[Any], Any]) -> State:
        """Run stages until `reached(state)`, the end, or a loss of precision."""
        while not (state.stage == Stage.DONE or state.status & Status.IMPRECISE or reached(state)):
            stage = Stage(int(state.stage))
            if stage in (Stage.START, Stage.AUGMENT):  # The old moments hold a copy of the table.
                state = state._replace(moments=None)  # type: ignore[arg-type]
            state = await (self._repeat if stage in _LONG_STAGES else self._step)(stage, state)
        return state

    async def _step(self, stage: Stage, state: State) -> State:
        # Only the stages that fit and draw depend on the slots, so only those compile anew.
        slots = _slots(len(state.rank), state.slots if stage in (Stage.FIT, Stage.DRAW) else 0)
        static = self.recipe._replace(slots=slots), stage

        def arguments(state: State) -> tuple:
            return self.custom, self.seed, self.design, state.seen_by(stage), self.work

        if stage != Stage.SAMPLE:
            updates = await self.place.call(program.step, *arguments(state), static=static)
            return state._replace(**updates)
        # One call for each chain, so that they can have a core each.
        sampler = state.sampler
        chains = (take(sampler.chains, [chain]) for chain in range(self.recipe.chains))
        calls = [arguments(state._replace(sampler=sampler._replace(chains=c))) for c in chains]
        ends = await self.place.map(program.step, calls, static)
        apart = [end["sampler"].chains for end in ends]
        chains = jax.tree.map(lambda *parts: np.concatenate(parts), *apart)
        return state._replace(stage=ends[0]["stage"], sampler=sampler._replace(chains=chains))

    async def _repeat(self, stage: Stage, state: State) -> State:
        """Run a long stage to its end, from its checkpoint if it has one."""
        method = self.recipe._replace(custom=self.options.custom_parts(self.problem.table))
        inputs = method, self.custom[1], self.seed, self.design, state.seen_by(stage)
        saved = Checkpoint(self.options.checkpoint, *inputs)
        if saved.exists():
            state = state._replace(**saved.load({"stage": state.stage, "sampler": state.sampler}))
        with progress_bar(self.options.label(_LONG_STAGES[stage]), None) as advance:
            while state.stage == stage:
                state = await self._step(stage, state)
                if saved.due(bool(state.stage != stage)):
                    saved.save({"stage": state.stage, "sampler": state.sampler})
                advance(1)
        return state

    async def _levelled(self, state: State) -> State:
        """Start again on centred arms, if their levels differ once the faulty rows are gone."""
        table, kept = _filled(self.problem.table, state), np.flatnonzero(state.used)
        table = table.select(kept) if len(kept) < len(table.rows) else table
        errors = await self._call(program.residuals, self.design, state)
        self.shifted = shifted(table, errors[:, kept], np.asarray(state.tally.graph))
        if not self.shifted.any():
            return state
        checks = Checks.DUE if len(kept) == len(self.problem.table.rows) else Checks.ROWS_SETTLED
        self.problem = dataclasses.replace(self.problem, table=levelled(table))
        self.design = design_of(self.problem)
        return (await self.init())._replace(checks=np.asarray(checks, np.int32))  # type: ignore[arg-type]

    def _call(self, function: Any, *arguments: Any) -> Any:
        return self.place.call(function, self.custom, *arguments, static=(self.recipe,))


def _filled(table: Table, state: State) -> Table:
    if table.missing is None or state.completion is None:
        return table
    drawn = np.asarray(state.completion.values)[: len(table.rows)]
    return table.with_values(np.where(table.missing, drawn, table.values))


def _slots(variables: int, wanted: Any) -> int:
    """Round the most sources that any target wants up, so that tables share compiled code."""
    if variables <= _NARROW:
        return variables - 1
    return min(1 << (max(int(wanted), _LEAST_SLOTS) - 1).bit_length(), variables - 1)
