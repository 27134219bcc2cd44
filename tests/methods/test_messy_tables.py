"""Messy tables, through whole fits."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars
import pytest

import causax as cx
from causax import metrics, simulate
from causax.methods.imputation import conditional
from causax.tables import check_table

pytestmark = pytest.mark.filterwarnings(
    "ignore::causax.ConvergenceWarning", "ignore::causax.DataWarning"
)
CHAIN = np.diag([0.8, 0.8, 0], k=1)


@pytest.fixture
def weather():
    values = np.random.default_rng(0).laplace(size=(1000, 4)) @ np.linalg.inv(np.eye(4) - CHAIN)
    return pd.DataFrame(values, columns=["rain", "wet", "slip", "moon"])


def with_gaps(table, share=0.03):
    return table.mask(np.random.default_rng(1).random(table.shape) < share)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_change_only_the_weights(weather, scale, offset):
    plain, fit = cx.fit_dag(weather), cx.fit_dag(weather.assign(wet=weather.wet * scale + offset))
    np.testing.assert_array_equal(fit.adjacency, CHAIN != 0)
    expected = plain.weights[[0, 1], [1, 2]] * [scale, 1 / scale]
    np.testing.assert_allclose(fit.weights[[0, 1], [1, 2]], expected, rtol=1e-3)


def test_missing_cells_widen_the_intervals_and_keep_the_graph(weather):
    widths = []
    for share in 0, 0.03, 0.3:
        table = with_gaps(weather, share)
        before, fit = table.copy(), cx.fit_dag(table)
        pd.testing.assert_frame_equal(table, before)
        assert metrics.shd(fit, CHAIN) == 0 and not fit.cautions
        widths.append((fit.summary()["upper"] - fit.summary()["lower"]).mean())
    assert widths[2] > 1.25 * widths[0] and "311 in 'wet'" in fit.notes[-1]


def test_missing_cells_do_not_hide_that_a_table_needs_float64(weather):
    assert cx.fit_dag(with_gaps(weather)).settings["precision"] == 32
    close = weather.moon + np.random.default_rng(0).laplace(0, 0.035, 1000)
    fit = cx.fit_dag(with_gaps(weather.assign(close=close)))
    assert fit.settings["precision"] == 64 and fit.edge_probability[3:, 3:].sum() > 0.99


def test_a_wide_table_with_few_complete_rows():
    truth = simulate.sparse_dag(50, 1000, noise="laplace")
    table = with_gaps(truth.data)
    assert len(table.dropna()) < 250 and metrics.shd(cx.fit_dag(table), truth) <= 1


def test_the_factor_model_and_the_factor_method_take_missing_cells(weather):
    weather = weather[:500]  # Other tests compile the factor model at this length.
    table = with_gaps(weather, 0.1)
    factors = cx.fit_factors(table)
    np.testing.assert_allclose(factors.covariance, weather.cov(), atol=0.4)
    assert np.isfinite(factors.scores[table.notna().any(axis=1)]).all()
    assert metrics.shd(cx.fit_dag(table, method="factor"), CHAIN) == 0


def test_gaussian_draws_have_the_conditional_moments():
    covariance, rng = (
        np.array([[1, 0.6, 0.3], [0.6, 2, -0.5], [0.3, -0.5, 1]]),
        np.random.default_rng(0),
    )
    missing = np.tile([True, True, False], (20_000, 1))
    drawn = conditional(np.full(missing.shape, 2.0), missing, covariance, rng)[:, :2]
    np.testing.assert_allclose(drawn.mean(axis=0), [0.6, -1], atol=4 * (2 / 20_000) ** 0.5)
    np.testing.assert_allclose(np.cov(drawn.T), [[0.91, 0.75], [0.75, 1.75]], atol=0.07)


def test_columns_that_are_never_seen_together_are_refused(weather):
    weather.loc[:499, "rain"] = weather.loc[500:, "slip"] = np.nan
    with pytest.raises(cx.DataError, match="'rain' and 'slip' both have values in only 0 of"):
        cx.fit_dag(weather)


@pytest.mark.parametrize("d", [4, 200])
def test_a_copy_is_found_among_gaps(d):
    table = simulate.sparse_dag(d, 1000).data
    assert list(check_table(with_gaps(table.assign(copy=3 * table.x1))).set_aside) == ["copy"]


def test_a_mistyped_cell_is_reported_and_heavy_tails_are_kept(weather):
    weather.loc[17, "wet"] = 9999
    fit = cx.fit_dag(weather)
    assert metrics.shd(fit, CHAIN) == 0 and "9999 in column 'wet', row 17" in fit.notes[0]
    heavy = np.random.default_rng(0).standard_t(3, (1000, 4)) @ np.linalg.inv(np.eye(4) - CHAIN)
    fit = cx.fit_dag(heavy)
    assert metrics.shd(fit, CHAIN) == 0 and not fit.notes and not len(fit.outlying_rows)


def test_useless_columns_stay_isolated_and_a_binary_one_is_named(weather):
    more = {
        "flat": 1,
        "copy": weather.wet,
        "sum": weather.rain + weather.moon,
        "id": [f"P{n}" for n in range(1000)],
        "day": pd.date_range("2020", periods=1000),
    }
    fit = cx.fit_dag(weather.assign(moon=weather.moon, **more))
    assert list(fit.set_aside) == list(more) and metrics.shd(fit, np.pad(CHAIN, (0, 5))) == 0
    assert np.isfinite(fit.total_effects().iloc[:, 2:]).all(axis=None)
    fit = cx.fit_dag(weather.assign(moon=np.where(weather.moon > 0, "full", "new")))
    assert (fit.kinds["moon"], fit.settings["levels"]) == ("binary", {"moon": ["full", "new"]})


def test_tables_with_too_few_rows(weather):
    with pytest.raises(cx.DataError, match="1 row and 4 columns"):
        cx.fit_dag(weather[:1])
    fit = cx.fit_dag(np.random.default_rng(0).laplace(size=(20, 50)))
    assert (
        not fit.set_aside and fit.adjacency.sum() <= 5 and (fit.edge_probability > 0.95).sum() <= 1
    )


def test_a_huge_table_is_refused_before_it_is_copied():
    endless = np.broadcast_to(np.zeros((1, 1)), (10**9, 1000))
    for fit in cx.fit_dag, cx.fit_factors, cx.compare_models, cx.fit_skeleton:
        with pytest.raises(cx.DataError, match=r"limit is .* sample"):
            fit(endless)


def test_every_kind_of_frame_and_a_new_process_give_the_same(weather, tmp_path):
    table = with_gaps(weather)
    expected = cx.fit_dag(table, seed=3)
    np.testing.assert_array_equal(
        cx.fit_dag(polars.from_pandas(table), seed=3).weights, expected.weights
    )
    table.to_parquet(tmp_path / "table.parquet")
    code = "import causax as c; c.fit_dag(c.read_table('table.parquet'), seed=3).save('fit.nc')"
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], cwd=tmp_path, check=True)
    expected.save(tmp_path / "here.nc")
    assert (tmp_path / "fit.nc").read_bytes() == (tmp_path / "here.nc").read_bytes()


@pytest.mark.parametrize("gaps", [0, 0.03])
@pytest.mark.parametrize("decimals", [2, 4])
def test_rounded_sums_numeric_dates_and_a_saved_index_are_set_aside(weather, decimals, gaps):
    more = {
        "sum": weather.rain + weather.wet,
        "fahrenheit": 1.8 * weather.slip + 32,
        "day": pd.date_range("2020", periods=1000).strftime("%Y%m%d").astype(int),
        "index": np.random.default_rng(0).permutation(1000),
    }
    close = weather.moon + np.random.default_rng(0).normal(0, 0.02, 1000)
    table = check_table(with_gaps(weather.assign(**more, close=close).round(decimals), gaps))
    assert list(table.set_aside) == list(more) and "'rain', 'wet'" in table.set_aside["sum"]


def test_blocks_of_missing_cells_lock_in_no_wrong_direction():
    tables = [
        np.random.default_rng(seed).laplace(size=(1000, 4)) @ np.linalg.inv(np.eye(4) - CHAIN)
        for seed in range(8)
    ]
    for table in tables:
        table[:450, 0] = table[550:, 1] = np.nan
    fits = cx.fit_many(cx.fit_dag, tables)
    assert max(fit.edge_probability[CHAIN == 0].max() for fit in fits) < 0.9
    assert np.mean([fit.edge_probability[0, 1] for fit in fits]) > 0.8
