import itertools

import jax
import numpy as np
import pytest
from scipy.special import softmax

from causax import kernels as k
from causax.sampling import Schedule, sample

SIZE, ROWS, CHAINS = 4, 6, 16
PERMUTATIONS = np.array(list(itertools.permutations(range(SIZE))))


@pytest.fixture(scope="module", params=[SIZE, 1], ids=["masked cells", "masked rows"])
def case(request):
    """A factor state, and the exact posterior of its ranks, computed from the definition."""
    rng = np.random.default_rng(3)
    weights, factors = rng.normal(0, 0.45, (SIZE, SIZE)), rng.normal(size=(SIZE, ROWS))
    psi, mask = rng.uniform(0.7, 1.5, SIZE), rng.random((request.param, ROWS)) < 0.85
    values = weights.T @ factors + rng.normal(size=(SIZE, ROWS))
    state = k.FactorState(k.SparseMatrix(weights, None, None, None), factors, psi, None, None)
    exact = [
        -(mask * (values - (weights * (columns[:, None] <= rows)).T @ factors) ** 2).sum(1)
        @ (0.5 / psi)
        for rows in PERMUTATIONS
        for columns in PERMUTATIONS
    ]
    return k.MaskedLikelihood.of(state, k.Data(values, mask)), softmax(exact).reshape(24, 24)


def visits(kernel, likelihood, thin):
    """Return each chain's share of visits to each pair of permutations."""
    ranks = sample(
        kernel, jax.random.key(0), likelihood, Schedule(50 * thin, 4000, thin), chains=CHAINS
    ).draws
    codes = PERMUTATIONS @ SIZE ** np.arange(SIZE)[::-1]
    rows, columns = (np.searchsorted(codes, part @ SIZE ** np.arange(SIZE)[::-1]) for part in ranks)
    return (
        np.array([np.bincount(own, minlength=576) for own in rows * 24 + columns]).reshape(
            -1, 24, 24
        )
        / 4000
    )


def agrees(seen, exact, count):
    """Pearson's statistic, over the cells with enough visits, for draws that are far apart."""
    common = exact * count > 10
    statistic = count * ((seen - exact)[common] ** 2 / exact[common]).sum()
    assert common.sum() > 100
    return statistic < common.sum() + 4 * np.sqrt(2 * common.sum())


def test_the_search_matches_enumeration(case):
    likelihood, exact = case
    seen = visits(k.PermutationMH(), likelihood, 5).mean(axis=0)
    assert agrees(seen, exact, CHAINS * 4000)
    assert not agrees(seen, softmax(1.1 * np.log(exact)), CHAINS * 4000)


def test_the_published_search_matches_enumeration_on_the_half_that_it_reaches(case):
    likelihood, exact = case
    sign = np.array([np.linalg.det(np.eye(SIZE)[order]) for order in PERMUTATIONS])
    even = np.outer(sign, sign) > 0
    seen = visits(k.PermutationMH(always_both=True), likelihood, 8)
    share = seen[:, even].sum(axis=1).round(6)
    assert set(share) == {0, 1}
    own = seen[share == 1]
    assert agrees(own.mean(axis=0), exact * even / exact[even].sum(), len(own) * 4000)
