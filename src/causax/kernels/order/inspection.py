"""Signs in a DAG's residuals that the table breaks the model, and how much to give way.

Under the model the residuals are independent. The checks look for dependence and not for size, so
they leave honest heavy tails alone, short of those as wild as Cauchy's. A coarse effect has no
noise of its own, so its residual depends on its causes whatever the model, and is not tested.
"""

import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.design import Design
from causax.kernels.linalg import matmul
from causax.kernels.nodes.sites import site_scales
from causax.kernels.order.state import Findings
from causax.kernels.xla import LANES, Cut, all_rows, barrier, parts_of, summed_in_parts

Cells = Float[Array, "variable row"]
Counted = Bool[Array, "#variable row"]

# Chosen on distorted simulations and public tables: less keeps false edges, more loses true ones.
_LEAKAGE = 1 / 8
# A smaller misfit would change little, and is not worth another pass.
_IGNORED_BELOW = 1.2
# A pair's mean squared z-score counts above this plus log d. What chance leaves over is then about
# 0.2 a variable, whatever their number.
_CHANCE = 1.7
# The level of each test of dependence, over all pairs.
_DEPENDENT_BELOW = 0.004
# Where the bent copies of a residual are clipped, in robust standard deviations.
_ODD_REACH, _REACH, _STRAIGHT_REACH = 1, 2.5, 4
# Two-valued noise cannot be bent, and what is left of it is the weights' error.
_LEAST_BEND = 0.2
# A Gaussian's standard deviation is 1.25 times its mean distance from the centre, and four fifths
# of it lie within 1.28 standard deviations.
_PER_MEAN_DISTANCE, _BULK, _BULK_REACH = 1.25, 0.8, 1.28
# A residual that varies less than this is only rounding.
_LEAST_SPREAD = 1e-6
# Halvings that find a quantile to a thirty-thousandth of a standard deviation.
_BISECTIONS = 16
# Enough rows for a plot of the residuals, and for their quantiles.
_KEPT_ROWS, _QUANTILE_ROWS = 1000, 8192


