"""Splines, regressions, adjustment sets and reversals, none of which needs a compiled fit."""

import collections

import numpy as np
import pandas as pd
import pytest

from causax import metrics
from causax.methods.dag.chained import imputations
from causax.methods.dag.reversals import keeping, walked
from causax.results import EdgeDraws
from causax.results.adjustment import Adjustment
from causax.results.questions import open_questions
from causax.results.regression import Block, Regression
from causax.results.sample import Sample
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
    adjustment = Adjustment(draws_of(true, other, size=6), Sample(check_table(x.T)), 0)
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
