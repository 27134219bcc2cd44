"""A graph and its weights for each drawn ordering.

Each draw starts from its listed parent sets, and takes one Gibbs pass over the edges that its
ordering allows. That reaches the sets that no list holds, under the refitted likelihood.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from causax.kernels.base import Rules, Scalar
from causax.kernels.order.moments import Moments
from causax.kernels.order.refit import Refit, Slots, Square, best_slots, held_inverse, unbiased
from causax.kernels.order.score import Orderings, ParentSets
from causax.kernels.order.sparsity import edge_odds, slab_evidence, slab_variance
from causax.kernels.spike_slab import Regressions, draw_weights_in_order
from causax.kernels.xla import barrier, look_up

# The refitted likelihood holds for parent sets whose residual differs by this share of variance.
_NEAR = 0.15
_BATCH = 400
_CERTAIN = 20


class Tally(NamedTuple):
    """What the drawn orderings say of each pair, and the draw whose parent sets are commonest.

    Each target's own commonest set would not do: where directions are open, those form no DAG.
    """

    before: Square
    listed: Square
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
            jax.tree.map(lambda own: jnp.asarray(own)[typical[None], target[None]], sets),
        )

    @property
    def graph(self) -> Bool[Array, "source target"]:
        """The typical draw's edges."""
        return self.typical.members[0].T


def edge_priors(fitted: Refit, tally: Tally, rules: Rules | None) -> tuple[Square, Square]:
    """Return each edge's prior log odds for `draw_edges`, and its claim to be drawn."""
    before, error = tally.before if rules is None else tally.before * rules.open, fitted.error
    if fitted.sandwich is not None:
        error = error * jnp.sqrt(jnp.maximum(fitted.sandwich, 1))
    posterior, prior = edge_odds(fitted.effect, error, before)
    if fitted.sandwich is not None:  # The draws' likelihood has even noise, and is too sure.
        excess = slab_evidence(fitted.effect, fitted.error) - slab_evidence(fitted.effect, error)
        prior -= jnp.where(posterior < _CERTAIN, excess, 0)
    merit = jnp.maximum(tally.listed, before * jax.nn.sigmoid(posterior))
    return prior if rules is None else rules.log_odds(prior), merit


def draw_edges(
    width: int,
    key: PRNGKeyArray,
    moments: Moments,
    misfit: Scalar,
    sets: ParentSets,
    orderings: Orderings,
    fitted: Refit,
    prior: Square,
    merit: Square,
) -> tuple[Slots, Float[Array, "draw slot target"]]:
    """Draw the weights of each target's `width` sources of most merit; zero is an absent edge.

    `fitted` has been widened by `misfit`, and `edge_priors` gives `prior` and `merit`.
    """
    gram, rows = moments.cross, moments.counts[None]
    slots, size = best_slots(merit, width), len(gram)
    target = jnp.arange(size, dtype=slots.dtype)[None]
    effect, error, parents, log_odds, plain, cross = (
        square[slots, target]
        for square in (fitted.effect, fitted.error, fitted.parents, prior, gram, fitted.cross)
    )
    members = jnp.asarray(sets.members)[:, target, slots].swapaxes(0, 1)
    share = (effect / error / fitted.spread[None]) ** 2 * fitted.noise[None] / rows
    near = jnp.where(members != parents[:, None], share[:, None], 0).sum(axis=0) < _NEAR
    noise = misfit * unbiased(sets.variance, members.sum(axis=0), rows)
    precision = rows / jnp.where(near, fitted.noise[None], noise)

    count = len(orderings.rank)
    block = max(n for n in range(1, 2 + _BATCH // size) if count % n == 0)
    slab = slab_variance(effect) * fitted.spread[None] ** 2
    shared = moments.seen_by(target, slots[:, None], slots[None]), plain, cross, slab, log_odds
    grams, plain, cross, slab, log_odds = barrier([jnp.tile(part, block) for part in shared])
    rows = jnp.tile(rows, block) if rows.size > 1 else rows
    if fitted.sandwich is not None:
        stretch = barrier(jnp.tile(jnp.sqrt(fitted.sandwich[slots, target]), block))
    members, near, precision = barrier((members.reshape(width, -1), near, precision))

    def draw(own: tuple[PRNGKeyArray, Array, Array]) -> Float[Array, "block slot target"]:
        key, rank, chosen = own
        at = (chosen * size + target).ravel()
        allowed = (rank[:, slots] < rank[:, None]).swapaxes(0, 1).reshape(width, -1)
        scale, close, start = barrier((look_up(precision, at), look_up(near, at), members[:, at]))
        linear = jnp.where(close[None], cross, plain)
        odds = jnp.where(allowed, log_odds, -jnp.inf)
        # The refit's slab is in units of its own residual, which can be tiny beside another set's.
        wide = slab + jnp.where(close[None], 0, start + rows / scale[None] / misfit)
        problem = Regressions(grams * scale[None, None], linear * scale[None], wide, odds)
        weights, included = draw_weights_in_order(key, problem, start)
        if fitted.sandwich is not None:  # Only the spread within one graph is restated.
            centre = (held_inverse(grams, included) * linear[:, None]).sum(axis=0)
            weights += (stretch - 1) * (weights - centre)
        return weights.reshape(width, block, size).swapaxes(0, 1)

    blocks = (part.reshape(-1, block, size) for part in (orderings.rank, orderings.chosen))
    weights = jax.lax.map(draw, (jax.random.split(key, count // block), *blocks))
    return slots, weights.reshape(count, width, size)