class Inspection(NamedTuple):
    """Residuals in every row, and the cells among them that the checks count.

    A long table's residuals are stored once, and standardised as each part of them is read.
    """

    design: Design
    parents: Bool[Array, "source target"]
    raw: Cells
    counted: Counted
    site_scale: Float[Array, "variable site"] | None
    mean: Float[Array, "variable 1"] | float = 0.0
    factor: Float[Array, "variable 1"] | float = 1.0

    @classmethod
    def of(cls, design: Design, parents: Bool[Array, "source target"], raw: Cells) -> "Inspection":
        """Even the sites out, and standardise. A cell that was set has no residual."""
        raw, counted = raw.astype(jnp.float32), design.used[None] & ~design.set_in_part.T
        scales = None
        if design.sites is not None:
            smooth, sites = counted & ~_coarse(design)[:, None], len(design.sites.rows)
            scales = site_scales(raw, smooth, design.sites.label, sites).astype(raw.dtype)
        plain = cls(design, parents, raw, counted, scales)

        def mean_of(term: Callable[[Cells], Cells]) -> Float[Array, "variable 1"]:
            def sums(cut: Cut) -> tuple[Array, Array]:
                return _sums(term(plain.errors(cut)), cut(counted, 1))

            return jnp.divide(*summed_in_parts(sums, *design.values.shape))

        mean = mean_of(jnp.positive)
        spread = jnp.sqrt(mean_of(lambda errors: (errors - mean) ** 2))
        return plain._replace(mean=mean, factor=_inverse(spread))

    def errors(self, cut: Cut) -> Cells:
        """Return some rows' standardised residuals."""
        errors = cut(self.raw, 1)
        if self.design.sites is not None and self.site_scale is not None:
            errors /= self.site_scale[:, cut(self.design.sites.label)]
        return (errors - self.mean) * self.factor

    def distances(self) -> Callable[[Cut], Cells]:
        """Return what measures cells from the median, in robust standard deviations."""
        sample = _interleaved(parts_of(self.raw.shape[1], _QUANTILE_ROWS), 0)
        errors, counted = self.errors(sample), sample(self.counted, 1)
        median = _quantile(errors, counted, 0.5, -1, 1)
        log_distance = jnp.log(jnp.abs(errors - median))
        bulk = jnp.exp(_quantile(log_distance, counted, _BULK, math.log(_LEAST_SPREAD), 2))
        # A rare value of a coarse column is no outlier.
        factor = barrier(jnp.where(_coarse(self.design)[:, None], 0, _BULK_REACH / bulk))
        return lambda cut: jnp.abs(self.errors(cut) - median) * factor

    def findings(self) -> Findings:
        """Test each residual against bent copies of the others, which ought to find nothing.

        Nonlinearity, rounding and hidden causes pass these as readily as the test for a faint edge.
        """
        size, rows = len(self.raw), self.design.used.sum(dtype=jnp.int32).astype(float)
        if self.design.experiment is not None:  # A pair is tested where neither was set.
            shared = summed_in_parts(self._shared_rows, *self.design.values.shape)
            rows = jnp.maximum(shared, 1).astype(float)
        products = self._products().astype(float)
        if (given := self.design.given) is not None:
            products *= ~(given[None] & given[:, None])[None]
        even, odd, linear, sizes = products
        squares = (even**2 + odd**2) / rows
        excess = jnp.maximum(squares / 2 - _CHANCE - math.log(size), 0) * (1 - jnp.eye(size))
        misfit = jnp.sqrt(1 + _LEAKAGE * excess.sum() / size)
        # A hidden cause with symmetric noise shows most in the two residuals' sizes. So does a
        # plain correlation, which an edge that is forbidden or too faint can leave.
        sizes = jnp.maximum(sizes, 0) ** 2 / rows * ((linear / rows) ** 2 * rows**0.5 <= 0.5)
        one, five = _chi_square_limits(_DEPENDENT_BELOW / math.comb(size, 2))
        dependence = jnp.triu(jnp.maximum(sizes / one, (squares + squares.T) / five), 1)
        return Findings(jnp.where(misfit > _IGNORED_BELOW, misfit, 1), dependence, *self._sample())

    def _shared_rows(self, cut: Cut) -> Float[Array, "variable variable"]:
        counted = cut(self.counted, 1).astype(jnp.float32)
        return matmul(counted, barrier(counted.T))

    def _products(self) -> Float[Array, "4 variable variable"]:
        size, rows = self.raw.shape
        tested = ~(_coarse(self.design) & self.parents.any(axis=0))[:, None]
        parts = parts_of(rows, _QUANTILE_ROWS)

        def add_part(part: Int[Array, ""], total: Array) -> Array:
            cut = _interleaved(parts, part)
            return total + _bent_products(barrier(self.errors(cut) * tested), cut(self.counted, 1))

        return jax.lax.fori_loop(0, parts, add_part, jnp.zeros((4, size, size), jnp.float32))

    def _sample(self) -> tuple[Float[Array, "kept variable"], Bool[Array, " kept"]]:
        used, missing, experiment = self.design.used, self.design.missing, self.design.experiment
        last = jnp.where(used, jnp.arange(len(used), dtype=jnp.int32), 0).max()
        rows = jnp.arange(min(len(used), _KEPT_ROWS)) * (last // _KEPT_ROWS + 1)
        kept = self.errors(lambda array, axis=0: jnp.take(array, rows, axis, mode="clip")).T
        for cells in missing, experiment and experiment.forced:
            kept = kept if cells is None else jnp.where(cells[rows], jnp.nan, kept)
        return kept, used[rows] & (rows <= last)


def _coarse(design: Design) -> Bool[Array, " variable"]:
    if design.ties is None:
        return jnp.zeros(len(design.scale), bool)
    return design.ties.lumped == 1


def _interleaved(parts: int, part: Int[Array, ""] | int) -> Cut:
    """Take one part of the rows from all over the table, in case that is sorted."""

    def cut(array: Array, axis: int = 0) -> Array:
        *others, rows = array.shape  # The rows are the last axis of all that is cut here.
        runs = array.reshape(*others, -1, parts, math.gcd(rows // parts, LANES))
        return runs[..., part, :].reshape(*others, -1)

    return all_rows if parts == 1 else cut


def _bent_products(errors: Cells, counted: Counted) -> Float[Array, "4 variable variable"]:
    """Multiply each residual's even, odd and clipped copies by the clipped, and even by even."""
    errors = errors / (_PER_MEAN_DISTANCE * _mean(jnp.abs(errors), counted) + 1e-12)
    reaches = jnp.array([_ODD_REACH, _REACH, _STRAIGHT_REACH], errors.dtype)[:, None, None]
    copies = barrier(jnp.clip(errors[None], -reaches, reaches))
    clipped, straight = barrier(_standardised(copies[1:], counted[None]))
    bent = jnp.stack([jnp.abs(copies[1]), copies[0]])
    bent -= straight[None] * _mean(bent * straight[None], counted[None])
    bent = _standardised(barrier(bent), counted[None], _LEAST_BEND)
    copies = jnp.concatenate([bent, clipped[None]]) * counted[None]
    size, rows = errors.shape
    plain = matmul(copies.reshape(-1, rows), barrier(copies[2].T)).reshape(3, size, size)
    return jnp.concatenate([plain, matmul(copies[0], barrier(copies[0].T))[None]])


def _sums(cells: Float[Array, "... row"], counted: Bool[Array, "... row"]) -> tuple[Array, Array]:
    """Return the sum of the counted cells, and their number, which is kept above zero."""
    count = counted.sum(axis=-1, keepdims=True, dtype=cells.dtype) + 1e-12
    return jnp.where(counted, cells, 0).sum(axis=-1, keepdims=True), count


def _mean(cells: Float[Array, "... row"], counted: Bool[Array, "... row"]) -> Array:
    return jnp.divide(*_sums(cells, counted))


def _standardised(
    cells: Float[Array, "... row"], counted: Bool[Array, "... row"], least: float = _LEAST_SPREAD
) -> Float[Array, "... row"]:
    cells = cells - _mean(cells, counted)
    return cells * _inverse(jnp.sqrt(_mean(cells**2, counted)), least)


def _inverse(spread: Array, least: float = _LEAST_SPREAD) -> Array:
    return (spread > _LEAST_SPREAD) / jnp.maximum(spread, least)


def _quantile(
    cells: Cells, counted: Counted, share: float, low: float, high: float
) -> Float[Array, "variable 1"]:
    """Find a quantile by bisection, which is far quicker than XLA's sort."""
    wanted = share * counted.sum(axis=1, keepdims=True, dtype=cells.dtype)
    cells = barrier(jnp.where(counted, cells, jnp.inf))

    def halve(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        middle, reach = carry
        below = (cells < middle).sum(axis=1, keepdims=True, dtype=cells.dtype)
        return middle + jnp.where(below > wanted, -reach, reach), reach / 2

    middle = jnp.full((len(cells), 1), (low + high) / 2, cells.dtype)
    reach = jnp.asarray((high - low) / 4, cells.dtype)
    return jax.lax.fori_loop(0, _BISECTIONS, halve, (middle, reach))[0]


def _chi_square_limits(level: float) -> tuple[float, float]:
    """Return what chi-squares of 1 and of 5 degrees exceed with this chance."""
    five = one = statistics.NormalDist().inv_cdf(level / 2) ** 2
    for _ in range(_BISECTIONS):  # The tail has a closed form, and these steps contract.
        tail = math.erfc((five / 2) ** 0.5)
        tail += (2 * five / math.pi) ** 0.5 * (1 + five / 3) * math.exp(-five / 2)
        five += 2 * math.log(tail / level)
    return one, five
