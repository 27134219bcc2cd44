"""The batched tests, against SciPy and against their nominal level."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from causax import fdr, simulate
from causax.fdr.independence import log_tail


def requests(columns, count, most, seed=0):
    """Random tests, with unused places anywhere in their sets."""
    rng = np.random.default_rng(seed)
    picks = rng.permuted(np.tile(np.arange(columns), (count, 1)), axis=1)[:, : most + 2]
    unused = rng.random((count, most)) < rng.random((count, 1))
    return picks[:, 0], picks[:, 1], np.where(unused, -1, picks[:, 2:])


def fisher_p(values, x, y, given):
    basis = np.column_stack([np.ones(len(values)), values[:, given[given >= 0]]])
    left = values[:, [x, y]] - basis @ np.linalg.lstsq(basis, values[:, [x, y]])[0]
    z = np.arctanh(stats.pearsonr(*left.T).statistic) * np.sqrt(len(values) - 2 - basis.shape[1])
    return 2 * stats.norm.sf(abs(z))


@pytest.mark.parametrize("columns", [12, 1200])
def test_fishers_z_matches_regression(columns):
    rng = np.random.default_rng(0)
    values = 5 + rng.normal(size=(80, columns)) + rng.normal(size=(80, 1))
    tests = requests(columns, 30, 8)
    expected = [fisher_p(values, *own) for own in zip(*tests, strict=True)]
    np.testing.assert_allclose(fdr.FisherZ(values)(*tests), expected, rtol=1e-8)


def test_the_rank_test_is_fishers_z_on_normal_scores_and_ignores_monotone_changes():
    values = simulate.sparse_dag(6, 100).data.to_numpy().round(1)
    scores, tests = stats.norm.ppf(stats.rankdata(values, axis=0) / 101), requests(6, 20, 3)
    expected = [fisher_p(scores, *own) for own in zip(*tests, strict=True)]
    np.testing.assert_allclose(fdr.RankFisherZ(np.exp(values))(*tests), expected, rtol=1e-7)


def test_a_determined_variable_and_too_few_rows_are_untestable():
    values = np.random.default_rng(0).normal(size=(7, 7))
    values[:, 2] = values[:, 0] - values[:, 1]
    test = fdr.FisherZ(values)
    assert np.isnan(test([2, 3], [3, 4], [[0, 1, -1, -1], [0, 1, 5, 6]])).all()
    assert test(3, 4, [0, 1, 2]) < 1


def test_g_squared_matches_scipy_by_either_way_of_counting():
    rng = np.random.default_rng(0)
    levels = [2, 3, 4, 2, 3, 5, 2, 9]
    codes = np.column_stack([rng.choice(n, 3001, p=rng.dirichlet(np.ones(n))) for n in levels])
    codes[:, 1] = np.where(rng.random(3001) < 0.3, codes[:, 0], codes[:, 1]) * 2
    test, tests = fdr.GSquared(codes, rows_per_cell=0), requests(8, 60, 4)
    statistic, degrees, *_ = test.statistics(*tests)
    for index, (x, y, given) in enumerate(zip(*tests, strict=True)):
        stratum, expected = codes[:, given[given >= 0]] @ 10 ** np.arange((given >= 0).sum()), 0
        for rows in (codes[stratum == own] for own in np.unique(stratum)):
            table = stats.contingency.crosstab(rows[:, x], rows[:, y]).count
            found = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood")
            expected += np.array([found.statistic, found.dof])
        np.testing.assert_allclose([statistic[index], degrees[index]], expected, atol=1e-7)


def test_g_squared_has_the_usual_p_value_at_large_counts_and_none_at_small_ones():
    codes = np.random.default_rng(0).integers(3, size=(20_000, 11))
    expected = stats.chi2_contingency(pd.crosstab(*codes.T[:2]), lambda_="log-likelihood").pvalue
    test = fdr.GSquared(codes)
    assert test(0, 1)[0] == pytest.approx(expected, rel=1e-3)
    assert np.isnan(test(0, 1, range(2, 9)))
    assert fdr.GSquared(codes[:, [0, 1, 0]])(0, 1, [2]) == 1


def rejects_at_most(p_values, level):
    return np.mean(p_values < level) <= level + 3 * np.sqrt(level / len(p_values))


@pytest.mark.parametrize("shares", [(1 / 3, 1 / 3, 1 / 3), (0.9, 0.07, 0.03), (0.98, 0.02, 0)])
@pytest.mark.parametrize("rows_per_cell", [3, 5, 20])
def test_g_squared_keeps_its_level_on_sparse_tables(shares, rows_per_cell):
    codes = np.random.default_rng(0).choice(3, (243 * rows_per_cell, 6003), p=shares)
    x = np.arange(3, 6003, 2)
    p_values = fdr.GSquared(codes)(x, x + 1, [0, 1, 2])
    assert rejects_at_most(p_values, 0.05)
    assert rejects_at_most(p_values, 0.005)
    assert np.mean(p_values < 0.05) > 0.002


def test_log_tails_do_not_underflow():
    statistic = np.array([5.0, 1250, 1350, 2000, 1e6])
    exact = np.log1p(statistic / 2) - statistic / 2
    np.testing.assert_allclose(log_tail(statistic, np.full(5, 4.0)), exact, rtol=1e-9)


@pytest.mark.parametrize("ordered", [False, True])
def test_the_mixed_test_keeps_its_level_and_has_power(ordered):
    rng, count = np.random.default_rng(0), 300
    z, group = rng.normal(size=(600, 1)), rng.integers(3, size=(600, 1))
    steps = np.digitize(2 * z + rng.logistic(size=(600, count)), [-1, 1.5])
    lines = z * (group - 1) + group + rng.normal(size=(600, count)) * (1 + group)
    table = np.hstack([z, group, steps, lines, lines[:, :1] + steps[:, :1]])
    categorical = np.isin(np.arange(table.shape[1]), range(1, 2 + count))
    test, first = fdr.MixedTest(table, categorical, ordered), np.arange(2, 2 + count, 2)
    for x, y, given in [
        (first, first + 1, [0]),
        (first, first + count, [0, 1]),
        (first + count, first + count + 1, [0, 1]),
    ]:
        assert rejects_at_most(test(x, y, given), 0.05)
        assert np.median(test(x, y, given)) < 0.7
    assert test(first, first + 1).max() < 1e-6
    assert test(2, table.shape[1] - 1, [0, 1]) < 1e-3


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="y must hold column numbers from 0 to 2"):
        fdr.FisherZ(np.eye(3))(0, 3)
    with pytest.raises(ValueError, match="whole number from 0 to 255"):
        fdr.GSquared([[0.5, 1], [1, 0]])
