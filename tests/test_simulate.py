from functools import partial
from io import StringIO

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from causax.simulate import NOISES, factor_model, linear, lingam, sparse_dag

CHAIN = np.eye(3, k=1, dtype=bool)
DAGS = {
    "lingam": partial(lingam, 8, 200),
    "sparse": partial(sparse_dag, 20, 200, hubs=2),
    "linear": partial(linear, np.tri(6, k=-1, dtype=bool), 200, shuffle=True),
}
FACTOR_MODELS = {
    "square": partial(factor_model, 6, 200),
    "three factors": partial(factor_model, 9, 200, factors=3),
}


def each(simulators):
    return pytest.mark.parametrize("make", simulators.values(), ids=simulators)


def edge_list(text):
    return pd.read_csv(StringIO(text.replace(" ", "\n")))


def edge_weights(sim):
    return sim.edges().set_index(["source", "target"])["weight"].to_dict()


def covariance(sim):
    mixing = np.linalg.inv(np.eye(len(sim.weights)) - sim.weights)
    return mixing.T @ np.diag(sim.noise_variance) @ mixing


def noise_sample(name):
    sim = linear([[False]], 20_000, noise=name, noise_variance=1, standardize=False)
    return sim.data["x0"].to_numpy()


@each(DAGS)
@pytest.mark.parametrize("standardize", [True, False])
def test_dag_truth_is_in_the_units_and_order_of_the_table(make, standardize):
    sim = make(standardize=standardize)
    x = sim.data.to_numpy()
    assert_allclose((x - x @ sim.weights).var(axis=0), sim.noise_variance)
    assert sorted(sim.order) == list(range(x.shape[1]))
    assert not np.tril(sim.adjacency[np.ix_(sim.order, sim.order)]).any()
    assert sim.loadings is None and sim.factors is None


@each(FACTOR_MODELS)
@pytest.mark.parametrize("standardize", [True, False])
def test_factor_truth_is_in_the_units_and_order_of_the_table(make, standardize):
    sim = make(standardize=standardize)
    residual = sim.data.to_numpy() - sim.factors @ sim.loadings
    assert_allclose((residual**2).mean(axis=0), sim.noise_variance, atol=1e-12)
    assert sim.weights is None and sim.adjacency is None and sim.order is None
    assert edge_weights(sim) == {
        (f"f{k}", f"x{j}"): loading for (k, j), loading in np.ndenumerate(sim.loadings) if loading
    }


@each(DAGS | FACTOR_MODELS)
def test_standardising_only_changes_units(make):
    raw = make(standardize=False).data
    assert_allclose(make().data, stats.zscore(raw), atol=1e-10)
    assert not np.allclose(raw.std(ddof=0), 1)


@each(DAGS | FACTOR_MODELS)
def test_the_seed_decides_the_data(make):
    assert make(seed=1).data.equals(make(seed=1).data)
    assert not np.allclose(make(seed=1).data, make(seed=2).data)


@pytest.mark.parametrize("make", [lingam, sparse_dag])
def test_shuffling_hides_the_order_from_positions_and_names(make):
    assert not np.tril(make(10, 5, shuffle=False).adjacency).any()
    shuffled = make(10, 5)
    assert np.tril(shuffled.adjacency).any()
    assert list(shuffled.data) == [f"x{i}" for i in range(10)]


@pytest.mark.parametrize(
    ("parents", "expected"),
    [(0, [0, 0, 0, 0, 0]), (2, [0, 1, 2, 2, 2]), ("complete", [0, 1, 2, 3, 4])],
)
def test_lingam_parents(parents, expected):
    assert_array_equal(lingam(5, 5, parents=parents, shuffle=False).adjacency.sum(axis=0), expected)


def test_half_of_lingam_graphs_are_complete():
    most = [lingam(5, 2, seed=seed).adjacency.sum(axis=0).max() for seed in range(200)]
    counts = np.bincount(most, minlength=5)[1:]
    assert stats.chisquare(counts, 200 * np.array([1, 1, 1, 3]) / 6).pvalue > 0.001


def test_lingam_parents_and_noise_have_uniform_spreads():
    sim = lingam(200, 5, parents=3, standardize=False, shuffle=False)
    from_parents = np.diag(covariance(sim)) - sim.noise_variance
    for variance in from_parents[1:], sim.noise_variance[1:]:
        assert 0.25 < variance.min() < variance.max() < 2.25
        assert stats.kstest(np.sqrt(variance), stats.uniform(0.5, 1).cdf).pvalue > 0.001


