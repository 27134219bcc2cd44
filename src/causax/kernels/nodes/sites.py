"""Noise whose spread differs between sites.

Pooled, such noise is a mixture of scales, and the scale that two variables share passes for
dependence between them. So each variable's noise has its own scale at each site, and the logs of
those scales are shrunk together as far as the data allow (empirical Bayes).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.xla import Cut, summed_in_parts

# A site's variance, as a share of the pooled one, in case its residuals are all zero.
_LEAST_VARIANCE = 1e-6
# The kurtosis and the shrinkage depend on each other, and have settled by then.
_ROUNDS = 3


class SiteScales(NamedTuple):
    """The `scale` that evens standardised residuals out, and the log Bayes factor for using it."""

    scale: Float[Array, "site batch"]
    gain: Float[Array, " batch"]

    @classmethod
    def of(cls, rows: Any, squares: Any, fourths: Any) -> "SiteScales":
        """Take each site's sums of the powers 0, 2 and 4, as NumPy or JAX arrays."""
        xp, total = squares.__array_namespace__(), rows.sum(axis=0, keepdims=True)
        # Centring has cost each site a row.
        free, share = xp.maximum(rows - 1, 1e-6), (rows > 1) * rows / total
        variance = xp.maximum(squares / free, _LEAST_VARIANCE)
        level = (share * xp.log(variance)).sum(axis=0, keepdims=True)
        offset = xp.log(variance) - level
        shrunk = offset
        # Heavy tails make variances differ by chance, and a small site's own variance hides them.
        for _ in range(_ROUNDS):
            kurtosis = (fourths / xp.exp(2 * (level + shrunk))).sum(axis=0, keepdims=True) / total
            error = xp.maximum(kurtosis - 1, 2) / free  # The sampling variance of a log variance.
            between = xp.maximum((share * (offset**2 - error)).sum(axis=0, keepdims=True), 0)
            shrunk = offset * between / (between + error)
        occam = xp.log1p(between / error) + shrunk * offset / (between + error)
        variance = xp.exp(shrunk)
        variance *= xp.maximum((squares / variance).sum(axis=0, keepdims=True) / total, 1e-12)
        return cls(xp.sqrt(variance), -(rows * xp.log(variance) + occam).sum(axis=0) / 2)


def site_scales(
    cells: Float[Array, "variable row"],
    counted: Bool[Array, "#variable row"],
    label: Int[Array, " row"],
    sites: int,
) -> Float[Array, "variable site"]:
    """Return each site's spread of the counted cells, as a multiple of the pooled spread."""
    size, length = cells.shape

    def by_site(centre: Array | float, powers: tuple[int, ...]) -> list[Array]:
        def sums(cut: Cut) -> list[Array]:
            terms = (jnp.where(cut(counted, 1), (cut(cells, 1) - centre) ** n, 0) for n in powers)
            return [jax.ops.segment_sum(term.T.astype(float), cut(label), sites) for term in terms]

        return summed_in_parts(sums, length, size)

    rows, totals = by_site(0.0, (0, 1))
    count = jnp.maximum(rows.sum(axis=0, keepdims=True), 1)
    squares, fourths = by_site((totals.sum(axis=0, keepdims=True) / count).T, (2, 4))
    variance = squares.sum(axis=0, keepdims=True) / count + 1e-18
    scale = SiteScales.of(rows, squares / variance, fourths / variance / variance).scale
    return jnp.where(rows.any(axis=0)[:, None], scale.T, 1)
