import json

import numpy as np
import pandas as pd
import pytest

import causax as cx
from causax import metrics, simulate
from causax.cli import main
from causax.tables import check_table

pytestmark = pytest.mark.filterwarnings("ignore::causax.DataWarning")
TRUTH = simulate.linear(np.diag([0.8, 0.8, 0], k=1), 900, noise="laplace", seed=0)
PLATE = np.arange(900) % 3
SHIFTS = np.random.default_rng(0).normal(0, 2, (3, 4))[PLATE]
PLATES = (TRUTH.data + SHIFTS).assign(plate=np.array(["a", "b", "c"])[PLATE])


def errors(fit):
    return metrics.shd(fit.adjacency[:4, :4], TRUTH)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_groups_remove_a_batch_effect(missing):
    table = PLATES.copy()
    table.iloc[:, :4] = table.iloc[:, :4].mask(np.random.default_rng(1).random((900, 4)) < missing)
    fit = cx.fit_dag(table, groups="plate")
    assert errors(fit) == 0 and not fit.cautions and fit.settings["groups"] == ["plate"]
    np.testing.assert_allclose(fit.weights[:4, :4], TRUTH.weights, atol=0.08)


def test_a_column_of_categories_that_is_left_out_is_pointed_to():
    fit = cx.fit_dag(PLATES, model=cx.kernels.Linear())
    assert errors(fit) > 1 and "If 'plate' affects other columns" in fit.notes[-1]


def test_a_groups_level_comes_from_the_rows_in_which_nothing_was_set():
    table, mask = PLATES.copy(), (PLATE == 0) & (np.arange(900) < 450)
    table.loc[mask, "x3"] = 30
    checked = check_table(table, {"x3": mask}, "plate")
    means = pd.DataFrame(checked.values)[~mask].groupby(PLATE[~mask]).mean()
    np.testing.assert_allclose(means.std(), 0, atol=1e-12)


def test_what_groups_cannot_do_is_named():
    checked = check_table(PLATES.assign(warmth=PLATE * 0.1 + 0.7), groups=["plate"])
    assert checked.set_aside["warmth"] == "it is constant in each group"
    with pytest.raises(cx.DataError, match="did you mean 'plate'"):
        cx.fit_dag(PLATES, groups="plat")
    with pytest.raises(cx.DataError, match="'True' in 'first' has 1 row"):
        cx.fit_dag(PLATES.assign(first=PLATES.index == 0), groups=["plate", "first"])


def test_the_links_centre_the_untreated_arms():
    table = PLATES.assign(x3=PLATES["x3"].mask(PLATE == 2, 0))
    fit = cx.fit_skeleton(table, interventions={"x3": {"plate": "c"}})
    np.testing.assert_array_equal(fit.adjacency[:4, :4], TRUTH.adjacency | TRUTH.adjacency.T)


def test_the_command_line_takes_groups(tmp_path):
    PLATES.assign(plate=PLATE).to_csv(path := tmp_path / "plates.csv", index=False)
    assert main(["dag", str(path), "--group", "plate", "--out", str(tmp_path / "out")]) == 0
    found = json.loads((tmp_path / "out/summary.json").read_text())["dag"]["edges"]
    assert {(edge["source"], edge["target"]) for edge in found} == {("x0", "x1"), ("x1", "x2")}


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("loud", [[3, 3, 3, 3], [3, 1, 1, 1], [2, 5, 3, 0.3]])
def test_each_group_has_its_own_noise(loud, missing):
    rng, unmixing = np.random.default_rng(0), np.eye(4) - np.diag([0.8, 0.8, 0], k=1)
    noise = rng.uniform(-1, 1, (900, 4)) * np.where(PLATE[:, None] == 0, loud, 1)
    values = np.where(rng.random((900, 4)) < missing, np.nan, noise @ np.linalg.inv(unmixing))
    fit = cx.fit_dag(pd.DataFrame(values + SHIFTS).assign(plate=PLATE), groups="plate")
    assert errors(fit) == 0 and not fit.cautions
    edges = fit.edges(0.9, level=0.99)
    assert len(edges) == 2 and (edges["lower"] < 0.8).all() and (edges["upper"] > 0.8).all()


@pytest.mark.filterwarnings("ignore::causax.ConvergenceWarning")
def test_a_loud_group_is_no_hidden_cause():
    quiet = simulate.linear(np.diag([0.8, 0.8, 0], k=1), 500, noise="uniform", seed=0).data
    loud = quiet.mul(np.where(PLATE[:500] == 0, 3, 1), axis=0).assign(plate=PLATE[:500])
    verdict, plain = cx.compare_models(loud, groups="plate"), cx.compare_models(quiet)
    assert verdict.preferred == "dag"
    expected = plain.dag_log_density.mean() - 4 * np.log(3) / 3
    assert verdict.dag_log_density.mean() == pytest.approx(expected, abs=0.15)
