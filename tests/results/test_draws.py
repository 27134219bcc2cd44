"""An edge is in a draw if its indicator says so, whatever its weight."""

import numpy as np
import pytest

import causax as cx
from causax.results import BestOrderings, DagResult, Diagnostics, EdgeDraws


@pytest.fixture
def edges():
    """a -> b is always there with no slope, b -> c in one draw of four, and c -> a never."""
    included = np.zeros((2, 2, 6), bool)[..., ::2]
    weights = np.zeros((2, 2, 6), np.float32)[..., ::2]
    included[..., 0] = included[0, 0, 1] = True
    weights[0, 0, 1] = 2
    return EdgeDraws(np.array([0, 1, 2]), np.array([1, 2, 0]), weights, included)


@pytest.fixture
def dag(edges):
    orderings = BestOrderings(np.arange(3)[None], np.ones(1), np.zeros(1))
    draws = edges, orderings, Diagnostics.of_independent_draws(2, 2)
    return DagResult(("a", "b", "c"), {}, {}, (), *edges.moments(3), *draws)


def test_an_edge_with_no_slope_has_its_probability_and_interval(dag):
    assert dag.edges(0).to_numpy().tolist() == [["a", "b", 1, 0, 0, 0], ["b", "c", 0.25, 2, 2, 2]]
    assert list(dag.to_networkx().edges) == [("a", "b")]
    np.testing.assert_array_equal(
        np.mean(list(dag.graphs(weighted=False)), axis=0), dag.edge_probability
    )


def test_a_path_with_no_slope_is_still_a_path(dag):
    assert dag.total_effect("a", "b") == ("a", "b", 0, 0, 0, 1)
    assert dag.total_effect("a", "c") == ("a", "c", 0, 0, 0, 0.25)
    assert dag.total_effect("c", "a").probability == 0


def test_the_exported_draws_carry_their_indicators(dag):
    draws = dag.to_xarray()
    assert list(draws["edge"].values) == ["a -> b", "b -> c"]
    assert draws["included"].mean(("chain", "draw")).values.tolist() == [1, 0.25]


def test_a_saved_file_keeps_the_indicators(dag, tmp_path):
    dag.save(tmp_path / "fit.nc")
    loaded = cx.load(tmp_path / "fit.nc").edge_draws
    np.testing.assert_array_equal(loaded.included, dag.edge_draws.included, strict=True)
    np.testing.assert_array_equal(loaded.weights, dag.edge_draws.weights, strict=True)


def test_joined_runs_keep_their_indicators(edges):
    joined = EdgeDraws.join([edges.select(np.array([1])), edges])
    probability, weights = joined.moments(3)
    assert (probability[0, 1], probability[1, 2], weights[1, 2]) == (0.5, 0.25, 2)
    assert len(joined.source) == 2


def test_draws_unpack_as_ends_and_weights(edges):
    source, target, weights = edges
    assert source is edges.source
    assert target is edges[1]
    assert weights is edges.weights
