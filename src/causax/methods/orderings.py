"""Drawing orderings: exactly for a few variables, and otherwise by a search and then chains."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from causax.kernels import Data
from causax.kernels.order.edges import Tally
from causax.kernels.order.exact import draw_exactly, every_parent_set
from causax.kernels.order.relocation import OrderInfo, PackedSets, Relocation
from causax.kernels.order.score import Moments, Orderings, ParentSets
from causax.kernels.order.search import ParentSearch, ParentSearchState
from causax.kernels.order.shapes import Shapes
from causax.kernels.order.stepwise import MAX_PARENTS
from causax.methods.chains import Quantities, Run, diagnose
from causax.methods.first_ordering import first_rank
from causax.methods.plan import Plan
from causax.methods.problem import Problem, as_key, batch_data
from causax.results.diagnostics import R_HAT_LIMIT, Diagnostics
from causax.sampling import Schedule, r_hat, sample, take
from causax.sampling.compiling import compiled
from causax.sampling.progress import progress_bar

# Past these, scoring every parent set costs more than a search. The work is sets times rows.
_ALWAYS_EXACT, _EVER_EXACT, _EXACT_WORK = 8, 12, 2e8
_PATIENCE = 8
_MAX_ROUNDS = 400
_MAX_THINNING = 8
_MONITORED_ABOVE = 0.1


class Drawn(NamedTuple):
    """Orderings, the lists that they point into, and how they were reached."""

    sets: ParentSets
    orderings: Orderings
    tally: Tally
    diagnostics: Diagnostics


def ordering_sampler(plan: Plan, problem: Problem) -> "Exact | Searched":
    """Return what suits the table's shape. Its `draw(misfit)` may be called again."""
    rows, size = problem.table.values.shape
    cheap = size <= _EVER_EXACT and size * 2 ** (size - 1) * rows <= _EXACT_WORK
    return (Exact if cheap or size <= _ALWAYS_EXACT else Searched)(plan, problem)


class Exact:
    """Independent draws from the sum over every parent set and ordering."""

    def __init__(self, plan: Plan, problem: Problem) -> None:
        self.length, self.seed = plan.length("exact"), problem.words("orderings")
        data = take(batch_data([problem.table]), 0)
        self.moments, self.sets = compiled(_score_all)(Shapes.named(plan.noise_name), data)

    def draw(self, misfit: float) -> Drawn:
        chains, sweeps = self.length.chains, self.length.sweeps
        draw = compiled(_draw_exactly, chains * sweeps)
        orderings, tally = draw(self.seed, self.sets, self.moments.rows, misfit)
        return Drawn(self.sets, orderings, tally, Diagnostics.of_independent_draws(chains, sweeps))


class Searched:
    """Relocation chains over the parent sets that a search has found."""

    def __init__(self, plan: Plan, problem: Problem) -> None:
        self.plan, self.problem, self.length = plan, problem, plan.length("relocation")
        self.shapes, self.seed = Shapes.named(plan.noise_name), problem.words("search")
        data, self.rounds = take(batch_data([problem.table]), 0), 0
        start = ParentSearch(self.shapes), self.seed, data, first_rank(problem.table.values)
        self.moments, self.state = compiled(_start)(*start)

    def draw(self, misfit: float) -> Drawn:
        search = ParentSearch(self.shapes, misfit)
        faults = self._search(search)
        packed = compiled(ParentSearch.packed)(search, self.state, self.moments)
        drawn = self._run_chains(jax.device_get(self.state.sets), jax.device_get(packed))
        return drawn._replace(diagnostics=dataclasses.replace(drawn.diagnostics, faults=faults))

    def _search(self, search: ParentSearch) -> tuple[str, ...]:
        """Go on until the last third of the rounds has found no better graph."""
        history, faults = [], []
        size = len(self.problem.names)
        noise = 2 + size**0.5
        with progress_bar(self.plan.label("Search"), None) as advance:
            for done in range(1, _MAX_ROUNDS + 1):
                self.rounds += 1
                step = compiled(_step)(search, self.seed, self.rounds, self.state, self.moments)
                self.state, info = step
                history.append(np.array(jax.device_get(info), float))
                fit, price, edges = np.transpose(history)
                # In a dense graph, a round tries few of each variable's moves.
                recent = max(_PATIENCE, done // 3, int(2 * edges[-1] / size))
                scores = fit - price[-1] * edges
                if done > recent and scores[-recent:].max() < scores[:-recent].max() + noise:
                    break
                advance(1)
            else:
                faults.append(f"The search was still improving after {_MAX_ROUNDS} rounds.")
        for full in np.flatnonzero(np.asarray(self.state.graph).sum(axis=0) >= MAX_PARENTS)[:1]:
            name = self.problem.names[full]
            faults.append(f"{name!r} reached the search's limit of {MAX_PARENTS} parents.")
        return tuple(faults)

    def _run_chains(self, sets: ParentSets, packed: PackedSets) -> Drawn:
        """Chains that disagree go on for twice as long, and keep as many draws."""
        length, thin = self.length, 1
        begin = {"starts": np.tile(np.asarray(self.state.rank), (length.chains, 1))}
        while True:
            key = as_key(self.problem.words(f"chains {self.rounds} {thin}"))
            schedule = Schedule(length.warmup, length.sweeps * thin)
            label = self.plan.label("Orderings")
            samples = sample(
                Relocation(),
                key,
                packed,
                schedule,
                observe=_seen,
                tally=_moved,
                progress=label,
                **begin,
            )
            draws = take(samples.draws, np.s_[:, thin - 1 :: thin])
            orderings = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), draws)
            tally = jax.device_get(compiled(Tally.of)(sets, orderings))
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


def _score_all(shapes: Shapes, data: Data) -> tuple[Moments, ParentSets]:
    moments = Moments.of(data)
    return moments, every_parent_set(shapes, moments)


def _draw_exactly(
    count: int, seed: Array, sets: ParentSets, rows: Array, misfit: float
) -> tuple[Orderings, Tally]:
    orderings = draw_exactly(count, as_key(seed), sets, rows, misfit)
    return orderings, Tally.of(sets, orderings)


def _start(
    search: ParentSearch, seed: Array, data: Data, rank: Array
) -> tuple[Moments, ParentSearchState]:
    moments = Moments.of(data)
    return moments, search.init(as_key(seed), moments, rank)


def _step(
    search: ParentSearch, seed: Array, number: Int[Array, ""], state: Any, moments: Moments
) -> tuple[ParentSearchState, Any]:
    return search.step(jax.random.fold_in(as_key(seed), number), state, moments)
