"""Splines, regressions, adjustment sets and reversals, none of which needs a compiled fit."""

import collections

import numpy as np
import pandas as pd
import pytest
from scipy import special

from causax import metrics
from causax.methods.chained import imputations
from causax.methods.dag.batch_effects import only_curved
from causax.methods.dag.reversals import keeping, walked
from causax.results import EdgeDraws
from causax.results.adjustment import Adjustment
from causax.results.curves import Contrast
from causax.results.questions import open_questions
from causax.results.regression import Block, Regression
from causax.results.sample import Regressions, Sample
from causax.results.splines import Spline
from causax.tables import check_table


def block(cells):
    return Block(Spline.of(cells).terms(cells), 1)


def draws_of(*graphs, size, times=20):
    dense = np.zeros((len(graphs), size, size))
    for graph, edges in zip(dense, graphs, strict=True):
        graph[*np.transpose(edges)] = 1
    return EdgeDraws.from_dense(dense.repeat(times, axis=0)[None])


def test_a_spline_fits_any_means_of_a_few_values_and_is_straight_beyond_its_knots():
    rng = np.random.default_rng(0)
    x, means = rng.integers(5, size=400), rng.normal(size=5)
    fit = Regression.of([block(1.0 * x)], means[x][None])
    assert np.abs(fit.errors).max() < 0.02
    far = Spline.of(1.0 * x).terms(np.array([4.0, 5, 6, 1e9, 1e9 + 1]))
    np.testing.assert_allclose(np.diff(far)[:, [0, 1]], np.diff(far)[:, [3, 3]], rtol=1e-5)


def test_a_straight_fit_is_least_squares_with_whites_errors():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 2000))
    y = x + z + np.exp(x / 2) * rng.normal(size=2000)
    weights, covariance = Regression.of([Block(x[None], 1), Block(z[None], 1)], y[None]).block(0)
    design = np.c_[x, z, np.ones(2000)]
    influence = np.linalg.pinv(design)
    white = influence[0] ** 2 @ (y - design @ (influence @ y)) ** 2
    assert weights.item() == pytest.approx(influence[0] @ y, rel=1e-5)
    assert covariance.item() == pytest.approx(white, rel=0.02)


def test_a_curve_is_kept_only_where_there_is_one():
    rng = np.random.default_rng(2)
    kept = []
    for _ in range(200):
        x, z, noise = rng.normal(size=(3, 300))
        fit = Regression.of([block(x), block(z)], (x + z**2 + noise)[None])
        kept.append([len(fit.block(number)[0]) > 1 for number in range(2)])
    straight, bent = np.mean(kept, axis=0)
    assert straight < 0.04 + 3 * (0.04 / 200) ** 0.5 and bent == 1


def test_sources_that_coincide_get_no_narrow_interval():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    fit = Regression.of([Block(x[None], 1)] * 2, (x + rng.normal(size=500))[None])
    assert fit.block(0)[1].item() > 1


def test_adjustment_holds_causes_of_either_end_and_nothing_on_the_way():
    # A confounder 0, a source 1, a mediator 2, a target 3, a cause 4 of the mediator, an effect 5.
    true = [(0, 1), (0, 3), (1, 2), (2, 3), (4, 2), (3, 5)]
    other = [(1, 0), *true[1:]]
    x = np.random.default_rng(0).normal(size=(6, 5000))
    for source, target in sorted(true, key=lambda edge: edge[1]):
        x[target] += x[source]
    adjustment = Adjustment(draws_of(true, other, size=6), Sample(check_table(x.T)), {"seed": 0})
    sets = adjustment.sets(1, 3)
    assert [np.flatnonzero(sets.adjusted[draw]).tolist() for draw in (0, -1)] == [[0, 4], [4]]
    assert sets.served_by(sets.adjusted[0]).mean() == 0.5
    curve = adjustment.curve(1, 3)
    slopes = curve[..., 0] @ adjustment.regressions.spline(1).slopes[: curve.shape[1]]
    np.testing.assert_allclose(slopes.reshape(2, -1).mean(axis=1), [1, 1.5], atol=0.06)


def test_reversals_spread_a_draw_evenly_over_its_class_and_keep_colliders():
    graph = np.zeros((6, 6), bool)
    graph[[0, 1, 3, 4], [1, 2, 5, 5]] = True
    graphs = np.tile(graph, (3000, 1, 1))
    found = walked(graphs, np.ones_like(graphs), np.random.default_rng(0))
    times = collections.Counter(map(bytes, found))
    np.testing.assert_allclose(list(times.values()), [1000] * 3, atol=4 * (3000 * 2 / 9) ** 0.5)
    assert {metrics.class_shd(own, graph) for own in np.unique(found, axis=0)} == {0}
    assert (walked(graphs, ~np.ones_like(graphs), np.random.default_rng(0)) == graph).all()

    precedes = np.zeros((6, 6), bool)
    precedes[0, 2] = True
    np.testing.assert_array_equal(keeping(precedes, found), ~(found[:, 2, 1] & found[:, 1, 0]))


