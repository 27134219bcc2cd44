"""The exact posterior over orderings, by dynamic programming on subsets, for a few variables.

Set number s of target i holds the k-th variable other than i if bit k of s is set.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Scalar
from causax.kernels.order.gains import noise_gains
from causax.kernels.order.moments import Moments
from causax.kernels.order.score import (
    IMPOSSIBLE,
    Orderings,
    ParentSets,
    Rows,
    gaussian_score,
    parent_penalty,
    rounding,
)
from causax.kernels.order.shapes import Shapes
from causax.kernels.xla import barrier, constant, fold, log_sum, look_up

# A parent whose squared z-score is below this hardly changes the residual, or its gain.
_IDLE_BELOW = 2.0


def every_parent_set(shapes: Shapes, moments: Moments) -> ParentSets:
    """Score all 2^(d - 1) parent sets of each variable, before any penalty."""
    size = len(moments.gram)
    turn = np.concatenate([_others(size), np.arange(size)[None]])
    # The residuals of the variables whose turn is still to come, on each subset of the earlier.
    left = jnp.asarray(np.eye(size)[:, turn][:, :, None])
    for variables in turn[:-1]:
        gram = moments.seen_by(turn[-1], variables).T
        shared = barrier(fold(jnp.add, left * gram[:, None, None]))
        share = shared[1:] / jnp.maximum(shared[:1], rounding())
        left = barrier(jnp.concatenate([left[:, 1:], left[:, 1:] - share[None] * left[:, :1]], 2))
    unmixing = left[:, 0]
    variance = jnp.maximum(fold(jnp.add, unmixing * moments.cross[:, None]), rounding())
    core = _cores(barrier(variance), moments.counts[None])
    needed = core == jnp.arange(core.size).reshape(core.shape)
    gains = noise_gains(shapes, moments, jnp.moveaxis(unmixing, 0, -1), variance, needed)
    sets = ParentSets(jnp.asarray(_members(size)), look_up(gains, core), variance)
    sizes = constant(_members(size).sum(axis=2))  # XLA takes a second to fold this sum.
    return sets._replace(scores=sets.scores + gaussian_score(variance, sizes, moments.counts))


def _cores(variance: Float[Array, "set target"], rows: Array) -> Int[Array, "set target"]:
    """Return the flat index of what is left of each set once its idle parents are dropped."""
    count, size = variance.shape
    number, target = jnp.arange(count, dtype=jnp.int32)[:, None], jnp.arange(size, dtype=jnp.int32)

    def try_bit(bit: Int[Array, ""], best: tuple[Array, Array]) -> tuple[Array, Array]:
        smaller = number & ~jnp.int32(1 << bit)
        without = variance[smaller[:, 0]]
        better = (smaller != number) & (without < best[1])
        return jnp.where(better, smaller, best[0]), jnp.where(better, without, best[1])

    start = jnp.broadcast_to(number, variance.shape), variance * (1 + _IDLE_BELOW / rows)
    core = jax.lax.fori_loop(0, size - 1, try_bit, start)[0] * size + target[None]
    return jax.lax.fori_loop(0, size.bit_length(), lambda _, core: look_up(core, core), core)


def draw_exactly(
    count: int, key: PRNGKeyArray, sets: ParentSets, rows: Rows, misfit: Scalar = 1.0
) -> Orderings:
    """Draw from `every_parent_set`'s posterior, at the penalty that a first such draw suggests."""
    size = sets.scores.shape[1]

    def draw(edges: Float[Array, ""], key: PRNGKeyArray) -> tuple[Array, Orderings]:
        penalty = parent_penalty(edges, size, jnp.max(rows) / misfit)
        drawn = SubsetSums.of(sets.priced(penalty, rows, misfit).scores).draw(key, count)
        return jax.lax.population_count(drawn.chosen).sum(dtype=float) / count, drawn

    _, drawn = jax.lax.scan(draw, jnp.asarray(size * (size - 1) / 4), jax.random.split(key))
    return jax.tree.map(lambda passes: passes[-1], drawn)


class SubsetSums(NamedTuple):
    """Log sums of exp(score): over the parent sets within each set, and over its orderings.

    `partial[k]` has summed over the highest k bits only, and holds them as its lowest.
    """

    partial: Float[Array, "stage set target"]
    within: Float[Array, "set target"]
    orderings: Float[Array, " subset"]

    @classmethod
    def of(cls, scores: Float[Array, "set target"]) -> "SubsetSums":
        """Take the scores of `every_parent_set`, once they are priced."""
        size = scores.shape[1]

        def add_bit(sums: Float[Array, "set target"], _: None) -> tuple[Array, Array]:
            without, held = jnp.split(sums.ravel(), 2)
            either = barrier(log_sum(jnp.stack([without, held])))
            pair = without.reshape(-1, size), either.reshape(-1, size)
            return jnp.concatenate(pair, axis=1).reshape(-1, size), sums

        within, partial = jax.lax.scan(add_bit, scores, length=size - 1)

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
        allowed = fold(jnp.add, (rank[_others(size)] < rank[None]) << bits)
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


def _others(size: int) -> Int[np.ndarray, "other target"]:
    index = np.arange(size - 1)[:, None]
    return index + (index >= np.arange(size))


@functools.cache
def _members(size: int) -> Bool[np.ndarray, "set target source"]:
    members = np.zeros((2 ** (size - 1), size, size), bool)
    for bit, sources in enumerate(_others(size)):
        members[:, np.arange(size), sources] = np.arange(len(members))[:, None] >> bit & 1
    return members


@functools.cache
def _layers(size: int) -> Int[np.ndarray, "layer subset"]:
    """The subsets of each size from 1 up, repeated to one length."""
    counts = np.bitwise_count(np.arange(2**size))
    layers = [np.flatnonzero(counts == count) for count in range(1, size + 1)]
    return np.array([np.resize(own, max(map(len, layers))) for own in layers], np.int32)
