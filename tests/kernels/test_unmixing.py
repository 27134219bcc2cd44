import jax
import numpy as np
import pytest

from causax import kernels, simulate
from causax.kernels.spectrum import principal_factors
from causax.kernels.unmixing import Start
from causax.sampling import Schedule, sample

ROWS = 2000
LOWER, NONE = np.tri(4, k=-1, dtype=bool), np.zeros((4, 4), bool)


def nothing(kernel, state, info, data):
    return None


def unmixed(values, allowed):
    data = kernels.Data.from_rows(values)
    start = Start(*(np.stack([part]) for part in (np.eye(4, dtype="f4"), NONE, NONE, allowed)))
    kernel, schedule = kernels.Unmixing(kernels.StudentT()), Schedule(200, 50)
    return sample(kernel, jax.random.key(0), data, schedule, starts=start, observe=nothing)


def test_a_loop_is_unmixed_and_the_other_sources_keep_their_draws():
    sources = np.random.default_rng(0).standard_t(3, (ROWS, 4))
    mixing = np.eye(4)
    mixing[0, 1], mixing[1, 0] = 0.4, -0.4
    values = (sources - sources.mean(axis=0)) @ mixing.T
    acyclic, free = unmixed(values, LOWER), unmixed(values, LOWER | LOWER.T)
    assert np.argwhere(free.state.dependent[0]).tolist() == [[0, 1], [1, 0]]
    assert not np.triu(acyclic.state.unmixing[0], 1).any()
    left = free.state.unmixing[0] @ mixing
    # An entry's standard error is under 1 / sqrt(rows) for these tails.
    np.testing.assert_allclose(left / np.diag(left)[:, None], np.eye(4), atol=4 / ROWS**0.5)
    np.testing.assert_allclose(acyclic.means[0, 2:], free.means[0, 2:], atol=1e-4)


@pytest.mark.parametrize("count", [0, 4])
def test_principal_factors_are_counted_though_half_of_the_rows_have_many_gaps(count):
    rng = np.random.default_rng(0)
    values = simulate.factor_model(150, 100, factors=4, density=0.2).data.to_numpy()
    values = values if count else rng.normal(size=values.shape)
    seen = (rng.random(values.shape) > 0.4) | (np.arange(100) < 50)[:, None]
    data = kernels.Data(jax.numpy.asarray((values * seen).T), jax.numpy.asarray(seen.T))
    assert jax.jit(principal_factors, static_argnums=2)(jax.random.key(0), data, 20).count == count
