"""Local learning: exact with an oracle, and with its false discovery rate controlled on data."""

import itertools
import pickle
import tracemalloc

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

import causax as cx
from causax import simulate


def links(edges):
    return set(map(frozenset, zip(edges["source"], edges["target"], strict=True)))


def oracle_of(adjacency):
    graph = nx.DiGraph(adjacency)

    def oracle(x, y, given):
        sets = [set(own[own >= 0].tolist()) for own in given]
        return [
            nx.is_d_separator(graph, int(a), int(b), c) for a, b, c in zip(x, y, sets, strict=True)
        ]

    return oracle


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    st.integers(2, 9),
    st.floats(0, 5),
    st.integers(0, 2**31),
    st.sampled_from(["mmpc", "hiton"]),
    st.booleans(),
)
def test_an_oracle_gives_the_exact_skeleton_and_true_separating_sets(
    size, degree, seed, algorithm, thorough
):
    truth = simulate.sparse_dag(size, 30, degree=degree, seed=seed)
    options = {"test": oracle_of(truth.adjacency), "algorithm": algorithm, "thorough": thorough}
    fit, graph = cx.fit_skeleton(truth.data, **options), nx.DiGraph(truth.adjacency)
    np.testing.assert_array_equal(fit.adjacency, truth.adjacency | truth.adjacency.T)
    assert (fit.guarantee, fit.test) == ("full", "oracle")
    for x, y in itertools.combinations(range(size), 2):
        found = fit.separating_set(f"x{x}", f"x{y}")
        assert (found is None) == fit.adjacency[x, y]
        assert found is None or nx.is_d_separator(graph, x, y, {int(name[1:]) for name in found})
    near = nx.ego_graph(graph.to_undirected(), 0, 1)
    region = {link for link in links(truth.edges()) if link & {f"x{node}" for node in near}}
    assert links(cx.fit_neighbors(truth.data, "x0", radius=2, **options).edges()) == region


@pytest.mark.parametrize("options", [{"max_size": 1}, {"max_subsets": 2}])
def test_a_limit_on_the_sets_relaxes_the_guarantee(options):
    diamond = np.zeros((4, 4), bool)
    diamond[[0, 0, 1, 2], [1, 2, 3, 3]] = True
    data = simulate.linear(diamond, 30).data
    fit = cx.fit_skeleton(data, test=oracle_of(diamond), thorough=False, **options)
    assert fit.adjacency[0, 3]
    assert fit.guarantee == "FD(T, 1)"
    assert not fit.edges().query("source == 'x0' and target == 'x3'")["fully_tested"].item()
    assert "FD(T, 1)" in repr(fit)


def test_a_short_table_of_categories_does_not_link_the_effects_of_one_cause():
    false, true = [], []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        cause = rng.integers(4, size=(150, 1))
        effects = np.where(rng.random((150, 2)) < 0.7, cause, rng.integers(4, size=(150, 2)))
        table = np.hstack([cause, effects])
        assert cx.fit_skeleton(table, categorical=True, thorough=False).adjacency[1, 2]
        found = cx.fit_skeleton(table, categorical=True).adjacency
        false.append(found[1, 2])
        true.append(found[0, 1:].all())
    assert all(true)
    assert sum(false) <= 3  # A level of 0.05 passes this 98 times in 100.


@pytest.mark.parametrize("algorithm", ["mmpc", "hiton"])
def test_a_bound_is_the_largest_p_value_of_its_pairs_tests(algorithm):
    data = simulate.sparse_dag(8, 150, seed=3).data
    fisher, largest = cx.fdr.FisherZ(data), np.zeros((8, 8))

    def recording(x, y, given):
        np.maximum.at(largest, (np.minimum(x, y), np.maximum(x, y)), fisher(x, y, given))
        return fisher(x, y, given)

    fit = cx.fit_skeleton(data, test=recording, algorithm=algorithm, threshold=0.2, thorough=False)
    expected = np.where(
        (largest + largest.T <= 0.2) & ~np.eye(8, dtype=bool), largest + largest.T, 1
    )
    np.testing.assert_allclose(fit.p_values, expected, rtol=1e-9)
    own = cx.fit_skeleton(data, algorithm=algorithm, threshold=0.2, thorough=False)
    np.testing.assert_allclose(own.p_values, expected, rtol=1e-6)
    for x, y in np.argwhere(expected < 1):
        others = [z for z in np.flatnonzero(expected[x] < 1) if z != y]
        for size in range(len(others) + 1):
            for given_set in itertools.combinations(others, size):
                assert fisher(x, y, given_set)[0] <= expected[x, y] * (1 + 1e-9)


