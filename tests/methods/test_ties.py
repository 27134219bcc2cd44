"""Yes/no answers, ratings, counts, zeros and rounding. Most tables share one compiled shape."""

import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest

import causax as cx
from causax.tables import check_table

pytestmark = pytest.mark.filterwarnings(
    "ignore::causax.DataWarning", "ignore::causax.ConvergenceWarning"
)
ROWS = 500
REQUIRED = cx.Knowledge(required=[("x", "y")])
OUTCOMES = {
    "yes/no": lambda rng, push: push + rng.logistic(size=len(push)) > 1.4,
    "rating": lambda rng, push: np.digitize(push + rng.logistic(size=len(push)), [-2, -1, 0, 2]),
    "small count": lambda rng, push: rng.poisson(np.exp(push / 2)),
    "large count": lambda rng, push: rng.negative_binomial(2, 1 / (1 + 40 * np.exp(push / 2))),
    "mostly zero": lambda rng, push: (
        (push + rng.logistic(size=len(push)) > 1.4) * rng.gamma(2, 1, len(push))
    ),
    "rounded": lambda rng, push: np.round(0.4 * push + rng.laplace(size=len(push))),
}


def table(rng, x, y):
    return pd.DataFrame({"x": x, "y": y, "u": rng.laplace(size=ROWS), "v": rng.laplace(size=ROWS)})


def trial(seed, outcome, share=0.5):
    rng = np.random.default_rng(seed)
    treated = rng.random(ROWS) < share
    return table(rng, treated, 1.0 * outcome(rng, 1.8 * treated))


def gap(effect, data):
    """The distance to the difference in means, in its standard errors."""
    arms = data.groupby("x")["y"]
    return abs(effect.mean - arms.mean().diff().iloc[1]) / (arms.var() / arms.count()).sum() ** 0.5


@pytest.mark.parametrize("kind", OUTCOMES)
def test_the_effect_is_the_difference_in_means_and_its_interval_covers(kind):
    """The arms are unequal, so an interval that pooled their variances would fail."""
    arms = [OUTCOMES[kind](np.random.default_rng(0), np.full(10**6, push)) for push in (0, 1.8)]
    truth, covered = arms[1].mean() - arms[0].mean(), []
    for seed in range(100):
        data = trial(seed, OUTCOMES[kind], share=0.2)
        effect = cx.fit_dag(data, knowledge=REQUIRED, seed=seed).total_effect("x", "y")
        assert gap(effect, data) < 0.5
        covered.append(effect.lower <= truth <= effect.upper)
    assert abs(np.mean(covered) - 0.9) < 3 * (0.09 / len(covered)) ** 0.5


@pytest.mark.parametrize("kind", ["yes/no", "mostly zero"])
@pytest.mark.parametrize("column", ["x", "y"])
def test_missing_cells_leave_the_effect_where_it_was(kind, column):
    data = trial(0, OUTCOMES[kind]).astype(float)
    data.loc[::4, column] = np.nan
    assert gap(cx.fit_dag(data, knowledge=REQUIRED).total_effect("x", "y"), data) < 1


@pytest.mark.parametrize("known", [REQUIRED, cx.Knowledge(tiers=[["x"], ["y", "u", "v"]])])
def test_a_treatment_that_stretches_a_continuous_outcome_changes_its_mean(known):
    data = trial(1, lambda rng, push: rng.exponential(1 + push / 3))
    assert gap(cx.fit_dag(data, knowledge=known).total_effect("x", "y"), data) < 0.5


def test_the_extreme_rows_of_a_treatments_outcome_stay():
    data = trial(0, lambda rng, push: np.round(20 * rng.lognormal(0, 1.3, ROWS) * (1 + push)))
    data["v"] = data["y"] * np.random.default_rng(1).lognormal(0, 0.4, ROWS)
    known = cx.Knowledge(required=[("x", "y")], tiers=[["x", "u"], ["y"], ["v"]])
    fit = cx.fit_dag(data, knowledge=known)
    assert not len(fit.outlying_rows) and gap(fit.total_effect("x", "y"), data) < 0.5