@pytest.mark.parametrize(("d", "degree", "edges"), [(1000, 3, 1500), (10, 0, 0), (3, 3, 3)])
def test_sparse_degree(d, degree, edges):
    assert len(sparse_dag(d, 10, degree=degree).edges()) == edges


def test_hubs():
    parents = sparse_dag(40, 5, degree=1, hubs=3, hub_parents=17).adjacency.sum(axis=0)
    assert_array_equal(parents[parents > 8], [17, 17, 17])


def test_drawn_weights_are_per_standard_deviation_of_the_source():
    sim = sparse_dag(30, 5, weights=(0.7, 0.8), standardize=False)
    effects = (sim.weights * np.sqrt(np.diag(covariance(sim)))[:, None])[sim.adjacency]
    assert_allclose(np.abs(effects), 0.75, atol=0.05)
    assert effects.min() < 0 < effects.max()


def test_a_deep_graph_stays_well_conditioned():
    assert np.linalg.cond(sparse_dag(150, 600, degree=149).data) < 1e4


@pytest.mark.parametrize(
    "graph",
    [
        edge_list("source,target,weight 1,2,2.0 2,3,-0.5 4,,"),
        pd.DataFrame(
            {"source": list("124"), "target": ["2", "3", ""], "coefficient": [2.0, -0.5, None]}
        ),
        nx.DiGraph({1: {2: {"weight": 2.0}}, 2: {3: {"weight": -0.5}}, 3: {}, 4: {}}),
        pd.DataFrame(np.diag([2.0, -0.5, 0], k=1), index=list("1234"), columns=list("1234")),
    ],
    ids=["weight", "coefficient", "networkx", "labelled matrix"],
)
def test_given_names_and_weights_are_kept(graph):
    sim = linear(graph, 10, standardize=False)
    assert list(sim.data) == list("1234")
    assert edge_weights(sim) == {("1", "2"): 2.0, ("2", "3"): -0.5}


@pytest.mark.parametrize(
    "graph",
    [CHAIN, CHAIN.astype(int), nx.DiGraph([(0, 1), (1, 2)]), edge_list("source,target a,b b,c")],
)
def test_missing_weights_are_drawn(graph):
    sim = linear(graph, 10, weights=(3, 3), noise_variance=1, standardize=False)
    assert_allclose(np.abs(sim.weights), np.diag([3, 3 / np.sqrt(10)], k=1))


def test_a_float_matrix_of_ones_gives_weights():
    assert_array_equal(linear(CHAIN.astype(float), 10, standardize=False).weights, CHAIN)


def test_everything_moves_with_its_node_when_shuffled():
    variance = {"d": 4, "c": 3, "b": 2, "a": 1}
    shapes = dict(zip("abcd", ["uniform", "laplace", "gumbel", "bimodal"], strict=True))
    sim = linear(
        edge_list("source,target,weight a,b,2 b,c,3 c,d,4"),
        10,
        noise=list(shapes.values()),
        noise_variance=pd.Series(variance),
        standardize=False,
        shuffle=True,
    )
    assert list(sim.data) != list("abcd")
    assert edge_weights(sim) == {("a", "b"): 2, ("b", "c"): 3, ("c", "d"): 4}
    assert dict(zip(sim.data, sim.noise, strict=True)) == shapes
    assert dict(zip(sim.data, sim.noise_variance, strict=True)) == variance


@pytest.mark.parametrize("seed", range(10))
def test_square_loadings_are_cyclic_and_well_conditioned(seed):
    sim = factor_model(5, 10, seed=seed, standardize=False, shuffle=False)
    assert np.diag(sim.loadings).all()
    assert np.linalg.cond(sim.loadings) < 20
    assert not nx.is_directed_acyclic_graph(nx.DiGraph(sim.loadings * (1 - np.eye(5))))
    assert not sim.noise_variance.any()


@pytest.mark.parametrize(("d", "k"), [(2, 1), (6, 5), (4, 6), (30, 4)])
def test_every_factor_and_variable_is_used(d, k):
    sim = factor_model(d, 10, factors=k, noise_variance=0.3, standardize=False)
    assert sim.loadings.shape == (k, d)
    assert np.count_nonzero(sim.loadings, axis=1).min() >= min(3, d)
    assert sim.loadings.any(axis=0).all()
    assert_array_equal(sim.noise_variance, np.full(d, 0.3))


