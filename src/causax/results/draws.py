"""Draws of a sparse matrix, kept for the entries that were ever drawn."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from causax.optional import optional


def check_levels(min_probability: float, level: float) -> None:
    """Raise unless both are probabilities."""
    if not 0 <= min_probability <= 1:
        raise ValueError(f"min_probability must be from 0 to 1, not {min_probability}")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.9, not {level}")


def tail_draws(level: float, count: Int[np.ndarray, "..."] | int) -> Int[np.ndarray, "..."]:
    """Return how many of `count` draws lie beyond each end of an interval that covers `level`."""
    return np.maximum(np.floor((1 - level) / 2 * (count + 1) + 1e-9).astype(int) - 1, 0)


@dataclasses.dataclass(frozen=True, eq=False)
class EdgeDraws:
    """Draws of each edge `source -> target`. It unpacks as `source, target, weights`.

    Attributes
    ----------
    source, target
        The positions of each edge's ends. An edge that is not listed is in no draw.
    weights
        The edge's weight in each draw; zero where it is absent.
    included
        Whether the edge is in each draw. It can be there with a weight of zero.
    """

    source: Int[np.ndarray, " edge"]
    target: Int[np.ndarray, " edge"]
    weights: Float[np.ndarray, "chain draw edge"]
    included: Bool[np.ndarray, "chain draw edge"]

    def __getitem__(self, at: Any) -> Any:
        return (self.source, self.target, self.weights)[at]

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self[:])

    @classmethod
    def from_dense(cls, draws: Float[np.ndarray, "chain draw source target"]) -> "EdgeDraws":
        """Gather draws from a spike and slab, in which only an absent entry is zero."""
        source, target = np.nonzero(draws.any(axis=(0, 1)))
        weights = draws[:, :, source, target]
        return cls(source, target, weights, weights != 0)

    @classmethod
    def join(cls, parts: list["EdgeDraws"]) -> "EdgeDraws":
        """Put runs of the same chains one after another."""
        parts = [part.drawn() for part in parts]
        if len(parts) == 1:
            return parts[0]
        ends = np.hstack([np.stack([part.source, part.target]) for part in parts])
        (source, target), place = np.unique(ends, axis=1, return_inverse=True)
        places = np.split(place.ravel(), np.cumsum([len(part.source) for part in parts])[:-1])
        stops = np.cumsum([part.weights.shape[1] for part in parts])
        weights = np.zeros((len(parts[0].weights), stops[-1], len(source)))
        included = np.zeros(weights.shape, bool)
        for part, at, stop in zip(parts, places, stops, strict=True):
            block = np.s_[:, stop - part.weights.shape[1] : stop, at]
            weights[block], included[block] = part.weights, part.included
        return cls(source, target, weights, included)

    def select(self, edges: Int[np.ndarray, " kept"]) -> "EdgeDraws":
        """Return the draws of these edges."""
        ends = self.source[edges], self.target[edges]
        return EdgeDraws(*ends, self.weights[..., edges], self.included[..., edges])

    def drawn(self) -> "EdgeDraws":
        """Leave out the edges that are in no draw."""
        seen = self.included.any(axis=(0, 1))
        return self if seen.all() else self.select(np.flatnonzero(seen))

    def moments(self, size: int) -> tuple[Float[np.ndarray, "source target"], ...]:
        """Return each edge's share of the draws, and its mean weight in those."""
        share, mean = np.zeros((2, size, size))
        count, total = self.included.sum(axis=(0, 1)), self.weights.sum(axis=(0, 1), dtype=float)
        share[self.source, self.target] = count / (self.weights.shape[0] * self.weights.shape[1])
        mean[self.source, self.target] = total / np.maximum(count, 1)
        return share, mean

    def labels(self, names: Sequence[str], arrow: str) -> list[str]:
        """Return a name for each edge."""
        ends = zip(self.source, self.target, strict=True)
        return [f"{names[source]}{arrow}{names[target]}" for source, target in ends]

    def to_xarray(self, names: Sequence[str]) -> Any:
        """Return the weights. The indicators are a coordinate, so ArviZ does not summarise them."""
        xarray, axes = optional("xarray", "to_xarray"), ("chain", "draw", "edge")
        columns, (chains, draws, _) = np.array(names, object), self.weights.shape
        coordinates = {
            "chain": range(chains),
            "draw": range(draws),
            "edge": np.array(self.labels(names, " -> "), object),
            "source": ("edge", columns[self.source]),
            "target": ("edge", columns[self.target]),
            "included": (axes, self.included),
        }
        return xarray.Dataset({"weights": (axes, self.weights)}, coordinates)

    def table(
        self,
        probability: Float[np.ndarray, "source target"],
        weights: Float[np.ndarray, "source target"],
        names: tuple[tuple[str, ...], tuple[str, ...]],
        min_probability: float,
        level: float,
    ) -> pd.DataFrame:
        """List the edges that are likely enough, with intervals from the draws that have them."""
        check_levels(min_probability, level)
        chance = probability[self.source, self.target]
        order = np.lexsort((self.target, self.source, -chance))
        listed = self.select(order[chance[order] >= min_probability]).drawn()
        source, target = listed.source, listed.target
        draws, included = np.concatenate(listed.weights).T, np.concatenate(listed.included).T
        # Absent draws sort to the end, so each edge's quantiles lie among its first `count` values.
        ranked, count = np.sort(np.where(included, draws, np.inf)), included.sum(axis=1)
        tail, edge = tail_draws(level, count), np.arange(len(source))
        return pd.DataFrame(
            {
                "source": np.array(names[0], object)[source],
                "target": np.array(names[1], object)[target],
                "probability": probability[source, target],
                "weight": weights[source, target],
                "lower": ranked[edge, tail].astype(float),
                "upper": ranked[edge, count - 1 - tail].astype(float),
            }
        )
