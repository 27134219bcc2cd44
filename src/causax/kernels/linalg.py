"""Small dense linear algebra, in the forms that XLA compiles well. Batch axes come last."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real, Shaped

from causax.kernels.xla import LANES, barrier, put, turns

# Products of pairs of variables are formed in blocks of this many cells, to bound memory.
_BLOCK_CELLS = 2**20
# A loop over fewer float32 cells than this is under a kilobyte, which XLA takes for tiny.
_TINY_CELLS = 256


def matmul(left: Float[Array, "..."], right: Float[Array, "..."]) -> Float[Array, "..."]:
    """Multiply at full precision: a GPU's default, TF32, is too coarse for Gram matrices."""
    # On CPUs, XLA's products are several times slower with a vector or a transposed left side.
    if right.ndim == 1:
        return (left * jnp.broadcast_to(right, left.shape)).sum(axis=-1)
    if left.ndim == 1:
        return (left[:, None] * right).sum(axis=0)
    return jnp.matmul(barrier(left), right, precision="highest")


def weighted_grams(
    values: Float[Array, "p row"], weights: Shaped[Array, "batch row"]
) -> Float[Array, "p p batch"]:
    """Return `values @ diag(w) @ values.T` for each vector w of weights."""
    values = jnp.asarray(values)
    size, rows = values.shape
    if len(weights) == 1:
        return matmul(values * weights, values.T)[..., None]
    first, second = np.triu_indices(size)
    packed = jax.lax.map(
        lambda pair: jnp.matmul(weights, values[pair[0]] * values[pair[1]], precision="highest"),
        (first, second),
        batch_size=min(len(first), max(size, _BLOCK_CELLS // rows)),
    )
    place = np.zeros((size, size), int)
    place[first, second] = place[second, first] = np.arange(len(first))
    return packed[place]


def eliminate(
    precision: Float[Array, "p p batch"],
    linear: Float[Array, "p batch"],
    active: Bool[Array, "p #batch"],
    floor: Float[Array, "p batch"],
) -> tuple[Float[Array, "p p batch"], Float[Array, "p batch"]]:
    """Integrate later coordinates out of the density exp(linear . w - w' precision w / 2).

    Row j of the result, up to its diagonal, describes w_j given the earlier coordinates, with the
    later `active` ones integrated out and the other later ones at zero. `floor` is a known lower
    bound on each diagonal entry, which rounding must not cross.
    """
    size, batch = linear.shape
    # XLA compiles a tiny loop in a way that allows no barrier, and is slow on part of a vector.
    width = max(size + 1, -(-_TINY_CELLS // linear.size))
    width += -width % LANES if batch == 1 else 0

    def finish_row(carry: tuple[Array, Array], j: Int[Array, ""]) -> tuple[tuple, None]:
        # Each row is written once, which is ten times as quick as updating all of them each turn.
        system, inverse = carry
        shares = barrier(system[:, j] * inverse)
        taken = (share[None] * other for share, other in zip(shares, system, strict=True))
        row = barrier(system[j] - sum(taken))
        pivot = jnp.where(active[j], 1 / jnp.maximum(row[j], floor[j]), 0)
        return (put(system, j, row), put(inverse, j, pivot)), None

    spare = jnp.zeros_like(linear)[:, None].repeat(width - size - 1, axis=1)
    start = jnp.concatenate([precision, linear[:, None], spare], axis=1), jnp.zeros_like(linear)
    (system, _), _ = jax.lax.scan(finish_row, start, turns(size), reverse=True)
    return system[:, :size], system[:, size]


def add_diagonal(
    matrices: Float[Array, "p p #batch"], diagonal: Float[Array, "p batch"]
) -> Float[Array, "p p batch"]:
    """Add to the diagonal of each matrix."""
    return matrices + jnp.eye(len(diagonal))[..., None] * diagonal[None]


def ridge(variables: int, rows: Real[Array, ""]) -> Float[Array, ""]:
    """Return what to add to a correlation matrix's diagonal so that a start can invert it.

    It fades quickly as rows outnumber variables, down to the level of rounding.
    """
    return jnp.exp(-2.0 * rows / variables) + variables * jnp.finfo(jnp.result_type(float)).eps


def rounding() -> float:
    """Return the residual variance below which there is only rounding."""
    return 20 * float(jnp.finfo(jnp.result_type(float)).eps)


def held_inverse(
    matrices: Float[Array, "slot slot target"], held: Bool[Array, "slot target"]
) -> Float[Array, "slot slot target"]:
    """Invert the held rows and columns of each matrix, and zero the rest."""
    index, both = turns(len(held)), held[:, None] & held[None]

    def sweep(swept: Array, k: Int[Array, ""]) -> tuple[Array, None]:
        here = index == k
        column = barrier(jnp.where(here[:, None], -1, swept[k]))
        share = barrier(column / jnp.maximum(swept[k, k], rounding())[None])
        rest = jnp.where((here[:, None] | here[None])[..., None], 0, swept)
        return rest - column[:, None] * share[None], None

    return jnp.where(both, -jax.lax.scan(sweep, jnp.where(both, matrices, 0), index)[0], 0)
