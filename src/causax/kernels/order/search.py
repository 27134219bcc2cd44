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
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from causax.kernels import draws
from causax.kernels.linalg import matmul
from causax.kernels.nodes.base import Proposals
from causax.kernels.nodes.moments import Moments
from causax.kernels.nodes.sets import IMPOSSIBLE, ParentSets
from causax.kernels.order.relocation import OrderState, PackedSets, Rank, Relocation, random_rank
from causax.kernels.order.score import Score
from causax.kernels.xla import barrier

# Relocation sweeps in a round. More would move further than the new sets reach.
_SWEEPS = 3
# A penalty that varies, between these multiples, also finds the sets that are nearly best.
_LOWEST_PENALTY, _PENALTY_RANGE = 0.7, 0.9
# The chance of being probed, beside a neighbour's 1: for a spouse or a correlation, and for any.
_KIN, _STRANGER = 0.15, 1e-3


class ParentSearchState(NamedTuple):
    """The lists, the rounds since each set was wanted, and an ordering with a graph that fits."""

    sets: ParentSets
    age: Int[Array, "set target"]
    rank: Rank
    graph: Bool[Array, "source target"]


class ParentSearchInfo(NamedTuple):
    """The graph's score is `fit - penalty * edges`."""

    fit: Float[Array, ""]
    penalty: Float[Array, ""]
    edges: Float[Array, ""]


class ParentSearch(Score):
    """One round of the search. Its data is a `Moments`. It adapts, so it is no sampler.

    Parameters
    ----------
    model, prior, temper
        The node model, the prior on edges, and how many times less the data count.
    rules
        Edges that are required or forbidden. The start must keep what they have `ordered`.
    length
        The parent sets that each variable keeps.
    probes
        The related variables that each variable tries to pass in a round.
    """

    length: int = eqx.field(default=48, static=True)
    probes: int = eqx.field(default=10, static=True)

    def init(self, key: PRNGKeyArray, data: Moments, rank: Rank | None = None) -> ParentSearchState:
        """Start with empty lists, from the given place of each variable or a random one."""
        size = len(data.gram)
        members = jnp.zeros((self.length, size, size), bool)
        scores = jnp.full((self.length, size), IMPOSSIBLE, float)
        sets = ParentSets(members, scores, jnp.ones_like(scores))
        age = jnp.zeros(scores.shape, jnp.int32)
        rank = random_rank(key, size) if rank is None else jnp.asarray(rank, jnp.int32)
        return ParentSearchState(sets, age, rank, members[0])

    @property
    def relocation(self) -> Relocation:
        """The kernel that suits the lists."""
        return Relocation(required=self.rules is not None)

    def packed(self, state: ParentSearchState, data: Moments) -> PackedSets:
        """Return the lists with their final scores, for `Relocation`."""
        return PackedSets.of(self.final(state.sets, data, _edges(state)), self.precedes)

    def step(
        self, key: PRNGKeyArray, state: ParentSearchState, data: Moments
    ) -> tuple[ParentSearchState, ParentSearchInfo]:
        probe_key, penalty_key, sweep_key = jax.random.split(key, 3)
        target, penalty = jnp.arange(len(state.rank)), jnp.mean(self.penalty(data, _edges(state)))
        allowed = barrier(_nearby(probe_key, state, data, min(self.probes, len(target) - 1)))
        shares = _LOWEST_PENALTY + _PENALTY_RANGE * draws.uniform(penalty_key, allowed.shape[:2])
        penalties = penalty * self.temper * shares
        required = None
        if self.rules is not None:
            allowed, required = allowed & self.rules.open.T[:, None], self.rules.required.T
        proposals = self.model.propose(data, state.graph, allowed, penalties, required)
        kept, age = self._merge(state, data, proposals)

        sets = barrier(self.packed(state._replace(sets=kept), data))
        order, sweeps = jax.lax.scan(
            lambda order, key: self.relocation.step(key, order, sets),
            OrderState.of(state.rank, sets),
            jax.random.split(sweep_key, _SWEEPS),
        )
        chosen = sweeps.drawn.chosen[-1]
        graph = kept.members[chosen, target].T
        edges = graph.sum(dtype=float)
        info = ParentSearchInfo(sets.scores[chosen, target].sum() + penalty * edges, penalty, edges)
        return ParentSearchState(kept, age.at[chosen, target].set(0), order.rank, graph), info

    def _merge(
        self, state: ParentSearchState, data: Moments, proposals: Proposals
    ) -> tuple[ParentSets, Int[Array, "set target"]]:
        """Score the sets that are new, and keep the youngest. The empty set comes first."""
        old, size = state.sets, len(state.rank)
        tags = _tags(proposals.members)
        earlier = jnp.tri(len(tags), k=-1, dtype=bool)[..., None]
        repeat = ((tags[:, None] == tags[None]) & earlier).any(axis=1)
        match = (tags[:, None] == _tags(old.members)[None]) & (old.scores > IMPOSSIBLE)[None]
        repeat, known, refound = barrier((repeat, match.any(axis=1), match.any(axis=0)))
        found = self.model.score(data, proposals, ~repeat & ~known)
        scores = jnp.where(match, old.scores[None], -jnp.inf).max(axis=1)
        scores = jnp.where(known, scores, found.scores)

        both = jax.tree.map(lambda *p: jnp.concatenate(p), found._replace(scores=scores), old)
        spare = jnp.concatenate([repeat, refound | (old.scores <= IMPOSSIBLE)])
        age = jnp.concatenate([jnp.zeros(repeat.shape, jnp.int32), state.age + 1])
        keep = jax.lax.top_k(jnp.where(spare, -jnp.inf, -age.astype(float)).T, self.length)[1].T
        both = both._replace(scores=jnp.where(spare, IMPOSSIBLE, both.scores))
        return jax.tree.map(lambda part: part[keep, jnp.arange(size)[None]], (both, age))


def _edges(state: ParentSearchState) -> Float[Array, ""]:
    """An empty start would otherwise make every parent dear."""
    return jnp.maximum(state.graph.sum(dtype=float), len(state.rank) / 2)


def _nearby(
    key: PRNGKeyArray, state: ParentSearchState, data: Moments, probes: int
) -> Bool[Array, "target problem source"]:
    """List what could precede each variable: nothing, what does now, and what would after a move.

    Each probe gives two moves: the variable passes the probe, or the probe passes the variable.
    """
    rank, graph = state.rank, state.graph.astype(float)
    other = ~jnp.eye(len(rank), dtype=bool)
    spouses = matmul(graph, graph.T) > 0
    related = graph + graph.T + _KIN * (spouses + jnp.abs(data.gram)) + _STRANGER
    # One coin for each pair, because a move needs new sets at both of its ends.
    coins = draws.uniform(key, graph.shape)
    _, probe = jax.lax.top_k(other * related * ((coins + coins.T) % 1), probes)
    before = (rank[None] < rank[:, None])[:, None]
    passed = before ^ (probe[..., None] == jnp.arange(len(rank))[None, None])
    passing = rank[None, None] < (rank[probe] + (rank[probe] > rank[:, None]))[..., None]
    return jnp.concatenate([jnp.zeros_like(before), before, passed, passing], 1) & other[:, None]


def _tags(members: Bool[Array, "set target source"]) -> UInt32[Array, "set target"]:
    """Hash each set."""
    salt = np.random.default_rng(0).integers(2**32, size=members.shape[-1], dtype=np.uint32)
    return barrier((members * salt[None, None]).sum(axis=2, dtype=jnp.uint32))
