import jax
import numpy as np
import pytest
from scipy import stats

from causax.kernels import draws

KEY, SIZE = jax.random.key(0), 200_000


def fits(sample, distribution):
    return stats.kstest(np.ravel(sample).astype(float), distribution.cdf).pvalue > 1e-3


def test_philox_gives_the_published_known_answer():
    # The Random123 distribution's vector for the digits of pi, at ten rounds.
    key = jax.numpy.array([0xA4093822, 0x299F31D0], "uint32")
    words = draws.philox(
        key, tuple(np.uint32([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344])), 10
    )
    assert [int(word) for word in words] == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_normals_and_uniforms_are_right_and_independent():
    gauss, *coins = draws.normal_and_uniforms(KEY, (SIZE,))
    assert fits(gauss, stats.norm)
    assert all(fits(coin, stats.uniform) for coin in coins)
    related = np.corrcoef([gauss, gauss**2, np.roll(gauss, 1), *coins]) - np.eye(5)
    assert np.abs(related).max() < 4 / SIZE**0.5


@pytest.mark.parametrize("shape", [0.24, 1.0, 2.5, 300.0, 1e6])
def test_gamma(shape):
    assert fits(draws.gamma(KEY, shape, np.full(SIZE, 2, "f")), stats.gamma(shape, scale=0.5))


@pytest.mark.parametrize("degrees", [4, 5, 11])
def test_chi_square(degrees):
    assert fits(draws.chi_square(KEY, degrees, (SIZE,)), stats.chi2(degrees))


@pytest.mark.parametrize("make", [jax.random.PRNGKey, lambda n: jax.random.key(n, impl="rbg")])
def test_any_kind_of_key_works(make):
    first, second = (draws.normal(key, (SIZE,)) for key in jax.random.split(make(0)))
    assert fits((first - second) / 2**0.5, stats.norm)
