"""Mixed and nonlinear tables through `fit_dag`. Most have five columns, and share one program."""

import pickle

import numpy as np
import pandas as pd
import pytest

import causax as cx
from causax import metrics, simulate

pytestmark = pytest.mark.filterwarnings("ignore::causax.DataWarning")
ROWS = 500
ARMS = {"placebo": 0, "low": 1, "high": -2}


def study(seed=0, curved=True):
    """arm -> dose <- age, then dose -> score -> ill. If `curved`, the score is a bowl."""
    rng = np.random.default_rng(seed)
    age, arm = rng.uniform(-2, 2, ROWS), rng.choice(list(ARMS), ROWS)
    dose = 0.5 * age + pd.Series(arm).map(ARMS).to_numpy() + rng.uniform(-1, 1, ROWS)
    score = (dose**2 / 2 if curved else dose) + rng.laplace(0, 0.5, ROWS)
    ill = np.where(score - 1 + rng.logistic(size=ROWS) > 0, "yes", "no")
    return pd.DataFrame({"age": age, "arm": arm, "dose": dose, "score": score, "ill": ill})


TRUTH = np.zeros((5, 5), bool)
TRUTH[[0, 1, 2, 3], [2, 2, 3, 4]] = True


@pytest.fixture(scope="module")
def dag():
    return cx.fit_dag(study())


@pytest.fixture(scope="module")
def trial():
    return cx.fit_dag(
        study(), knowledge=cx.Knowledge(tiers=[["age", "arm"], ["dose", "score", "ill"]])
    )


def test_a_curve_brings_in_the_pool_and_linear_equations_do_not(dag):
    straight = cx.fit_dag(study(curved=False))
    assert (dag.settings["model"], straight.settings["model"]) == ("averaged", "linear")
    assert (dag.adjacency == TRUTH).all() and (straight.adjacency == TRUTH).all()
    assert (dag.kinds["arm"], dag.kinds["ill"]) == ("nominal", "binary")
    assert not cx.fit_dag(study(), model="linear").averaged


