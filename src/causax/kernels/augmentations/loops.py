"""Loops over the marked entries of a mask, whose work grows with the marks and not the mask."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from causax.kernels.batching import batch_max

# A block is this share of the rows, so that a short table's few missing cells fill most of one.
_BLOCKS = 16
# Smaller blocks would spend their time on the loop itself, and larger ones leave the cache.
_LEAST_BLOCK, _MOST_BLOCK = 16, 512


def for_each[Carry](
    marked: Bool[Array, " index"], body: Callable[[Int[Array, ""], Carry], Carry], start: Carry
) -> Carry:
    """Fold `body` over the marked indices, in order."""
    size, index = len(marked), jnp.arange(len(marked), dtype=jnp.int32)

    def after(last: Int[Array, ""] | int) -> Int[Array, ""]:
        return jnp.where(marked & (index > last), index, size).min()

    def turn(loop: tuple[Array, Carry]) -> tuple[Array, Carry]:
        return after(loop[0]), body(*loop)

    return jax.lax.while_loop(lambda loop: loop[0] < size, turn, (after(-1), start))[1]


def for_blocks[Carry](
    marked: Bool[Array, " row"], body: Callable[[Int[Array, " block"], Carry], Carry], start: Carry
) -> Carry:
    """Fold `body` over blocks of the marked rows.

    The last block is filled up with an index past the end, which reads the last row and writes
    nothing.
    """
    size = min(max(len(marked) // _BLOCKS, _LEAST_BLOCK), _MOST_BLOCK)
    rows = jnp.pad(listed(marked), (0, -len(marked) % size), constant_values=len(marked))
    blocks, count = rows.reshape(-1, size), -(-marked.sum(dtype=jnp.int32) // size)

    def turn(number: Int[Array, ""], carry: Carry) -> Carry:
        return body(blocks[number], carry)

    return jax.lax.fori_loop(0, batch_max(count), turn, start)


def listed(marked: Bool[Array, " row"]) -> Int[Array, " row"]:
    """Return the marked indices, followed by the index past the end."""
    size = len(marked)
    place = jnp.where(marked, jnp.cumsum(marked, dtype=jnp.int32) - 1, size)
    return jnp.full(size, size, jnp.int32).at[place].set(jnp.arange(size, dtype=jnp.int32))