def test_the_interval_allows_for_a_small_control_arm_between_two_dummies():
    rng = np.random.default_rng(0)
    arm = rng.choice(3, ROWS, p=[0.06, 0.47, 0.47])
    data = table(rng, arm == 1, rng.poisson(np.where(arm == 0, 20, 2))).assign(u=arm == 2)
    known = cx.Knowledge(required=[("x", "y"), ("u", "y")])
    edge = cx.fit_dag(data, knowledge=known).edges().query("source == 'x' and target == 'y'")
    error = (data["y"].groupby(arm).sem()[:2] ** 2).sum() ** 0.5
    assert (edge["upper"] - edge["lower"]).item() == pytest.approx(3.29 * error, rel=0.2)


def test_the_factor_method_gives_the_same_effect():
    data = trial(0, OUTCOMES["yes/no"])
    fit = cx.fit_dag(data, method="factor", knowledge=REQUIRED)
    assert gap(fit.total_effect("x", "y"), data) < 0.5
    assert fit.settings["method"] == "factor"


@pytest.mark.parametrize(
    "record",
    [
        lambda x, shift: x > shift,
        lambda x, shift: np.digitize(x + shift, [-1.2, -0.4, 0.4, 1.2]),
        lambda x, shift: np.round(x + shift),
        lambda x, shift: np.maximum(x, shift / 4 - 1.5),
    ],
    ids=["yes/no", "rating", "whole numbers", "a floor"],
)
def test_ties_are_no_evidence_of_direction(record):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        pair = rng.multivariate_normal([0, 0], [[1, 0.75], [0.75, 1]], ROWS).T
        fit = cx.fit_dag(table(rng, *map(record, pair, rng.uniform(-1, 1, 2), strict=True)))
        assert fit.link_probability[0, 1] > 0.99 and fit.edge_probability.max() < 0.9
        assert not fit.checks[0].passed


@pytest.mark.parametrize("kind", ["yes/no", "rating", "small count", "mostly zero", "rounded"])
def test_a_coarse_effect_is_not_taken_for_a_root(kind):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2.5, 2.5, ROWS)
    assert cx.fit_dag(table(rng, x, OUTCOMES[kind](rng, x))).edge_probability[0, 1] > 0.9


@pytest.mark.parametrize("noise", ["normal", "laplace"])
def test_a_strong_yes_no_cause_is_not_taken_for_an_effect(noise):
    rng = np.random.default_rng(0)
    x = rng.random(ROWS) < 0.3
    y = 4 * x + getattr(rng, noise)(size=ROWS)
    # With Gaussian noise, a logistic model the other way is nearly the same distribution.
    low, high = (0.6, 0.9) if noise == "normal" else (0.9, 1)
    assert low < cx.fit_dag(table(rng, x, y)).edge_probability[0, 1] <= high


def test_additive_noise_still_shows_between_counts_that_are_mostly_zero():
    rng = np.random.default_rng(0)
    x, y = (rng.random((2, ROWS)) < 0.15) * rng.poisson(60, (2, ROWS))
    y += rng.poisson(0.5 * x)
    effect = cx.fit_dag(table(rng, x, y)).total_effect("x", "y")
    assert effect.probability == 1 and effect.mean == pytest.approx(
        np.polyfit(x, y, 1)[0], abs=0.01
    )


def test_one_coincidence_of_rare_events_is_no_link():
    x, y = np.zeros((2, ROWS))
    x[:4], y[3:7] = 1, 1
    assert cx.fit_dag(table(np.random.default_rng(0), x, y)).link_probability[0, 1] < 0.5


