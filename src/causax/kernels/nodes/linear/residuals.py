"""Sums over the rows of many residuals at once, which are never stored whole."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from causax.kernels.batching import batch_max
from causax.kernels.linalg import matmul
from causax.kernels.nodes.moments import Moments
from causax.kernels.nodes.sites import SiteScales
from causax.kernels.order.shapes import KNOTS
from causax.kernels.xla import barrier, constant, turns

# The residuals of this many rows at a time stay in a core's cache.
_ROW_BLOCK = 16

Block = Float[Array, "row batch"]
# From a running total, a block of rows and their sites, if the table has any, to the next total.
Add = Callable[[Array, Block, Int[Array, " row"] | None], Array]


class Residuals(NamedTuple):
    """Combinations of the columns, each over the rows that its `target` learns from."""

    moments: Moments
    unmixing: Float[Array, "variable batch"]
    target: Int[Array, " batch"]

    @property
    def rows(self) -> Float[Array, " #batch"]:
        regimes = self.moments.regimes
        return self.moments.rows[None] if regimes is None else regimes.rows[self.target]

    def total(self, add: Add, start: Array) -> Array:
        """Fold `add` over blocks of rows, and take out what the rows that do not count gave."""
        moments, unmixing = self.moments, self.unmixing
        values, used, regimes, sites = moments.values, moments.used, moments.regimes, moments.sites
        if regimes is not None:
            unmixing = unmixing / regimes.scale[:, self.target]
            mean = (unmixing * regimes.mean[:, self.target]).sum(axis=0)
            inside, group = _in_blocks(regimes.used.T), regimes.group[self.target]
        blocks, unmixing = _in_blocks(values), barrier(unmixing)
        labels = None if sites is None else _in_blocks(sites.label)
        count = batch_max(jnp.where(used, turns(len(used)), 0).max()) // _ROW_BLOCK + 1

        def add_block(block: Int[Array, ""], total: Array) -> Array:
            errors = barrier(matmul(blocks[block].astype(float), unmixing))
            if regimes is not None:
                errors = barrier(jnp.where(inside[block][:, group], errors - mean[None], 0))
            return add(total, errors, None if labels is None else labels[block])

        zero = add(start, jnp.zeros_like(unmixing[:1]), None if labels is None else labels[0, :1])
        spare = (count * _ROW_BLOCK).astype(float) - self.rows
        spare = spare.reshape((1,) * (start.ndim - 1) + spare.shape)
        return jax.lax.fori_loop(np.uint32(0), count, add_block, -spare * zero)

    def knot_distances(
        self,
        scale: Float[Array, "site batch"] | None = None,
        reach: Float[Array, " batch"] | None = None,
    ) -> Float[Array, "knot batch"]:
        """Sum |u - knot|, where u is the residual over its site's `scale`.

        With `reach`, each term is its mean under uniform jitter of up to that much either way.
        """
        knots, inverse = constant(KNOTS)[:, None], None if scale is None else barrier(1 / scale)
        bend = 0 if reach is None else barrier(0.5 / jnp.maximum(reach, 1e-6))[None]

        def distances(row: Float[Array, " batch"]) -> Float[Array, "knot batch"]:
            plain = jnp.abs(row[None] - knots)
            if reach is None:
                return plain
            return plain + bend * jnp.maximum(reach[None] - plain, 0) ** 2

        def add(total: Array, block: Block, site: Array | None) -> Array:
            block = block if inverse is None else barrier(block * inverse[site])
            return total + sum(map(distances, block))

        return self.total(add, jnp.zeros((len(knots), len(self.target))))

    def site_scales(self) -> SiteScales:
        """Fit a scale for each site to residuals of variance 1, unless their target is discrete."""
        rows, ties = self.moments.site_rows(self.target), self.moments.ties

        def add(total: Array, block: Block, site: Array | None) -> Array:
            return total.at[site].add(jnp.stack([block**2, block**4], axis=1))

        sums = self.total(add, jnp.zeros((len(rows), 2, len(self.target))))
        scale, gain = SiteScales.of(rows, sums[:, 0], sums[:, 1])
        even = jnp.zeros_like(gain, bool) if ties is None else ties.discrete[self.target]
        return SiteScales(jnp.where(even[None], 1, scale), jnp.where(even, 0, gain))


def _in_blocks(rows: Array) -> Array:
    padding = [(0, -len(rows) % _ROW_BLOCK)] + [(0, 0)] * (rows.ndim - 1)
    return jnp.pad(rows, padding).reshape(-1, _ROW_BLOCK, *rows.shape[1:])
