"""Spreading tied values over their gaps, for the samplers that fit a density to every column.

A mixture would otherwise shrink one component onto a common value, and gain without limit.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from causax.tables import Table

# A common value is spread until its density is at most this, for each standard deviation.
_DENSEST = 2.0


class Jitter(NamedTuple):
    """A table, and for each of its tied columns the width of every cell's noise."""

    table: Table
    widths: dict[int, Float[np.ndarray, " row"]]

    @classmethod
    def of(cls, table: Table) -> "Jitter":
        """Make each cell's noise as wide as the gap between values, or as its ties need."""
        if (ties := table.ties) is None:
            return cls(table, {})
        # Two or three values are no rounded measurement, and wide jitter would pass for its error.
        gaps, widths = np.minimum(ties.step / table.scale, 1) * ~ties.few, {}
        for column in np.flatnonzero(ties.tied).tolist():
            cells = table.values[:, column]
            _, which, counts = np.unique(cells, return_inverse=True, return_counts=True)
            widths[column] = np.maximum(gaps[column], counts / len(which) / _DENSEST)[which]
        return cls(table, widths)

    def added(self, rng: np.random.Generator) -> Table:
        """Return the table with uniform noise of mean zero in its tied columns."""
        if not self.widths:
            return self.table
        values = self.table.values.copy(order="K")
        for column, width in self.widths.items():
            values[:, column] += width * rng.uniform(-0.5, 0.5, len(width))
        return self.table.with_values(values)

    @property
    def variance(self) -> Float[np.ndarray, " variable"]:
        """What the noise adds to each column's variance, in the data's units."""
        added = np.zeros(len(self.table.used))
        for column, width in self.widths.items():
            added[column] = np.mean(width**2) / 12
        return added * self.table.scale**2
