"""Drawing orderings: exactly for a few variables, and otherwise by a search and then chains."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from causax.kernels import Moments, Rules
from causax.kernels.order.edges import Tally
from causax.kernels.order.exact import draw_exactly, every_parent_set
from causax.kernels.order.moments import Sites, Ties
from causax.kernels.order.relocation import OrderInfo, PackedSets, Relocation
from causax.kernels.order.score import Orderings, ParentSets
from causax.kernels.order.search import ParentSearch, ParentSearchState
from causax.kernels.order.shapes import Shapes
from causax.kernels.order.stepwise import MAX_PARENTS
from causax.kernels.xla import put
from causax.methods.chains import Quantities, Run, diagnose
from causax.methods.constraints import obedient, parentless
from causax.methods.dag.first_ordering import first_rank
from causax.methods.options import Length, Options
from causax.methods.problem import Problem
from causax.results.diagnostics import R_HAT_LIMIT, Diagnostics
from causax.sampling import Schedule, r_hat, take
from causax.sampling.checkpoint import Checkpoint
from causax.sampling.driver import as_key
from causax.sampling.progress import progress_bar
from causax.tables import Table

# Past these, scoring every parent set costs more than a search. The work is sets times rows.
_ALWAYS_EXACT, _EVER_EXACT, _EXACT_WORK = 8, 12, 2e8
_PATIENCE = 8
_MAX_ROUNDS = 400
# The search comes back to the host after about this much work, to answer Ctrl-C and to save.
_CALL_WORK = 2e9
_MAX_THINNING = 8
_MONITORED_ABOVE = 0.1


class Drawn(NamedTuple):
    """Orderings, the lists that they point into, and how they were reached."""

    sets: ParentSets
    orderings: Orderings
    tally: Tally
    diagnostics: Diagnostics


async def ordering_sampler(
    options: Options, problem: Problem, rank: Int[np.ndarray, " variable"] | None = None
) -> "Exact | Searched":
    """Return what suits the table's shape. Its `draw(misfit)` may be called again."""
    table, shapes, data = problem.table, Shapes.named(options.noise_name), _for_moments(problem)
    rows, size = table.values.shape
    cheap = size <= _EVER_EXACT and size * 2 ** (size - 1) * rows <= _EXACT_WORK
    if cheap or size <= _ALWAYS_EXACT:
        moments, sets = await problem.place.call(_score_all, shapes, problem.rules, *data)
        return Exact(problem, options.length("exact"), moments._replace(values=data[0]), sets)
    if rank is None:
        rank = np.argsort(obedient(np.argsort(first_rank(table)), table, problem.knowledge))
    start = ParentSearch(shapes), problem.seed_of("search"), rank.astype(np.int32)
    moments, state = await problem.place.call(_start, *start, *data)
    length = options.length("relocation")
    return Searched(options, problem, length, moments._replace(values=data[0]), state)


def _for_moments(problem: Problem) -> tuple[Any, ...]:
    """Return the arguments of `Moments.of_rows`."""
    (hidden, regime), table = _by_regime(problem.table), problem.table
    values, mask = problem.padded(hidden, "C", problem.fine)
    ties, sites = None, None
    if table.ties is not None:
        ties = Ties._make(table.ties._replace(step=table.ties.step / table.scale))
    if table.groups is not None:
        label = np.zeros(len(values), np.int32)
        label[: len(table.groups)] = table.groups
        # Spare sites, so that tables with about as many share compiled code.
        count = 1 << int(label.max()).bit_length()
        rows = np.array([np.bincount(label, own, count) for own in mask])
        sites = Sites(label, rows.T)  # type: ignore[arg-type]
    return values, mask, regime, ties, sites


