"""Small dense linear algebra, in the forms that XLA compiles well. Batch axes come last."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

# Products of pairs of variables are formed in blocks of this many cells, to bound memory.
_BLOCK_CELLS = 2**20


def stored(arrays: Any) -> Any:
    """Compute arrays once. XLA would otherwise repeat their random draws for each reader."""
    return jax.lax.optimization_barrier(arrays)


def turns(count: int) -> UInt32[Array, " count"]:
    """Return a loop's indices. Unsigned ones spare XLA a test for negatives at every use."""
    return jnp.arange(count, dtype=jnp.uint32)


def matmul(left: Float[Array, "..."], right: Float[Array, "..."]) -> Float[Array, "..."]:
    """Multiply at full precision: a GPU's default, TF32, is too coarse for Gram matrices."""
    # On CPUs, XLA's products are several times slower with a vector or a transposed left side.
    if right.ndim == 1:
        return (left * jnp.broadcast_to(right, left.shape)).sum(axis=-1)
    if left.ndim == 1:
        return (left[:, None] * right).sum(axis=0)
    return jnp.matmul(stored(left), right, precision="highest")


def weighted_grams(
    values: Float[Array, "p row"], weights: Float[Array, "batch row"]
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
    index = turns(len(linear))

    def remove(system: Float[Array, "p p+1 batch"], j: Int[Array, ""]) -> tuple[Array, None]:
        pivot = system[j]
        # By symmetry the pivot's row is also its column.
        share = pivot[:-1] / jnp.maximum(pivot[j], floor[j])[None]
        share = jnp.where((index < j)[:, None] & active[j][None], share, 0)
        return system - share[:, None] * pivot[None], None

    system = jnp.concatenate([precision, linear[:, None]], axis=1)
    system, _ = jax.lax.scan(remove, system, index[1:], reverse=True)
    return system[:, :-1], system[:, -1]


def add_diagonal(
    matrices: Float[Array, "p p #batch"], diagonal: Float[Array, "p batch"]
) -> Float[Array, "p p batch"]:
    """Add to the diagonal of each matrix."""
    return matrices + jnp.eye(len(diagonal))[..., None] * diagonal[None]


def ridge(variables: int, rows: Int[Array, ""]) -> Float[Array, ""]:
    """Return what to add to a correlation matrix's diagonal so that a start can invert it.

    It fades quickly as rows outnumber variables, down to the level of rounding.
    """
    return jnp.exp(-2.0 * rows / variables) + variables * jnp.finfo(jnp.result_type(float)).eps
