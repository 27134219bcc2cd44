"""Series, panels and groups through `fit_dag`. Most have three columns and share one program."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causax as cx
from causax import metrics, simulate
from causax.cli import main
from causax.kernels.site_spread import SPREADS, spread_evidence

pytestmark = pytest.mark.filterwarnings("ignore::causax.DataWarning")
# Entry [lag, source, target] of aid, growth and debt.
WEIGHTS = np.zeros((2, 3, 3))
WEIGHTS[0, 1, 2], WEIGHTS[1, 0, 1], WEIGHTS[1, 0, 0], WEIGHTS[1, 1, 1] = -0.7, 0.6, 0.5, 0.4


def economy(steps=500, units=1, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.laplace(size=(steps + 20, units, 3)) + (units > 1) * rng.normal(size=(units, 3))
    for step in range(1, len(values)):
        values[step] += values[step - 1] @ WEIGHTS[1]
        values[step] += values[step] @ WEIGHTS[0]
    table = pd.DataFrame(values[20:].reshape(-1, 3), columns=["aid", "growth", "debt"])
    year, country = np.divmod(np.arange(len(table)), units)
    return table.assign(year=1500 + year, **{"country": country} if units > 1 else {})


@pytest.fixture(scope="module")
def dag():
    return cx.fit_dag(economy().sample(frac=1, random_state=0))


def test_both_kinds_of_edge_are_found_with_no_option(dag):
    assert (dag.settings["time"], dag.settings["lags"]) == ("year", 1)
    assert ((dag.lagged_probability[:, :3, :3] > 0.5) == (WEIGHTS != 0)).all()
    np.testing.assert_array_equal(dag.lagged_probability[0], dag.edge_probability)
    np.testing.assert_allclose(dag.lagged_weights[:, :3, :3] * (WEIGHTS != 0), WEIGHTS, atol=0.08)
    assert ["aid", "growth", 1] in dag.edges().iloc[:, :3].to_numpy().tolist()
    assert all(check.passed for check in dag.checks) and repr(dag).count("1 lag") == 1
    assert sorted(dag.orderings["ordering"][0]) == ["aid", "debt", "growth"]


def test_an_effect_is_carried_through_the_lags(dag):
    table = dag.responses("aid", "debt", 3, 0.999)
    true = -0.7 * 0.6 * np.array([0, 1, 0.5 + 0.4, 0.25 + 0.2 + 0.16])
    assert (table["lower"] <= true).all() and (true <= table["upper"]).all()
    assert (table["upper"] - table["lower"])[1:].max() < 0.3
    effect = dag.total_effect("aid", "debt", lag=2, contrast=(1, -1))
    assert effect.mean == pytest.approx(-2 * table["mean"][2]) and effect.lower < effect.upper
    assert dag.total_effect("growth", "debt").mean == pytest.approx(-0.7, abs=0.08)
    assert dag.adjusted_effect("growth", "debt").estimate == pytest.approx(-0.7, abs=0.15)
    listed = dag.total_effects("aid", "debt", 0.9)
    assert listed["lag"].tolist() == [1] and listed["mean"][0] == pytest.approx(table["mean"][1])


def test_what_is_forbidden_is_so_at_every_lag_and_tiers_order_one_step():
    banned = cx.fit_dag(economy(), knowledge=cx.Knowledge(forbidden=[("aid", "growth")]))
    assert not banned.lagged_probability[:, 0, 1].any()
    tiered = cx.fit_dag(economy(), knowledge=cx.Knowledge(tiers=[["growth"], ["aid"]]))
    assert tiered.lagged_probability[1, 0, 1] > 0.99


def test_a_lagged_result_is_saved_drawn_and_exported(dag, tmp_path):
    dag.save(tmp_path / "dag.nc")
    loaded = cx.load(tmp_path / "dag.nc")
    pd.testing.assert_frame_equal(loaded.total_effects(), dag.total_effects())
    assert repr(loaded) == repr(dag)
    assert loaded.to_networkx()["aid"]["growth"][1]["lag"] == 1
    assert '"aid" -> "growth" [lag="1"' in loaded.to_dot() and "lag" in loaded.to_graphml()
    cx.write_report(loaded, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "aid[t-1]" in page and "Responses" in page


def test_the_command_line_takes_the_time(tmp_path):
    economy().rename(columns={"year": "when"}).to_csv(tmp_path / "table.csv", index=False)
    main(["dag", str(tmp_path / "table.csv"), "--time", "when", "--out", str(tmp_path / "out")])
    edges = pd.read_csv(tmp_path / "out/edges.csv").query("in_summary")
    assert sorted(edges["lag"]) == [0, 1, 1, 1]


def test_a_short_panel_and_a_constant_of_its_units(tmp_path):
    table = economy(steps=6, units=140)
    table["coast"] = np.random.default_rng(1).laplace(size=140)[table["country"]]
    table["debt"] += 2 * table["coast"]
    dag = cx.fit_dag(table)
    assert (dag.settings["unit"], dag.settings["lags"]) == ("country", 1)
    assert ((dag.lagged_probability[:, :3, :3] > 0.5) == (WEIGHTS != 0)).all()
    effect = dag.total_effect("aid", "growth", 0.99, lag=1)
    assert effect.lower < 0.6 < effect.upper
    # Its error is that of 140 units, whose levels differ by about 1.1 given the other means.
    effect = dag.total_effect("coast", "debt", 0.99)
    assert effect.lower < 2 < effect.upper and 0.25 < effect.upper - effect.lower < 0.6
    assert dag.edge_probability[5, 2] > 0.9 and "coast" not in dag.set_aside
    dag.save(tmp_path / "dag.nc")
    assert cx.load(tmp_path / "dag.nc").total_effect("coast", "debt", 0.99) == effect
    cx.write_report(dag, tmp_path / "report.html")
    with pytest.raises(cx.DataError, match="never changes"):
        dag.total_effect("coast", "debt", lag=1)


def test_an_arm_that_the_rows_are_sorted_by_keeps_its_whole_effect():
    table = economy(steps=480).drop(columns="year")
    table["arm"] = np.arange(480) >= 240
    table["aid"] += 3 * table["arm"]
    dag = cx.fit_dag(
        table[["arm", "aid", "growth"]], model="linear", interventions={"arm": [True] * 480}
    )
    assert dag.settings["lags"] == 1
    assert dag.total_effect("arm", "aid").mean == pytest.approx(3, abs=0.5)


def test_a_yes_no_column_keeps_its_kind_beside_lags_and_a_trend():
    table, rng = economy(), np.random.default_rng(1)
    table["debt"] = table["aid"].shift(fill_value=0) + np.linspace(-3, 3, 500) > rng.logistic(
        size=500
    )
    table["growth"] += np.linspace(0, 8, 500)
    dag = cx.fit_dag(table)
    assert dag.kinds["debt"] == "binary" and dag.settings["dependence"]["trend"]
    edges = dag.summary().query("source != target").iloc[:, :3]
    assert sorted(edges.to_numpy().tolist()) == [["aid", "debt", 1], ["aid", "growth", 1]]


def test_rows_that_count_for_less_widen_the_intervals():
    """Each row comes three times over, but for a little noise."""
    rng = np.random.default_rng(0)
    x, noise, other = rng.laplace(size=(3, 160)).repeat(3, axis=1) + rng.normal(0, 0.1, (3, 480))
    table = pd.DataFrame({"x": x, "y": x + noise, "other": other > 0})
    dags = [cx.fit_dag(table, model="linear", lags=lags) for lags in ("auto", 0)]
    assert dags[0].settings["dependence"]["discount"] == pytest.approx(2.1, abs=0.6)
    widths = [np.ptp(dag.total_effect("x", "y")[3:5]) for dag in dags]
    assert 1.2 < widths[0] / widths[1] < 1.8


def test_simulated_series_follow_their_weights():
    truth = simulate.series(4, 20_000, lags=2, seed=1)
    values = truth.data.to_numpy()
    past = np.hstack([values[2:], values[1:-1], values[:-2]])
    errors = values[2:] - past @ np.vstack(truth.lagged_weights)
    np.testing.assert_allclose(np.cov(errors.T), np.diag(truth.noise_variance), atol=0.02)
    assert metrics.lagged_f1(truth, truth) == 1 > metrics.lagged_f1(truth.lagged_weights[:2], truth)


def sites(slopes, onward=(0.7, 0.7)):
    rng, site = np.random.default_rng(0), np.arange(500) % len(slopes)
    x, noise, more = rng.laplace(size=(3, 500))
    y = np.array(slopes)[site] * x + noise + site
    return pd.DataFrame(
        {"x": x, "y": y, "z": np.array(onward)[site] * y + more, "site": np.array([*"NS"])[site]}
    )


def test_opposite_slopes_at_two_sites_are_a_link(tmp_path):
    dag = cx.fit_dag(sites([0.8, -0.8]), groups="site")
    assert dag.summary().iloc[:, :2].to_numpy().tolist() == [["x", "y"], ["y", "z"]]
    assert dag.differing_edges == [("x", "y")]
    weights = dag.by_group(0.99).set_index("group")
    assert (weights["lower"] < [0.8, -0.8]).all() and (weights["upper"] > [0.8, -0.8]).all()
    both = cx.fit_dag(sites([0.8, -0.8], [0.8, -0.8]), groups="site").total_effect("x", "z", 0.99)
    assert 0.45 < both.lower < 0.64 < both.upper
    dag.save(tmp_path / "dag.nc")
    pd.testing.assert_frame_equal(cx.load(tmp_path / "dag.nc").by_group(), dag.by_group())
    cx.write_report(dag, tmp_path / "report.html", splits=0)
    assert "differs by group" in (tmp_path / "report.html").read_text()
    alike = cx.fit_dag(sites([0.8, 0.8]), groups="site")
    assert alike.settings["model"] == "linear" and alike.by_group().empty


def test_the_evidence_for_a_spread_matches_quadrature():
    estimate, error = np.array([0.1, 0.5, -0.2]), np.array([0.1, 0.2, 0.15])
    means = np.linspace(-8, 8, 20_001)[:, None]
    totals = [
        stats.norm.pdf(estimate, means, np.hypot(error, spread)).prod(axis=1).sum()
        for spread in (0, *SPREADS)
    ]
    evidence = spread_evidence(estimate[:, None], error[:, None] ** -2)[:, 0]
    np.testing.assert_allclose(evidence, np.log(totals[1:]) - np.log(totals[0]), atol=1e-6)
