"""Control flow under `vmap`, and the pieces of the program that replace library calls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from causax import kernels as k
from causax.kernels import batching
from causax.kernels.convergence import ranked_r_hat
from causax.kernels.order import inspection, samplers, start
from causax.sampling import r_hat


@pytest.mark.parametrize(("flagged", "calls"), [([5], 4), ([0, 1, 11], 8), (range(12), 12)])
def test_stragglers_cost_a_turn_of_each_lane(flagged, calls, monkeypatch):
    monkeypatch.setattr(batching, "_LEAST_LANES", 4)
    flags, seen = np.isin(np.arange(12), flagged), []

    def double(value, factor):
        jax.debug.callback(seen.append, value)
        return value * factor

    def update(flag, value):
        return batching.where_needed(flag, double, -value, value, 2.0)

    values = jnp.arange(12.0)
    np.testing.assert_array_equal(jax.vmap(update)(flags, values), np.where(flags, 2, -1) * values)
    assert len(seen) == calls


def test_a_branch_that_no_data_set_needs_is_not_run():
    seen = []

    def pick(flag):
        return batching.when(flag, lambda: jax.debug.callback(seen.append, 1) or 1, 0)

    assert jax.vmap(pick)(np.zeros(3, bool)).tolist() == [0, 0, 0] and not seen
    assert jax.vmap(pick)(np.arange(3) == 1).tolist() == [0, 1, 0] and seen


@pytest.mark.parametrize("level", [4e-3, 1e-5, 2e-9])
def test_the_limits_of_the_tests_are_chi_square_quantiles(level):
    np.testing.assert_allclose(inspection._chi_square_limits(level), stats.chi2.isf(level, [1, 5]))


def test_bisection_finds_quantiles_of_the_counted_cells():
    cells = np.random.default_rng(0).uniform(-1, 1, (3, 501)).astype(np.float32)
    found = inspection._quantile(jnp.array(cells), jnp.arange(501)[None] < 301, 0.8, -1, 1)
    np.testing.assert_allclose(found[:, 0], np.quantile(cells[:, :301], 0.8, axis=1), atol=1e-4)


def test_the_program_and_the_diagnostics_agree_on_r_hat():
    rng = np.random.default_rng(0)
    draws = np.round(rng.normal(size=(4, 50, 3)) * rng.uniform(1, 4, (4, 1, 3)))
    found = ranked_r_hat(jnp.asarray(draws), samplers._normal_scores)
    np.testing.assert_allclose(found, r_hat(draws), rtol=1e-4)


def test_a_start_obeys_required_edges_and_tiers():
    tier, required = np.array([2, 1, 1, 0, 2]), np.zeros((5, 5), bool)
    required[4, 0] = True
    rules = k.Rules(jnp.array(required), jnp.array(tier[:, None] > tier[None]))
    assert start.obedient(jnp.arange(5), rules.required, start.elders(rules)).tolist() == [
        3,
        1,
        2,
        4,
        0,
    ]
