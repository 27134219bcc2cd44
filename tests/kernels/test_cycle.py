import jax
import numpy as np

from causax import kernels
from causax.sampling import Schedule, sample

KEY = jax.random.key(0)
CYCLE = kernels.Cycle(kernels.DagGibbs(kernels.Laplace()), kernels.DagGibbs(kernels.Laplace()))


def linked_pair():
    cause, noise = np.random.default_rng(0).laplace(size=(2, 200)) / 2**0.5
    return kernels.Data.from_rows(np.column_stack([cause, 0.8 * cause + 0.6 * noise]))


def test_a_start_reaches_the_first_kernel_by_keyword_or_position():
    @jax.jit
    def ranks(data, rank):
        states = CYCLE.init(KEY, data, rank=rank), CYCLE.init(KEY, data, rank)
        return [state.rank for state in (*states, CYCLE.init(KEY, data))]

    np.testing.assert_array_equal(ranks(linked_pair(), np.array([1, 0])), [[1, 0], [1, 0], [0, 1]])


def test_each_chain_of_a_cycle_keeps_the_ordering_that_it_was_started_on():
    starts = np.array([[0, 1], [1, 0]])
    state = sample(CYCLE, KEY, linked_pair(), Schedule(0, 5), starts=starts).state
    np.testing.assert_array_equal(state.edges.included, [[[0, 1], [0, 0]], [[0, 0], [1, 0]]])
