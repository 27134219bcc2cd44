import json
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import causax as cx
from causax.cli import main
from causax.simulate import mixed

KINDS = ["binary", "ordinal", "count", "nominal", "amount"]


def pair(source, target, n=40_000, **options):
    """The first simulation of one edge, x0 -> x1, between these kinds."""
    wanted = {"x0": source, "x1": target}
    kinds = [kind for kind in wanted.values() if kind != "continuous"]
    options |= {"discrete": len(kinds) / 2, "kinds": kinds or None, "shuffle": False}
    seed = next(seed for seed in range(50) if mixed(2, 2, seed=seed, **options).kinds == wanted)
    return mixed(2, n, seed=seed, **options)


def test_columns_have_their_kinds_types_and_the_order_is_causal():
    sim = mixed(10, 300, curved=1, heteroscedastic=0.5, warped=0.5)
    assert Counter(sim.kinds.values()) == dict.fromkeys(KINDS, 1) | {"continuous": 5}
    column = {kind: sim.data[name] for name, kind in sim.kinds.items()}
    assert column["binary"].dtype == bool and column["count"].dtype == int
    assert column["ordinal"].cat.ordered and not column["nominal"].cat.ordered
    assert 0.15 < (column["amount"] == 0).mean() < 0.85 and sim.data.notna().all(axis=None)
    assert len(sim.edges()) == 10 and cx.metrics.ordering_errors(sim.order, sim) == 0
    straight = sim.edges().query("shape == 'linear'")["source"]
    assert {sim.kinds[name] for name in straight} <= {"binary"}
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(sim)).data, sim.data)


def test_straight_continuous_effects_are_those_of_least_squares():
    sim = mixed(6, 50_000, degree=3, discrete=0)
    values, weights = sim.data.to_numpy(), np.zeros((6, 6))
    for node, parents in enumerate(sim.adjacency.T):
        weights[parents, node] = np.linalg.lstsq(values[:, parents], values[:, node])[0]
    found = [[sim.total_effect(i, j, rows=10) for j in sim.data] for i in sim.data]
    np.testing.assert_allclose(found, np.linalg.inv(np.eye(6) - weights), atol=0.03)
    np.testing.assert_allclose(values.std(axis=0), 1, atol=0.1)


@pytest.mark.parametrize(
    ("source", "target", "contrast"),
    [
        ("binary", "count", None),
        ("nominal", "ordinal", ("c", "a")),
        ("ordinal", "amount", (1, 3)),
        ("count", "binary", (2, 7)),
        ("nominal", "continuous", ("a", "b")),
    ],
)
def test_a_roots_effect_is_the_difference_in_means(source, target, contrast):
    sim = pair(source, target, curved=1, warped=1, noise="uniform")
    low, high = (sim.data["x1"][sim.data["x0"] == at].astype(float) for at in contrast or (0, 1))
    error, effect = np.hypot(low.sem(), high.sem()), sim.total_effect("x0", "x1", contrast, 40_000)
    assert abs(effect) > 8 * error
    assert effect == pytest.approx(high.mean() - low.mean(), abs=5 * error)


def test_a_binary_target_is_logistic_and_its_effect_is_the_average_slope():
    sim = pair("continuous", "binary", weights=(1, 1))
    x, sign = sim.data["x0"].to_numpy(), 2 * sim.data["x1"].to_numpy() - 1
    a, b = optimize.minimize(
        lambda p: -special.log_expit(sign * (p[0] + p[1] * x)).mean(), [0, 0]
    ).x
    assert abs(b) == pytest.approx(2, abs=0.1)
    slope = b * stats.logistic.pdf(a + b * x).mean()
    assert sim.total_effect("x0", "x1") == pytest.approx(slope, abs=0.015)
    assert sim.total_effect("x1", "x0") == 0


def test_curves_spread_and_warps_show_in_the_data():
    def drawn(**options):
        sim = pair("continuous", "continuous", 5000, noise="gaussian", **options)
        x, y = sim.data.to_numpy().T
        return sim, x, y - np.polyval(np.polyfit(x, y, 1), x)

    def explained(x, y):
        return np.polyval(np.polyfit(x, y, 5), x).var() / y.var()

    plain, x, residual = drawn()
    assert explained(x, residual) < 0.005 and explained(x, abs(residual)) < 0.005
    assert explained(x, drawn(curved=1)[2]) > 0.03
    assert explained(x, abs(drawn(heteroscedastic=1)[2])) > 0.1
    warped = drawn(warped=1)[0]
    assert warped.data.rank().equals(plain.data.rank()) and (warped.data.kurt() > 3).all()
    # The same two rows' values name the same intervention, before the warp and after it.
    effects = [sim.total_effect("x0", "x1", sim.data["x0"][:2]) for sim in (plain, warped)]
    assert 1 < effects[1] / effects[0] < 5


def test_deep_graphs_stay_finite():
    sim = mixed(40, 500, degree=8, kinds=["count", "amount"], noise="lognormal")
    assert sim.data.abs().max(axis=None) < 5000 and sim.data.nunique().min() > 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mixed(4, 10, curved=2), "curved must be a share"),
        (lambda: mixed(4, 10, kinds=["rating"]), "each of kinds must be 'binary' or"),
        (lambda: pair("nominal", "binary", 9).total_effect("x0", "x1"), "name two levels"),
        (lambda: pair("nominal", "binary", 9).total_effect("x1", "x0"), "no mean"),
        (lambda: pair("nominal", "binary", 9).total_effect("x0", "x1", ("a", "z")), "two values"),
        (lambda: mixed(2, 9).total_effect("x0", "y"), "no column 'y'"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_sweeps_and_the_command_line_take_it(tmp_path):
    def nothing(table):
        return np.zeros((table.shape[1],) * 2)

    block = {"model": "mixed", "d": 4, "n": 50, "kinds": ["binary", "count"], "degree": [1, 2]}
    table = cx.sweep({"seeds": 1, "simulate": block, "methods": [nothing]})
    assert table["shd"].tolist() == [2, 4]
    assert main(["simulate", "mixed", "--curved", "1", "--out", str(tmp_path)]) == 0
    sim = mixed(6, 500, curved=1)
    assert pd.read_csv(tmp_path / "truth.csv").equals(sim.edges())
    assert json.loads((tmp_path / "summary.json").read_text())["kinds"] == sim.kinds
