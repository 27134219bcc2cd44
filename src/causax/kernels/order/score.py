"""The score of one variable's parent set: an approximation to its log marginal likelihood.

    score(i, S) = -N log s + gain(r / s) - penalty * |S|

where r is the least-squares residual of i on S, and s is its standard deviation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.base import Rules, Scalar
from causax.kernels.linalg import matmul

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
        """Charge for each parent, and count the data as `misfit` times fewer rows.

        A model that fits badly distorts the residuals' shapes most, so the gain fades faster.
        """
        gaussian = gaussian_score(self.variance, self.sizes, rows)
        scores = (gaussian + (self.scores - gaussian) / misfit**0.5) / misfit - penalty * self.sizes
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

        allowed = ~rules.forbidden | jnp.eye(size, dtype=bool)
        _, reach = jax.lax.while_loop(lambda p: (p[0] != p[1]).any(), lengthen, (~allowed, allowed))
        key = reach.sum(axis=0, dtype=jnp.int32)[None] * size + self.rank
        return self._replace(rank=jnp.argsort(jnp.argsort(key)).astype(self.rank.dtype))


def rounding() -> float:
    """Return the residual variance below which there is only rounding."""
    return 20 * float(jnp.finfo(jnp.result_type(float)).eps)


def parent_penalty(edges: Scalar, variables: int, rows: Scalar) -> Float[Array, ""]:
    """Return the cost of a parent, in a graph that has about this many edges.

    It is BIC's penalty less the prior log odds of an edge. Sparse graphs tend to have strong edges
    and dense ones weak edges, which adds a slope in the density.
    """
    density = (edges + 1) / (variables * (variables - 1) / 2 + 3)
    slope = jnp.minimum(3.5 - 7 * density, 1.5)
    return jnp.maximum(jnp.log(rows**0.5 * (1 - density) / density) + slope, 0.5)


def overfit(size: Float[Array, "..."], rows: Scalar) -> Float[Array, "..."]:
    """Return what parents gain by chance when rows are few, beyond what a fixed penalty covers."""
    return 2 * size * (size + 1) / jnp.maximum(rows - size - 2, 1e-3)


def gaussian_score(
    variance: Float[Array, "set target"], sizes: Float[Array, "set target"], rows: Rows
) -> Float[Array, "set target"]:
    """Return the part of the score that least squares gives."""
    rows = jnp.reshape(rows, (1, -1))
    return -rows / 2 * jnp.log(variance) - overfit(sizes, rows)