def test_the_middle_of_an_open_chain_settles_most():
    chain = [(0, 1), (1, 2)], [(1, 0), (1, 2)], [(1, 0), (2, 1)]
    asked = open_questions(draws_of(*chain, size=3), "abc", np.array([[0, 1], [1, 2]]))
    assert asked.iloc[0].tolist() == ["intervention", ("b",), pytest.approx(2)]
    assert asked["settles"][1:].tolist() == pytest.approx([4 / 3] * 4)


def test_imputations_keep_a_parabola_and_a_nominal_cause():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=1000), rng.integers(3, size=1000)
    y = x**2 + np.array([0, 6, 3])[group] + 0.3 * rng.normal(size=1000)
    whole = pd.DataFrame({"x": x, "y": y, "group": pd.Categorical(group)})
    gaps = rng.integers(15, size=1000)[:, None] == np.arange(3)
    table = check_table(whole.mask(gaps), nominal=True)
    sample = Sample(table, fills=imputations(table, 2, rng))
    x, y, group = (sample.cells(column, 1) for column in range(3))
    errors = np.abs(y - x**2 - np.array([0, 6, 3])[np.rint(group).astype(int)])
    assert all(np.median(errors[rows]) < 0.6 for rows in gaps.T)
    assert (sample.fills[0] != sample.fills[1]).mean() > 0.4


def adjusted(**columns):
    """The effect of t on y with its standard error, adjusted for the other columns."""
    regressions = Regressions(Sample(check_table(pd.DataFrame(columns))))
    fit = regressions.standardised(0, range(1, len(columns)), np.ones(len(columns["y"]), bool))
    weights, covariance = fit.block(0)
    return weights.item(), covariance.item() ** 0.5


@pytest.mark.parametrize("sign", [1, -1])
def test_a_very_skewed_confounder_is_adjusted_for(sign):
    rng = np.random.default_rng(0)
    level, noise = rng.normal(size=(2, 5000))
    t = 1.5 * level + rng.logistic(size=5000) > 0
    effect, error = adjusted(y=2 * level + t + noise, t=t, x=sign * np.exp(2 * level))
    assert abs(effect - 1) < 3 * error < 0.15


def test_a_risk_difference_is_averaged_over_the_rows():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 20_000))
    t = a + b + rng.logistic(size=20_000) > 0
    truth = (special.expit(1.5 * (a + b) + 0.5) - special.expit(1.5 * (a + b) - 0.5)).mean()
    y = 1.5 * (a + b) + t - 0.5 + rng.logistic(size=20_000) > 0
    effect, error = adjusted(y=y, t=t, a=a, b=b)
    assert abs(effect - truth) < 3 * error < 0.03


def test_a_count_rises_by_a_whole_unit():
    cells = np.random.default_rng(0).poisson(0.3, 2000).astype(float)
    spline = Spline.of(cells, counted=True)
    weights, _ = Regression.of([Block(spline.terms(cells), 1)], 1.0 * (cells > 0)[None]).block(0)
    assert spline.slopes @ weights == pytest.approx((cells == 0).mean(), abs=0.01)


def test_a_path_that_no_row_leaves_free_takes_the_product_of_weights():
    x, half = np.random.default_rng(0).normal(size=(100, 3)), np.arange(100) < 50
    sample = Sample(check_table(x, {1: half, 2: ~half}))
    curve = Adjustment(draws_of([(0, 1), (1, 2)], size=3), sample, {"seed": 0}).curve(0, 2)
    np.testing.assert_allclose(curve[:, 0, 0] * sample.spline(0).slopes[0], 1)


def test_a_level_that_is_hardly_known_is_not_the_headline():
    noise = np.random.default_rng(0).normal(size=(400, 3, 1))
    curve = np.array([[2], [1], [9]]) + noise * np.array([[0.1], [0.1], [20]])
    assert Contrast().settled(Spline(levels=4), curve) == ((0, 1), 0)


@pytest.mark.parametrize("shift", [0, 2])
def test_a_curve_is_told_from_a_batch_effect(shift):
    rng, forced = np.random.default_rng(0), np.arange(600) < 200
    x = np.where(forced, rng.uniform(1, 4, 600), rng.uniform(-2, 2, 600))
    table = check_table(
        np.c_[x, x**2 + rng.normal(size=600), rng.normal(shift * forced)], {0: forced}
    )
    assert only_curved(table, np.eye(3, k=1, dtype=bool) & (np.arange(3) == 1), [1, 2]) == (
        not shift
    )


def test_what_may_lie_on_a_missed_path_is_not_adjusted_for():
    x, edges = (
        np.random.default_rng(0).normal(size=(100, 4)),
        draws_of([(0, 3), (1, 3), (2, 3)], size=4),
    )
    tiers = {"seed": 0, "knowledge": {"tiers": [["x0"], ["x1"]]}}
    held = Adjustment(edges, Sample(check_table(x)), tiers).sets(0, 3).adjusted[0]
    assert np.flatnonzero(held).tolist() == [2]
    trial = Sample(check_table(x, {1: np.ones(100, bool)}))
    assert np.flatnonzero(Adjustment(edges, trial, tiers).sets(1, 3).adjusted[0]).tolist() == [0]
