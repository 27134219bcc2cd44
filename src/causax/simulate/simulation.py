"""The record that every simulator returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulated table and the model behind it, in the units and column order of the table.

    Attributes
    ----------
    data
        One row per observation.
    noise
        The name of the shape drawn for each variable of a DAG, or for each factor.
    noise_variance
        The variance of each variable's own noise.
    weights
        Entry ``[i, j]`` is the weight of the edge i → j. None for a factor model.
    order
        Column indices, each cause before its effects. None for a factor model.
    loadings
        Entry ``[k, j]`` is the loading of variable j on factor k. None for a DAG, unless it has
        hidden causes.
    factors
        The factor scores, with zero mean and unit variance, if there are `loadings`.
    """

    data: pd.DataFrame
    noise: tuple[str, ...]
    noise_variance: Float[np.ndarray, " d"]
    weights: Float[np.ndarray, "d d"] | None = None
    order: Int[np.ndarray, " d"] | None = None
    loadings: Float[np.ndarray, "k d"] | None = None
    factors: Float[np.ndarray, "n k"] | None = None

    @property
    def adjacency(self) -> Bool[np.ndarray, "d d"] | None:
        """Whether there is an edge i → j. None for a factor model."""
        return None if self.weights is None else self.weights != 0

    @property
    def confounded(self) -> Bool[np.ndarray, "d d"]:
        """Whether two columns share a factor or a hidden cause."""
        size = self.data.shape[1]
        children = np.zeros((0, size), bool) if self.loadings is None else self.loadings != 0
        return children.T @ children & ~np.eye(size, dtype=bool)

    def edges(self) -> pd.DataFrame:
        """List the true edges as source, target and weight; factors or causes are f0, f1, ..."""
        matrix = np.vstack([own for own in (self.weights, self.loadings) if own is not None])
        targets = self.data.columns
        factors = numbered(0 if self.loadings is None else len(self.loadings), "f")
        sources = pd.Index(factors if self.weights is None else [*targets, *factors])
        i, j = np.nonzero(matrix)
        return pd.DataFrame({"source": sources[i], "target": targets[j], "weight": matrix[i, j]})


def numbered(count: int, prefix: str = "x") -> list[str]:
    """Default names: x0, x1, ..."""
    return [f"{prefix}{i}" for i in range(count)]


def tabulate(
    values: Float[np.ndarray, "n d"], standardize: bool, names: Sequence[str] | None = None
) -> tuple[pd.DataFrame, Float[np.ndarray, " d"]]:
    """Return the table, and what each column was divided by."""
    scale = np.ones(values.shape[1])
    if standardize:
        scale = values.std(axis=0)
        values = (values - values.mean(axis=0)) / scale
    return pd.DataFrame(values, columns=list(names or numbered(len(scale)))), scale