@pytest.mark.parametrize("procedure", ["bh", "by"])
def test_q_values_count_every_pair_as_scipy_does(procedure):
    data = simulate.sparse_dag(20, 60, seed=1).data
    fit, upper = cx.fit_skeleton(data, 0.1, procedure=procedure), np.triu_indices(20, 1)
    expected = false_discovery_control(fit.p_values[upper], method=procedure)
    np.testing.assert_allclose(fit.q_values[upper], expected)
    np.testing.assert_array_equal(fit.adjacency[upper], expected <= 0.1)
    assert fit.fdr_bound == pytest.approx(expected[expected <= 0.1].max())
    assert len(fit.edges(1)) > len(fit.edges()) > len(fit.edges(0.001))
    assert links(fit.edges()) == set(map(frozenset, fit.to_networkx().edges))


def test_a_cutoff_gets_the_published_bound():
    data = simulate.sparse_dag(20, 60, seed=1).data
    fit = cx.fit_skeleton(data, cutoff=0.01)
    kept = fit.p_values[np.triu(fit.p_values <= 0.01)]
    assert len(fit.edges()) == len(kept)
    assert fit.fdr_bound == fit.bound(0.01) == pytest.approx(190 * kept.max() / len(kept))
    assert fit.bound(0) == 0


def test_storeys_estimate_counts_fewer_nulls():
    data = simulate.sparse_dag(6, 500, seed=1).data
    plain, storey = (cx.fit_skeleton(data, procedure=name).edges(1) for name in ("bh", "storey"))
    np.testing.assert_allclose(storey["q_value"], plain["q_value"] * (16 - len(plain)) / 0.95 / 15)


def test_the_permutation_estimate_is_near_the_truth_for_an_unrelated_target():
    data = np.random.default_rng(3).normal(size=(200, 11))
    options = {"threshold": 0.3, "max_size": 0, "thorough": False}
    plain = cx.fit_neighbors(data, "x0", **options).links
    shuffled = cx.fit_neighbors(
        data, "x0", procedure="permutation", permutations=200, **options
    ).links
    expected = 10 * plain.p_value
    assert len(expected) > 1
    counted = shuffled.rate * np.arange(1, len(expected) + 1)
    usable = shuffled.rate < 1
    assert usable.any()
    assert (np.abs(counted - expected) < 0.005 + 4 * np.sqrt(expected / 200))[usable].all()


