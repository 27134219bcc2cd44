"""Each group's own weights, for the edges of a summary graph."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from causax.results.draws import EdgeDraws


class GroupWeights(NamedTuple):
    """Weights and standard errors, which are NaN where rows are few. `differs` is a probability."""

    labels: tuple[str, ...]
    source: Int[np.ndarray, " edge"]
    target: Int[np.ndarray, " edge"]
    weight: Float[np.ndarray, "group edge"]
    error: Float[np.ndarray, "group edge"]
    differs: Float[np.ndarray, " edge"]
    rows: Int[np.ndarray, " group"]

    @classmethod
    def none(cls) -> "GroupWeights":
        return cls(
            (),
            np.arange(0),
            np.arange(0),
            np.empty((0, 0)),
            np.empty((0, 0)),
            np.empty(0),
            np.arange(0),
        )

    def differing(self, names: Sequence[str]) -> list[tuple[str, str]]:
        """Name the edges whose weights are more likely to differ than not."""
        ends = np.transpose([self.source, self.target])[self.differs > 0.5]
        return [(names[source], names[target]) for source, target in ends]

    def parts(self, edges: EdgeDraws) -> list[tuple[float, EdgeDraws]]:
        """Return each group's share of the rows, and the draws with its own weights put in."""
        if not (differing := self.differs > 0.5).any():
            return [(1.0, edges)]
        ends = (edges.source[:, None] == self.source) & (edges.target[:, None] == self.target)
        (at, edge), rng, found = np.nonzero(ends & differing), np.random.default_rng(0), []
        for rows, weight, error in zip(self.rows, self.weight, self.error, strict=True):
            weights = edges.weights.copy()
            own = weight[edge] + error[edge] * rng.standard_normal(weights[..., at].shape)
            weights[..., at] = np.where(
                np.isnan(own), weights[..., at], own * edges.included[..., at]
            )
            found.append((rows / self.rows.sum(), dataclasses.replace(edges, weights=weights)))
        return found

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
