"""Fisher's z on clipped residuals, for pairs whose extremes may share a row by chance."""

import numpy as np
from jaxtyping import Float

from causax.fdr.independence import Index, Mask, PerTest
from causax.kernels.partial_correlation import fisher_z

# Chance does not reach this z, plus this many times what the two largest cells could add to it.
_CERTAIN_Z, _SHARED_EXTREMES = 7, 2
# With less skew and excess kurtosis than this, z is normal far into its tail.
_NEARLY_NORMAL = 0.02
# Residuals are clipped at this many mean absolute deviations, which is 1.2 sd for a Gaussian.
_CLIPPED_AT = 1.5
# A gamma distribution's excess kurtosis is this many times its squared skew.
_GAMMA_KURTOSIS = 1.5

Residuals = Float[np.ndarray, "test 2 row"]


def doubtful(z: PerTest, peaks: Float[np.ndarray, "2 test"], rows: int) -> Mask:
    """Mark the tests worth clipping; `peaks` are the largest cells of unit-length columns."""
    return z < _CERTAIN_Z + _SHARED_EXTREMES * peaks.prod(axis=0) * rows**0.5


def clipped_z(residuals: Residuals, rows: Index) -> PerTest:
    """Return |z| after clipping, or infinity where the plain z can be trusted.

    `rows` is less one for each given variable.
    """
    left = _unit_length(residuals.astype(np.float32))
    skew, kurtosis = _cumulants(left)
    risky = (np.abs(skew) > _NEARLY_NORMAL) | (kurtosis > _NEARLY_NORMAL)
    reach = _CLIPPED_AT * np.abs(left[risky]).mean(axis=2, keepdims=True)
    left = np.clip(left[risky], -reach, reach)
    left = _unit_length(left - left.mean(axis=2, keepdims=True))
    correlation = np.vecdot(left[:, 0], left[:, 1]).astype(float)
    z, found = fisher_z(correlation, rows[risky]), np.full(len(rows), np.inf)
    # Clipping cannot tame a column that is mostly one value. So take the tail of a gamma
    # distribution as skewed as z, by Wilson and Hilferty's cube root.
    skew, kurtosis = _cumulants(left)
    least_skew = np.sqrt(np.maximum(kurtosis / _GAMMA_KURTOSIS, 1e-8))
    skew = np.maximum(skew * np.sign(correlation), least_skew)
    found[risky] = np.minimum(z, 6 / skew * (np.cbrt(1 + skew * z / 2) - 1) + skew / 6)
    return found


def _cumulants(left: Residuals) -> tuple[PerTest, PerTest]:
    """Return the skew and excess kurtosis of z, if the two unit residuals are independent."""
    squares, rows = left**2, left.shape[2]
    third, fourth = (
        np.vecdot(squares, power).prod(axis=1, dtype=float) for power in (left, squares)
    )
    return third * rows**0.5, fourth * rows - 9 / rows


def _unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-30)[..., None]
