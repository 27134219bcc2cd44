"""The evidence that an edge's weight differs between sites. It takes NumPy arrays or JAX's."""

from typing import Any

import numpy as np
from jaxtyping import Float

# The standard deviations that a standardised weight may have over the sites, if it differs at all.
SPREADS = np.array([0.15, 0.4, 1.0])
# The prior log odds against each of those, beside one weight for all.
PRICE = 3.0


def spread_evidence(
    estimate: Float[Any, "site edge"], precision: Float[Any, "site edge"]
) -> Float[Any, "spread edge"]:
    """Return each spread's log Bayes factor against none, with a flat prior on the mean."""
    xp = estimate.__array_namespace__()
    variances = xp.asarray(np.r_[0, SPREADS][:, None, None] ** 2, dtype=estimate.dtype)
    wider = 1 + variances * precision[None]
    weight = precision[None] / wider
    total = weight.sum(axis=1) + 1e-9
    mean = (weight * estimate[None]).sum(axis=1) / total
    misfit = xp.log(wider) + weight * (estimate[None] - mean[:, None]) ** 2
    evidence = -(misfit.sum(axis=1) + xp.log(total)) / 2
    return evidence[1:] - evidence[:1]