def _by_regime(
    table: Table,
) -> tuple[Bool[np.ndarray, "row mask"] | None, Int[np.ndarray, " target"] | None]:
    """Give the targets that were set in the same rows one mask. The first mask has every row."""
    if table.forced is None:
        return None, None
    hidden = np.vstack([np.zeros(len(table.rows), bool), (table.forced & ~parentless(table)).T])
    _, first, group = np.unique(np.packbits(hidden, axis=1), True, True, axis=0)
    return hidden[first].T, group.ravel()[1:].astype(np.int32)


class Exact(NamedTuple):
    """Independent draws from the sum over every parent set and ordering."""

    problem: Problem
    length: Length
    moments: Moments
    sets: ParentSets

    async def draw(self, misfit: float) -> Drawn:
        chains, sweeps = self.length.chains, self.length.sweeps
        place, rules = self.problem.place, self.problem.rules
        parts = self.problem.seed_of("orderings"), self.sets, self.moments.counts, misfit, rules
        orderings, tally = await place.call(_draw_exactly, *parts, static=(chains * sweeps,))
        return Drawn(self.sets, orderings, tally, Diagnostics.of_independent_draws(chains, sweeps))


@dataclasses.dataclass
class Searched:
    """Relocation chains over the parent sets that a search has found."""

    options: Options
    problem: Problem
    length: Length
    moments: Moments
    state: ParentSearchState
    rounds: int = 0

    async def draw(self, misfit: float) -> Drawn:
        search = ParentSearch(
            Shapes.named(self.options.noise_name), misfit, rules=self.problem.rules
        )
        faults = await self._search(search)
        packed = await self.problem.place.call(
            ParentSearch.packed, search, self.state, self.moments
        )
        drawn = await self._run_chains(search.relocation, self.state.sets, packed)
        return drawn._replace(diagnostics=dataclasses.replace(drawn.diagnostics, faults=faults))

    async def _search(self, search: ParentSearch) -> tuple[str, ...]:
        rows, size = self.problem.table.values.shape
        fixed = search, self.problem.seed_of("search"), self.moments, self.rounds
        history = np.zeros((2, _MAX_ROUNDS), self.moments.gram.dtype)
        at = _Rounds(self.state, history, np.int32(0), np.False_)
        saved = Checkpoint(self.options.checkpoint, fixed, at)
        at = saved.load(at) if saved.exists() else at
        step = int(np.clip(_CALL_WORK // (size**2 * (rows + size)), 1, _MAX_ROUNDS))
        with progress_bar(self.options.label("Search rounds"), None) as advance:
            while not at.settled and at.done < _MAX_ROUNDS:
                until = min(int(at.done) + step, _MAX_ROUNDS)
                at = await self.problem.place.call(_search, *fixed, until, at)
                if saved.due(bool(at.settled)):
                    saved.save(at)
                advance(step)
        self.state, self.rounds = at.state, self.rounds + int(at.done)
        faults = [f"The search was still improving after {_MAX_ROUNDS} rounds."] * (not at.settled)
        for full in np.flatnonzero(self.state.graph.sum(axis=0) >= MAX_PARENTS)[:1]:
            name = self.problem.names[full]
            faults.append(f"{name!r} reached the search's limit of {MAX_PARENTS} parents.")
        return tuple(faults)

    async def _run_chains(self, kernel: Relocation, sets: ParentSets, packed: PackedSets) -> Drawn:
        """Chains that disagree go on for twice as long, and keep as many draws."""
        length, thin, place = self.length, 1, self.problem.place
        running = {"observe": _seen, "tally": _moved, **self.options.running("Orderings")}
        begin: Any = {"starts": np.tile(self.state.rank, (length.chains, 1))}
        while True:
            seed = self.problem.seed_of(f"chains {self.rounds} {thin}")
            schedule = Schedule(length.warmup, length.sweeps * thin)
            samples = await place.sample(kernel, seed, packed, schedule, **begin | running)
            draws = take(samples.draws, np.s_[:, thin - 1 :: thin])
            orderings = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), draws)
            orderings, tally = await place.call(_tallied, sets, orderings, self.problem.rules)
            quantities = self._monitor(sets, draws, tally)
            run = Run(None, None, quantities, r_hat(quantities.draws), {}, schedule.sweeps)
            if not (length.budget and thin < _MAX_THINNING and (run.r_hat >= R_HAT_LIMIT).any()):
                break
            begin, thin = {"states": samples.state}, 2 * thin
        shares = quantities.draws[..., 2:].mean(axis=1)
        moved = {"relocation": float(samples.means.mean())}
        return Drawn(sets, orderings, tally, diagnose(run, shares, moved))

    def _monitor(self, sets: ParentSets, draws: Orderings, tally: Tally) -> Quantities:
        names = self.problem.names
        source, target = np.nonzero(np.minimum(tally.listed, 1 - tally.listed) > _MONITORED_ABOVE)
        edges = sets.sizes[draws.chosen, np.arange(len(names))].sum(axis=-1)
        # Whole nats, so that rounding cannot part chains whose orderings all score alike.
        totals = np.stack([np.round(draws.score - np.median(draws.score)), edges], axis=-1)
        held = sets.members[draws.chosen[..., target], target, source]
        labels = [f"edge[{names[i]} -> {names[j]}]" for i, j in zip(source, target, strict=True)]
        return Quantities(["score", "number of edges", *labels], np.dstack([totals, held]))


