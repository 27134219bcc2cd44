"""The shapes that a variable's noise may take, and what a residual gains by not being Gaussian.

Every shape's log density is linear between fixed knots. A residual's log likelihood under all of
them is then a linear function of one number a knot: the sum of its distances from that knot.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key, PRNGKeyArray

from causax.checks import check_choice
from causax.kernels.linalg import matmul
from causax.kernels.noise import NoiseFamily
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
# A sample's standard deviation can be far from its distribution's, so a shape comes in these sizes.
_SIZES = (1.1, 1, 0.8, 0.5)
# A family is drawn this often, in chains of this many steps, and the first usable draws are kept.
_PRIOR_DRAWS, _PRIOR_STEPS, _KEPT_DRAWS = 256, 16, 32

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
        # JAX would remember a shared array at the first precision that it met.
        return jax.tree.map(np.copy, _named(noise))

    @staticmethod
    def of_densities(densities: Iterable[Density], gaussian: float = 0.5) -> "Shapes":
        """Return a prior that gives each of some densities an equal share.

        Parameters
        ----------
        densities
            Functions of a NumPy array. They need not be normalised or standardised, but their mass
            must lie within about 100 of zero.
        gaussian
            The share of the prior that goes to Gaussian noise. Without it, densities that do not
            suit the data can point edges the wrong way with confidence.
        """
        if not 0 <= gaussian < 1:
            raise ValueError(f"gaussian must be at least 0 and below 1, not {gaussian!r}")
        # The second standardisation, of every member, then sees a narrow density in full detail.
        members = list(itertools.product(map(_standardised, densities), _SIZES))
        if not members:
            raise ValueError("Shapes.of_densities needs at least one density")
        shapes = _projected([(_power(2), 1)] * (gaussian > 0) + members)
        return _with_gaussian(shapes, gaussian) if gaussian else shapes

    @staticmethod
    def of(family: NoiseFamily, gaussian: float = 0.5) -> "Shapes":
        """Summarise a noise family by standardised draws from its prior, as `of_densities` does.

        The draws come from the family's `step` with every cell masked, and are the same each time.
        A vague prior on the scale does no harm. A vague prior on the shape draws extreme shapes
        that fit no data, so fewer edges are oriented. Call this once, outside `jit`.
        """
        grid = 4 * _grid(2001)
        with jax.enable_x64():  # A vague prior draws scales that float32 cannot hold.
            keys = jax.random.split(jax.random.key(0), (_PRIOR_DRAWS, _PRIOR_STEPS))
            heights = np.asarray(_prior_densities(family, keys, jnp.asarray(grid)))
        heights = heights[np.isfinite(heights).all(axis=1)][:_KEPT_DRAWS]
        if not len(heights):
            raise ValueError(
                f"{type(family).__name__} drew no density of finite variance when every cell was "
                "masked. Give its parameters a proper prior."
            )
        densities: Any = (functools.partial(np.interp, xp=grid, fp=drawn) for drawn in heights)
        return Shapes.of_densities(densities, gaussian)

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
    slopes: Float[Array, "variable piece"], residuals: Float[Array, "variable row"]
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
    shapes = _projected(_FAMILIES[noise]())
    return _with_gaussian(shapes, 0.5) if noise == "adaptive" else shapes


@eqx.filter_jit
def _prior_densities(
    family: NoiseFamily, keys: Key[Array, "draw step"], grid: Float[Array, " point"]
) -> Float[Array, "draw point"]:
    """Evaluate draws from a family's prior on a grid, in standard deviations from their means."""
    cell, mask = jnp.zeros((1, 1)), jnp.zeros((1, 1), bool)

    def step(parameters: Any, key: PRNGKeyArray) -> tuple[Any, None]:
        return family.step(key, parameters, cell, mask)[0], None

    def draw(keys: Key[Array, " step"]) -> Float[Array, " point"]:
        parameters, _ = jax.lax.scan(step, family.init(cell, mask), keys)
        weight, mean, _ = family.cover(parameters)
        places = (weight * mean).sum() + jnp.sqrt(family.variance(parameters)) * grid
        heights = family.log_density(parameters, places[None])[0]
        return jnp.exp(heights - heights.max())

    return jax.vmap(draw)(keys)


def _grid(points: int = 701) -> np.ndarray:
    return np.sinh(np.linspace(-1, 1, points) * np.arcsinh(_REACH))


def _projected(members: Iterable[tuple[Density, float]]) -> Shapes:
    """Give an equal prior to each density, at mean 0 and the standard deviation beside it."""
    width = np.gradient(grid := _grid())
    masses = np.array([_standardised(density)(grid / size) * width for density, size in members])
    stray = width / (1 + grid**2 / 2) ** 1.5
    masses = (1 - _STRAY) * masses / masses.sum(1, keepdims=True) + _STRAY * stray / stray.sum()
    heights = _project(masses, grid, width)
    slopes = np.diff(heights) / np.diff(POINTS)
    bends = np.diff(slopes) / 2
    # The term in u drops out, because residuals are centred.
    offset = heights[:, len(POINTS) // 2] - bends @ np.abs(KNOTS) + (np.log(2 * np.pi) + 1) / 2
    return Shapes(offset, bends, slopes, np.log(np.full(len(offset), 1 / len(offset))))  # type: ignore[arg-type]


def _with_gaussian(shapes: Shapes, share: float) -> Shapes:
    """Make the first shape exactly Gaussian, and move a `share` of the prior to it."""
    offset, bends, slopes, log_prior = map(np.array, shapes)
    offset[0], bends[0], slopes[0] = 0, 0, GAUSSIAN_SLOPES
    prior = (1 - share) * np.exp(log_prior) + share * (np.arange(len(offset)) == 0)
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


def _standardised(density: Density) -> Density:
    """Move a density to mean 0 and standard deviation 1."""
    wide = 4 * _grid()
    mass = density(wide) * np.gradient(wide)
    if not (np.isfinite(mass).all() and mass.min() >= 0 and np.count_nonzero(mass) > 1):
        raise ValueError(
            "A noise density must be finite, not negative, and spread over values near zero. "
            "Pass the density itself, not its log, at a scale of about 1."
        )
    mean = mass @ wide / mass.sum()
    spread = np.sqrt(mass @ (wide - mean) ** 2 / mass.sum())
    return lambda x: density(mean + x * spread)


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
    pairs = itertools.product((3, 4, 6, 10, 30), _SIZES)
    return ((_student(degrees), scale) for degrees, scale in pairs)


_FAMILIES = {"adaptive": _adaptive, "laplace": _laplace, "student_t": _student_t}
