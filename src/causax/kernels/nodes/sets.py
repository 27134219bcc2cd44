"""Lists of scored parent sets, draws of orderings that point into them, and their summary."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from causax.kernels.base import Rules, Scalar
from causax.kernels.linalg import matmul
from causax.kernels.xla import barrier

# The score of a parent set that cannot be used. It is finite, so that differences stay numbers.
IMPOSSIBLE = -1e30

# The rows of the table, or of each target.
Rows = Scalar | Float[Array, " #target"]


class ParentSets(NamedTuple):
    """For each target, the parent sets that it may have, with their scores and residual variances.

    Each target's first set is the empty one, so that every ordering is possible; or, where edges
    are required, the set of those.
    """

    members: Bool[Array, "set target source"]
    scores: Float[Array, "set target"]
    variance: Float[Array, "set target"]

    @property
    def sizes(self) -> Float[Array, "set target"]:
        return self.members.sum(axis=-1, dtype=jnp.int16).astype(self.scores.dtype)

    def obeying(self, rules: Rules | None) -> "ParentSets":
        """Rule out the sets that lack a required parent or hold a forbidden one."""
        if rules is None:
            return self
        wrong = jnp.where(self.members, rules.forbidden.T[None], rules.required.T[None])
        return self._replace(scores=jnp.where(wrong.any(axis=2), IMPOSSIBLE, self.scores))

    def priced(self, penalty: Scalar, rows: Rows, misfit: Scalar = 1.0) -> "ParentSets":
        """Charge a linear model's sets for each parent, and count `misfit` times fewer rows.

        A model that fits badly distorts the residuals' shapes most, so the gain fades faster.
        """
        gaussian = gaussian_score(self.variance, self.sizes, rows)
        scores = (gaussian + (self.scores - gaussian) / misfit**0.5) / misfit - penalty * self.sizes
        return self.rescored(scores)

    def penalised(self, penalty: Scalar | Float[Array, "source target"]) -> "ParentSets":
        """Charge for each parent: all alike, or each edge by itself."""
        if jnp.ndim(penalty) == 0:
            return self.rescored(self.scores - penalty * self.sizes)
        charges = jnp.where(self.members, jnp.asarray(penalty).T[None], 0).sum(axis=2)
        return self.rescored(self.scores - charges)

    def rescored(self, scores: Float[Array, "set target"]) -> "ParentSets":
        """Take new scores for the sets that are possible."""
        return self._replace(scores=jnp.where(self.scores > IMPOSSIBLE, scores, IMPOSSIBLE))


class Orderings(NamedTuple):
    """Draws of each variable's place and parent set, and each ordering's log probability."""

    rank: Int[Array, "*draw variable"]
    chosen: Int[Array, "*draw target"]
    score: Float[Array, "*draw"]

    def obeying(self, rules: Rules | None) -> "Orderings":
        """Move each variable ahead of those that no allowed path could make its ancestors.

        The parent sets still fit, and an edge that they lack can then be added in every draw.
        """
        if rules is None:
            return self
        size = len(rules.forbidden)

        def lengthen(paths: tuple[Array, Array]) -> tuple[Array, Array]:
            return paths[1], matmul(*[paths[1].astype(jnp.float32)] * 2) > 0

        # A fixed order counts as an edge, so that it is kept.
        allowed = ~rules.forbidden | rules.ordered | jnp.eye(size, dtype=bool)
        _, reach = jax.lax.while_loop(lambda p: (p[0] != p[1]).any(), lengthen, (~allowed, allowed))
        key = reach.sum(axis=0, dtype=jnp.int32)[None] * size + self.rank
        return self._replace(rank=jnp.argsort(jnp.argsort(key)).astype(self.rank.dtype))


class Tally(NamedTuple):
    """What the drawn orderings say of each pair, and the draw whose parent sets are commonest.

    Each target's own commonest set would not do: where directions are open, those form no DAG.
    """

    before: Float[Array, "source target"]
    listed: Float[Array, "source target"]
    typical: ParentSets

    @classmethod
    def of(cls, sets: ParentSets, orderings: Orderings) -> "Tally":
        """Summarise draws."""
        rank, chosen, _ = orderings
        members, target = jnp.asarray(sets.members), jnp.arange(rank.shape[1])
        usage = jnp.zeros_like(sets.scores).at[chosen, target[None]].add(1 / len(rank))
        before = (rank.T[:, None] < rank.T[None]).mean(axis=2, dtype=float)
        listed = (members * usage[..., None]).sum(axis=0)
        typical = jnp.asarray(chosen)[jnp.log(usage[chosen, target[None]]).sum(axis=1).argmax()]
        return cls(
            before,
            listed.T,
            jax.tree.map(lambda part: jnp.asarray(part)[typical[None], target[None]], sets),
        )

    @property
    def density(self) -> Scalar:
        return edge_density(self.listed.sum(), len(self.listed))

    @property
    def graph(self) -> Bool[Array, "source target"]:
        """The typical draw's edges."""
        return self.typical.members[0].T


def others(size: int) -> Int[np.ndarray, "other target"]:
    """List the variables other than each target."""
    index = np.arange(size - 1)[:, None]
    return index + (index >= np.arange(size))


@functools.cache
def subset_members(size: int) -> Bool[np.ndarray, "set target source"]:
    """Set number s of target i holds the k-th variable other than i if bit k of s is set."""
    members = np.zeros((2 ** (size - 1), size, size), bool)
    for bit, sources in enumerate(others(size)):
        members[:, np.arange(size), sources] = np.arange(len(members))[:, None] >> bit & 1
    return members


def every_subset(size: int) -> Bool[Array, "set target source"]:
    """Return `subset_members` behind a barrier, or XLA would take seconds to fold sums over it."""
    return barrier(jnp.asarray(subset_members(size)))


def edge_density(edges: Scalar, variables: int) -> Scalar:
    """Return the mean share of pairs that are linked, given these edges and a Beta(1, 2) prior."""
    return (edges + 1) / (variables * (variables - 1) / 2 + 3)


def overfit(size: Float[Array, "..."], rows: Real[Array, "..."]) -> Float[Array, "..."]:
    """Return what parents gain by chance when rows are few, beyond what a fixed penalty covers."""
    return 2 * size * (size + 1) / jnp.maximum(rows - size - 2, 1e-3)


def gaussian_score(
    variance: Float[Array, "set target"], sizes: Float[Array, "set target"], rows: Rows
) -> Float[Array, "set target"]:
    """Return the part of the score that least squares gives."""
    rows = jnp.reshape(rows, (1, -1))
    return -rows / 2 * jnp.log(variance) - overfit(sizes, rows)