def _seen(kernel: Any, state: Any, info: OrderInfo, data: Any) -> Orderings:
    return info.drawn


def _moved(kernel: Any, state: Any, info: OrderInfo, data: Any) -> Array:
    return info.moved


def _score_all(shapes: Shapes, rules: Rules | None, *data: Any) -> tuple[Moments, ParentSets]:
    moments = Moments.of_rows(*data)
    return moments.without_values(), every_parent_set(shapes, moments).obeying(rules)


def _draw_exactly(
    count: int, seed: Array, sets: ParentSets, rows: Array, misfit: float, rules: Rules | None
) -> tuple[Orderings, Tally]:
    return _tallied(sets, draw_exactly(count, as_key(seed), sets, rows, misfit), rules)


def _tallied(sets: ParentSets, drawn: Orderings, rules: Rules | None) -> tuple[Orderings, Tally]:
    orderings = drawn.obeying(rules)
    return orderings, Tally.of(sets, orderings)


def _start(
    search: ParentSearch, seed: Array, rank: Array, *data: Any
) -> tuple[Moments, ParentSearchState]:
    moments = Moments.of_rows(*data)
    return moments.without_values(), search.init(as_key(seed), moments, rank)


class _Rounds(NamedTuple):
    """The search after `done` rounds, with the fit and the edges of each round's graph."""

    state: ParentSearchState
    history: Float[Any, "2 round"]
    done: Int[Any, ""]
    settled: Bool[Any, ""]


def _search(
    search: ParentSearch, seed: Array, moments: Moments, earlier: int, until: int, at: _Rounds
) -> _Rounds:
    """Go on until the last third of the rounds has found no better graph."""
    size, number = len(moments.gram), jnp.arange(at.history.shape[1])

    def one_round(at: _Rounds) -> _Rounds:
        done = at.done + 1
        state, info = search.step(
            jax.random.fold_in(as_key(seed), earlier + done), at.state, moments
        )
        history = put(at.history, at.done, jnp.stack([info.fit, info.edges]), axis=1)
        scores = jnp.where(number < done, history[0] - info.penalty * history[1], -jnp.inf)
        # In a dense graph, a round tries few of each variable's moves.
        recent = jnp.maximum(jnp.maximum(_PATIENCE, done // 3), 2 * info.edges // size)
        before = jnp.where(number < done - recent, scores, -jnp.inf).max()
        return _Rounds(state, history, done, scores.max() - before < 2 + size**0.5)

    return jax.lax.while_loop(lambda at: ~at.settled & (at.done < until), one_round, at)
