import networkx as nx
import numpy as np
import pytest
from scipy.optimize import isotonic_regression, linprog

from causax.plots import layers, layout


@pytest.mark.parametrize("size", [2, 5, 12, 60])
def test_ranks_make_the_edges_as_short_as_they_can_be(size):
    rng = np.random.default_rng(size)
    for _ in range(10):
        tree = nx.random_labeled_tree(size, seed=int(rng.integers(1000)))
        tree.add_edges_from(rng.permutation(size)[:2].tolist() for _ in range(size))
        place = rng.permutation(size)
        edges = [tuple(sorted(edge, key=place.__getitem__)) for edge in tree.edges]
        source, target = np.eye(size)[np.transpose(edges)]
        length, rank = target - source, np.array(layers._ranks(edges))
        best = linprog(length.sum(axis=0), -length, -np.ones(len(edges))).fun
        assert rank.min() == 0 and (length @ rank).min() == 1
        assert (length @ rank).sum() == pytest.approx(best)


def test_the_rising_sequence_is_the_nearest():
    rng = np.random.default_rng(0)
    for size in range(1, 30):
        values, weights = rng.normal(size=size) + np.arange(size) / 5, rng.integers(1, 5, size)
        nearest = isotonic_regression(values, weights=weights).x
        np.testing.assert_allclose(layout._isotonic(values, weights), nearest, atol=1e-12)