def test_an_effect_passes_through_a_curve(trial):
    """A product of average slopes would have the wrong size for both contrasts."""
    for arm in "low", "high":
        effect = trial.total_effect("arm", "score", 0.99, contrast=("placebo", arm))
        assert effect.lower < ARMS[arm] ** 2 / 2 < effect.upper < effect.lower + 1
    effect = trial.total_effect("dose", "score", 0.99, contrast=(0, -2))
    assert effect.lower < 2 < effect.upper < effect.lower + 1.2
    curve = trial.curve("dose", "score")
    bowl = curve["value"] ** 2 / 2
    np.testing.assert_allclose(curve["mean"], bowl - bowl[len(bowl) // 2], atol=0.35)


def test_the_unshrunk_effect_on_a_yes_no_target_is_a_difference_in_risk(trial):
    table, found = study(), trial.adjusted_effect("arm", "ill", contrast=("placebo", "high"))
    risk = (table["ill"] == "yes").groupby(table["arm"]).mean()
    assert found.estimate == pytest.approx(risk["high"] - risk["placebo"], abs=0.02)
    assert found.adjustment == ("age",) and found.agreement > 0.8 and found.rows == ROWS
    assert trial.adjusted_effect("score", "dose").backwards > 0.8


@pytest.mark.parametrize(
    ("ends", "options", "message"),
    [
        (("arm", "score"), {}, "name two of its levels"),
        (("age", "arm"), {}, "name the level"),
        (("arm", "score"), {"contrast": ("placebo", "drug")}, "no level 'drug'"),
        (("age", "score"), {"contrast": ("young", "old")}, "holds numbers"),
        (("arm", "score"), {"contrast": ("placbo", "low")}, "did you mean 'placebo'"),
        (("age", "score"), {"contrast": 1}, "two values"),
        (("age", "score"), {"outcome": 1}, "mean of its own"),
    ],
)
def test_a_contrast_that_makes_no_sense_is_refused(dag, ends, options, message):
    with pytest.raises(ValueError, match=message):
        dag.total_effect(*ends, **options)


def test_a_contrast_beyond_the_data_is_named_and_stays_a_chance(dag):
    with pytest.warns(cx.DataWarning, match="extrapolation"):
        assert abs(dag.adjusted_effect("score", "ill", contrast=(-500, 0)).upper) <= 1


def test_a_file_gives_the_same_effects_without_the_rows(dag, tmp_path):
    dag.save(tmp_path / "fit.nc")
    for copy in cx.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(dag)):
        pd.testing.assert_frame_equal(copy.total_effects(), cx.fit_dag(study()).total_effects())
        pd.testing.assert_frame_equal(copy.curve("arm", "dose"), dag.curve("arm", "dose"))
    with pytest.raises(ValueError, match="needs the table's rows"):
        cx.load(tmp_path / "fit.nc").stability()


def test_halves_repeat_strong_edges_and_compile_nothing(dag, compilations):
    stability = dag.stability(1)
    assert len(stability) == 4 and (stability["absent"] == 0).all()
    assert stability["same"].mean() > 0.7 and not compilations


def test_missing_cells_of_every_kind_leave_the_graph():
    table = study().mask(np.random.default_rng(0).random((ROWS, 5)) < 0.08)
    fit = cx.fit_dag(table)
    assert (fit.adjacency == TRUTH).all() and fit.settings["imputations"] > 1


def test_knowledge_holds_in_every_draw_even_against_the_data():
    known = cx.Knowledge(required=[("ill", "age")], tiers=[["score"], ["dose"]])
    graphs = np.array(list(cx.fit_dag(study(), knowledge=known).graphs(weighted=False)))
    assert graphs[:, 4, 0].all() and not graphs[:, 2, 3].any()
    assert not np.linalg.matrix_power(1.0 * graphs, 5).any()


def test_a_confounded_treatment_is_covered_and_with_tiers_as_narrow_as_regression():
    known, covered = cx.Knowledge(tiers=[["age"], ["treated"], ["y"]]), []
    for rng in map(np.random.default_rng, range(12)):
        age, noise, u = rng.laplace(size=(3, ROWS)) / 2**0.5
        treated = 0.6 * age + rng.logistic(size=ROWS) > 0
        table = pd.DataFrame({"age": age, "treated": treated, "y": treated + age + noise, "u": u})
        effects = [
            cx.fit_dag(table, knowledge=own).total_effect("treated", "y") for own in (None, known)
        ]
        covered.append([effect.lower < 1 < effect.upper for effect in effects])
        inverse = np.linalg.inv(np.cov([treated, age]) * ROWS)
        width = 3.29 * noise.std() * inverse[0, 0] ** 0.5
        assert effects[1].upper - effects[1].lower == pytest.approx(width, rel=0.2)
    assert (np.mean(covered, axis=0) > 0.9 - 3 * (0.09 / 12) ** 0.5).all()


def test_skewed_measurements_are_no_wrong_cells():
    x = np.random.default_rng(0).laplace(size=(4, ROWS)) / 2**0.5
    x[1] += 0.8 * x[0]
    x[2] += 0.8 * x[1]
    fit = cx.fit_dag(np.exp(x.T))
    assert np.argwhere(fit.adjacency).tolist() == [[0, 1], [1, 2]] and not len(fit.outlying_rows)


def test_a_search_finds_a_wider_mixed_graph():
    truth = simulate.mixed(8, ROWS, kinds=["binary", "ordinal", "count"], curved=0.5, seed=1)
    assert metrics.shd(cx.fit_dag(truth.data), truth) <= 1


def test_a_categorical_table_gets_its_class_and_an_interaction():
    rng = np.random.default_rng(0)
    a, b, e = rng.integers(3, size=(3, 3000))
    c, d = (
        np.where(rng.random(3000) < 0.6, own, rng.integers(3, size=3000)) for own in (a * b % 3, e)
    )
    fit = cx.fit_dag(pd.DataFrame({"a": a, "b": b, "c": c, "d": d, "e": e}).map("k{}".format))
    assert fit.edge_probability[[0, 1], 2].min() > 0.95 and fit.adjacency.sum() == 3
    assert fit.edge_probability[[3, 4], [4, 3]] == pytest.approx([0.5, 0.5], abs=0.1)
    assert fit.open_questions()["variables"].map(set).le({"d", "e"}).all()


def test_copied_cells_make_no_link():
    for rng in map(np.random.default_rng, range(4)):
        table = study().apply(rng.permutation)
        table[["age", "dose"]] = table[["age", "dose"]].mask(rng.random((ROWS, 2)) < 0.1)
        assert not cx.fit_dag(table).adjacency.any()


def test_wrong_cells_are_left_out_and_a_heavy_tail_that_is_followed_stays(dag):
    table, rows = study(), [3, 50, 120, 260, 300, 410]
    table.loc[rows, "dose"] = [14, -15, 18, -13, 16, -17]
    spoilt = cx.fit_dag(table)
    assert spoilt.outlying_rows.tolist() == rows and (spoilt.adjacency == TRUTH).all()
    assert spoilt.weights[2, 3] == pytest.approx(dag.weights[2, 3], abs=0.05)
    assert not len(cx.fit_dag(table, robust=False).outlying_rows)

    table = study(curved=False)
    table.loc[rows, ["dose", "score"]] += np.array([[14, -15, 18, -13, 16, -17]] * 2).T
    table.loc[rows, "ill"] = ["yes", "no"] * 3
    assert not len(cx.fit_dag(table).outlying_rows)
