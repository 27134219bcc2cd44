"""The shapes that a variable's noise may take, and what a residual gains by not being Gaussian.

Every shape's log density is linear between fixed knots. A residual's log likelihood under all of
them is then a linear function of one number a knot: the sum of its distances from that knot.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from causax.checks import check_choice
from causax.kernels.linalg import matmul
from causax.kernels.xla import barrier, log_sum

_HALF = np.array([0.2, 0.45, 0.75, 1.1, 1.5, 1.9, 2.6, 4.0])
KNOTS = np.concatenate([-_HALF[::-1], [0], _HALF])
# The outer pieces run on for ever. Their slopes are fitted out to here.
_REACH = 40
_LEAST_DECAY = 0.25
POINTS = np.concatenate([[-_REACH], KNOTS, [_REACH]])
# The places at which each piece's slope is taken as the gradient.
_MIDDLES = np.concatenate([[-7], (KNOTS[1:] + KNOTS[:-1]) / 2, [7]])
GAUSSIAN_SLOPES = -_MIDDLES
# Each shape gives this share to a wide tail, so that no single row can rule it out.
_STRAY = 0.002
_PROJECTIONS = 40

Density = Callable[[np.ndarray], np.ndarray]


class Shapes(NamedTuple):
    """A prior over noise shapes of mean 0 and variance about 1.

    A shape's log density exceeds the Gaussian's, on average over standardised residuals u, by
    `offset + bends . mean |u - KNOTS|`. `slopes` is its gradient on each piece.
    """

    offset: Float[Array, " shape"]
    bends: Float[Array, "shape knot"]
    slopes: Float[Array, "shape knot+1"]
    log_prior: Float[Array, " shape"]

    @staticmethod
    def named(noise: str = "adaptive") -> "Shapes":
        """Return the shapes of the "adaptive", "laplace" or "student_t" family."""
        check_choice("noise", noise, tuple(_FAMILIES))
        return _named(noise)

    def log_weights(
        self, distances: Float[Array, "knot batch"], rows: Float[Array, "*#batch"]
    ) -> Float[Array, "shape batch"]:
        """Return each shape's log prior plus its log likelihood ratio to the Gaussian."""
        level = self.log_prior[:, None] + jnp.reshape(rows, (1, -1)) * self.offset[:, None]
        return level + matmul(self.bends, distances)

    def gain(
        self, distances: Float[Array, "knot batch"], rows: Float[Array, "*#batch"]
    ) -> Float[Array, " batch"]:
        """Return the log Bayes factor of these shapes against the Gaussian."""
        return log_sum(barrier(self.log_weights(distances, rows)))


def influence(
    slopes: Float[Array, "variable knot+1"], residuals: Float[Array, "variable row"]
) -> tuple[Float[Array, "variable row"], Float[Array, "variable row"]]:
    """Return minus the log density's gradient, smoothed across the knots, and its derivative."""
    pull, rate = -slopes[:, :1], jnp.zeros_like(residuals)
    for piece, (low, high) in enumerate(itertools.pairwise(_MIDDLES.tolist())):
        step = (slopes[:, piece] - slopes[:, piece + 1])[:, None] / (high - low)
        pull += step * (jnp.clip(residuals, low, high) - low)
        rate = jnp.where((low <= residuals) & (residuals < high), step, rate)
    return pull, rate


