"""Missing cells: each test against itself on its complete rows, and the fits that rest on them."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causax as cx
from causax import fdr, simulate
from causax.fdr.gaps import Gaps

pytestmark = pytest.mark.filterwarnings("ignore::causax.DataWarning")

KINDS = {"continuous": np.s_[:0], "categorical": np.s_[:], "mixed": np.s_[::3]}


def blanked(table, share, seed=0):
    missing = np.random.default_rng(seed).random(table.shape) < share
    return table.mask(missing) if hasattr(table, "mask") else np.where(missing, np.nan, table)


def cut(data, kind):
    """Turn none, all or some of the columns into two categories."""
    return data.assign(
        **{name: pd.Categorical(data[name] > 0) for name in data.columns[KINDS[kind]]}
    )


def requests(columns, count, most):
    rng = np.random.default_rng(0)
    picks = rng.permuted(np.tile(np.arange(columns), (count, 1)), axis=1)[:, : most + 2]
    unused = rng.random((count, most)) < rng.random((count, 1))
    return picks[:, 0], picks[:, 1], np.where(unused, -1, picks[:, 2:])


def on_complete_rows(values, tests, work):
    """Call `work(rows, x, y, given)` for each test, with the rows that have its variables."""
    for x, y, given in zip(*tests, strict=True):
        kept = ~np.isnan(values[:, [x, y, *given[given >= 0]]]).any(axis=1)
        yield work(np.nan_to_num(values[kept]), np.array([x]), np.array([y]), given[None])


@pytest.mark.parametrize("rows", [150, 40_000])
def test_fishers_z_uses_each_tests_complete_rows(rows):
    rng = np.random.default_rng(0)
    values = blanked(
        1e4 + rng.normal(size=(rows, 12)) + rng.normal(size=(rows, 1)) / rows**0.25, 0.1
    )
    tests = requests(12, 40, 8)
    expected = on_complete_rows(values, tests, lambda own, *test: fdr.FisherZ(own)(*test)[0])
    np.testing.assert_allclose(fdr.FisherZ(values)(*tests), list(expected), rtol=1e-7)


def test_the_rank_test_scores_each_column_among_its_cells():
    values, tests = blanked(simulate.sparse_dag(6, 100).data.to_numpy(), 0.2), requests(6, 20, 3)
    ranks = stats.rankdata(values, axis=0, nan_policy="omit")
    scores = stats.norm.ppf(ranks / (np.nanmax(ranks, axis=0) + 1))
    np.testing.assert_allclose(fdr.RankFisherZ(np.exp(values))(*tests), fdr.FisherZ(scores)(*tests))


def test_the_marginal_screen_and_the_clipped_test_use_the_same_rows():
    values = blanked(np.random.default_rng(0).lognormal(sigma=1.5, size=(200, 8)), 0.15)
    test, tests = fdr.FisherZ(values), requests(8, 30, 2)
    x, y, evidence = test.associated(np.array([1, 4]), 0)
    assert len(x) == 14
    np.testing.assert_allclose(test.p_value(evidence), test(x, y))

    def confirmed(table, *own):
        fisher = fdr.FisherZ(table)
        return fisher.confirm(*own, fisher.evidence(*own))

    found = confirmed(values, *tests)
    assert (found < test.evidence(*tests)).any()
    expected = np.concatenate(list(on_complete_rows(values, tests, confirmed)))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_no_shared_rows_or_a_constant_end_is_untestable():
    values = np.random.default_rng(0).normal(size=(60, 5))
    values[:30, 0] = values[30:, 1] = np.nan
    values[30:, 2] = 0.1
    test = fdr.FisherZ(values)
    assert np.isnan(test([0, 0, 3], [1, 2, 4], [[-1, -1], [3, -1], [0, 1]])).all()
    assert test(0, 3, [2]) < 1
    with pytest.raises(ValueError, match="Column 1 has no values"):
        fdr.FisherZ(values[30:])


def test_g_squared_uses_each_tests_complete_rows_by_either_way_of_counting():
    codes = np.random.default_rng(0).integers([2, 3, 4, 2, 3, 5, 2, 9], size=(4000, 8))
    values, tests = blanked(codes + 1, 0.1), requests(8, 40, 4)
    expected = list(on_complete_rows(values, tests, lambda own, *test: fdr.GSquared(own)(*test)[0]))
    assert 0 < np.isnan(expected).sum() < 20
    np.testing.assert_allclose(fdr.GSquared(values)(*tests), expected, rtol=1e-7)
    labels = np.where(np.isnan(values), None, codes.astype(str))
    np.testing.assert_allclose(fdr.GSquared(labels)(*tests), expected, rtol=1e-7)


def test_the_mixed_test_uses_each_tests_complete_rows():
    rng, kinds = np.random.default_rng(0), np.arange(6) < 3
    values = np.hstack([rng.integers(3, size=(400, 3)), rng.normal(size=(400, 3))])
    # Few patterns of gaps, so that the direct computation compiles for few lengths.
    values[:40, [0, 3]] = values[40:100, [1, 4]] = np.nan
    tests = requests(6, 25, 2)
    expected = on_complete_rows(values, tests, lambda own, *t: fdr.MixedTest(own, kinds)(*t)[0])
    # The curves are scaled by the whole column, and so differ a little from those of fewer rows.
    np.testing.assert_allclose(fdr.MixedTest(values, kinds)(*tests), list(expected), atol=0.01)


def test_the_large_set_keeps_its_share_of_the_rows_and_every_complete_column():
    missing = np.random.default_rng(0).random((30, 1000)) < 0.05
    missing[-1] = False
    gaps, x, y = Gaps(missing), np.array([0]), np.array([1])
    thinned = gaps.thinned(x, y, np.arange(2, 30)[None], 0.7 * gaps.count(x, y))
    assert 0.7 <= gaps.count(x, y, thinned)[0] / gaps.count(x, y)[0] < 0.75
    assert thinned[0, -1] == 29


@pytest.mark.parametrize("columns", [4, 50])
def test_a_few_missing_cells_leave_nearly_the_complete_tables_links(columns):
    shares, rates = [], []
    for seed in range(10):
        truth = simulate.sparse_dag(columns, 1000, degree=2, seed=seed)
        whole, found = (cx.fit_skeleton(blanked(truth.data, own, seed)) for own in (0, 0.03))
        shares.append((whole.adjacency & found.adjacency).sum() / max(whole.adjacency.sum(), 1))
        false = found.adjacency & ~(truth.adjacency | truth.adjacency.T)
        rates.append(false.sum() / max(found.adjacency.sum(), 1))
    assert np.mean(shares) + 2 * stats.sem(shares) >= 0.97
    assert np.mean(rates) - 2 * stats.sem(rates) <= 0.05


@pytest.mark.parametrize("share", [0.03, 0.15])
def test_missing_cells_leave_the_rate_controlled_on_a_dense_graph(share):
    rates = []
    for seed in range(20):
        truth = simulate.sparse_dag(20, 1000, degree=6, noise="gaussian", seed=seed)
        found = cx.fit_skeleton(blanked(truth.data, share, seed)).adjacency
        rates.append((found & ~(truth.adjacency | truth.adjacency.T)).sum() / found.sum())
    assert np.mean(rates) + 2 * stats.sem(rates) <= 0.05


@pytest.mark.parametrize("kind", KINDS)
def test_gaps_in_a_common_cause_do_not_link_its_effects(kind):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(3000, 4)), columns=list("zabc"))
    data = cut(data, kind)
    middle = np.where(data["z"].astype(float) > 0, 2, -2) if kind != "continuous" else 2 * data["z"]
    for name in "ab":
        child = middle + 2 * rng.normal(size=3000)
        data[name] = pd.Categorical(child > 0) if kind == "categorical" else child
    data.loc[:900, ["z", "c"]] = np.nan
    assert np.argwhere(np.triu(cx.fit_skeleton(data).adjacency)).tolist() == [[0, 1], [0, 2]]


@pytest.mark.parametrize("kind", KINDS)
def test_any_column_order_gives_the_identical_result(kind):
    data = blanked(cut(simulate.sparse_dag(10, 400, seed=2).data, kind), 0.05)
    order = np.random.default_rng(0).permutation(10)
    first, second = cx.fit_skeleton(data), cx.fit_skeleton(data.iloc[:, order])
    assert first.discoveries > 5
    np.testing.assert_array_equal(first.p_values[np.ix_(order, order)], second.p_values)


def test_a_batch_and_a_target_agree_with_single_skeletons():
    tables = [blanked(simulate.sparse_dag(8, 300, seed=s).data, s % 2 / 10, s) for s in range(4)]
    for table, fit in zip(tables, cx.fit_many(cx.fit_skeleton, tables), strict=True):
        np.testing.assert_allclose(fit.p_values, cx.fit_skeleton(table).p_values, rtol=1e-8)
    near = cx.fit_neighbors(table, "x3").links.p_value
    np.testing.assert_allclose(near, np.sort(fit.p_values[3][fit.p_values[3] < 1]), rtol=1e-8)


def test_an_exact_copy_hides_no_link_among_gaps():
    for seed in range(3):
        x, noise = np.random.default_rng(seed).normal(size=(2, 1000))
        table = pd.DataFrame({"x": x, "y": x + noise, "again": x})
        fit = cx.fit_skeleton(blanked(table, 0.05, seed))
        assert len(fit.set_aside) == fit.discoveries == fit.adjacency[1].sum() == 1


def test_near_copies_and_permutations_allow_for_the_gaps():
    data = simulate.sparse_dag(4, 500).data
    data = blanked(data.assign(again=data["x1"] + data["x1"].std() * np.sin(data.index) / 20), 0.2)
    fit = cx.fit_skeleton(data, procedure="permutation", permutations=10)
    assert fit.near_copies == (("x1", "again"),)
    np.testing.assert_array_equal(fit.p_values, cx.fit_skeleton(data).p_values)


def test_one_target_in_a_wide_table_needs_no_square_matrix():
    values = np.random.default_rng(0).normal(size=(100, 20_000))
    values[:, 7] += 2 * values[:, 5]
    values = blanked(values, 0.03)
    cx.fit_neighbors(values[:, :300], "x7")
    tracemalloc.start()
    fit = cx.fit_neighbors(values, "x7")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.names == ("x5", "x7")
    assert peak < 20_000**2