@pytest.mark.parametrize("name", NOISES)
def test_noise_has_zero_mean_and_unit_variance(name):
    sample = noise_sample(name)
    assert_allclose([sample.mean(), sample.var()], [0, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("name", "cdf"),
    [
        ("gaussian", stats.norm.cdf),
        ("laplace", stats.laplace.cdf),
        ("student_t", stats.t(5).cdf),
        ("uniform", stats.uniform.cdf),
        ("exponential", stats.expon.cdf),
        ("lognormal", stats.lognorm(1).cdf),
        ("gumbel", stats.gumbel_r.cdf),
        ("bimodal", lambda x: (stats.norm.cdf(x - 2) + stats.norm.cdf(x + 2)) / 2),
    ],
)
def test_noise_follows_its_distribution(name, cdf):
    # Scaling by sample moments leaves location and scale free, so match the quartiles first.
    sample, grid = noise_sample(name), np.linspace(-6, 6, 5000)
    quartiles = np.interp([0.25, 0.75], cdf(grid), grid)
    line = np.polyfit(np.quantile(sample, [0.25, 0.75]), quartiles, 1)
    assert stats.kstest(np.polyval(line, sample), cdf).pvalue > 0.001


def test_lingam_noise_is_a_blend_of_heavy_and_light_tails():
    sim = lingam(200, 3000, parents=0, noise="lingam")
    heavy = np.array(sim.noise) == "heavy"
    assert_array_equal(stats.kurtosis(sim.data.to_numpy()) > 0, heavy)
    assert stats.binomtest(heavy.sum(), 200, 8 / 11).pvalue > 0.001


def test_mixed_noise_uses_every_non_gaussian_shape_before_repeating():
    assert set(sparse_dag(9, 5, noise="mixed").noise) == set(NOISES) - {
        "gaussian",
        "lingam",
        "mixed",
    }


@pytest.mark.parametrize("make", [lingam, sparse_dag])
def test_noise_names_follow_the_columns(make):
    shapes = ("uniform", "uniform", "laplace", "uniform", "laplace")
    sim = make(5, 2000, noise=shapes)
    x = sim.data.to_numpy()
    assert sim.noise == shapes
    assert_array_equal(stats.kurtosis(x - x @ sim.weights) > 0, np.array(shapes) == "laplace")


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (edge_list("source,target a,b b,c c,a c,d"), "cycle: a -> b -> c -> a"),
        (np.eye(2), "cycle: x0 -> x0"),
        (np.zeros((2, 3)), "square"),
        (np.zeros((0, 0)), "no nodes"),
        (np.full((2, 2), np.nan), "finite"),
        (CHAIN * 1e200, "overflow"),
        (nx.path_graph(3), "undirected"),
        (nx.DiGraph([(1, "1")]), "distinct"),
        (edge_list("from,to a,b"), "'source' and 'target'"),
        (edge_list("source,target a,b ,b"), "needs a source"),
        (edge_list("source,target a,b a,b"), "a -> b is listed twice"),
    ],
)
def test_bad_graphs(graph, message):
    with pytest.raises(ValueError, match=message):
        linear(graph, 10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(lingam, 3, 10, noise="pink"), "'pink'.*heavy, light.*mixed"),
        (partial(lingam, 3, 10, noise=["heavy"]), "3 names, not 1"),
        (partial(lingam, 3, 10, parents="all"), "'complete' or"),
        (partial(lingam, 0, 10), "d must be"),
        (partial(lingam, 3, 1), "n must be"),
        (partial(sparse_dag, 10, 10, hubs=1), "d >= 16"),
        (partial(sparse_dag, 10, 10, degree=-1), "degree must be"),
        (partial(sparse_dag, 10, 10, weights=(2, 1)), "low <= high"),
        (partial(linear, CHAIN, 10, noise_variance=0), "positive"),
        (partial(linear, CHAIN, 10, noise_variance=[1, 2]), "or 3 of them"),
        (partial(linear, CHAIN, 10, noise_variance={"x0": 1}), "x1, x2"),
        (partial(factor_model, 3, 10, factors=0), "factors must be"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
