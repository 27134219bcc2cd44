"""Random draws for the inside of a sweep.

Draws are most of a Gibbs sweep's work, and `jax.random` is built for generality: it spends one
hash on each 32-bit word, inverts the error function for a normal, and loops until a gamma is
accepted. These take any JAX key, fuse into the code that uses them, and compile quickly.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32

from causax.kernels.xla import LANES, barrier

Shape = tuple[int, ...]

# Seven rounds of Philox-4x32 pass the BigCrush battery (Salmon et al. 2011, table 2).
_ROUNDS = 7
# Each attempt is accepted with probability over 0.95, so all fail less than once in 10^7 draws.
_GAMMA_ATTEMPTS = 6
# Below this step, float32 loses the remainder of its logarithm to cancellation.
_SERIES_BELOW = 0.05


def philox(
    key: UInt32[Array, " word"], counter: tuple[ArrayLike, ...], rounds: int = _ROUNDS
) -> tuple[UInt32[Array, "..."], ...]:
    """Hash four counter words into four random words, with Philox-4x32."""
    a, b, c, d = jnp.broadcast_arrays(*(jnp.asarray(word, jnp.uint32) for word in counter))
    left, right = key[0], key[-1]
    first, second = np.uint32(0xD2511F53), np.uint32(0xCD9E8D57)
    for _ in range(rounds):
        a, b, c, d = (
            jax.lax.mulhi(second, c) ^ b ^ left,
            second * c,
            jax.lax.mulhi(first, a) ^ d ^ right,
            first * a,
        )
        left, right = left + np.uint32(0x9E3779B9), right + np.uint32(0xBB67AE85)
    return a, b, c, d


@partial(jax.jit, static_argnums=1)
def uniforms(key: PRNGKeyArray, shape: Shape) -> tuple[Float[Array, "..."], ...]:
    """Draw four independent arrays, uniform strictly between 0 and 1, with one hash a cell."""
    cell = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    words = philox(jax.random.key_data(key), (cell, 0, 0, 1))
    return tuple(((word >> 9).astype(jnp.int32).astype(float) + 0.5) / 2**23 for word in words)


def uniform(key: PRNGKeyArray, shape: Shape = ()) -> Float[Array, "..."]:
    """Draw uniformly, strictly between 0 and 1."""
    return uniforms(key, shape)[0]


@partial(jax.jit, static_argnums=1)
def normal_and_uniforms(key: PRNGKeyArray, shape: Shape) -> tuple[Float[Array, "..."], ...]:
    """Draw a standard normal array (by Box-Muller) and two independent uniform ones."""
    radius, turn, *spare = uniforms(key, shape)
    # XLA's sine is not vectorised on CPUs. On this half turn the series is exact in float32.
    angle = math.pi * (turn - 0.5)
    series = jnp.ones_like(angle)
    for power in (11, 9, 7, 5, 3):
        series = 1 - series * angle**2 * (1 / (power * (power - 1)))
    return jnp.sqrt(-2 * jnp.log(radius)) * angle * series, *spare


def normal(key: PRNGKeyArray, shape: Shape = ()) -> Float[Array, "..."]:
    """Draw from the standard normal distribution."""
    return normal_and_uniforms(key, shape)[0]


def chi_square(key: PRNGKeyArray, degrees: int, shape: Shape) -> Float[Array, "..."]:
    """Draw from the chi-square distribution with a small whole number of degrees of freedom."""
    pairs, odd = divmod(degrees, 2)
    odd_key, *keys = jax.random.split(key, 1 + math.ceil(pairs / 4))
    coins = [coin for part in keys for coin in uniforms(part, shape)][:pairs]
    total = normal(odd_key, shape) ** 2 if odd else jnp.zeros(shape)
    return total - 2 * sum(map(jnp.log, coins))


@jax.jit
def gammas(key: PRNGKeyArray, *shapes: Float[Array, "..."]) -> list[Float[Array, "..."]]:
    """Draw from Gamma(shape, 1) for each array of shapes, by Marsaglia and Tsang's method."""
    shape, unflatten = ravel_pytree(list(shapes))
    # Below 1, a draw is one of shape + 1 times a uniform to the power 1 / shape.
    centre = jnp.where(shape < 1, shape + 1, shape) - 1 / 3
    # Padding to whole vectors lets XLA vectorise the attempts.
    centre = barrier(jnp.pad(centre, (0, -shape.size % LANES), constant_values=1))[None]
    gauss, coin, _ = normal_and_uniforms(key, (_GAMMA_ATTEMPTS, centre.size))
    step = gauss * barrier(1 / jnp.sqrt(9 * centre))
    # The test needs log(1 + step) less its first three terms; at large shapes, from the next ones.
    tail = jnp.where(
        jnp.abs(step) < _SERIES_BELOW,
        step**4 * (step * (1 / 5 - step / 6) - 1 / 4),
        jnp.log(1 + step) - step * (1 - step * (1 / 2 - step / 3)),
    )
    attempts = barrier(jnp.where(jnp.log(coin) < 3 * centre * tail, centre * (1 + step) ** 3, 0))
    draw = shape
    for attempt in attempts[:, : shape.size]:
        draw = jnp.where(attempt > 0, attempt, draw)
    # This is the one word of the key's stream that the attempts left unused.
    shrink = jnp.exp(jnp.log(uniforms(key, shape.shape)[3]) / shape)
    return unflatten(barrier(draw * jnp.where(shape < 1, shrink, 1)))


def gamma(key: PRNGKeyArray, shape: ArrayLike, rate: Float[Array, "..."]) -> Float[Array, "..."]:
    """Draw from Gamma(shape, rate), once for each rate."""
    return gammas(key, jnp.broadcast_to(jnp.asarray(shape, rate.dtype), rate.shape))[0] / rate


def categorical(
    coin: Float[Array, "..."], masses: Sequence[Float[Array, "..."]]
) -> Int[Array, "..."]:
    """Turn a uniform draw into the index of a choice, with odds in proportion to `masses`."""
    *bounds, total = itertools.accumulate(masses)
    return sum((coin * total > bound for bound in bounds), jnp.zeros(coin.shape, jnp.int32))
