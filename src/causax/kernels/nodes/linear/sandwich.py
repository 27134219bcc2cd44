"""What uneven noise multiplies the variance of a least-squares weight by (White 1980).

It is the mean squared residual, with each row weighted by its leverage on that weight.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.linalg import matmul
from causax.kernels.nodes.moments import Moments, Square

# The estimate starts from this many rows' worth of even noise, since a few rows can all be quiet.
_EVEN_ROWS = 4


def sandwich(
    moments: Moments,
    unmixing: Square,
    parents: Bool[Array, "source target"],
    parent_in: Callable[[Int[Array, ""]], tuple[Int[Array, " target"], Square]],
) -> Square:
    """Return the factor for every source, given the `unmixing` to standardised residuals.

    `parent_in(slot)` names one parent of each target, and gives the unmixing to what the other
    parents leave of it, which is its leverage. Any other source's is taken to be the source itself.
    """

    def of_sources(part: Moments) -> tuple[Array, ...]:
        used, squares = part.target_rows.astype(float), part.values**2
        errors = used * part.residuals(unmixing) ** 2
        return matmul(used, squares).T, matmul(used, squares**2).T, matmul(errors, squares).T

    def refine(slot: Int[Array, ""], factors: Square) -> Square:
        source, leverage = parent_in(slot)

        def of_parents(part: Moments) -> list[Array]:
            squares = part.target_rows * part.residuals(leverage) ** 2
            terms = squares, squares**2, squares * part.residuals(unmixing) ** 2
            return [term.sum(axis=1)[None] for term in terms]

        here = parents & (jnp.arange(len(source))[:, None] == source[None])
        return jnp.where(here, _factor(*moments.summed(of_parents)), factors)

    start = _factor(*moments.summed(of_sources))
    return jax.lax.fori_loop(0, parents.sum(axis=0).max(), refine, start)


def _factor(leverage: Array, peaks: Array, weighted: Array) -> Float[Array, "#source target"]:
    rows, uneven = leverage**2 / (peaks + 1e-12), weighted / (leverage + 1e-12)
    return (rows * uneven + _EVEN_ROWS) / (rows + _EVEN_ROWS)
