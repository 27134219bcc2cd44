"""A table as the scores see it: its rows and their correlations, for each target.

Without interventions every target learns from the same rows. With them, a target's equation holds
only in the rows where it was not set, and those rows are standardised anew.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.base import Data
from causax.kernels.design import Design, Sites
from causax.kernels.linalg import matmul
from causax.kernels.ties import Ties
from causax.kernels.xla import Cut, barrier, summed_in_parts

Square = Float[Array, "source target"]


class Regimes(NamedTuple):
    """The `group` of rows that each target learns from, and the columns' moments there."""

    group: Int[Array, " target"]
    used: Bool[Array, "group row"]
    gram: Float[Array, "group variable variable"]
    rows: Float[Array, " target"]
    mean: Square
    scale: Square


class Moments(NamedTuple):
    """A standardised table with its correlations. Rows that are not `used` are zero.

    To save memory, `values` may be of a lower precision than the rest. `summary` is whatever
    a node model has added.
    """

    values: Float[Array, "row #variable"]
    used: Bool[Array, " row"]
    gram: Float[Array, "variable variable"]
    rows: Float[Array, ""]
    regimes: Regimes | None = None
    ties: Ties | None = None
    sites: Sites | None = None
    summary: Any = None

    @classmethod
    def of(cls, data: Design | Data) -> "Moments":
        """Summarise a standardised table. In a `Data`, a masked cell was set from outside."""
        if isinstance(data, Data):
            values, mask = jnp.where(data.rows, data.values, 0).T, data.mask
            group, ties, sites = jnp.arange(len(data.values)), None, None
        else:
            values, mask, ties, sites = data.values, data.used[None], data.ties, data.sites
            if data.experiment is not None:
                mask, group = mask & data.experiment.applies, jnp.asarray(data.experiment.regime)
        if sites is not None:
            sites = sites._replace(rows=jnp.zeros_like(sites.rows).at[sites.label].add(mask.T))
        used, size = mask.any(axis=0), values.shape[1]
        rows = used.sum(dtype=float)
        whole = cls(values, used, jnp.eye(size), rows, None, ties, sites)
        whole = whole._replace(
            gram=whole.summed(lambda part: matmul(part.values.T, part.values)) / rows
        )
        if len(mask) == 1:
            return whole

        def summarise(kept: Bool[Array, " row"]) -> tuple[Array, ...]:
            regime, rows = whole._replace(used=kept), jnp.maximum(kept.sum(dtype=float), 1)
            mean = regime.summed(lambda part: matmul(part.used.astype(float), part.values)) / rows

            def products(part: Moments) -> Array:
                centred = jnp.where(part.used[:, None], part.values - mean[None], 0)
                return matmul(centred.T, centred)

            gram = regime.summed(products) / rows
            # A column that is constant in these rows explains nothing there.
            scale = jnp.sqrt(jnp.where(jnp.diagonal(gram) > 1e-10, jnp.diagonal(gram), 1))
            gram = jnp.where(jnp.eye(size, dtype=bool), 1, gram / scale[:, None] / scale[None])
            return gram, rows, mean, scale

        gram, rows, mean, scale = jax.lax.map(summarise, mask)
        regimes = Regimes(group, mask, gram, rows[group], mean[group].T, scale[group].T)
        return whole._replace(regimes=regimes)

    def summed(self, sums: Callable[["Moments"], Any]) -> Any:
        """Add up a function of the rows, taking a long table in parts to bound the memory."""

        def of_part(cut: Cut) -> Any:
            regimes = self.regimes and self.regimes._replace(used=cut(self.regimes.used, 1))
            sites = self.sites and self.sites._replace(label=cut(self.sites.label))
            part = self._replace(values=cut(self.values).astype(float), used=cut(self.used))
            return sums(part._replace(regimes=regimes, sites=sites))

        return summed_in_parts(of_part, *self.values.shape)

    @property
    def counts(self) -> Float[Array, " #target"]:
        """The rows that each target learns from."""
        return self.rows[None] if self.regimes is None else self.regimes.rows

    @property
    def target_rows(self) -> Bool[Array, "#target row"]:
        return self.used[None] if self.regimes is None else self.regimes.used[self.regimes.group]

    @property
    def cross(self) -> Square:
        """Each target's correlation with each source."""
        if self.regimes is None:
            return self.gram
        return self.seen_by(*[jnp.arange(len(self.gram))] * 2).T

    @property
    def units(self) -> Square | float:
        """What turns a weight among its target's rows into a weight in the whole table."""
        if self.regimes is None:
            return 1.0
        return self.regimes.scale.diagonal()[None] / self.regimes.scale

    def site_rows(self, target: Int[Array, " batch"]) -> Float[Array, "site #batch"]:
        """Count the rows that each target learns from at each site."""
        assert self.sites is not None
        rows = jnp.asarray(self.sites.rows)
        return rows if self.regimes is None else rows[:, self.regimes.group[target]]

    def seen_by(self, target: Int[Array, "..."], *index: Any) -> Float[Array, "..."]:
        """Index the correlations of a target's rows."""
        if self.regimes is None:
            return jnp.asarray(self.gram)[index]
        return jnp.asarray(self.regimes.gram)[jnp.asarray(self.regimes.group)[target], *index]

    def times(self, weights: Square) -> Square:
        """Multiply each target's weights by its correlations."""
        if self.regimes is None:
            return matmul(self.gram, weights)
        each = jnp.arange(weights.shape[1]), weights.T
        return jax.lax.map(lambda pair: matmul(self.seen_by(pair[0]), pair[1]), each).T

    def residuals(self, unmixing: Square) -> Float[Array, "target row"]:
        """Return each target's combination of the columns, which holds in its `target_rows`."""
        if self.regimes is None:
            return matmul(unmixing.T, barrier(self.values.T))
        unmixing /= self.regimes.scale
        offset = (unmixing * self.regimes.mean).sum(axis=0)
        return matmul(unmixing.T, barrier(self.values.T)) - offset[:, None]

    def products(self, cells: Float[Array, "target row"]) -> Square:
        """Sum each column times each target's cells, over that target's rows."""
        if self.regimes is None:
            return matmul(cells, self.values).T
        cells = jnp.where(self.target_rows, cells, 0)
        centring = self.regimes.mean * cells.sum(axis=1)[None]
        return (matmul(cells, self.values).T - centring) / self.regimes.scale
