"""The arithmetic of split R-hat (Vehtari et al. 2021), for NumPy's arrays and JAX's alike."""

from collections.abc import Callable
from typing import Any

from jaxtyping import Float, Shaped

Draws = Float[Any, "chain draw quantity"]
PerQuantity = Float[Any, " quantity"]

# Chains with an R-hat of this or more have not converged.
R_HAT_LIMIT = 1.1


def ranked_r_hat(draws: Draws, normal_scores: Callable[[Draws], Draws]) -> PerQuantity:
    """Return the larger of the bulk and the tail R-hat, given a way to normalise ranks."""
    xp, halves = draws.__array_namespace__(), split(draws)
    folded = xp.abs(halves - xp.median(halves, axis=(0, 1), keepdims=True))
    return xp.fmax(plain_r_hat(normal_scores(halves)), plain_r_hat(normal_scores(folded)))


def split(draws: Shaped[Any, "chain draw quantity"]) -> Float[Any, "half half_draw quantity"]:
    """Take each half of a chain as a chain, so that drift shows as disagreement."""
    xp, half = draws.__array_namespace__(), draws.shape[1] // 2
    return xp.concatenate([draws[:, :half], draws[:, -half:]]).astype(float)


def variances(draws: Draws) -> tuple[PerQuantity, PerQuantity]:
    """Return the mean variance within the chains, and that of all of them together."""
    length = draws.shape[1]
    within = draws.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (length - 1) / length + draws.mean(axis=1).var(axis=0, ddof=1)


def plain_r_hat(draws: Draws) -> PerQuantity:
    """Return NaN for a constant quantity. Ranks would change nothing for a yes/no one."""
    within, pooled = variances(draws)
    return (pooled / within) ** 0.5
