"""The exact posterior over orderings, by dynamic programming on subsets, for a few variables.

Parent sets are numbered as in `subset_members`.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.nodes.sets import IMPOSSIBLE, Orderings, every_subset, others
from causax.kernels.xla import barrier, fold, log_sum, look_up


class SubsetSums(NamedTuple):
    """Log sums of exp(score): over the parent sets within each set, and over its orderings.

    `partial[k]` has summed over the highest k bits only, and holds them as its lowest.
    """

    partial: Float[Array, "stage set target"]
    within: Float[Array, "set target"]
    orderings: Float[Array, " subset"]

    @classmethod
    def of(
        cls,
        scores: Float[Array, "set target"],
        precedes: Bool[Array, "target target"] | None = None,
    ) -> "SubsetSums":
        """Take the scores of `every_parent_set`, with their penalties, and `Rules.precedes`."""
        size = scores.shape[1]

        def add_bit(sums: Float[Array, "set target"], _: None) -> tuple[Array, Array]:
            without, held = jnp.split(sums.ravel(), 2)
            either = barrier(log_sum(jnp.stack([without, held])))
            pair = without.reshape(-1, size), either.reshape(-1, size)
            return jnp.concatenate(pair, axis=1).reshape(-1, size), sums

        within, partial = jax.lax.scan(add_bit, scores, length=size - 1)
        if precedes is not None:  # A target can follow only a set that has all that precede it.
            lacking = (~every_subset(size) & precedes.T[None]).any(axis=2)
            within = jnp.where(lacking, IMPOSSIBLE, within)

        def add_layer(sums: Float[Array, " subset"], subsets: Array) -> tuple[Array, None]:
            layer = log_sum(barrier(_last_scores(within, sums, subsets)))
            return sums.at[subsets].set(layer, mode="promise_in_bounds"), None

        orderings, _ = jax.lax.scan(add_layer, jnp.zeros(2**size), jnp.asarray(_layers(size)))
        return cls(partial, within, orderings)

    def draw(self, key: PRNGKeyArray, count: int) -> Orderings:
        """Draw independent orderings, each with a parent set for every variable."""
        rank_key, parent_key = jax.random.split(key)
        rank = self._draw_ranks(rank_key, count).T
        size = len(rank)
        bits = jnp.arange(size - 1, dtype=jnp.int32)[:, None, None]
        allowed = fold(jnp.add, (rank[others(size)] < rank[None]) << bits)
        terms = look_up(self.within, allowed * size + jnp.arange(size)[:, None])
        chosen = self._draw_within(parent_key, allowed)
        return Orderings(rank.T, chosen.T, fold(jnp.add, terms) - self.orderings[-1])

    def _draw_ranks(self, key: PRNGKeyArray, count: int) -> Int[Array, "draw variable"]:
        size = self.within.shape[1]

        def draw_last(subsets: Int[Array, " draw"], coin: Array) -> tuple[Array, Array]:
            odds = barrier(_last_scores(self.within, self.orderings, subsets))
            last = draws.categorical(coin, barrier(jnp.exp(odds - fold(jnp.maximum, odds)[None])))
            return subsets ^ (1 << last), last

        start = jnp.full(count, 2**size - 1, jnp.int32)
        _, order = jax.lax.scan(draw_last, start, draws.uniform(key, (size, count)), reverse=True)
        index = jnp.arange(size, dtype=jnp.int32)
        return fold(jnp.add, (order[..., None] == index[None, None]) * index[:, None, None])

    def _draw_within(
        self, key: PRNGKeyArray, allowed: Int[Array, "target draw"]
    ) -> Int[Array, "target draw"]:
        """Undo the sums bit by bit, to draw a subset of each allowed set."""
        size = len(allowed)
        half, target = len(self.within) // 2, jnp.arange(size, dtype=jnp.int32)[:, None]

        def settle_bit(sets: Int[Array, "target draw"], stage: tuple) -> tuple[Array, None]:
            sums, threshold = stage
            without = sets >> 1
            odds = look_up(sums, (without + half) * size + target)
            odds -= look_up(sums, without * size + target)
            return without + half * (sets & 1) * (odds > threshold), None

        coins = draws.uniform(key, (size - 1, *allowed.shape))
        stages = self.partial, jnp.log(coins / (1 - coins))
        return jax.lax.scan(settle_bit, allowed, stages, reverse=True)[0]


def _last_scores(
    within: Float[Array, "set target"], orderings: Float[Array, " subset"], subsets: Array
) -> Float[Array, "variable batch"]:
    """Sum each subset's orderings that end in each variable."""
    size = within.shape[1]
    last = jnp.arange(size, dtype=jnp.int32)[:, None]
    rest = subsets[None] & ~(1 << last)
    number = (rest & ((1 << last) - 1)) | (rest >> (last + 1) << last)
    total = look_up(orderings, rest) + look_up(within, number * size + last)
    return jnp.where(rest != subsets[None], total, IMPOSSIBLE)


@functools.cache
def _layers(size: int) -> Int[np.ndarray, "layer subset"]:
    """The subsets of each size from 1 up, repeated to one length."""
    counts = np.bitwise_count(np.arange(2**size))
    layers = [np.flatnonzero(counts == count) for count in range(1, size + 1)]
    return np.array([np.resize(layer, max(map(len, layers))) for layer in layers], np.int32)