def mixed_table(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    season = rng.integers(3, size=rows)
    rain = np.array([0, 1.5, 0.5])[season] + rng.normal(size=rows)
    wet = 2 * rain + rng.logistic(size=rows) > 1
    return pd.DataFrame(
        {
            "season": np.array(["None", "spring", "fall"])[season],
            "rain": rain,
            "wet": wet,
            "slip": wet + rng.normal(size=rows),
            "moon": pd.Categorical(rng.integers(4, size=rows)),
        }
    )


def test_the_test_follows_from_the_columns():
    data = mixed_table()
    fit = cx.fit_skeleton(data)
    assert links(fit.edges()) == set(map(frozenset, itertools.pairwise(data.columns[:4])))
    assert (fit.test, fit.settings["categorical"]) == ("mixed", ["season", "wet", "moon"])
    assert fit.separating_set("season", "wet") == ("rain",)
    assert cx.fit_skeleton(data[["season", "wet"]]).test == "g_squared"
    assert cx.fit_skeleton(data[["rain", "slip"]]).test == "fisher_z"
    with pytest.raises(cx.DataError, match="'season', 'wet', 'moon': they are categorical"):
        cx.fit_skeleton(data, test="rank")
    coded = data.assign(moon=data["moon"].astype(int))
    assert cx.fit_skeleton(coded).settings["categorical"] == fit.settings["categorical"]
    pd.testing.assert_frame_equal(cx.fit_skeleton(coded, categorical=["moon"]).edges(), fit.edges())


def test_categories_are_the_same_however_they_are_written():
    data = mixed_table()[["season", "wet", "moon"]]
    messy = data.astype(str).assign(site="north", ticket=[f"t{row}" for row in range(len(data))])
    messy.loc[::2, "season"] += " "
    messy.loc[len(messy)] = [None, "True", "1", "north", "t"]
    with pytest.warns(cx.DataWarning):
        fit = cx.fit_skeleton(messy)
    assert list(fit.set_aside) == ["site", "ticket"]
    np.testing.assert_allclose(fit.p_values[:3, :3], cx.fit_skeleton(data).p_values, rtol=1e-9)


@pytest.mark.parametrize("kind", ["continuous", "categorical", "mixed"])
def test_any_column_order_gives_the_identical_result(kind):
    data = simulate.sparse_dag(15, 300, degree=4, seed=2).data
    data["copy"] = data["x0"].mask(data.index == 0, -data["x0"])
    binned = {"continuous": [], "categorical": data.columns, "mixed": data.columns[:4]}[kind]
    data = data.assign(**{name: data[name] > 0 for name in binned})
    order = np.random.default_rng(0).permutation(16)
    first, second = cx.fit_skeleton(data), cx.fit_skeleton(data.iloc[:, order])
    assert first.discoveries > 5
    np.testing.assert_array_equal(first.p_values[np.ix_(order, order)], second.p_values)


def test_a_targets_bounds_are_the_skeletons_under_its_own_count_of_hypotheses():
    data = simulate.sparse_dag(40, 300, seed=2).data
    whole, near = cx.fit_skeleton(data), cx.fit_neighbors(data, "x3")
    row = np.delete(whole.p_values[3], 3)
    expected = np.sort(false_discovery_control(row))
    np.testing.assert_allclose(near.edges()["q_value"], expected[expected <= 0.05])
    assert set(near.names) == set().union(*links(near.edges()))
    assert near.adjacency[near.names.index("x3")].sum() == near.discoveries > 1


def test_one_target_in_a_wide_table_needs_no_square_matrix():
    values = np.random.default_rng(0).normal(size=(100, 20_000))
    values[:, 7] += values[:, 5] + values[:, 19_999]
    cx.fit_neighbors(values[:, :300], "x7")
    tracemalloc.start()
    fit = cx.fit_neighbors(values, "x7")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.names == ("x5", "x7", "x19999")
    assert peak < 20_000**2


def measured(truths, **options):
    """The mean FDR less two standard errors, and the mean recall."""
    scores = []
    for truth in truths:
        found, true = links(cx.fit_skeleton(truth.data, **options).edges()), links(truth.edges())
        scores.append(
            [len(found - true) / max(len(found), 1), len(found & true) / max(len(true), 1)]
        )
    rate, recall = np.transpose(scores)
    return rate.mean() - 2 * rate.std() / len(rate) ** 0.5, recall.mean()


@pytest.mark.parametrize(
    ("shape", "count", "recall"),
    [
        ({"d": 30, "n": 300, "degree": 0, "noise": "lognormal"}, 100, 0),
        ({"d": 20, "n": 10_000, "degree": 6, "noise": "gaussian"}, 40, 0.5),
    ],
)
@pytest.mark.filterwarnings("ignore::causax.DataWarning")
def test_the_rate_is_controlled_where_the_plain_method_fails(shape, count, recall):
    truths = [simulate.sparse_dag(**shape, seed=seed) for seed in range(count)]
    found = measured(truths)
    assert found[0] <= 0.05 < measured(truths, thorough=False)[0]
    assert found[1] >= recall


@pytest.mark.parametrize(
    ("name", "rows", "recall"), [("alarm", 5000, 0.8), ("insurance", 1000, 0.45)]
)
@pytest.mark.filterwarnings("ignore:.*it is constant")
def test_the_rate_is_controlled_on_discrete_networks(sachs, name, rows, recall):
    path = sachs.parent / "networks" / f"{name}.bif.gz"
    found = measured(simulate.discrete(path, rows, seed=seed) for seed in range(10))
    assert found[0] <= 0.05
    assert found[1] >= recall


def test_a_pair_with_too_few_rows_is_reported_and_not_called_independent():
    codes = np.tile(np.arange(20), 5)
    table = {"a": codes, "b": codes[::-1], "c": codes % 2}
    fit = cx.fit_skeleton(table, categorical=True, thorough=False)
    assert not fit.discoveries
    assert fit.separating_set("a", "b") is None
    assert "3 pairs could not be tested" in fit.cautions[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fdr": 5}, "fdr must be between 0 and 1"),
        ({"fdr": 0.1, "cutoff": 0.1}, "not both"),
        ({"procedure": "holm"}, "procedure must be"),
        ({"test": "g_squared"}, "they are amounts"),
        ({"test": lambda x, y, given: 0.5}, "one p-value for each"),
        ({"categorical": ["x9"]}, "no such column"),
        ({"test": lambda x, y, given: x + 2.0}, "which is no p-value"),
        ({"test": cx.fdr.FisherZ(np.eye(4))}, "another number of columns"),
        ({"max_size": -1}, "max_size must be"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        cx.fit_skeleton(np.random.default_rng(0).normal(size=(50, 3)), **options)


@pytest.mark.filterwarnings("ignore::causax.DataWarning")
@pytest.mark.parametrize("size", [np.ones_like, np.exp, np.positive])
def test_columns_that_are_mostly_zero_get_no_false_links(size):
    rng = np.random.default_rng(0)
    tables = (
        (rng.random((1000, 40)) < 0.02) * size(rng.normal(size=(1000, 40))) for _ in range(60)
    )
    assert sum(cx.fit_skeleton(table).discoveries > 0 for table in tables) <= 3 + 2 * 3**0.5


def test_the_further_tests_keep_power_on_short_tables_and_ignore_unrelated_categories():
    short = [simulate.sparse_dag(40, 30, degree=1.5, noise="gaussian", seed=s) for s in range(20)]
    assert measured(short)[1] > 0.8 * measured(short, thorough=False)[1] > 0.1
    data = simulate.sparse_dag(20, 10_000, degree=6, noise="gaussian").data
    rng = np.random.default_rng(0)
    extra = data.assign(**{name: rng.choice(list("pqrs"), len(data)) for name in "abc"})
    options = {"threshold": 0.01, "max_subsets": 4096}
    alone, mixed = (cx.fit_skeleton(own, **options).p_values[:20, :20] < 1 for own in (data, extra))
    assert (cx.fit_skeleton(data, thorough=False, **options).p_values < 1).sum() > alone.sum()
    np.testing.assert_array_equal(mixed, alone)


def test_a_steep_common_cause_links_no_categories():
    rng = np.random.default_rng(0)
    z = rng.normal(size=4000)
    data = {"z": z, **{name: 10 * z + rng.logistic(size=4000) > 4 for name in "ab"}}
    assert cx.fit_skeleton(data, thorough=False).adjacency[1, 2]
    assert links(cx.fit_skeleton(data).edges()) == {frozenset("za"), frozenset("zb")}


def test_near_copies_are_named():
    data = simulate.sparse_dag(4, 500).data
    fit = cx.fit_skeleton(
        data.assign(again=data["x1"] + data["x1"].std() * np.sin(data.index) / 20)
    )
    assert fit.near_copies == (("x1", "again"),)
    assert "nearly copies" in repr(fit)


def test_signs_are_categories_and_dates_and_stray_words_are_not(tmp_path):
    data = mixed_table(500).drop(columns="moon")
    dates = [f"2020-01-{day % 20 + 10}" for day in range(500)]
    data.assign(wet=np.where(data["wet"], "+", "-"), day=dates).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert cx.fit_skeleton(cx.read_table(tmp_path / "t.csv")).settings["unit"] == "day"
    with pytest.warns(cx.DataWarning, match="'day' was set aside: it holds dates"):
        fit = cx.fit_skeleton(cx.read_table(tmp_path / "t.csv"), lags=0)
    assert (len(fit.notes), links(fit.edges())) == (1, links(cx.fit_skeleton(data).edges()))
    with pytest.raises(cx.DataError, match="'unknown' in the numeric column 'count'"):
        cx.fit_skeleton(data.assign(count=["unknown", *map(str, np.arange(499) % 5)]))
    assert cx.fit_skeleton(data[["rain", "slip"]].round(1).astype(object)).test == "fisher_z"


def test_a_pickled_test_gives_the_same_p_values():
    data = mixed_table(500)
    codes = data.assign(season=data["season"].factorize()[0]).astype(float)
    test, requests = cx.fdr.MixedTest(codes, [1, 0, 1, 0, 1]), (0, [2, 2, 3], [[4], [1], [2]])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(test))(*requests), test(*requests))
