"""Each group's own weights, for the edges of a summary graph."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int


class GroupWeights(NamedTuple):
    """Weights and standard errors, which are NaN where rows are few. `differs` is a probability."""

    labels: tuple[str, ...]
    source: Int[np.ndarray, " edge"]
    target: Int[np.ndarray, " edge"]
    weight: Float[np.ndarray, "group edge"]
    error: Float[np.ndarray, "group edge"]
    differs: Float[np.ndarray, " edge"]

    @classmethod
    def none(cls) -> "GroupWeights":
        return cls((), np.arange(0), np.arange(0), np.empty((0, 0)), np.empty((0, 0)), np.empty(0))

    def differing(self, names: Sequence[str]) -> list[tuple[str, str]]:
        """Name the edges whose weights are more likely to differ than not."""
        ends = np.transpose([self.source, self.target])[self.differs > 0.5]
        return [(names[source], names[target]) for source, target in ends]

    def table(self, names: Sequence[str], level: float) -> pd.DataFrame:
        """List each group's weight of each of those."""
        edge, group = np.nonzero(np.tile(self.differs > 0.5, (len(self.labels), 1)).T)
        weight, columns = self.weight[group, edge], np.array(names, object)
        reach = statistics.NormalDist().inv_cdf((1 + level) / 2) * self.error[group, edge]
        return pd.DataFrame(
            {
                "source": columns[self.source[edge]],
                "target": columns[self.target[edge]],
                "differs": self.differs[edge],
                "group": np.array(self.labels, object)[group],
                "weight": weight,
                "lower": weight - reach,
                "upper": weight + reach,
            }
        )
