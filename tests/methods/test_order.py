"""The default DAG fit. Ten columns take the exact path, and 30 the search."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causax as cx
from causax import metrics, simulate
from causax.kernels import limits
from causax.methods.dag import labels
from causax.results.summary_graph import summary_graph

CHAIN = pd.DataFrame(
    {"source": ["rain", "wet", "moon"], "target": ["wet", "slip", None], "weight": [0.8, 0.8, None]}
)


def weather(noise="laplace"):
    return simulate.linear(CHAIN, 500, noise=noise, noise_variance=1.0, standardize=False)


def acyclic(matrix):
    return nx.is_directed_acyclic_graph(nx.DiGraph(matrix != 0))


@pytest.mark.parametrize("noise", ["heavy", "uniform", "exponential", "bimodal", "mixed"])
@pytest.mark.parametrize("shape", [{"d": 10}, {"d": 30, "hubs": 2, "hub_parents": 20}])
def test_sparse_graphs_and_hubs_are_recovered(noise, shape):
    truth = simulate.sparse_dag(n=500, noise=noise, seed=3, **shape)
    dag = cx.fit_dag(truth.data)
    assert metrics.shd(dag, truth) <= 1
    best = [dag.names.index(name) for name in dag.orderings["ordering"][0]]
    assert metrics.ordering_errors(best, truth) == 0


@pytest.mark.filterwarnings("ignore:The residuals of")
def test_a_complete_graph_is_recovered():
    truth = simulate.sparse_dag(10, 1000, degree=9, noise="mixed", seed=1)
    assert metrics.shd(cx.fit_dag(truth.data, model="linear"), truth) <= 1


def test_gaussian_noise_leaves_a_chain_undecided_and_orients_a_collider():
    chain = cx.fit_dag(weather("gaussian").data)
    # Of the orderings that fit the chain, a quarter start at each end.
    for effect, cause in (1, 0), (1, 2):
        first, second = (chain.names.index(["rain", "wet", "slip"][end]) for end in (effect, cause))
        assert chain.link_probability[first, second] == 1
        assert chain.edge_probability[first, second] == pytest.approx(0.75, abs=0.12)
    assert chain.summary()["reverse"].min() > 0.1
    graph = np.zeros((4, 4), bool)
    graph[[0, 1], 2] = True
    collider = cx.fit_dag(simulate.linear(graph, 500, noise="gaussian").data)
    assert collider.edge_probability[graph].min() > 0.9


@pytest.mark.filterwarnings("ignore:The direction of")
@pytest.mark.parametrize("searched", [False, True])
def test_reordering_renaming_and_rescaling_change_nothing(searched, monkeypatch):
    if searched:  # The next test compiles this program too.
        monkeypatch.setattr(limits, "_EVER_EXACT", 0)
    data = simulate.sparse_dag(size := 10, 500, degree=2, noise="gaussian", seed=5).data
    rng = np.random.default_rng(0)
    order, scale = (
        rng.permutation(size),
        10.0 ** rng.uniform(-6, 6, size) * rng.choice([-1, 1], size),
    )
    changed = (
        ((data + 7) * scale).iloc[::-1, order].set_axis([f"v{i}" for i in range(size)], axis=1)
    )
    first, second = (cx.fit_dag(own, model="linear", sweeps=1000) for own in (data, changed))
    back = np.ix_(order.argsort(), order.argsort())
    assert np.count_nonzero(np.abs(first.edge_probability - 0.5) < 0.4) >= 4
    # Four standard errors of a difference, at the effective sample size.
    tolerance = 4 * np.sqrt(0.5 / min(first.diagnostics.min_ess, second.diagnostics.min_ess))
    assert tolerance < 0.15
    np.testing.assert_allclose(
        second.edge_probability[back], first.edge_probability, atol=tolerance
    )
    sure, weights = first.edge_probability > 0.9, second.weights[back] * scale[:, None] / scale
    np.testing.assert_allclose(weights[sure], first.weights[sure], atol=0.02)


@pytest.mark.filterwarnings("ignore:The direction of")
def test_the_search_agrees_with_the_exact_sum(monkeypatch):
    data = simulate.sparse_dag(10, 500, degree=2, noise="gaussian", seed=2).data
    exact = cx.fit_dag(data, sweeps=1000)
    monkeypatch.setattr(limits, "_EVER_EXACT", 0)
    searched = cx.fit_dag(data, sweeps=1000)
    assert (exact.diagnostics.independent, searched.diagnostics.independent) == (True, False)
    np.testing.assert_allclose(searched.edge_probability, exact.edge_probability, atol=0.08)


@pytest.mark.filterwarnings("ignore:The direction of")
@pytest.mark.filterwarnings("ignore:The residuals of")
def test_probabilities_and_intervals_are_calibrated():
    chances, true, covered = [], [], []
    for seed in range(150):
        truth = simulate.sparse_dag(10, 130, noise=["gaussian", "mixed"][seed % 2], seed=seed)
        edges = cx.fit_dag(truth.data, model="linear", robust=False).edges(0.1)
        weight = truth.weights[*(edges[end].str[1:].astype(int) for end in ("source", "target"))]
        chances += list(edges["probability"])
        true += list(weight != 0)
        covered += list(((edges["lower"] < weight) & (weight < edges["upper"]))[weight != 0])
    chances, true = np.array(chances), np.array(true)
    gaps = np.bincount(np.minimum(chances * 10, 9).astype(int), chances - true)
    assert np.abs(gaps).sum() / len(true) < 0.05
    assert true[chances > 0.9].mean() > 0.93
    assert 0.85 < np.mean(covered) < 0.95


def test_a_result_keeps_units_and_columns_and_its_draws_are_dags():
    data = weather().data
    data = data.assign(rain=data["rain"] * 1e-6, slip=data["slip"] * 1e3 + 1e9)
    data.insert(1, "site", 3.0)
    with pytest.warns(cx.DataWarning, match="site"):
        dag = cx.fit_dag(data, chains=2, sweeps=150)
    assert (dag.names, dag.settings["method"]) == (tuple(data.columns), "order")
    edges = dag.edges(0.5).set_index(["source", "target"])
    assert set(edges.index) == set(dag.to_networkx().edges) == {("rain", "wet"), ("wet", "slip")}
    for edge, weight in {("rain", "wet"): 0.8e6, ("wet", "slip"): 0.8e3}.items():
        found = edges.loc[edge]
        assert abs(found["weight"] - weight) < found["upper"] - found["lower"] < 0.25 * weight
    graphs = list(dag.graphs())
    assert all(map(acyclic, graphs))
    np.testing.assert_allclose(np.mean(np.array(graphs) != 0, axis=0), dag.edge_probability)
    assert dag.to_xarray()["weights"].sel(edge="wet -> slip").shape == (2, 150)


@pytest.mark.parametrize("size", [4, 30])
def test_the_seed_decides_the_result(size):
    data = simulate.sparse_dag(size, 500, degree=2).data
    first, again, other = (cx.fit_dag(data, seed=seed).edges() for seed in (5, 5, 6))
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize("noise", ["laplace", "student_t"])
@pytest.mark.filterwarnings("ignore:The residuals of")
def test_a_fixed_family_serves_heavy_tails_and_misleads_on_light_ones(noise):
    heavy, light = weather("heavy"), weather("uniform")
    assert metrics.shd(cx.fit_dag(heavy.data, noise=noise), heavy) == 0
    with pytest.warns(cx.DataWarning, match="no better than a Gaussian"):
        assert metrics.reversed_edges(cx.fit_dag(light.data, noise=noise, robust=False), light)


def test_a_nearly_deterministic_relation_is_resolved_after_an_ordinary_fit():
    data = weather().data
    assert cx.fit_dag(data).settings["precision"] == 32
    noise = np.random.default_rng(0).uniform(-2e-4, 2e-4, 500)
    dag = cx.fit_dag(data.assign(moon=data["rain"] - 2 * data["slip"] + noise))
    assert dag.settings["precision"] == 64
    assert dag.adjacency.sum() == 4
    parents = dag.edges(0.5).query("target == 'moon'").set_index("source")
    assert set(parents.index) == {"rain", "slip"}
    assert list(parents.loc["slip", ["lower", "upper"]]) == pytest.approx([-2, -2], abs=1e-4)


@pytest.mark.parametrize("whole_rows", [False, True])
@pytest.mark.filterwarnings("ignore:The residuals of")
def test_outliers_are_left_out_and_listed(whole_rows):
    truth, rng = simulate.sparse_dag(10, 500, noise="uniform", seed=2), np.random.default_rng(0)
    wrong = rng.random((500, 1 if whole_rows else 10)) < (0.03 if whole_rows else 0.01)
    data = truth.data.mask(wrong | np.zeros(10, bool), rng.choice([-7.0, 6.0], (500, 10)))
    with pytest.warns(cx.DataWarning, match="with an extreme residual"):
        dag = cx.fit_dag(data, model="linear")
    assert wrong[dag.outlying_rows].any(axis=1).all()
    assert len(dag.outlying_rows) > 0.9 * wrong.any(axis=1).sum()
    assert metrics.shd(dag, truth) == 0
    assert metrics.shd(cx.fit_dag(data, model="linear", robust=False), truth) > 4


@pytest.mark.filterwarnings("ignore::causax.DataWarning")
@pytest.mark.parametrize("noise", ["lognormal", "heavy"])
def test_honest_heavy_tails_set_off_neither_guard(noise):
    tables = (simulate.sparse_dag(10, 500, noise=noise, seed=seed).data for seed in range(100))
    assert sum(bool(cx.fit_dag(table, model="linear").cautions) for table in tables) <= 3


@pytest.mark.filterwarnings("ignore::causax.DataWarning")
def test_very_heavy_tails_seldom_pass_for_wrong_cells():
    rng, dropped = np.random.default_rng(0), []
    for seed in range(80):
        mixing = np.linalg.inv(np.eye(10) - simulate.sparse_dag(10, 20, seed=seed).weights)
        table = rng.lognormal(0, 1.5, (1000, 10)) @ mixing
        dropped.append(len(cx.fit_dag(table, model="linear").outlying_rows))
    # About a tenth do, and a third if a trial takes the spread from its trimmed rows.
    assert np.count_nonzero(dropped) < 80 * (0.1 + 3 * (0.09 / 80) ** 0.5)


@pytest.mark.filterwarnings("ignore::causax.DataWarning")
def test_rare_events_are_no_outliers():
    rng = np.random.default_rng(0)
    first = rng.random(500) < 0.04
    both = {"fault": first, "alarm": first ^ (rng.random(500) < 0.01)}
    table = weather().data[["rain", "wet"]].assign(**both).astype(float)
    dag = cx.fit_dag(table, model=cx.kernels.Linear())
    assert dag.link_probability[2, 3] > 0.9
    assert not len(dag.outlying_rows)


@pytest.mark.filterwarnings("ignore:The residuals of")
def test_bent_columns_count_for_less_and_gain_fewer_false_edges():
    truth = simulate.sparse_dag(10, 500, noise="uniform", seed=4)
    data = np.exp(truth.data / 2)
    with pytest.warns(cx.DataWarning) as caught:
        dag = cx.fit_dag(data, model="linear")
    assert any("residuals depend on each other" in str(own.message) for own in caught)
    assert dag.misfit > 1
    assert metrics.shd(dag, truth) < metrics.shd(
        cx.fit_dag(data, model="linear", robust=False), truth
    )


@pytest.mark.filterwarnings("ignore::causax.ConvergenceWarning")
@pytest.mark.parametrize("shape", [(5, 2), (20, 30), (500, 30)])
def test_noise_gives_a_nearly_empty_graph_however_short_the_table(shape):
    dag = cx.fit_dag(np.random.default_rng(0).normal(size=shape), model="linear")
    assert dag.adjacency.sum() <= 1
    assert dag.edge_probability.max() < 0.9


def test_a_search_that_is_cut_short_says_so(monkeypatch):
    diagnose = labels.diagnostics_of
    monkeypatch.setattr(labels, "MAX_PARENTS", 2)
    monkeypatch.setattr(
        labels,
        "diagnostics_of",
        lambda *parts: diagnose(*parts[:2], parts[2]._replace(settled=False)),
    )
    with pytest.warns(cx.ConvergenceWarning) as caught:
        dag = cx.fit_dag(simulate.sparse_dag(30, 500).data)
    assert not dag.diagnostics.converged
    assert "still improving" in str(caught[0].message)
    assert "limit of 2 parents" in str(caught[1].message)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((100, 3), {"method": "orders"}, "method must be 'order' or 'factor'"),
        ((10, 2001), {}, "the limit is 2000"),
        ((100, 3), {"sweeps": 10**7}, "chains times sweeps can be at most"),
    ],
)
def test_bad_requests_are_refused(shape, options, message):
    with pytest.raises(ValueError, match=message):
        cx.fit_dag(np.random.default_rng(0).normal(size=shape), **options)


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(2, 9), st.integers(0, 2**32 - 1))
def test_the_summary_keeps_every_likely_link_and_has_no_cycle(size, seed):
    rng = np.random.default_rng(seed)
    link, share = (
        np.triu(rng.uniform(0.3, 1, (size, size)), 1),
        rng.integers(1, 8, (size, size)) / 8,
    )
    probability = link * share + (link * (1 - share)).T
    graph = summary_graph(probability)
    assert acyclic(graph)
    np.testing.assert_array_equal(graph | graph.T, link + link.T > 0.5)


def test_a_dense_graph_of_faint_edges_is_not_completed():
    options = {"degree": 2.8, "weights": (0.1, 0.6), "noise": "laplace"}
    truths = [simulate.sparse_dag(5, 500, seed=seed, **options) for seed in range(30)]
    absent = [
        cx.fit_dag(own.data).link_probability[np.triu(~(own.adjacency | own.adjacency.T), 1)]
        for own in truths
    ]
    assert (np.hstack(absent) > 0.5).mean() < 0.15


def test_the_least_certain_direction_gives_way():
    probability = np.array([[0, 0.9, 0.4], [0.1, 0, 0.8], [0.6, 0.2, 0]])
    np.testing.assert_array_equal(summary_graph(probability), np.triu(np.ones((3, 3)), 1))
    never_reversed = np.array([[0, 0.6, 0], [0, 0, 0.62], [0.61, 0, 0]])
    np.testing.assert_array_equal(summary_graph(never_reversed), never_reversed > 0.6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("graph", "weights"), [(np.eye(30, k=1), (0.5, 2)), (np.tri(30, k=-1), (0.1, 0.4))]
)
def test_the_search_does_not_stall_on_chains_and_dense_graphs(graph, weights, seed):
    rng = np.random.default_rng(seed)
    graph = graph * rng.uniform(*weights, graph.shape) * rng.choice([-1, 1], graph.shape)
    truth = simulate.linear(graph, 500, noise="laplace", seed=seed, shuffle=True)
    assert (
        metrics.reversed_edges(cx.fit_dag(truth.data, model="linear"), truth)
        <= graph.astype(bool).sum() // 30
    )


def test_directions_that_only_the_prior_sets_are_named():
    chain = simulate.linear(np.eye(10, k=1, dtype=bool), 500, noise="gaussian")
    with pytest.warns(cx.DataWarning, match="direction of .* is uncertain"):
        dag = cx.fit_dag(chain.data)
    assert set(dag.gaussian_edges) >= {("x1", "x0"), ("x8", "x9")}


@pytest.mark.filterwarnings("ignore::causax.DataWarning")
def test_a_near_copy_leaves_the_other_weights_alone():
    data = weather().data
    noise = np.random.default_rng(0).normal(0, 0.01, 500)
    edges = cx.fit_dag(data.assign(moon=data["wet"] + noise)).edges(0.2)
    weights = edges.query("source == 'rain'")["weight"]
    assert len(weights) == 2
    np.testing.assert_allclose(weights, 0.8, atol=0.15)


def test_one_wrong_cell_cannot_hide_by_making_its_column_an_effect():
    truth = weather()
    data = truth.data.copy()
    data.loc[7, "wet"] = 40
    with pytest.warns(cx.DataWarning, match="with an extreme residual"):
        dag = cx.fit_dag(data)
    assert 7 in dag.outlying_rows
    assert metrics.shd(dag, truth) == 0


@pytest.mark.filterwarnings("ignore::causax.DataWarning")
@pytest.mark.parametrize(("size", "missing"), [(30, 0.1), (1000, 0.1), (1e8, 0)])
def test_wrong_cells_are_found_among_missing_ones_and_at_any_size(size, missing):
    rng, errors = np.random.default_rng(0), 0
    for seed in range(6):
        truth = simulate.sparse_dag(10, 1000, noise="mixed", seed=seed)
        column = np.argmax(truth.adjacency.sum(axis=0) * truth.adjacency.sum(axis=1))
        table = truth.data.mask(rng.random((1000, 10)) < missing)
        table.iloc[:20, column] = size * (1 + rng.random(20))
        fit = cx.fit_dag(table, model="linear")
        assert set(range(20)) <= set(fit.outlying_rows) and len(fit.outlying_rows) < 100
        errors += metrics.shd(fit, truth)
    assert errors <= 1
