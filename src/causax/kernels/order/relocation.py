"""The Gibbs sampler on orderings that takes each variable out and redraws its place.

An ordering's log probability is the sum, over variables, of the log sum of exp(score) over the
parent sets that it allows. Each move weighs all d places at once, so it crosses barriers that
swaps of neighbours cannot.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from causax.kernels import draws
from causax.kernels.base import Scalar
from causax.kernels.nodes.sets import IMPOSSIBLE, Orderings, ParentSets
from causax.kernels.xla import LANES, arg_max, barrier, log_sum, look_up, put, turns

Rank = Int[Array, " variable"]

# The sets in one packed word: as many as a CPU's vector holds.
_WORD = LANES


class PackedSets(NamedTuple):
    """Parent sets with their final scores, with one bit for each set that holds a source."""

    words: UInt32[Array, "source word target"]
    scores: Float[Array, "set target"]

    @classmethod
    def of(
        cls, sets: ParentSets, precedes: Bool[Array, "source target"] | None = None
    ) -> "PackedSets":
        """Pack the sets, and fill the last word with impossible ones.

        What `precedes` a target joins each of its sets here, and so binds the ordering as a
        required parent would.
        """
        if precedes is not None:
            sets = sets._replace(members=sets.members | precedes.T[None])
        spare, size = -len(sets.scores) % _WORD, sets.scores.shape[1]
        members = jnp.pad(sets.members, ((0, spare), (0, 0), (0, 0))).reshape(-1, _WORD, size, size)
        words = sum(members[:, bit].astype(jnp.uint32) << bit for bit in range(_WORD))
        scores = jnp.pad(sets.scores, ((0, spare), (0, 0)), constant_values=IMPOSSIBLE)
        return cls(jnp.moveaxis(barrier(words), -1, 0), scores)


class OrderState(NamedTuple):
    """Each variable's place, and how many members of each parent set come after its target."""

    rank: Rank
    late: Int[Array, "set target"]

    @classmethod
    def of(cls, rank: Rank, sets: PackedSets) -> "OrderState":
        """Return the state at an ordering."""
        rank = jnp.asarray(rank, jnp.int32)

        def count(late: Array, source: tuple[Array, Array]) -> tuple[Array, None]:
            return late + _unpack(jnp.where((source[1] > rank)[None], source[0], 0)), None

        start = jnp.zeros(sets.scores.shape, jnp.int32)
        return cls(rank, jax.lax.scan(count, start, (sets.words, rank))[0])

    def log_scores(self, sets: PackedSets) -> Float[Array, " target"]:
        """Return each variable's term of the ordering's log probability."""
        return log_sum(jnp.where(self.late == 0, sets.scores, IMPOSSIBLE))

    def draw(self, key: PRNGKeyArray, sets: PackedSets) -> Orderings:
        """Draw a parent set for each variable. The ordering's score is up to a constant."""
        terms = self.log_scores(sets)
        odds = (jnp.where(self.late == 0, sets.scores, IMPOSSIBLE) - terms[None]).T
        chosen = _choose(odds, -jnp.log(draws.uniform(key, odds.shape)))
        return Orderings(self.rank, chosen, terms.sum())


class OrderInfo(NamedTuple):
    """The share of the variables that moved, and the new ordering with a draw of parent sets."""

    moved: Float[Array, ""]
    drawn: Orderings


