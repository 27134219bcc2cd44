"""Hyvärinen's (1998) approximation to negentropy, which is the distance from a Gaussian."""

import numpy as np
from jaxtyping import Float

# The weights of its two terms.
EVEN_WEIGHT, ODD_WEIGHT = 79.047, 7.4129
# The mean of log cosh for a standard normal, at which the even term is zero.
GAUSSIAN_LOG_COSH = 0.37457


def negentropy(cells: Float[np.ndarray, "row column"]) -> Float[np.ndarray, " column"]:
    """Return that of each centred column."""
    x = cells / (cells.std(axis=0) + 1e-12)
    even, odd = np.logaddexp(x, -x) - np.log(2) - GAUSSIAN_LOG_COSH, x * np.exp(-(x**2) / 2)
    return EVEN_WEIGHT * even.mean(axis=0) ** 2 + ODD_WEIGHT * odd.mean(axis=0) ** 2
