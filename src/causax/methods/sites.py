"""The noise's spread at each site, for the work that is done on the host."""

import dataclasses

import numpy as np
from jaxtyping import Float

from causax.kernels.nodes.sites import SiteScales
from causax.tables import Table


def site_spread(table: Table) -> Float[np.ndarray, " row"]:
    """Return the spread of each row's site: its median over the columns that have a density."""
    if (site := table.groups) is None or table.discrete.all():
        return np.ones(len(table.rows))

    def scales(column: int) -> Float[np.ndarray, " site"]:
        cells = table.values[:, column]
        seen = np.ones(len(cells), bool) if table.missing is None else ~table.missing[:, column]
        if not seen.any():
            return np.ones(site.max() + 1)
        squares = seen * (cells - cells[seen].mean()) ** 2 / (cells[seen].var() + 1e-24)
        sums = (np.bincount(site, power)[:, None] for power in (seen, squares, squares**2))
        return np.asarray(SiteScales.of(*sums).scale)[:, 0]

    each = [scales(column) for column in np.flatnonzero(~table.discrete).tolist()]
    return np.exp(np.median(np.log(each), axis=0))[site]


def evened(table: Table, spread: Float[np.ndarray, " row"]) -> Table:
    """Divide each row by its site's `spread`, which leaves every linear equation as it was."""
    if table.groups is None:
        return table
    return dataclasses.replace(table, groups=None).with_values(table.values / spread[:, None])
