"""The Gibbs sampler on orderings that takes each variable out and redraws its place.

An ordering's log probability is the sum, over variables, of the log sum of exp(score) over the
parent sets that it allows. Each move weighs all d places at once, so it crosses barriers that
swaps of neighbours cannot.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Scalar
from causax.kernels.linalg import arg_max, log_sum, stored, turns
from causax.kernels.order.score import IMPOSSIBLE, Orderings, ParentSets

Rank = Int[Array, " variable"]


class OrderState(NamedTuple):
    """Each variable's place, and how many members of each parent set come after its target."""

    rank: Rank
    late: Int[Array, "set target"]

    @classmethod
    def of(cls, rank: Rank, sets: ParentSets) -> "OrderState":
        """Return the state at an ordering."""
        rank = jnp.asarray(rank, jnp.int32)

        def count(late: Array, source: tuple[Array, Array]) -> tuple[Array, None]:
            return late + (source[0] & (source[1] > rank)[None]), None

        start = jnp.zeros(sets.scores.shape, jnp.int32)
        return cls(rank, jax.lax.scan(count, start, (sets.members, rank))[0])

    def log_scores(self, sets: ParentSets) -> Float[Array, " target"]:
        """Return each variable's term of the ordering's log probability."""
        return log_sum(jnp.where(self.late == 0, sets.scores, IMPOSSIBLE))

    def draw(self, key: PRNGKeyArray, sets: ParentSets) -> Orderings:
        """Draw a parent set for each variable. The ordering's score is up to a constant."""
        terms = self.log_scores(sets)
        odds = (jnp.where(self.late == 0, sets.scores, IMPOSSIBLE) - terms[None]).T
        chosen = _choose(odds, -jnp.log(draws.uniform(key, odds.shape)))
        return Orderings(self.rank, chosen, terms.sum())


class OrderInfo(NamedTuple):
    """The share of the variables that moved."""

    moved: Float[Array, ""]


class Relocation(eqx.Module):
    """One move for each variable. Its data is a `ParentSets`.

    Parameters
    ----------
    temperature
        Divides each move's log odds. Only at 1 does the kernel keep the posterior.
    """

    temperature: Scalar = 1.0

    def init(self, key: PRNGKeyArray, data: ParentSets, rank: Rank | None = None) -> OrderState:
        """Start from the given ordering, or a random one."""
        if rank is None:
            rank = jnp.argsort(jnp.argsort(draws.uniform(key, data.scores.shape[1:])))
        return OrderState.of(rank, data)

    def step(
        self, key: PRNGKeyArray, state: OrderState, data: ParentSets
    ) -> tuple[OrderState, OrderInfo]:
        size = len(state.rank)
        places = jnp.arange(size, dtype=jnp.int32)
        members, scores = jnp.asarray(data.members), jnp.asarray(data.scores)

        def move(carry: tuple[OrderState, Array], turn: tuple) -> tuple[tuple, Array]:
            ((rank, late), current), (mover, needs, waits) = carry, turn
            holds, old = members[mover], rank[mover]
            # Each other variable has one score with the mover before it, and one without.
            after = rank > old
            crossed = stored(late + jnp.where(holds, 2 * after[None].astype(late.dtype) - 1, 0))
            other = stored(log_sum(stored(jnp.where(crossed == 0, scores, IMPOSSIBLE))))
            rest = rank - after  # The places with the mover taken out.
            is_mover = rank == old
            benefit = jnp.where(is_mover, 0, jnp.where(after, current - other, other - current))
            by_place = jnp.zeros(size).at[jnp.where(is_mover, size - 1, rest)]
            benefit = by_place.set(benefit, unique_indices=True, mode="promise_in_bounds")
            # Each of the mover's own sets is allowed from some place on.
            first = jnp.where(needs, rest[None] + 1, 0).max(axis=1)
            own = jnp.where(first[:, None] <= places[None], scores[:, mover][:, None], IMPOSSIBLE)
            own = stored(log_sum(stored(own)))
            odds = stored(own + jax.lax.cumsum(benefit, reverse=True))
            new = _choose((odds - odds.max()) / self.temperature, waits)

            passed = (rest >= new) != after
            rank = stored(jnp.where(is_mover, new, rest + (rest >= new)))
            late = jnp.where(passed[None], crossed, late)
            late = late.at[:, mover].set((needs & (rank > new)[None]).sum(axis=1, dtype=late.dtype))
            current = jnp.where(is_mover, own[new], jnp.where(passed, other, current))
            return (OrderState(rank, late), current), new != old

        each = turns(size), members.T, -jnp.log(draws.uniform(key, (size, size)))
        (state, _), moved = jax.lax.scan(move, (state, state.log_scores(data)), each)
        return state, OrderInfo(moved.mean(dtype=float))


def _choose(log_odds: Float[Array, "... option"], waits: Float[Array, "... option"]) -> Array:
    """Draw by a race between exponential `waits`. The largest log odds must be near 0."""
    return arg_max(jnp.exp(log_odds) / waits)
