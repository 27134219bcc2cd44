"""Noise shapes, each scaled to zero mean and unit variance."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from jaxtyping import Float

from causax.checks import check_whole
from causax.simulate.arguments import dealt

Sampler = Callable[[np.random.Generator, int], Float[np.ndarray, " n"]]


def _power(low: float, high: float, rng: np.random.Generator, n: int) -> Float[np.ndarray, " n"]:
    """sign(g) |g|^e for a normal g, with one exponent e per variable."""
    normal = rng.standard_normal(n)
    return np.sign(normal) * np.abs(normal) ** rng.uniform(low, high)


_EXPONENTS = {"heavy": (1.2, 2.0), "light": (0.5, 0.8)}
_SHAPES: dict[str, Sampler] = {
    **{name: partial(_power, *bounds) for name, bounds in _EXPONENTS.items()},
    "laplace": lambda rng, n: rng.laplace(size=n),
    "student_t": lambda rng, n: rng.standard_t(5, n),
    "uniform": lambda rng, n: rng.uniform(size=n),
    "exponential": lambda rng, n: rng.exponential(size=n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "gumbel": lambda rng, n: rng.gumbel(size=n),
    "bimodal": lambda rng, n: rng.normal(rng.choice([-2.0, 2.0], n)),
    "gaussian": lambda rng, n: rng.standard_normal(n),
}

NOISES: tuple[str, ...] = (*_SHAPES, "lingam", "mixed")
"""The names that ``noise=`` accepts."""


def choose_shapes(
    rng: np.random.Generator, noise: str | Sequence[str], count: int
) -> tuple[str, ...]:
    """Name a shape for each of `count` sources, settling "lingam" and "mixed" at random."""
    names = [noise] * count if isinstance(noise, str) else list(noise)
    if len(names) != count:
        raise ValueError(f"noise must be one name or {count} names, not {len(names)}.")
    for name in names:
        if name not in NOISES:
            raise ValueError(f"Unknown noise {name!r}. Choose from: {', '.join(NOISES)}.")
    non_gaussian = [name for name in _SHAPES if name != "gaussian"]
    blends = {
        # An exponent uniform on the union picks each interval in proportion to its length.
        "lingam": rng.choice(["light", "heavy"], count, p=[3 / 11, 8 / 11]),
        "mixed": rng.permutation(dealt(rng, non_gaussian, count)),
    }
    return tuple(str(blends[name][i] if name in blends else name) for i, name in enumerate(names))


def draw_noise(rng: np.random.Generator, shapes: Sequence[str], n: int) -> Float[np.ndarray, "n d"]:
    """Draw one column per shape, with sample mean 0 and sample variance 1."""
    check_whole("n", n, 2)
    return standardised(np.array([_SHAPES[shape](rng, n) for shape in shapes]).T)


def fixed_shape(rng: np.random.Generator, shape: str) -> Sampler:
    """Settle a shape's exponent, if it has one, so that every draw has the same distribution."""
    if shape not in _EXPONENTS:
        return partial(_draw, shape)  # Unlike a lambda, it can be pickled.
    exponent = rng.uniform(*_EXPONENTS[shape])
    return partial(_power, exponent, exponent)


def _draw(shape: str, rng: np.random.Generator, n: int) -> Float[np.ndarray, " n"]:
    return _SHAPES[shape](rng, n)


def standardised(draws: Float[np.ndarray, "n *d"]) -> Float[np.ndarray, "n *d"]:
    """Scale each column to sample mean 0 and sample variance 1."""
    return (draws - draws.mean(axis=0)) / draws.std(axis=0)
