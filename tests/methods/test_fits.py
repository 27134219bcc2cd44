"""The three fits, on tables whose truth is known. Most share one shape, and so one compilation."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter

import causax as cx
from causax import metrics, simulate

pytestmark = pytest.mark.filterwarnings(
    "ignore::causax.ConvergenceWarning", "ignore:The residuals of"
)

WEATHER = pd.DataFrame(
    {"source": ["rain", "wet", "moon"], "target": ["wet", "slip", None], "weight": [0.8, 0.8, None]}
)


def weather(noise="laplace", seed=0):
    options = {"noise": noise, "seed": seed, "noise_variance": 1.0, "standardize": False}
    return simulate.linear(WEATHER, 500, **options)


@pytest.mark.parametrize("noise", ["uniform", "exponential", "bimodal", "laplace"])
def test_directions_are_right_whatever_the_noise(noise):
    truth = simulate.sparse_dag(4, 500, degree=3, noise=noise, seed=1)
    assert metrics.shd(cx.fit_dag(truth.data, method="factor"), truth) == 0


def test_laplace_noise_alone_reverses_edges_on_uniform_data():
    truth = weather("uniform")
    with pytest.warns(cx.DataWarning, match="no better than a Gaussian"):
        dag = cx.fit_dag(truth.data, method="factor", noise="laplace")
    assert metrics.reversed_edges(dag, truth)


def test_weights_come_in_the_datas_units_and_every_column_keeps_its_place():
    data = weather().data
    data = data.assign(rain=data["rain"] * 1e-6, slip=data["slip"] * 1e3 + 1e9)
    data.insert(1, "site", 3.0)
    with pytest.warns(cx.DataWarning, match="site"):
        dag = cx.fit_dag(data, method="factor")
    assert dag.names == tuple(data.columns)
    assert list(dag.set_aside) == ["site"]
    assert not dag.link_probability[1].any()
    edges = dag.edges(0.5).set_index(["source", "target"])
    assert set(edges.index) == {("rain", "wet"), ("wet", "slip")}
    for edge, weight in {("rain", "wet"): 0.8e6, ("wet", "slip"): 0.8e3}.items():
        found = edges.loc[edge]
        assert found["lower"] < found["weight"] < found["upper"]
        assert abs(found["weight"] - weight) < found["upper"] - found["lower"] < 0.25 * weight
    assert set(dag.to_networkx().edges) == set(edges.index)
    assert dag.to_xarray()["weights"].sel(edge="wet -> slip").dims == ("chain", "draw")
    assert dag.orderings["score"].is_monotonic_decreasing
    assert 0 < dag.diagnostics.acceptance["permutation"] < 1


def test_directions_that_gaussian_noise_cannot_tell_are_named():
    """In about one sample in three, a chance shape wins at one of the links."""
    with pytest.warns(cx.DataWarning, match="direction of .* is uncertain"):
        fits = [cx.fit_dag(weather("gaussian", s).data, method="factor") for s in (1, 3, 4)]
    links = {frozenset({"rain", "wet"}), frozenset({"wet", "slip"})}
    assert sum(set(map(frozenset, dag.gaussian_edges)) >= links for dag in fits) >= 2


def test_the_seed_decides_the_result():
    first, again, other = (cx.fit_dag(weather().data, method="factor", seed=n) for n in (5, 5, 6))
    np.testing.assert_array_equal(first.edge_draws.weights, again.edge_draws.weights)
    assert not np.array_equal(first.edge_draws.weights, other.edge_draws.weights)


def test_a_nearly_deterministic_relation_is_resolved():
    values = np.random.default_rng(0).laplace(size=(500, 2)) @ [[1, 2], [0, 2e-4]]
    dag = cx.fit_dag(values, method="factor")
    # So close to a copy, the direction cannot be told; the weight can.
    (edge,) = dag.edges().itertuples()
    slope = edge.weight if edge.source == "x0" else 1 / edge.weight
    assert slope == pytest.approx(2, abs=4 * 2e-4 / 500**0.5)


def test_factors_and_noise_are_recovered_and_spare_factors_stay_empty():
    truth = simulate.factor_model(7, 500, factors=2, noise="laplace", seed=4, standardize=False)
    fit = cx.fit_factors(truth.data, factors=8)
    assert fit.active.tolist() == [True, True] + [False] * 6
    overlap = np.corrcoef(fit.scores.T[:2], np.asarray(truth.factors).T)[:2, 2:]
    match = np.abs(overlap).argmax(axis=1)
    expected = truth.loadings[match] * np.sign(overlap[[0, 1], match])[:, None]
    assert np.abs(overlap).max(axis=1).min() > 0.9
    for draws, true in (
        (fit.loading_draws[:, :, :2], expected),
        (fit.noise_variance_draws, truth.noise_variance),
    ):
        assert (np.abs(draws.mean((0, 1)) - true) <= 4 * draws.std((0, 1))).all()
    np.testing.assert_array_equal(fit.inclusion_probability[:2] > 0.5, expected != 0)
    np.testing.assert_allclose(fit.covariance, truth.data.cov(), atol=0.15 * truth.data.var().max())
    assert len(fit.table(0.5)) == np.count_nonzero(expected)


@pytest.mark.parametrize("noise", [None, "laplace"])
@pytest.mark.filterwarnings("ignore:The residuals depend")
def test_the_verdict_follows_the_truth(noise):
    dag = cx.compare_models(weather().data, noise=noise)
    hidden = simulate.factor_model(4, 500, seed=2).data
    factor = cx.compare_models(hidden, noise=noise, model="linear")
    assert (dag.preferred, factor.preferred, factor.decisive) == ("dag", "factor", True)
    assert len(factor.touched) >= 2 and factor.touched[0] in repr(factor) and not dag.touched
    assert factor.log_ratio == pytest.approx(
        np.sum(factor.dag_log_density - factor.factor_log_density)
    )


def test_the_comparison_reports_the_averaged_dag():
    data = weather("gaussian").data
    verdict, dag = cx.compare_models(data, sweeps=500), cx.fit_dag(data)
    np.testing.assert_array_equal(verdict.dag.edge_probability, dag.edge_probability)
    np.testing.assert_array_equal(
        verdict.scored_dag.link_probability > 0.5, dag.link_probability > 0.5
    )


def test_both_predictive_densities_are_near_the_true_one():
    truth = weather()
    errors = truth.data.to_numpy() @ (np.eye(4) - truth.weights)
    exact = stats.laplace(scale=0.5**0.5).logpdf(errors).sum(axis=1)
    verdict = cx.compare_models(truth.data)
    for rows in (verdict.dag_log_density, verdict.factor_log_density):
        # Learning four shapes costs about 20 nats, and the sum has a standard error of 7.
        assert -20 - 3 * 7 < np.sum(rows - exact) < 0


def test_independent_gaussians_are_no_evidence_for_hidden_causes():
    verdict = cx.compare_models(np.random.default_rng(1).normal(size=(500, 4)), sweeps=500)
    assert (verdict.preferred, verdict.dag.adjacency.sum()) == ("dag", 0)


def test_the_paper_preset_holds_rows_out_and_yields_to_arguments():
    truth = weather("heavy")
    verdict = cx.compare_models(truth.data, preset="paper", sweeps=1000)
    assert metrics.shd(verdict.dag, truth) == 0
    assert np.isfinite(verdict.dag_log_density).sum() == 100
    assert (np.isnan(verdict.factors.scores[:, 0]) == np.isfinite(verdict.dag_log_density)).all()
    used = {"noise": "laplace", "chains": 3, "warmup": 4000, "sweeps": 1000}
    assert verdict.factors.settings.items() >= used.items()
    assert verdict.dag.orderings["usage"].min() > 0


def test_by_default_there_is_room_for_a_factor_for_each_column():
    truth = simulate.factor_model(4, 500, factors=1, noise="laplace", seed=4)
    assert cx.fit_factors(truth.data).active.tolist() == [True, False, False, False]


def test_chains_that_are_too_short_are_reported():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = cx.fit_factors(weather().data, warmup=0, sweeps=10)
    assert not fit.diagnostics.converged
    assert [(w.category, w.filename) for w in caught] == [(cx.ConvergenceWarning, __file__)]


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((100, 3), {"noise": "gaussian"}, "noise must be 'adaptive' or"),
        ((100, 3), {"preset": "Paper"}, "preset must be"),
        ((100, 3), {"chains": 0}, "chains must be"),
        ((100, 3), {"sweeps": 1.5}, "sweeps must be"),
        ((100, 3), {"seed": -1}, "seed must be"),
    ],
)
@pytest.mark.parametrize("fit", [cx.fit_factors, cx.compare_models])
def test_bad_requests_are_refused(fit, shape, options, message):
    with pytest.raises(ValueError, match=message):
        fit(np.random.default_rng(0).normal(size=shape), **options)


@pytest.mark.filterwarnings("ignore:The residuals depend")
def test_a_loop_between_two_columns_is_placed():
    mixing = np.eye(4) + np.array([[0, 0.6, 0, 0], [-0.6, 0, 0, 0], [0] * 4, [0] * 4])
    values = np.random.default_rng(0).uniform(size=(500, 4)) @ mixing
    assert cx.compare_models(values, model="linear").touched == ("x0", "x1")


def test_a_series_is_judged_by_its_innovations():
    series = lfilter([1], [1, -0.9], weather().data, axis=0)
    verdict = cx.compare_models(series, model="linear")
    assert verdict.preferred == "dag" and verdict.scored_dag.adjacency.sum() == 2