class Relocation(eqx.Module):
    """One move for each variable. Its data is a `PackedSets`.

    Parameters
    ----------
    temperature
        Divides each move's log odds. Only at 1 does the kernel keep the posterior.
    required
        Whether some variables have a parent in every set. The start must then allow those parents.
    """

    temperature: Scalar = 1.0
    required: bool = eqx.field(default=False, static=True)

    def init(self, key: PRNGKeyArray, data: PackedSets, rank: Rank | None = None) -> OrderState:
        """Start from the given place of each variable, or a random one."""
        return OrderState.of(random_rank(key, len(data.words)) if rank is None else rank, data)

    def step(
        self, key: PRNGKeyArray, state: OrderState, data: PackedSets
    ) -> tuple[OrderState, OrderInfo]:
        move_key, parent_key = jax.random.split(key)
        # A move takes up to twice as long unless the variables fill whole vectors.
        real, size = len(state.rank), len(state.rank) + -len(state.rank) % LANES
        places = jnp.arange(size, dtype=jnp.int32)

        def padded(array: Array) -> Array:
            """Add variables that have no parents or children, and stay last."""
            return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, size - real)])

        words, scores = padded(data.words), padded(data.scores)

        def move(carry: tuple[OrderState, Array], turn: tuple) -> tuple[tuple, Array]:
            (rank, late), current = carry
            mover, holds, needs, mover_scores, waits = barrier(turn)
            old = rank[mover]
            is_mover, after = rank == old, rank > old
            rest = barrier(rank - after)  # The places with the mover taken out.

            # Each other variable has one score with the mover before it, and one without.
            crossed = barrier(
                late + _unpack(holds) * barrier(2 * after.astype(late.dtype) - 1)[None]
            )
            other = barrier(log_sum(jnp.where(crossed == 0, scores, IMPOSSIBLE)))
            benefit = jnp.where(is_mover, 0, jnp.where(after, current - other, other - current))
            last: Array | int = real - 1
            if self.required:  # In the sums below, an impossible score would swamp the others.
                bound = ~is_mover & (other < IMPOSSIBLE / 2)
                benefit, last = jnp.where(bound, 0, benefit), jnp.where(bound, rest, last).min()
            by_place = jnp.zeros(size).at[jnp.where(is_mover, size - 1, rest)]
            benefit = by_place.set(benefit, unique_indices=True, mode="promise_in_bounds")

            # Each of the mover's own sets is allowed from some place on.
            needs = barrier(_unpack(needs) * (rest + 1)[None])
            first = barrier(needs.max(axis=1))
            fits = jnp.where(first[:, None] <= places[None], mover_scores[:, None], IMPOSSIBLE)
            fits = barrier(log_sum(fits))
            odds = fits + jax.lax.cumsum(benefit, reverse=True)
            odds = barrier(jnp.where(places <= last, odds, IMPOSSIBLE))
            new = _choose((odds - odds.max()) / self.temperature, waits)

            passed = barrier((rest >= new) != after)
            mover_late = barrier((needs > new).sum(axis=1, dtype=late.dtype))
            late = put(barrier(jnp.where(passed[None], crossed, late)), mover, mover_late, axis=1)
            rank = jnp.where(is_mover, new, rest + (rest >= new))
            current = jnp.where(is_mover, look_up(fits, new), jnp.where(passed, other, current))
            return (OrderState(rank, late), current), new != old

        waits = -jnp.log(draws.uniform(move_key, (real, size)))
        each = turns(real), words, padded(data.words.T), data.scores.T, waits
        start = OrderState(jnp.append(state.rank, places[real:]), padded(state.late))
        terms = start.log_scores(PackedSets(words, scores))
        (end, _), moved = jax.lax.scan(move, (start, terms), each)
        state = OrderState(end.rank[:real], end.late[:, :real])
        return state, OrderInfo(moved.mean(dtype=float), state.draw(parent_key, data))


def random_rank(key: PRNGKeyArray, size: int) -> Rank:
    """Draw an ordering uniformly."""
    return jnp.argsort(draws.uniform(key, (size,))).astype(jnp.int32)


def _unpack(words: UInt32[Array, "word variable"]) -> Int[Array, "set variable"]:
    bits = words[:, None] >> turns(_WORD)[None, :, None] & 1
    return bits.astype(jnp.int32).reshape(-1, words.shape[1])


def _choose(log_odds: Float[Array, "... option"], waits: Float[Array, "... option"]) -> Array:
    """Draw by a race between exponential `waits`. The largest log odds must be near 0."""
    return arg_max(jnp.exp(log_odds) / waits)
