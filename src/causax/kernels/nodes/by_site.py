"""`BySite`: linear equations in which an edge may have its own weight at each site."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from causax.kernels.base import Scalar
from causax.kernels.design import Design
from causax.kernels.linalg import matmul
from causax.kernels.nodes.base import NodeModel, Parents
from causax.kernels.nodes.sets import IMPOSSIBLE
from causax.kernels.order.shapes import KNOTS, Shapes
from causax.kernels.site_spread import PRICE, SPREADS, spread_evidence
from causax.kernels.xla import constant

Slopes = Float[Array, "site slot"]

MOST_PARENTS = 10
# A site's noise is pooled with so many rows of the usual.
_USUAL_ROWS = 8
# What a parent costs beyond BIC, since weights that differ are a second chance.
_SECOND_CHANCE = 1.5


class Summary(NamedTuple):
    """Each regime's rows and sums of products at each site."""

    design: Design
    regime: Int[Array, " target"]
    rows: Float[Array, "regime site"]
    products: Float[Array, "regime site variable variable"]


class _Fit(NamedTuple):
    """Each site's weights, what they cost in nats, and what its rows alone say of each weight."""

    weights: Slopes
    cost: Float[Array, ""]
    estimate: Slopes
    precision: Slopes


class BySite(NodeModel):
    """The node model for groups with their own mechanisms, which docs/series.md describes.

    The design must have `sites`. A drawn weight is that of one regression on all the rows.
    """

    shapes: Shapes = eqx.field(default_factory=Shapes.named)

    def summarise(self, design: Design) -> Summary:
        assert design.sites is not None, "BySite needs groups."
        label, regime = design.sites.label, jnp.zeros(len(design.scale), jnp.int32)
        applies = design.used[None]
        if design.experiment is not None:
            applies, regime = applies & design.experiment.applies, design.experiment.regime

        def sums(at: tuple[Array, Array]) -> tuple[Array, Array]:
            rows = jnp.asarray(applies)[at[0]] & (label == at[1])
            cells = jnp.where(rows[:, None], design.values, 0).astype(float)
            return rows.sum(dtype=float), matmul(cells.T, cells)

        shape = len(applies), len(design.sites.rows)
        found = jax.lax.map(sums, jnp.divmod(jnp.arange(shape[0] * shape[1]), shape[1]))
        return Summary(design, regime, *(part.reshape(shape + part.shape[1:]) for part in found))

    def log_evidence(self, summary: Summary, target: Int[Array, ""], parents: Parents) -> Scalar:
        """Let every weight differ, see which need to, and fit again with only those."""
        design, regime = summary.design, jnp.asarray(summary.regime)[target]
        (source,) = jnp.nonzero(parents, size=min(MOST_PARENTS, len(parents) - 1), fill_value=-1)
        held, rows, ends = source >= 0, summary.rows[regime], jnp.append(source, target)
        mask = jnp.append(held, True)
        products = summary.products[regime][:, ends][..., ends] * (mask[:, None] & mask[None])[None]

        def noise(weights: Slopes) -> Float[Array, " site"]:
            unmixing = jnp.hstack([-weights, jnp.ones((len(rows), 1))])
            squares = (unmixing[..., None] * products * unmixing[:, None]).sum(axis=(1, 2))
            squares = jnp.maximum(squares, 1e-6 * rows)
            return (squares + _USUAL_ROWS * squares.sum() / rows.sum()) / (rows + _USUAL_ROWS)

        def fitted(spread: Float[Array, " slot"], variance: Float[Array, " site"]) -> _Fit:
            return _fitted(products / variance[:, None, None], spread * held)

        free = jnp.full(len(held), SPREADS[-1])
        variance = noise(fitted(free, noise(jnp.zeros((len(rows), len(held))))).weights)
        *_, estimate, precision = fitted(free, variance)
        evidence = spread_evidence(estimate, precision)
        differs = held & (evidence.max(axis=0) > PRICE)
        fit = fitted(differs * constant(SPREADS)[evidence.argmax(axis=0)], variance)

        label, used, count = design.sites.label, design.rows_of(target), rows.sum()  # type: ignore[union-attr]
        variance, values = noise(fit.weights), jnp.asarray(design.values)
        errors = values[:, target] - (values[:, source] * fit.weights[label]).sum(axis=1)
        errors = jnp.where(used, errors * jax.lax.rsqrt(variance)[label], 0)
        spread = jnp.sqrt(jnp.maximum((errors**2).sum() / count, 1e-6))
        distances = jnp.abs(errors[None] / spread - constant(KNOTS)[:, None]) * used[None]
        gain = self.shapes.gain(distances.sum(axis=1, keepdims=True), count)[0]
        if design.ties is not None:  # A shape would settle on the ties.
            gain *= ~jnp.asarray(design.ties.discrete)[target]
        likelihood = gain - count * jnp.log(spread) - (rows * jnp.log(variance)).sum() / 2
        # The mean of weights that differ is known only as well as the sites are many.
        means = jnp.where(differs, PRICE + jnp.log((rows > 0).sum()) / 2, jnp.log(count) / 2)
        total = likelihood - fit.cost - (means * held).sum()
        return jnp.where(parents.sum() > len(held), IMPOSSIBLE, total)

    def occam(self, moments: Any, density: Scalar, temper: Scalar) -> Scalar:
        return _SECOND_CHANCE


def _fitted(products: Float[Array, "site end end"], spread: Float[Array, " slot"]) -> _Fit:
    """Fit weights that are a common mean plus Gaussian deviations, under noise of variance 1."""
    gram, cross, eye = products[:, :-1, :-1], products[:, :-1, -1:], jnp.eye(len(spread))[None]
    root = jnp.linalg.cholesky(eye + spread[None, :, None] * gram * spread[None, None])
    inverse = jax.scipy.linalg.solve_triangular(root, eye + 0 * root, lower=True)
    half = inverse * spread[None, None]
    doubt = matmul(half.mT, half)
    # What each site says of the mean, once its deviations are summed over.
    passed = eye - matmul(gram, doubt)
    information, pull = matmul(passed, gram), matmul(passed, cross)
    mean = jnp.linalg.solve(information.sum(axis=0) + 1e-3 * eye[0], pull.sum(axis=0))[None]
    left = (pull - matmul(information, mean + 0 * pull))[..., 0]
    own, variance = information.diagonal(axis1=1, axis2=2), spread[None] ** 2
    cost = jnp.log(root.diagonal(axis1=1, axis2=2)).sum() + (variance * left**2).sum() / 2
    estimate = mean[..., 0] + left / jnp.maximum(own, 1e-9)
    return _Fit(mean[..., 0] + variance * left, cost, estimate, own / (inverse**2).sum(axis=1))