def test_what_counts_as_tied():
    rng = np.random.default_rng(0)
    x, fixed = rng.normal(size=(7, 5000)), np.arange(5000) % 2 == 0
    columns = x[0], x[1].round(4), x[2].round(1), x[3].clip(-1.7), x[4].round(), x[5] > 0
    data = pd.DataFrame(dict(enumerate([*columns, np.where(fixed, 0, x[6])])))
    checked = check_table(data, interventions={6: fixed})
    assert checked.ties.tied.tolist() == [0, 0, 1, 1, 1, 1, 0]
    assert checked.discrete.tolist() == [0, 0, 0, 1, 1, 1, 0]
    np.testing.assert_allclose(checked.ties.step[[2, 4, 5]], [0.1, 1, 1])


def test_a_batch_finds_the_ties_that_a_single_fit_does():
    tables = [trial(0, OUTCOMES["large count"]).assign(x=lambda own: own["u"] ** 3)] * 2
    tables[1] = tables[1].assign(y=tables[1]["y"] % 20)
    for batched, data in zip(cx.tables.check_tables(tables), tables, strict=True):
        np.testing.assert_allclose(batched.ties, check_table(data).ties)


def test_rounding_does_not_decide_the_verdict():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(ROWS, 1)) + rng.normal(size=(ROWS, 4))
    compare = functools.partial(cx.compare_models, model="linear", sweeps=500)
    exact, rounded = compare(scores), compare(np.round(2 * scores))
    assert abs(rounded.log_ratio - exact.log_ratio) < 3 * exact.standard_error

    stuck = dataclasses.replace(exact.factors.diagnostics, faults=("A chain is stuck.",))
    factors = dataclasses.replace(exact.factors, diagnostics=stuck)
    unsettled = dataclasses.replace(exact, log_ratio=200.0, factors=factors, settings={})
    assert not unsettled.decisive and "not decisively" in repr(unsettled)


def test_jitter_does_not_turn_a_chain_of_whole_numbers_into_factors():
    rng = np.random.default_rng(0)
    steps = rng.choice([-1, 0, 1], (3, ROWS), p=[0.15, 0.7, 0.15])
    chain = np.cumsum([rng.integers(1, 6, ROWS), *steps], axis=0).T
    amounts = dict.fromkeys(range(4), "continuous")
    assert cx.compare_models(chain, model="linear", kinds=amounts).preferred == "dag"


def test_the_factor_model_of_rounded_amounts_has_their_covariance():
    rng = np.random.default_rng(0)
    ratings = np.round(0.7 * rng.normal(size=(ROWS, 1)) + 0.7 * rng.normal(size=(ROWS, 4)))
    fit = cx.fit_factors(ratings, kinds=dict.fromkeys(range(4), "continuous"))
    assert (fit.inclusion_probability > 0.5).all(axis=1).sum() == 1
    np.testing.assert_allclose(fit.covariance, np.cov(ratings.T), atol=0.1)
    assert np.trace(fit.covariance) == pytest.approx(np.trace(np.cov(ratings.T)), rel=0.04)


def test_the_loadings_of_answers_are_those_of_their_latent_scale():
    rng = np.random.default_rng(0)
    latent = 0.8 * rng.normal(size=(ROWS, 1)) + 0.6 * rng.normal(size=(ROWS, 4))
    answers = {
        "often": np.digitize(latent[:, 0], [0, 0.7, 1.5]),
        "smoker": np.where(latent[:, 1] > 0.8, "yes", "no"),
        "gaps": np.where(rng.random(ROWS) < 0.2, np.nan, latent[:, 2] > -0.5),
        "amount": 10 * latent[:, 3],
    }
    fit = cx.fit_factors(answers, factors=1, chains=2, sweeps=500)
    assert fit.settings["latent"] == ["often", "smoker", "gaps"]
    np.testing.assert_allclose(np.diag(fit.covariance)[:3], 1, atol=1e-4)
    np.testing.assert_allclose(fit.score(answers), fit.scores, atol=1e-9)
    # Taken as amounts, the answers would have loadings of 0.7 or less.
    np.testing.assert_allclose(fit.loadings[0] / [1, 1, 1, 10], 0.8, atol=0.07)