@functools.cache
def _named(noise: str) -> Shapes:
    grid = np.sinh(np.linspace(-1, 1, 701) * np.arcsinh(_REACH))
    width = np.gradient(grid)
    masses = np.array([_standardised(*member, grid) * width for member in _FAMILIES[noise]()])
    stray = width / (1 + grid**2 / 2) ** 1.5
    masses = (1 - _STRAY) * masses / masses.sum(1, keepdims=True) + _STRAY * stray / stray.sum()
    heights = _project(masses, grid, width)
    slopes = np.diff(heights) / np.diff(POINTS)
    bends = np.diff(slopes) / 2
    # The term in u drops out, because residuals are centred.
    offset = heights[:, len(POINTS) // 2] - bends @ np.abs(KNOTS) + (np.log(2 * np.pi) + 1) / 2
    prior = np.full(len(offset), 1 / len(offset))
    if noise == "adaptive":  # The first shape becomes exactly Gaussian, with half of the prior.
        offset[0], bends[0], slopes[0] = 0, 0, GAUSSIAN_SLOPES
        prior = (prior + (np.arange(len(prior)) == 0)) / 2
    return Shapes(offset, bends, slopes, np.log(prior))  # type: ignore[arg-type]


def _project(masses: np.ndarray, grid: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Return the nearest piecewise linear log densities, at `POINTS`, by iterative scaling."""
    hats = np.array([np.interp(grid, POINTS, unit) for unit in np.eye(len(POINTS))])
    wanted = masses @ hats.T
    heights = np.log(wanted / (hats @ width))
    for _ in range(_PROJECTIONS):
        heights += np.log(wanted / (np.exp(heights @ hats) * width @ hats.T))
        ceiling = heights[:, [1, -2]] - _LEAST_DECAY * (_REACH - KNOTS[-1])
        heights[:, [0, -1]] = np.minimum(heights[:, [0, -1]], ceiling)
    return heights - np.log(np.exp(heights @ hats) @ width)[:, None]


def _standardised(density: Density, scale: float, grid: np.ndarray) -> np.ndarray:
    """Evaluate a density after moving it to mean 0 and standard deviation `scale`."""
    wide = 4 * grid
    mass = density(wide) * np.gradient(wide)
    mean = mass @ wide / mass.sum()
    return density(mean + grid / scale * np.sqrt(mass @ (wide - mean) ** 2 / mass.sum()))


def _power(exponent: float) -> Density:
    return lambda x: np.exp(-(np.abs(x) ** exponent) / min(exponent, 1) ** 2)


def _student(degrees: float) -> Density:
    return lambda x: (1 + x**2 / degrees) ** (-(degrees + 1) / 2)


def _skewed(density: Density, ratio: float) -> Density:
    return lambda x: density(x * np.where(x < 0, ratio**0.5, ratio**-0.5))


def _modes(gap: float, *shares: float) -> Density:
    return lambda x: sum(s * np.exp(-2 * (x - k * gap / 2) ** 2) for k, s in enumerate(shares))  # type: ignore[return-value]


def _adaptive() -> Iterator[tuple[Density, float]]:
    yield _power(2), 1
    tails = [*map(_power, (0.5, 0.7, 1, 1.4, 2, 3, 6, 20)), _student(3), _student(6)]
    for density, ratio in itertools.product(tails, (1, 1.5, 2.5, 6, 1 / 1.5, 1 / 2.5, 1 / 6)):
        if ratio == 1 or density not in tails[5:8] or ratio in (2.5, 1 / 2.5):
            yield _skewed(density, ratio), 1
    for ratio, scale in itertools.product((1, 3, 1 / 3, 10, 1 / 10), (0.6, 0.3)):
        yield _skewed(_student(3), ratio), scale  # A few rows hold most of the variance.
    for gap, share in itertools.product((2.5, 3.5, 5, 9), (0.5, 0.35, 0.65, 0.2, 0.8)):
        yield _modes(gap, share, 1 - share), 1
    for gap, middle in itertools.product((4, 7), (1, 3)):
        yield _modes(gap, 1, middle, 1), 1
    yield from ((_power(4), 1), (_student(10), 1), (_student(2.5), 0.8))


def _laplace() -> Iterator[tuple[Density, float]]:
    return ((_power(1), scale) for scale in np.geomspace(0.4, 1.3, 16))


def _student_t() -> Iterator[tuple[Density, float]]:
    pairs = itertools.product((3, 4, 6, 10, 30), (1.1, 1, 0.8, 0.5))
    return ((_student(degrees), scale) for degrees, scale in pairs)


_FAMILIES = {"adaptive": _adaptive, "laplace": _laplace, "student_t": _student_t}
