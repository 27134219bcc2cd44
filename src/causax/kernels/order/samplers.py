"""Drawing orderings: exactly for a few variables, and otherwise by a search and then chains."""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels.base import Scalar
from causax.kernels.batching import each_chain, when
from causax.kernels.convergence import R_HAT_LIMIT, Draws, plain_r_hat, ranked_r_hat, split
from causax.kernels.design import Design
from causax.kernels.nodes.moments import Moments
from causax.kernels.nodes.sets import IMPOSSIBLE, Orderings, ParentSets, Tally, every_subset, others
from causax.kernels.order.exact import SubsetSums
from causax.kernels.order.relocation import OrderState, PackedSets, Rank, Relocation
from causax.kernels.order.score import Score
from causax.kernels.order.search import ParentSearch, ParentSearchState
from causax.kernels.order.start import elders, first_ordering, obedient
from causax.kernels.order.state import Stage, State, Trace, Updates
from causax.kernels.xla import put

# The search stops once this many rounds, or more in a long search, have found nothing better.
_PATIENCE = 8
# Chains that disagree run again for twice as long, up to this many times their first length.
_MAX_THINNING = 8
# An edge that is rarer than this, or as nearly certain, says little about the chains.
_MONITORED_ABOVE = 0.1
# So many of the most doubtful edges are monitored for each variable, in up to so many draws.
_MONITORED_EACH, _RANKED_DRAWS = 4, 128
# A relocation sweep costs about as much as this many of a search's operations, for each pair.
_SWEEP_WORK = 500


class Exact(eqx.Module):
    """Independent draws from the sum over every parent set and ordering, laid out as chains."""

    chains: int = eqx.field(default=4, static=True)
    sweeps: int = eqx.field(default=100, static=True)
    stages: ClassVar = (Stage.TALLY,)

    def init(
        self, score: Score, design: Design, moments: Moments, rank: Rank, afresh: Bool[Array, ""]
    ) -> ParentSets:
        """Score every set. Their members are the same for every table, so they are not kept."""
        return score.model.score_all(moments).obeying(score.rules)._replace(members=None)  # type: ignore[arg-type]

    def sets(self, scored: ParentSets) -> ParentSets:
        return scored._replace(members=every_subset(scored.scores.shape[1]))

    def tally(self, key: PRNGKeyArray, score: Score, state: State) -> Updates:
        sets = self.sets(state.sampler)
        orderings = self.draw(key, score, sets, state.moments)
        return {"stage": Stage.FIT, "orderings": orderings, "tally": Tally.of(sets, orderings)}

    def draw(
        self, key: PRNGKeyArray, score: Score, sets: ParentSets, moments: Moments
    ) -> Orderings:
        """Draw from `every_subset`, at the density that a first such draw suggests."""
        count, size = self.chains * self.sweeps, sets.scores.shape[1]

        def draw(edges: Float[Array, ""], key: PRNGKeyArray) -> tuple[Array, Orderings]:
            scores = score.final(sets, moments, edges).scores
            drawn = SubsetSums.of(scores, score.precedes).draw(key, count)
            return jax.lax.population_count(drawn.chosen).sum(dtype=float) / count, drawn

        _, drawn = jax.lax.scan(draw, jnp.asarray(size * (size - 1) / 4), jax.random.split(key))
        return jax.tree.map(lambda passes: passes[-1], drawn).obeying(score.rules)


class Rounds(NamedTuple):
    """The search after `done` rounds, with the fit and the edges of each round's graph."""

    search: ParentSearchState
    history: Float[Array, "2 round"]
    done: Int[Array, ""]
    settled: Bool[Array, ""]


class Chains(NamedTuple):
    """Relocation chains. Every part has an axis of chains, so they can run apart.

    `sweep` is negative in the warm-up, and `moved` adds up the share of moves that were made.
    """

    number: Int[Array, "*chain"]
    sweep: Int[Array, "*chain"]
    thin: Int[Array, "*chain"]
    moved: Float[Array, "*chain"]
    order: OrderState
    drawn: Orderings


class SearchedState(NamedTuple):
    rounds: Rounds
    packed: PackedSets | None = None
    chains: Chains | None = None


