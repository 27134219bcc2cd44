"""A graph and its weights for each drawn ordering.

Each draw starts from its listed parent sets, and takes one Gibbs pass over the edges that its
ordering allows. That reaches the sets that no list holds, under the refitted likelihood.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from causax.kernels.base import Rules, Scalar
from causax.kernels.edge_prior import EdgePrior, slab_evidence, slab_variance
from causax.kernels.linalg import held_inverse
from causax.kernels.nodes.base import likeliest_sources
from causax.kernels.nodes.linear.refit import Refit, Slots, Square, unbiased
from causax.kernels.nodes.moments import Moments
from causax.kernels.nodes.sets import Orderings, ParentSets, Tally
from causax.kernels.spike_slab import Regressions, draw_weights_in_order
from causax.kernels.xla import barrier, fold, look_up

# The refitted likelihood holds for parent sets whose residual differs by this share of variance.
_NEAR = 0.15
# About this many regressions at a time stay in a core's cache.
_BATCH = 400
# Beyond these log odds an edge is in every draw, whatever its standard error.
_CERTAIN = 20


def edge_priors(
    fitted: Refit, tally: Tally, prior: EdgePrior, rules: Rules | None
) -> tuple[Square, Square]:
    """Return each edge's prior log odds for `draw_edges`, and its claim to be drawn."""
    before, error = tally.before if rules is None else tally.before * rules.open, fitted.error
    if fitted.sandwich is not None:
        error = error * jnp.sqrt(jnp.maximum(fitted.sandwich, 1))
    posterior, odds = prior.given_effects(fitted.effect, error, before, tally.density)
    if fitted.sandwich is not None:  # The draws' likelihood has even noise, and is too sure.
        excess = slab_evidence(fitted.effect, fitted.error) - slab_evidence(fitted.effect, error)
        odds -= jnp.where(posterior < _CERTAIN, excess, 0)
    merit = jnp.maximum(tally.listed, before * jax.nn.sigmoid(posterior))
    return odds if rules is None else rules.log_odds(odds), merit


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

    `fitted` has been tempered by `misfit`, and `edge_priors` gives `prior` and `merit`.
    """
    gram, rows = moments.cross, moments.counts[None]
    slots, size = likeliest_sources(merit, width), len(gram)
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

    def draw(part: tuple[PRNGKeyArray, Array, Array]) -> Float[Array, "block slot target"]:
        key, rank, chosen = part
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
            inverse = held_inverse(grams, barrier(included))
            centre = barrier(fold(jnp.add, inverse * linear[:, None]))
            weights += (stretch - 1) * (weights - centre)
        return weights.reshape(width, block, size).swapaxes(0, 1)

    blocks = (part.reshape(-1, block, size) for part in (orderings.rank, orderings.chosen))
    weights = jax.lax.map(draw, (jax.random.split(key, count // block), *blocks))
    return slots, weights.reshape(count, width, size)
