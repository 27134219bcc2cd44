"""What happens to chains that fail, stick or disagree, shown on a toy kernel."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from causax import metrics, simulate
from causax.methods.chains import Quantities, diagnose, run_chains
from causax.methods.dag.candidates import best_found, read_ordering
from causax.methods.factor.fit import align
from causax.methods.options import Length
from causax.methods.problem import Problem
from causax.sampling.lockstep import in_lockstep
from causax.tables import check_table


class Modes(eqx.Module):
    """Draws around the centre that it starts with, and never leaves it."""

    def init(self, key, data, start):
        return jnp.append(start, 0)

    def step(self, key, state, data):
        centre, spread, _ = state
        return state.at[2].set(centre + spread * jax.random.normal(key)), None


def diagnostics(starts, rate=None, warmup=0):
    problem = Problem(check_table(np.random.default_rng(0).normal(size=(20, 2))), 0)
    length, starts = Length(4, warmup, 500, 1, budget=1e8), np.float32(starts)

    def monitor(problem, draws):
        return Quantities(["x"], draws[..., 2:])

    async def rating(problem, draws):
        return rate(problem, draws)

    steps = run_chains(
        Modes(), problem, problem.data(), length, "toy", monitor, rate and rating, starts
    )
    ((_, run),) = in_lockstep([steps])
    return diagnose(run, run.draws[:, 0, :1], {})


def test_chains_that_agree_stop_at_once():
    found = diagnostics([[0, 1]] * 4)
    assert (found.converged, found.sweeps, found.chains) == (True, 500, 4)


def test_failed_chains_are_named_and_left_out():
    found = diagnostics([[0, 1], [np.nan, 1], [0, 0], [0, 1]])
    assert found.excluded == {1: "it was not finite", 2: "it stopped moving"}
    assert (found.chains, found.converged) == (2, False)
    assert found.max_r_hat < 1.05


def test_it_is_an_error_if_every_chain_fails():
    with pytest.raises(FloatingPointError, match="Every chain failed"):
        diagnostics([[np.nan, 1]] * 4)


def test_a_chain_in_a_mode_that_is_as_good_is_kept_and_named():
    found = diagnostics([[0, 1], [0, 1], [5, 1], [0, 1]], rate=lambda problem, draws: [0.0])
    assert (found.stray_chain, found.restarts, found.sweeps, found.disagreement) == (2, 0, 4000, 5)
    assert "Chain 2 is stuck" in repr(found)


@pytest.mark.parametrize(("warmup", "draws_rated"), [(0, 500), (200, 100)])
def test_a_chain_in_a_far_worse_mode_is_restarted_as_soon_as_it_shows(warmup, draws_rated):
    rated = []

    def rate(problem, draws):
        rated.append(draws.shape[1])
        return -(draws[0, :, 2] ** 2)

    found = diagnostics([[0, 1], [0, 1], [9, 1], [0, 1]], rate, warmup)
    assert (found.converged, found.restarts, found.chains) == (True, 1, 4)
    assert rated == [draws_rated] * 4


def test_alignment_undoes_order_and_signs():
    rng = np.random.default_rng(0)
    truth = np.array([[2, 0, -1, 0], [0, 1.5, 0, 0.5], [0, 0, 0, 1], [0, 0, 0, 0]])
    draws = [rng.permutation(truth) * rng.choice([-1, 1], (4, 1)) for _ in range(40)]
    np.testing.assert_array_equal(align(np.reshape(draws, (2, 20, 4, 4))), [[truth] * 20] * 2)


def test_an_ordering_is_read_from_a_dags_loadings():
    truth = simulate.lingam(8, 50, parents="complete", seed=0)
    loadings = np.random.default_rng(0).permutation(np.linalg.inv(np.eye(8) - truth.weights))
    assert read_ordering(-3 * loadings) == tuple(truth.order)


def test_the_least_gaussian_residuals_put_a_seldom_visited_ordering_among_the_candidates():
    truth = simulate.sparse_dag(6, 2000, degree=5, noise="uniform", seed=0)
    rng = np.random.default_rng(0)
    wrong = [truth.order[::-1]] * 3 + [rng.permutation(6) for _ in range(3)] * 2
    ranks = np.argsort([*wrong, truth.order])[None]
    found = best_found(
        ranks, np.eye(6)[None, None].repeat(ranks.shape[1], axis=1), truth.data.to_numpy(), 5
    )
    assert len(found.orderings) == 5
    assert metrics.ordering_errors(found.orderings[0], truth) == 0
    assert found.usage[found.orderings.index(tuple(truth.order[::-1]))] == 0.3


def test_a_second_guess_wins_where_every_chain_is_wrong():
    truth = simulate.sparse_dag(6, 2000, degree=5, noise="uniform", seed=0)
    backwards, guess = np.argsort(truth.order[::-1])[None, None], tuple(truth.order)
    found = best_found(backwards, np.eye(6)[None, None], truth.data.to_numpy(), 1, [guess])
    assert found.orderings == [guess]
