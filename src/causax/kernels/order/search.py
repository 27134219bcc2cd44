"""The search for the parent sets that the likely orderings need.

A round finds each variable's best parents in the current ordering and in nearby ones, adds them
to a list, and moves the ordering by Gibbs sweeps over the lists. Each list keeps the sets that
were most recently found or used.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Scalar
from causax.kernels.linalg import matmul, stored
from causax.kernels.order.relocation import OrderState, Rank, Relocation
from causax.kernels.order.score import IMPOSSIBLE, Moments, ParentSets, parent_price, score_sets
from causax.kernels.order.shapes import Shapes
from causax.kernels.order.stepwise import select_parents

_SWEEPS = 2
_NEVER = 2**20


class ParentSearchState(NamedTuple):
    """The lists, the rounds since each set was wanted, and an ordering with a graph that fits."""

    sets: ParentSets
    age: Int[Array, "set target"]
    rank: Rank
    graph: Bool[Array, "source target"]


class ParentSearchInfo(NamedTuple):
    """The graph's score is `fit - price * edges`."""

    fit: Float[Array, ""]
    price: Float[Array, ""]
    edges: Float[Array, ""]


class ParentSearch(eqx.Module):
    """One round of the search. Its data is a `Moments`. It adapts, so it is no sampler.

    Parameters
    ----------
    misfit
        Count the data as this many times fewer rows.
    length
        The parent sets that each variable keeps.
    probes
        The related variables that each variable tries to pass in a round.
    """

    shapes: Shapes = eqx.field(default_factory=Shapes.named)
    misfit: Scalar = 1.0
    length: int = eqx.field(default=32, static=True)
    probes: int = eqx.field(default=6, static=True)

    def init(self, key: PRNGKeyArray, data: Moments) -> ParentSearchState:
        """Start from a random ordering, with empty lists."""
        size = len(data.gram)
        members = jnp.zeros((size, self.length, size), bool)
        scores = jnp.full((self.length, size), IMPOSSIBLE, float)
        sets = ParentSets(members, scores, jnp.ones_like(scores))
        age = jnp.full(scores.shape, _NEVER, jnp.int32)
        return ParentSearchState(sets, age, Relocation().init(key, sets).rank, members[:, 0])

    def price(self, state: ParentSearchState, data: Moments) -> Float[Array, ""]:
        """Return the cost of a parent at the current graph's density."""
        size = len(state.rank)
        edges = jnp.maximum(state.graph.sum(dtype=float), size / 2)
        return parent_price(edges, size, data.rows / self.misfit)

    def parent_sets(self, state: ParentSearchState, data: Moments) -> ParentSets:
        """Return the lists with their final scores, for `Relocation`."""
        return state.sets.priced(self.price(state, data), data.rows, self.misfit)

    def step(
        self, key: PRNGKeyArray, state: ParentSearchState, data: Moments
    ) -> tuple[ParentSearchState, ParentSearchInfo]:
        probe_key, price_key, parent_key, *sweep_keys = jax.random.split(key, 3 + _SWEEPS)
        target, price = jnp.arange(len(state.rank)), self.price(state, data)
        allowed = stored(_nearby(probe_key, state, data, min(self.probes, len(target) - 1)))
        # A price that varies also finds the sets that are nearly best.
        prices = price * self.misfit * (0.6 + 0.5 * draws.uniform(price_key, allowed.shape[:2]))
        weights, variance = select_parents(data, allowed, prices)
        unmixing = jnp.eye(len(target))[:, None] - weights.T
        found = score_sets(self.shapes, data, weights.T != 0, unmixing, variance.T)
        kept, age = _merge(found, state.sets, state.age)

        sets = stored(kept.priced(price, data.rows, self.misfit))
        order, _ = jax.lax.scan(
            lambda order, key: Relocation().step(key, order, sets),
            OrderState.of(state.rank, sets),
            jnp.stack(sweep_keys),
        )
        chosen = order.draw(parent_key, sets).chosen
        graph = kept.members[:, chosen, target]
        edges = graph.sum(dtype=float)
        info = ParentSearchInfo(sets.scores[chosen, target].sum() + price * edges, price, edges)
        return ParentSearchState(kept, age.at[chosen, target].set(0), order.rank, graph), info


def _nearby(
    key: PRNGKeyArray, state: ParentSearchState, data: Moments, probes: int
) -> Bool[Array, "target problem source"]:
    """List what could precede each variable: nothing, what does now, and what would after a move.

    Each probe gives two moves: the variable passes the probe, or the probe passes the variable.
    """
    rank, graph = state.rank, state.graph.astype(float)
    other = ~jnp.eye(len(rank), dtype=bool)
    spouses = matmul(graph, graph.T) > 0
    related = graph + graph.T + 0.3 * (spouses + jnp.abs(data.gram)) + 1e-3
    _, probe = jax.lax.top_k(other * related * draws.uniform(key, graph.shape), probes)
    before = (rank[None] < rank[:, None])[:, None]
    passed = before ^ (probe[..., None] == jnp.arange(len(rank))[None, None])
    passing = rank[None, None] < (rank[probe] + (rank[probe] > rank[:, None]))[..., None]
    return jnp.concatenate([jnp.zeros_like(before), before, passed, passing], 1) & other[:, None]


def _merge(
    found: ParentSets, old: ParentSets, age: Int[Array, "set target"]
) -> tuple[ParentSets, Int[Array, "set target"]]:
    """Keep the youngest distinct sets. The first that was found is empty, and stays first."""
    sets = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-2), found, old)
    age = jnp.concatenate([jnp.zeros(found.scores.shape, age.dtype), age + 1])
    count, size = age.shape
    salt = np.random.default_rng(0).integers(2**32, size=(size, 1, 1), dtype=np.uint32)
    tag = stored((sets.members * salt).sum(axis=0, dtype=jnp.uint32))
    twin = ((tag[:, None] == tag[None]) & jnp.tri(count, k=-1, dtype=bool)[..., None]).any(axis=1)
    sets = sets._replace(scores=jnp.where(twin, IMPOSSIBLE, sets.scores))
    age = jnp.where(twin, _NEVER, age)
    keep = jax.lax.top_k(-age.T.astype(jnp.float32), len(old.scores))[1].T
    return jax.tree.map(lambda part: part[..., keep, jnp.arange(size)[None]], (sets, age))
