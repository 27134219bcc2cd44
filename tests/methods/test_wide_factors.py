"""Tables with far more columns than factors. All have one shape, and so one compilation."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter

import causax as cx
from causax import metrics, simulate
from causax.methods.factor import fit as fitting
from causax.results.scoring import cells_of, regression_scores

ROWS, COLUMNS, FACTORS = 80, 90, 3


def wide(rows=ROWS):
    options = {"density": 0.2, "noise": "laplace", "noise_variance": 0.3, "standardize": False}
    return simulate.factor_model(COLUMNS, rows, factors=FACTORS, seed=1, **options)


def assert_recovers(fit, truth):
    scores = metrics.score_loadings(fit, truth.loadings)
    assert len(fit.loadings) == scores["factors_found"] == FACTORS
    assert scores["loading_error"] < 0.2 and scores["true_positive_rate"] == 1
    # The mean probability of the absent loadings bounds the calibration error.
    paired = linear_sum_assignment(-np.abs(truth.loadings @ fit.loadings.T))[1]
    assert fit.inclusion_probability[paired][truth.loadings == 0].mean() < 0.1


@pytest.fixture(scope="module")
def fit():
    return cx.fit_factors(wide().data)


def test_the_factors_are_counted_and_recovered_from_fewer_rows_than_columns(fit):
    assert_recovers(fit, wide())
    assert fit.diagnostics.converged and "room for 3 factors" in fit.decisions[-1]


@pytest.mark.parametrize("memory", [0.9, 1])
def test_rows_that_remember_the_past_give_the_loadings_of_their_innovations(memory):
    truth = wide()
    fit = cx.fit_factors(lfilter([1], [1, -memory], truth.data, axis=0))
    assert_recovers(fit, truth)
    with pytest.raises(ValueError, match="cannot score new rows"):
        fit.score(truth.data)


def test_new_rows_are_scored_by_name_and_with_gaps_after_saving(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    fit, truth = cx.load(tmp_path / "fit.nc"), wide()
    np.testing.assert_allclose(fit.score(truth.data.iloc[:5, ::-1]), fit.scores[:5], atol=1e-9)
    rng = np.random.default_rng(0)
    factors = rng.laplace(size=(200, FACTORS))
    new = factors @ truth.loadings + rng.normal(0, 0.5, (200, COLUMNS))
    found = fit.score(np.where(rng.random(new.shape) < 0.3, np.nan, new))
    assert np.abs(np.corrcoef(found.T, factors.T)[:FACTORS, FACTORS:]).max(axis=1).min() > 0.95
    with pytest.raises(cx.DataError, match="lacks 'x3'"):
        fit.score(truth.data.drop(columns="x3"))


def test_a_very_wide_result_holds_no_square_matrix_until_asked(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_VARIABLES", COLUMNS - 1)
    cx.fit_factors(wide().data).save(tmp_path / "fit.nc")
    lean = cx.load(tmp_path / "fit.nc")
    assert lean.saved_covariance is None
    np.testing.assert_allclose(lean.variance, fit.variance, rtol=1e-4)
    np.testing.assert_allclose(lean.covariance, fit.covariance, rtol=0.05, atol=0.05)


def test_scores_are_the_conditional_means_given_the_cells_that_are_there():
    rng = np.random.default_rng(0)
    loadings, noise, row = rng.normal(size=(2, 5)), rng.uniform(0.2, 1, 5), rng.normal(size=5)
    correlation, seen = np.array([[1, 0.4], [0.4, 1]]), np.arange(5) != 2
    covariance = (loadings.T @ correlation @ loadings + np.diag(noise))[np.ix_(seen, seen)]
    exact = correlation @ loadings[:, seen] @ np.linalg.solve(covariance, row[seen])
    rows = np.stack([np.where(seen, row, np.nan), np.full(5, np.nan)])
    found = regression_scores(rows, loadings, noise, correlation)
    np.testing.assert_allclose(found, [exact, [np.nan] * 2])


def test_new_labels_keep_the_codes_that_the_fit_gave_them():
    levels = {"often": ["never", "sometimes", "always"]}
    new = pd.DataFrame({"often": ["always", None, "Sometimes"]})
    np.testing.assert_array_equal(cells_of(new, ["often"], levels)[:, 0], [2, np.nan, 1])
    with pytest.raises(cx.DataError, match="rarely"):
        cells_of({"often": ["rarely"]}, ["often"], levels)


@pytest.mark.parametrize(
    ("fit", "shape", "options", "message"),
    [
        (cx.fit_factors, (6, 20_001), {}, "the limit is 20000"),
        (cx.fit_factors, (20, 50), {"factors": 5}, "20 usable rows of 50 columns"),
        (cx.fit_factors, (600, 101), {"factors": 101}, "the limit is 100"),
        (cx.compare_models, (20, 50), {}, "20 usable rows of 50 columns"),
        (cx.compare_models, (600, 101), {}, "the limit is 100"),
    ],
)
def test_a_table_past_the_limits_is_refused(fit, shape, options, message):
    with pytest.raises(cx.DataError, match=message):
        fit(np.random.default_rng(0).normal(size=shape), **options)
