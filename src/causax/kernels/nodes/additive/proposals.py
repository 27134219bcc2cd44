"""Parent sets that are worth scoring, found from the terms' correlations alone."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.families import Response
from causax.kernels.linalg import matmul
from causax.kernels.nodes.additive.columns import Columns
from causax.kernels.nodes.additive.discrete import CLASSES
from causax.kernels.nodes.additive.terms import Terms
from causax.kernels.nodes.moments import Square

# Power iterations that find the contrast of a nominal target that the other columns bear on most.
_POWER_STEPS = 4
_RIDGE = 1e-3


def shared_information(terms: Terms, columns: Columns) -> Square:
    """Return about what either of two measurements gains from the other alone, in nats.

    It is zero for a yes/no or a nominal column, whose effect is often the very question.
    """
    measured = (columns.levels > 2) & (columns.response != Response.NOMINAL)
    members = terms.by_source(len(measured)) * terms.straight[1][:, None] * measured[None]
    explained = matmul(members.T, matmul(terms.moments.gram**2, members))
    return -terms.moments.rows / 2 * jnp.log1p(-jnp.minimum(explained, 0.999))


def leading_responses(
    terms: Terms, straight: Bool[Array, " term"], size: int
) -> Float[Array, "term target"]:
    """Return the weights that make one response of each target's `straight` terms."""
    own = terms.by_source(size) * straight[:, None]
    across = jnp.where(terms.owner[:, None] == terms.owner[None], 0, terms.moments.gram)

    def step(_: Array, weights: Array) -> Array:
        weights = own * matmul(across, matmul(across, weights)) + 1e-6 * weights
        return weights / jnp.linalg.norm(weights, axis=0, keepdims=True)

    return jax.lax.fori_loop(0, _POWER_STEPS, step, own)


def addition_gains(
    terms: Terms,
    columns: Columns,
    target: Int[Array, ""],
    parents: Bool[Array, " source"],
    slots: int,
) -> Float[Array, " source"]:
    """Return a hopeful guess at what each source would add to these parents.

    The target's own terms serve as responses, so this also sees a source that moves only its
    spread, or only one of its levels.
    """
    size, moments = len(parents), terms.moments
    held = terms.of_sources(parents)
    given = terms.slots(held & terms.straight[0], held, slots)
    own = terms.owner == target
    responses = terms.slots(own & terms.straight[0], own & terms.bounded, CLASSES - 1)
    rows = jnp.where(given.filled[:, None], moments.seen_by(target, given.term), 0)
    gram = jnp.where(given.filled[None], rows[:, given.term], 0)
    root = jnp.linalg.cholesky(gram + jnp.diag(jnp.where(given.filled, _RIDGE, 1)))
    known = solve_triangular(root, rows, lower=True)
    left = jnp.maximum(1 - (known**2).sum(axis=0), _RIDGE)
    cross = moments.seen_by(target, responses.term) - matmul(known[:, responses.term].T, known)
    squares = responses.filled[:, None] * cross**2 / (left[None] * left[responses.term][:, None])
    gains = jnp.broadcast_to(moments.counts, size)[target] / 2 * squares

    # The contrasts of a nominal column add up. An ordered one's terms overlap, so its best counts.
    nominal = columns.response == Response.NOMINAL
    gains = jnp.where(
        nominal[target], (gains - responses.filled[:, None]).sum(axis=0), gains.max(axis=0) - 1
    )
    summed = jax.ops.segment_sum(gains, terms.owner, size)
    return jnp.where(nominal, summed, jax.ops.segment_max(gains, terms.owner, size))