class Searched(eqx.Module):
    """Relocation chains over the parent sets that a search has found.

    Parameters
    ----------
    chains, warmup, sweeps
        Each chain keeps one draw for each sweep after its warm-up.
    lengthen
        Whether chains that disagree run on, and are thinned to as many draws.
    rounds
        The most rounds that a search may take.
    """

    chains: int = eqx.field(default=4, static=True)
    warmup: int = eqx.field(default=10, static=True)
    sweeps: int = eqx.field(default=50, static=True)
    lengthen: bool = eqx.field(default=True, static=True)
    rounds: int = eqx.field(default=400, static=True)
    stages: ClassVar[tuple[Stage, ...]] = (Stage.SEARCH, Stage.SAMPLE, Stage.TALLY)

    def init(
        self, score: Score, design: Design, moments: Moments, rank: Rank, afresh: Bool[Array, ""]
    ) -> SearchedState:
        """Start with empty lists, from `rank` or else from a quick first ordering."""

        def first_rank() -> Rank:
            ordering = first_ordering(design)
            if score.rules is not None:
                ordering = obedient(ordering, score.rules.ordered, elders(score.rules))
            return jnp.argsort(ordering).astype(jnp.int32)

        search = _search_for(score)
        start = search.init(None, moments, when(afresh, first_rank, rank))  # type: ignore[arg-type]
        rounds = Rounds(start, jnp.zeros((2, self.rounds)), jnp.int32(0), jnp.array(False))
        shapes = jax.eval_shape(lambda: self._before_chains(search, rounds, moments))
        return jax.tree.map(jnp.zeros_like, shapes)._replace(rounds=rounds)

    def sets(self, sampler: SearchedState) -> ParentSets:
        return sampler.rounds.search.sets

    def search(self, key: PRNGKeyArray, score: Score, state: State, work: Scalar) -> Updates:
        """Go on until the last third of the rounds has found no better graph."""
        search, rounds, (rows, size) = (
            _search_for(score),
            state.sampler.rounds,
            state.moments.values.shape,
        )
        number = jnp.arange(self.rounds)
        until = jnp.minimum(
            rounds.done + jnp.maximum(work / (size**2 * (rows + size) * 1.0), 1), self.rounds
        )

        def one_round(rounds: Rounds) -> Rounds:
            done = rounds.done + 1
            found, info = search.step(jax.random.fold_in(key, done), rounds.search, state.moments)
            history = put(rounds.history, rounds.done, jnp.stack([info.fit, info.edges]), axis=1)
            scores = jnp.where(number < done, history[0] - info.penalty * history[1], -jnp.inf)
            # In a dense graph, a round tries few of each variable's moves.
            recent = jnp.maximum(jnp.maximum(_PATIENCE, done // 3), 2 * info.edges // size)
            before = jnp.where(number < done - recent, scores, -jnp.inf).max()
            # Draws from one posterior differ in score by about this much.
            return Rounds(found, history, done, ~(scores.max() - before >= 2 + size**0.5))

        def going(rounds: Rounds) -> Bool[Array, ""]:
            return (state.stage == Stage.SEARCH) & ~rounds.settled & (rounds.done < until)

        rounds = jax.lax.while_loop(going, one_round, rounds)
        ended = rounds.settled | (rounds.done >= self.rounds)
        sampler = self._before_chains(search, rounds, state.moments)
        return {"stage": jnp.where(ended, self.stages[1], Stage.SEARCH), "sampler": sampler}

    def _before_chains(
        self, search: ParentSearch, rounds: Rounds, moments: Moments
    ) -> SearchedState:
        packed, rank = search.packed(rounds.search, moments), rounds.search.rank
        places = jnp.zeros((self.sweeps, len(rank)), jnp.int32)
        drawn = Orderings(places, places, jnp.zeros(self.sweeps))
        shared = jnp.int32(-self.warmup), jnp.int32(1), jnp.zeros(()), OrderState.of(rank, packed)
        chains = jax.vmap(lambda number: Chains(number, *shared, drawn))(jnp.arange(self.chains))
        return SearchedState(rounds, packed, chains)

    def sample(self, key: PRNGKeyArray, score: Score, state: State, work: Scalar) -> Updates:
        """Sweep on. Each sweep overwrites its draw, which so holds the last of its `thin`."""
        kernel, (_, packed, chains) = Relocation(required=score.rules is not None), state.sampler
        end = self.sweeps * chains.thin[0]
        allowed = jnp.maximum(work / (_SWEEP_WORK * len(packed.words) ** 2 * 1.0), 1)
        until = jnp.where(
            state.stage == Stage.SAMPLE, jnp.minimum(chains.sweep[0] + allowed, end), -jnp.inf
        )

        def run(chain: Chains) -> Chains:
            chain_key = jax.random.fold_in(key, chain.number * 2 * _MAX_THINNING + chain.thin)

            def sweep(chain: Chains) -> Chains:
                sweep_key = jax.random.fold_in(chain_key, chain.sweep + self.warmup)
                order, (moved, drawn) = kernel.step(sweep_key, chain.order, packed)
                slot = jnp.maximum(chain.sweep, 0) // chain.thin
                drawn = jax.tree.map(lambda old, new: put(old, slot, new), chain.drawn, drawn)
                moved = chain.moved + (chain.sweep >= 0) * moved
                return chain._replace(sweep=chain.sweep + 1, moved=moved, order=order, drawn=drawn)

            return jax.lax.while_loop(lambda chain: chain.sweep < until, sweep, chain)

        chains = each_chain(run, chains)
        stage = jnp.where(chains.sweep[0] >= end, Stage.TALLY, Stage.SAMPLE)
        return {"stage": stage, "sampler": state.sampler._replace(chains=chains)}

    def tally(self, key: PRNGKeyArray, score: Score, state: State) -> Updates:
        """Judge the chains. Those that disagree go on for twice as long."""
        (rounds, _, chains), sets = state.sampler, self.sets(state.sampler)
        orderings = jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:]), chains.drawn)
        orderings = orderings.obeying(score.rules)
        tally = Tally.of(sets, orderings)
        trace = _trace(rounds, chains, tally)
        longer = self.lengthen & (trace.r_hat >= R_HAT_LIMIT) & (chains.thin[0] < _MAX_THINNING)
        start = jnp.full_like(chains.sweep, -self.warmup)
        chains = chains._replace(sweep=start, thin=2 * chains.thin, moved=0 * chains.moved)
        # A later pass searches on from these lists, and counts its rounds anew.
        rounds = rounds._replace(done=rounds.done * longer, settled=rounds.settled & longer)
        return {
            "stage": jnp.where(longer, Stage.SAMPLE, Stage.FIT),
            "sampler": state.sampler._replace(rounds=rounds, chains=chains),
            "orderings": orderings,
            "tally": tally,
            "trace": trace,
        }


