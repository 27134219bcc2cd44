"""Rank-normalised R-hat and effective sample size (Vehtari et al. 2021), vectorised."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from causax.kernels.convergence import ranked_r_hat, split, variances

Draws = Float[np.ndarray, "chain draw quantity"]
PerQuantity = Float[np.ndarray, " quantity"]


def r_hat(draws: Draws) -> PerQuantity:
    """Return the larger of the bulk and the tail split R-hat; NaN for a constant quantity."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return ranked_r_hat(np.asarray(draws), _normal_scores)


def effective_sample_size(draws: Draws) -> PerQuantity:
    """Return the bulk effective sample size of all chains together; NaN for a constant quantity."""
    scores = _normal_scores(split(np.asarray(draws)))
    chains, length, _ = scores.shape
    spectrum = np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * length, axis=1)
    covariance = np.fft.irfft((np.abs(spectrum) ** 2).mean(axis=0), axis=0)[:length] / length
    within, pooled = variances(scores)
    with np.errstate(divide="ignore", invalid="ignore"):
        correlation = 1 - (within - covariance) / pooled
    correlation[0] = 1
    # Geyer's rule: sum neighbouring pairs for as long as they stay positive and keep falling.
    pairs = correlation[: length - length % 2].reshape(length // 2, 2, -1).sum(axis=1)
    time = 2 * np.maximum(np.minimum.accumulate(pairs, axis=0), 0).sum(axis=0) - 1
    size = chains * length / np.maximum(time, 1 / np.log10(chains * length))
    return np.where(pooled > 0, size, np.nan)


def _normal_scores(draws: Draws) -> Draws:
    from scipy.special import ndtri  # SciPy takes longer to import than a small fit takes.

    count = draws.shape[0] * draws.shape[1]
    ranks = pd.DataFrame(draws.reshape(count, -1)).rank().to_numpy()
    return ndtri((ranks - 3 / 8) / (count + 1 / 4)).reshape(draws.shape)
