import numpy as np
import pytest
from scipy.signal import lfilter

from causax.sampling import effective_sample_size, r_hat


@pytest.fixture
def draws():
    noise = np.random.default_rng(0).normal(size=(4, 1000, 5))
    slow = lfilter([1], [1, -0.9], noise, axis=1)
    shifted, widened = noise[..., 2] + [[0], [0], [0], [1]], noise[..., 3] * [[1], [1], [1], [3]]
    return np.stack([noise[..., 0], slow[..., 1], shifted, widened, slow[..., 4] > 2], axis=-1)


def test_they_agree_with_arviz(draws):
    arviz = pytest.importorskip("arviz_stats.base").array_stats
    axes = {"chain_axis": 0, "draw_axis": 1}
    np.testing.assert_allclose(r_hat(draws), arviz.rhat(draws, **axes), rtol=1e-6)
    np.testing.assert_allclose(effective_sample_size(draws), arviz.ess(draws, **axes), rtol=0.03)


def test_a_constant_is_nan_but_chains_stuck_apart_are_not():
    stuck = np.stack([np.ones((4, 50)), np.arange(4)[:, None] * np.ones(50)], axis=-1)
    assert np.isnan([r_hat(stuck)[0], effective_sample_size(stuck)[0]]).all()
    assert r_hat(stuck)[1] > 100
