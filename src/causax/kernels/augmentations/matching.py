"""Predictive mean matching (Little 1988), for cells that no density describes.

A discrete cell borrows the value of a row with a similar fitted value. A cell that was set from
outside borrows from the other cells that were set, whatever their parents.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.augmentations.loops import listed

# The usual advice is 5 to 10 (Morris, White and Royston 2014).
_NEIGHBOURS = 10
# The fitted value of a cell that was set, which sorts it after all the others.
SET = 1e30


class Donors(NamedTuple):
    """A column's recorded cells in order of fitted value: `free` that were not set, of `total`."""

    fitted: Float[Array, " row"]
    values: Float[Array, " row"]
    free: Int[Array, ""]
    total: Int[Array, ""]

    @classmethod
    def of(
        cls,
        key: PRNGKeyArray,
        values: Float[Array, " row"],
        fitted: Float[Array, " row"],
        seen: Bool[Array, " row"],
    ) -> "Donors":
        """Resample the cells that are `seen`, since they are themselves only a sample."""
        count, place = seen.sum(dtype=jnp.int32), jnp.arange(len(seen), dtype=jnp.int32)
        # A float32 uniform could not reach every row of a long table.
        words = draws.philox(jax.random.key_data(key), (place, 0, 0, 0))[0]
        rows = listed(seen)[words % count.astype(jnp.uint32)]
        fitted = jnp.where(place < count, fitted[rows], jnp.inf)
        fitted, values = jax.lax.sort((fitted, values[rows]), num_keys=1, is_stable=False)
        return cls(fitted, values, (fitted < SET).sum(dtype=jnp.int32), count)

    def draw(
        self, coins: Float[Array, "candidate block"], fitted: Float[Array, " block"]
    ) -> Float[Array, "candidate block"]:
        """Turn uniform draws into donors' values: of all that tie, or else of the nearest."""
        first, last = (jnp.searchsorted(self.fitted, fitted, side) for side in ("left", "right"))
        short = jnp.maximum(_NEIGHBOURS - (last - first), 0) // 2
        low, high = jnp.where(fitted < SET, 0, self.free), self.total
        high = jnp.where((fitted < SET) & (self.free > 0), self.free, high)
        first = jnp.maximum(first - short, jnp.where(low < high, low, 0))
        last = jnp.minimum(last + short, high)
        return self.values[first[None] + (coins * (last - first)[None]).astype(jnp.int32)]
