"""Draws of a sparse matrix, kept for the entries that were ever drawn."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int


def check_levels(min_probability: float, level: float) -> None:
    """Raise unless both are probabilities."""
    if not 0 <= min_probability <= 1:
        raise ValueError(f"min_probability must be from 0 to 1, not {min_probability}")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.9, not {level}")


def tail_draws(level: float, count: Int[np.ndarray, "..."] | int) -> Int[np.ndarray, "..."]:
    """Return how many of `count` draws lie beyond each end of an interval that covers `level`."""
    return np.maximum(np.floor((1 - level) / 2 * (count + 1) + 1e-9).astype(int) - 1, 0)


class EdgeDraws(NamedTuple):
    """Draws of the weight of each edge `source -> target`; zero where it was absent."""

    source: Int[np.ndarray, " edge"]
    target: Int[np.ndarray, " edge"]
    weights: Float[np.ndarray, "chain draw edge"]

    @classmethod
    def from_dense(cls, draws: Float[np.ndarray, "chain draw source target"]) -> "EdgeDraws":
        source, target = np.nonzero(draws.any(axis=(0, 1)))
        return cls(source, target, draws[:, :, source, target])

    @classmethod
    def join(cls, parts: list["EdgeDraws"]) -> "EdgeDraws":
        """Put runs of the same chains one after another."""
        drawn = [own.weights.any(axis=(0, 1)) for own in parts]
        if len(parts) == 1 and drawn[0].all():
            return parts[0]
        ends = [np.stack(own[:2])[:, kept] for own, kept in zip(parts, drawn, strict=True)]
        edges, place = np.unique(np.hstack(ends), axis=1, return_inverse=True)
        places = np.split(place.ravel(), np.cumsum([own.shape[1] for own in ends])[:-1])
        blocks = [np.zeros((*own.weights.shape[:2], edges.shape[1])) for own in parts]
        for block, own, kept, at in zip(blocks, parts, drawn, places, strict=True):
            block[..., at] = own.weights[..., kept]
        return cls(edges[0], edges[1], np.concatenate(blocks, axis=1))

    def moments(self, size: int) -> tuple[Float[np.ndarray, "source target"], ...]:
        """Return each edge's share of the draws, and its mean weight in those."""
        share, mean = np.zeros((2, size, size))
        count = np.count_nonzero(self.weights, axis=(0, 1))
        share[self.source, self.target] = count / (self.weights.shape[0] * self.weights.shape[1])
        mean[self.source, self.target] = self.weights.sum(axis=(0, 1)) / count
        return share, mean

    def table(
        self,
        probability: Float[np.ndarray, "source target"],
        weights: Float[np.ndarray, "source target"],
        names: tuple[tuple[str, ...], tuple[str, ...]],
        min_probability: float,
        level: float,
    ) -> pd.DataFrame:
        """List the edges that are likely enough, with intervals from their non-zero draws."""
        check_levels(min_probability, level)
        chance = probability[self.source, self.target]
        order = np.lexsort((self.target, self.source, -chance))
        order = order[chance[order] >= min_probability]
        source, target = self.source[order], self.target[order]
        picked = np.concatenate(self.weights[..., order]).T
        # Absent draws sort to the end, so each edge's quantiles lie among its first `count` values.
        ranked, count = np.sort(np.where(picked != 0, picked, np.inf)), (picked != 0).sum(axis=1)
        tail, edge = tail_draws(level, count), np.arange(len(order))
        return pd.DataFrame(
            {
                "source": np.array(names[0], object)[source],
                "target": np.array(names[1], object)[target],
                "probability": chance[order],
                "weight": weights[source, target],
                "lower": ranked[edge, tail].astype(float),
                "upper": ranked[edge, count - 1 - tail].astype(float),
            }
        )