class Listed(Searched):
    """Independent draws from the sum over every ordering, with the parent sets that a search found.

    It suits up to about 12 variables, when scoring every set would be too slow.
    """

    stages: ClassVar = (Stage.SEARCH, Stage.TALLY)

    def _before_chains(
        self, search: ParentSearch, rounds: Rounds, moments: Moments
    ) -> SearchedState:
        return SearchedState(rounds)

    def tally(self, key: PRNGKeyArray, score: Score, state: State) -> Updates:
        """Put each listed set at its place among all subsets, where the others are impossible."""
        sets, rounds = self.sets(state.sampler), state.sampler.rounds
        length, size = sets.scores.shape
        target, bits = jnp.arange(size)[None], jnp.arange(size - 1)[None, :, None]
        number = (sets.members[:, target, others(size)].astype(jnp.int32) << bits).sum(axis=1)
        places = jnp.where(sets.scores > IMPOSSIBLE, jnp.arange(length)[:, None], -1)
        places = jnp.full((2 ** (size - 1), size), -1).at[number, target].max(places)
        scores = jnp.where(places < 0, IMPOSSIBLE, sets.scores[places, target])
        every = ParentSets(every_subset(size), scores, sets.variance[places, target])
        drawn = Exact(self.chains, self.sweeps).draw(key, score, every, state.moments)
        orderings = drawn._replace(chosen=places[drawn.chosen, target].astype(jnp.int32))
        # A later pass searches on from these lists, and counts its rounds anew.
        rounds = rounds._replace(done=0 * rounds.done, settled=jnp.array(False))
        found = {"orderings": orderings, "tally": Tally.of(sets, orderings)}
        return found | {"stage": Stage.FIT, "sampler": SearchedState(rounds)}


def _search_for(score: Score) -> ParentSearch:
    return ParentSearch(score.model, score.prior, score.temper, score.rules)


def _trace(rounds: Rounds, chains: Chains, tally: Tally) -> Trace:
    sets, drawn, size = rounds.search.sets, chains.drawn, len(tally.listed)
    doubt = jnp.minimum(tally.listed, 1 - tally.listed).astype(jnp.float32)
    doubt, edge = jax.lax.top_k(doubt.ravel(), min(_MONITORED_EACH, size) * size)
    (source, target), monitored = jnp.divmod(edge, size), doubt > _MONITORED_ABOVE
    held = sets.members[drawn.chosen[..., target], target[None, None], source[None, None]]
    edges = sets.sizes[drawn.chosen, jnp.arange(size)[None, None]].sum(axis=-1)
    # Whole nats, so that rounding cannot part chains whose orderings all score alike.
    totals = jnp.stack([jnp.round(drawn.score - jnp.median(drawn.score)), edges], axis=-1)
    some = totals[:, :: -(-totals.shape[1] // _RANKED_DRAWS)]
    r_hats = ranked_r_hat(some, _normal_scores), jnp.where(monitored, plain_r_hat(split(held)), 1)
    sweeps = held.shape[1] * chains.thin[0]
    return Trace(
        settled=rounds.settled,
        parents=rounds.search.graph.sum(axis=0),
        totals=totals,
        source=source,
        target=target,
        held=held,
        monitored=monitored.sum(),
        r_hat=jnp.nanmax(jnp.concatenate([*r_hats, jnp.ones(1)])),
        sweeps=sweeps,
        moved=chains.moved.mean() / sweeps,
    )


def _normal_scores(draws: Draws) -> Draws:
    """Replace draws by the normal quantiles of their mean ranks. So few need no sort."""
    flat = draws.reshape(-1, draws.shape[-1]).T
    centred = jnp.sign(flat[..., None] - flat[:, None]).sum(axis=2) / (flat.shape[1] + 1 / 4)
    return 2**0.5 * jax.lax.erf_inv(centred).T.reshape(draws.shape)
