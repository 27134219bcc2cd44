"""Checks and draws for the arguments that the simulators share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike


def per_variable_variance(value: ArrayLike, d: int) -> Float[np.ndarray, " d"]:
    """Expand `noise_variance` to one number per variable."""
    variance = np.asarray(value, dtype=float)
    if variance.shape not in {(), (d,)} or not np.all(np.isfinite(variance) & (variance >= 0)):
        raise ValueError(f"noise_variance must be one finite, non-negative number, or {d} of them.")
    return np.full(d, variance)


def column_order(rng: np.random.Generator, d: int, shuffle: bool) -> Int[np.ndarray, " d"]:
    """The node that each column of the table shows."""
    # Drawn either way, so that the switch changes none of the later draws.
    permutation = rng.permutation(d)
    return permutation if shuffle else np.arange(d)


def dealt(
    rng: np.random.Generator, options: Sequence[Any], count: int
) -> Shaped[np.ndarray, " count"]:
    """Deal out the options in a random order, so that none repeats until all have been used."""
    return np.resize(rng.permutation(options), count)


def signed_uniform(
    rng: np.random.Generator, bounds: tuple[float, float], shape: tuple[int, ...]
) -> Float[np.ndarray, "..."]:
    """Draw weights of either sign, with magnitudes uniform between the bounds."""
    if np.shape(bounds) != (2,) or not 0 < bounds[0] <= bounds[1] < np.inf:
        raise ValueError(f"weights must be (low, high) with 0 < low <= high, not {bounds!r}.")
    return rng.uniform(*bounds, shape) * rng.choice([-1.0, 1.0], shape)
