"""Conditionals and densities against enumeration and quadrature."""

import itertools

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

from causax import kernels as k
from causax.kernels import density, linalg, spike_slab

MIXTURE = k.Mixture(
    *np.float32([[[0.5, 0.3], [0.5, 0.7]], [[-1, -0.5], [1, 0.8]], [[9, 20], [6, 0.5]]])
)
FAMILIES = [
    (k.Laplace(), np.float32([2, 0.7])),
    (k.StudentT(degrees=5), np.float32([2, 0.7])),
    (k.Adaptive(2), MIXTURE),
]


@pytest.mark.parametrize("collapsed", [False, True])
def test_weights_reach_their_exact_posterior(collapsed):
    rng, size, chains = np.random.default_rng(0), 3, 40_000
    design = rng.normal(size=(8, size)) + rng.normal(size=(8, 1))
    precision, linear = design.T @ design, design.T @ (design @ [0.6, 0, -0.3] + rng.normal(size=8))
    slab, odds = np.array([0.5, 1, 2]), np.array([0.3, -0.5, 0.1])
    patterns = np.array(list(itertools.product([False, True], repeat=size)))
    evidence, means = [], np.zeros(patterns.shape)
    for on, mean in zip(patterns, means, strict=True):
        own = precision[np.ix_(on, on)] + np.diag(1 / slab[on])
        mean[on] = np.linalg.solve(own, linear[on])
        evidence.append(odds @ on + (linear @ mean - np.linalg.slogdet(own * slab[on])[1]) / 2)

    columns = (np.tile(part[:, None], chains) for part in (linear, slab, odds))
    problem = spike_slab.Regressions(precision[..., None], *columns)
    draw = jax.jit(spike_slab.draw_weights_collapsed if collapsed else spike_slab.draw_weights)
    weights, included = np.zeros((size, chains)), np.zeros((size, chains), bool)
    for key in jax.random.split(jax.random.key(0), 60):
        weights, included = draw(key, problem, included if collapsed else weights)
    for seen, exact in ((included, patterns), (weights, means)):
        error = np.mean(seen, axis=1) - softmax(evidence) @ exact
        assert (np.abs(error) < 4 * np.std(seen, axis=1) / chains**0.5).all()


@pytest.mark.parametrize(("family", "parameters"), FAMILIES)
def test_a_family_has_the_mass_and_variance_that_it_states(family, parameters):
    grid, step = np.linspace(-80, 80, 32_001, retstep=True)
    mass = np.exp(family.log_density(parameters, np.tile(grid, (2, 1)))) * step
    np.testing.assert_allclose(mass.sum(axis=1), 1, rtol=1e-3)
    variance = mass @ grid**2 - (mass @ grid) ** 2
    np.testing.assert_allclose(variance, family.variance(parameters), rtol=1e-3)


@pytest.mark.parametrize(
    ("estimator", "family", "parameters"),
    [(density.prior_log_weights, *FAMILIES[0])]
    + [(density.sequential_log_weights, *pair) for pair in FAMILIES],
)
def test_density_estimates_match_quadrature(estimator, family, parameters):
    weights, psi = np.float32([[1, 0.8, 0], [0.5, 0.6, 0.4]]), np.float32([0.1, 0.3, 0.2])
    values = np.float32([[0, 0, 0], [1, 0.5, -0.3], [-2, -1, 0.5], [4, 4, 2]]).T
    grid, step = np.linspace(-15, 15, 751, retstep=True)
    factors = np.array(np.meshgrid(grid, grid)).reshape(2, -1)
    prior = np.asarray(family.log_density(parameters, factors)).sum(axis=0)
    fit = stats.norm.logpdf(values.T[..., None], weights.T @ factors, np.sqrt(psi)[:, None])
    exact = logsumexp(prior + fit.sum(axis=1), axis=1, b=step**2)

    draw = density.FactorDraw(weights, psi, parameters)
    estimate = jax.jit(estimator, static_argnums=4)(jax.random.key(0), family, draw, values, 20_000)
    ratio = np.exp(np.asarray(estimate) - exact)
    assert (np.abs(ratio.mean(axis=0) - 1) < 4 * ratio.std(axis=0) / len(ratio) ** 0.5 + 1e-3).all()
    assert (ratio.std(axis=0) < 5).all()


def test_the_sequential_estimate_is_exact_for_a_far_outlier_with_little_noise():
    weights, values = np.float32([[1, 0.7], [0, 0.5]]), np.float32([[30, 0.1], [1, -0.2]])
    family, parameters = FAMILIES[0]
    draw = density.FactorDraw(weights, np.float32([1e-4, 1e-4]), parameters)
    exact = family.log_density(parameters, np.linalg.solve(weights.T, values)).sum(0) - np.log(0.5)
    estimate = density.sequential_log_weights(jax.random.key(0), family, draw, values, 32)
    np.testing.assert_allclose(logsumexp(estimate, axis=0, b=1 / 32), exact, atol=0.1)


@pytest.mark.parametrize("cells", [2**20, 50])
def test_weighted_grams(monkeypatch, cells):
    monkeypatch.setattr(linalg, "_BLOCK_CELLS", cells)
    values, weights = np.random.default_rng(0).random((2, 4, 30), dtype="f")
    exact = np.einsum("pn,qn,bn->pqb", values, values, weights)
    np.testing.assert_allclose(
        linalg.weighted_grams(jax.numpy.array(values), weights), exact, rtol=1e-5
    )
