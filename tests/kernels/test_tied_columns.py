import jax
import numpy as np
import pytest

from causax.kernels.ties import Ties


def columns(rows, seed=0):
    x = np.random.default_rng(seed).normal(size=(7, rows))
    made = x[0], x[1].round(1), x[2].clip(-1.7), 3 * x[3].round(), x[4] > 0, 0 * x[5], x[6]
    return np.array(made, np.float32).T


@pytest.mark.parametrize("rows", [500, 5000])
def test_each_kind_of_column(rows):
    values = columns(rows)
    ties = Ties.of(values, np.ones((rows, 1), bool))
    assert ties.tied.tolist() == [0, 1, 1, 1, 1, 1, 0]
    assert ties.few.tolist() == [0, 0, 0, 0, 1, 1, 0]
    assert ties.discrete.tolist() == [0, 0, 1, 1, 1, 1, 0]
    assert ties.lumped[2] == pytest.approx((values[:, 2] == np.float32(-1.7)).mean(), abs=0.015)
    np.testing.assert_allclose(ties.step[[0, 1, 3, 4, 5]], [0, 0.1, 3, 1, 0], rtol=1e-5)


def test_a_traced_batch_ignores_the_cells_that_are_not_counted():
    tables = np.array([columns(300, seed) for seed in range(3)])
    padded = np.pad(tables, ((0, 0), (0, 84), (0, 0)))
    counted = np.zeros(padded.shape, bool)
    counted[:, :300, 1:] = True
    traced = jax.jit(jax.vmap(Ties.of))(padded, counted)
    for number, table in enumerate(tables):
        for field, expected in zip(traced, Ties.of(table, np.ones((300, 1), bool)), strict=True):
            np.testing.assert_allclose(field[number], expected, rtol=1e-6)
