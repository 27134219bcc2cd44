"""The noise's spread at each site, for the work that is done on the host."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.kernels.nodes.sites import SiteScales
from causax.tables import Table

Cells = Float[np.ndarray, "variable row"]


def noise_scales(
    errors: Cells, site: Int[np.ndarray, " row"], counted: Bool[np.ndarray, "variable row"]
) -> Float[np.ndarray, "variable site"]:
    """Return each site's spread of the `counted` cells, as a multiple of the pooled spread."""

    def of_variable(own: np.ndarray, kept: np.ndarray) -> np.ndarray:
        if not kept.any():
            return np.ones(site.max() + 1)
        squares = kept * (own - own[kept].mean()) ** 2 / (own[kept].var() + 1e-24)
        sums = (np.bincount(site, power)[:, None] for power in (kept, squares, squares**2))
        return np.asarray(SiteScales.of(*sums).scale)[:, 0]

    return np.array([of_variable(*own) for own in zip(errors, counted, strict=True)])


def site_spread(table: Table) -> Float[np.ndarray, " row"]:
    """Return the spread of each row's site: its median over the columns that have a density."""
    if table.groups is None or table.discrete.all():
        return np.ones(len(table.rows))
    counted = np.ones(table.values.shape, bool) if table.missing is None else ~table.missing
    scales = noise_scales(table.values.T, table.groups, counted.T)[~table.discrete]
    return np.exp(np.median(np.log(scales), axis=0))[table.groups]


def evened(table: Table, spread: Float[np.ndarray, " row"]) -> Table:
    """Divide each row by its site's `spread`, which leaves every linear equation as it was."""
    if table.groups is None:
        return table
    return dataclasses.replace(table, groups=None).with_values(table.values / spread[:, None])
