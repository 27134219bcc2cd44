"""Knowledge, interventions, effects and checks."""

import numpy as np
import pandas as pd
import pytest

import causax as cx
from causax import metrics, report, simulate

pytestmark = pytest.mark.filterwarnings(
    "ignore::causax.ConvergenceWarning", "ignore::causax.DataWarning"
)
CHAIN = {("rain", "wet"), ("wet", "slip")}
FACTOR = {"method": "factor"}


def weather(noise="laplace", rows=1000, set_wet=0, seed=0):
    """rain -> wet -> slip, and the moon. Wet is set from outside in the first `set_wet` rows."""
    rng = np.random.default_rng(seed)
    rain, wet, slip, moon = getattr(rng, noise)(size=(4, rows))
    wet = np.where(np.arange(rows) < set_wet, rng.normal(0, 1.3, rows), wet + 0.8 * rain)
    return pd.DataFrame({"rain": rain, "wet": wet, "slip": slip + 0.8 * wet, "moon": moon})


def edges_of(fit):
    return set(map(tuple, fit.summary()[["source", "target"]].to_numpy()))


@pytest.mark.parametrize(("d", "options"), [(4, {}), (14, {}), (4, FACTOR)])
def test_knowledge_holds_in_every_draw_even_against_the_data(d, options):
    truth = simulate.sparse_dag(d, 300 if d == 4 else 200, degree=2, seed=1)
    (a, b), (c, e) = np.argwhere(truth.adjacency)[[0, -1]]
    early, late = truth.order[-1], next(v for v in truth.order if v not in (a, b))
    # The strongest effect that has no edge of its own.
    indirect = np.abs(np.linalg.inv(np.eye(d) - truth.weights) - np.eye(d)) * ~truth.adjacency
    path = np.unravel_index(indirect.argmax(), (d, d))
    edges = [(f"x{b}", f"x{a}")], [(f"x{c}", f"x{e}")]
    knowledge = cx.Knowledge(*edges, [[early], [late]], [path])
    fit = cx.fit_dag(truth.data, knowledge=knowledge, **options)
    graphs = np.array(list(fit.graphs())) != 0
    assert graphs[:, b, a].all() and not graphs[:, [a, c, late], [b, e, early]].any()
    assert not np.linalg.matrix_power(graphs.astype(float), d).any()
    assert (
        indirect[path] > 0.2 and not np.linalg.matrix_power(graphs + np.eye(d), d)[:, *path].any()
    )
    assert fit.settings["knowledge"]["required"] == [[f"x{b}", f"x{a}"]]


def test_tiers_orient_gaussian_edges():
    table, tiers = weather("normal"), cx.Knowledge(tiers=[["rain"], ["wet"], ["slip"]])
    assert cx.fit_dag(table).edge_probability.max() < 0.9
    fit = cx.fit_dag(table, knowledge=tiers)
    assert (fit.edge_probability[[0, 1], [1, 2]] == 1).all() and not fit.gaussian_edges


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ({"required": [["a", "b"], ["b", "c"], ["c", "a"]]}, "cycle: a -> b -> c -> a"),
        ({"required": [["wet", "wet"]]}, "cycle: wet -> wet"),
        ({"required": [["a", "b"]], "forbidden": [["a", "b"]]}, "a -> b is both"),
        ({"required": [["a", "b"]], "tiers": [["b"], ["a"]]}, "a -> b goes from a later"),
        ({"required": [[0, 1], [1, 2]], "forbidden_paths": [[0, 2]]}, "0 to 2 is forbidden, but"),
        ({"forbidden_paths": [["rain", "wet"], ["wet", "rain"]]}, "'rain' before 'wet' before"),
        ({"tiers": [["a"], ["a"]]}, "'a' is in more than one"),
        ({"required": ["rain", "wet"]}, "must look like"),
        ({"forbidden": [["rian", "wet"]]}, "'rian'.*did you mean 'rain'"),
        ({"required": [["flat", "wet"]]}, "'flat' is required, but it is constant"),
    ],
)
def test_wrong_knowledge_is_named(knowledge, message):
    with pytest.raises(ValueError, match=message):
        cx.fit_dag(weather().assign(flat=1), knowledge=cx.Knowledge(**knowledge))


@pytest.mark.parametrize("options", [{}, FACTOR])
def test_an_intervention_orients_what_observation_cannot(options):
    # Under seed 0, wet and the moon go together by chance, with a z of 2.5.
    table, mask = weather("normal", set_wet=400, seed=1), np.arange(1000) < 400
    fit = cx.fit_dag(table, interventions={"wet": mask}, **options)
    assert edges_of(fit) == CHAIN and (fit.edge_probability[[0, 1], [1, 2]] > 0.95).all()
    np.testing.assert_allclose(fit.weights[[0, 1], [1, 2]], 0.8, atol=0.1)
    assert fit.settings["interventions"] == {"wet": 400} and not fit.cautions


def test_the_search_uses_interventions_and_the_rows_own_means():
    rng, size = np.random.default_rng(0), 14
    values, set_in = np.zeros((1500, size)), np.arange(1500) // 100
    for column in range(size):
        own = rng.normal(size=1500) + 0.8 * values[:, column - 1]
        values[:, column] = np.where(set_in == column, rng.normal(5, 1, 1500), own)
    fit = cx.fit_dag(values, interventions={column: set_in == column for column in range(size)})
    assert metrics.shd(fit, np.eye(size, k=1)) == 0 and not fit.cautions
    np.testing.assert_allclose(fit.weights.diagonal(1), 0.8, atol=0.08)


def test_the_ways_to_mark_interventions_agree():
    table, mask = weather(set_wet=400), np.arange(1000) < 400
    expected = cx.fit_dag(table, interventions={"wet": mask}).weights
    ways = [
        (table, {"wet": pd.Series(mask)[::-1]}),
        (table.assign(arm=np.where(mask, "wet", None)), "arm"),
        (table.assign(arm=mask + 1.0), {"wet": {"arm": "2"}}),
    ]
    for own, marks in ways:
        np.testing.assert_array_equal(
            cx.fit_dag(own, interventions=marks).weights[:4, :4], expected
        )
    for marks, message in [
        ({"wett": mask}, "did you mean 'wet'"),
        ({"wet": [3, 4, 5]}, "True or False for each of the 1,000 rows"),
        ({"wet": {"moon": "full"}}, "no row has 'full'"),
    ]:
        with pytest.raises(cx.DataError, match=message):
            cx.fit_dag(table, interventions=marks)


def test_a_randomised_treatment_has_no_causes():
    fit = cx.fit_dag(weather("normal", set_wet=1000), interventions={"wet": np.ones(1000, bool)})
    assert not fit.edge_probability[:, 1].any() and edges_of(fit) == {("wet", "slip")}
    assert "Nothing shows the causes of 'wet'" in fit.notes[0]


def test_a_batch_effect_between_arms_makes_no_edge():
    table, arm = (
        weather("normal", set_wet=400),
        np.repeat(["wet", "none", "control"], [400, 300, 300]),
    )
    table.loc[arm == "control", ["rain", "moon"]] += 1.5
    table.loc[arm == "control", ["wet", "slip"]] += [1.2, 0.96]
    fit = cx.fit_dag(table.assign(arm=arm), interventions="arm")
    assert edges_of(fit) == CHAIN and "moon" in fit.shifted_variables
    np.testing.assert_allclose(fit.weights[[0, 1], [1, 2]], 0.8, atol=0.1)
    assert len(fit.cautions) == 1 and "within each arm" in fit.cautions[0]
    pooled = cx.fit_dag(table.assign(arm=arm), interventions="arm", robust=False)
    assert pooled.link_probability[0, 3] > 0.99 and not pooled.shifted_variables


def test_a_dose_keeps_its_effect_when_the_arms_are_levelled():
    table, dose = weather(), np.repeat([0.0, 1, 2, 3], 250)
    table["slip"] += 0.5 * dose
    table.loc[(dose == 1) | (dose == 2), ["moon", "slip"]] += 2
    table = table.assign(dose=dose, arm=dose.astype(str))
    fit = cx.fit_dag(table, interventions={"dose": {"arm": ["0.0", "1.0", "2.0", "3.0"]}})
    assert fit.shifted_variables and edges_of(fit) == CHAIN | {("dose", "slip")}
    assert fit.weights[4, 2] == pytest.approx(0.5, abs=0.1)


def test_all_of_sachs_with_its_interventions(sachs):
    table, conditions = cx.read_table(sachs / "sachs.csv"), pd.read_csv(sachs / "conditions.csv")
    marks = {own: {"condition": list(rows)} for own, rows in conditions.groupby("target").condition}
    fit = cx.fit_dag(table, interventions=marks)
    known = set(map(frozenset, pd.read_csv(sachs / "consensus.edges.csv").values))
    found = set(map(frozenset, edges_of(fit)))
    assert len(found & known) >= 8 and len(found - known) <= 2
    left_out = table["condition"].iloc[fit.outlying_rows].isin(marks["pkc"]["condition"]).sum()
    assert fit.settings["interventions"]["pkc"] + left_out == 723 + 913
    assert fit.link_probability[0, 1] > 0.99 and not fit.checks[1].passed


def test_the_comparison_scores_the_plain_rows_and_its_dag_takes_all():
    table = weather(rows=400, set_wet=60).mask(np.eye(400, 4, k=-100) + np.eye(400, 4, k=-200) > 0)
    known = cx.Knowledge(forbidden=[("moon", "rain")])
    verdict = cx.compare_models(table, interventions={"wet": np.arange(400) < 60}, knowledge=known)
    assert np.isfinite(verdict.dag_log_density).sum() == 400 - 60 - 8
    assert verdict.preferred == "dag" and edges_of(verdict.dag) == CHAIN
    assert verdict.dag.settings["interventions"] == {"wet": 60} and "332 rows" in verdict.notes[-1]


def test_total_effects_are_those_of_the_drawn_graphs():
    fit = cx.fit_dag(weather("normal", 300) * [1, 10, 100, 1])
    drawn = np.array([np.linalg.inv(np.eye(4) - graph) for graph in fit.graphs()]).round(12)
    table = fit.total_effects(min_probability=0, level=0.8)
    assert len(table) == 12 and table["probability"].between(0.1, 0.9).any()
    for source, target, mean, lower, upper, probability in table.to_numpy():
        own = drawn[:, fit.names.index(source), fit.names.index(target)]
        expected = own.mean(), *np.sort(own)[[39, -40]], (own != 0).mean()
        np.testing.assert_allclose([mean, lower, upper, probability], expected, atol=1e-9)


def test_a_total_effect_follows_the_path():
    fit = cx.fit_dag(weather().assign(flat=1))
    effect = fit.total_effect("rain", "slip")
    assert effect.lower < 0.64 < effect.upper and effect.probability == 1
    assert fit.total_effect("slip", "rain")[2:] == (0, 0, 0, 0)
    for ends, message in [(("rain", "slp"), "'slip'"), (("flat", "wet"), "constant")]:
        with pytest.raises(cx.DataError, match=message):
            fit.total_effect(*ends)


def test_checks_name_what_was_planted_and_nothing_else():
    def failed(table, **options):
        checks = cx.fit_dag(table, **options).checks
        return {own.name: set(own.variables) for own in checks if not own.passed}

    table, hidden = weather(), 2 * np.random.default_rng(1).laplace(size=1000)
    assert failed(table) == {}
    assert failed(weather("normal")) == {"non-Gaussian noise": {"rain", "wet", "slip"}}
    bent = table.assign(moon=table.moon + table.rain.abs())
    assert failed(bent) == {"independent residuals": {"rain", "moon"}}
    confounded = table.assign(moon=table.moon + hidden, slip=table.slip + hidden)
    assert {"moon", "slip"} <= failed(confounded, hidden=False)["independent residuals"]


def test_chains_that_disagree_name_their_variables():
    found = cx.Diagnostics(
        ("edge[a -> b]", "score"), np.array([1.5, 1]), np.ones(2), {}, 1, 4, 50, 0, {}, None
    )
    check = cx.results.checks.chain_check(found, ("a", "b", "c"))
    assert (check.passed, check.variables) == (False, ("a", "b"))


def test_a_direction_that_knowledge_forces_is_no_finding():
    known = cx.Knowledge(required=[("moon", "slip")], tiers=[["wet"], ["rain"]])
    fit = cx.fit_dag(weather("normal"), knowledge=known)
    status = fit.summary().set_index(["source", "target"])["status"]
    assert (status["moon", "slip"], status["wet", "rain"]) == ("assumed", "direction assumed")
    page = report.render(fit)
    assert "Its direction is from prior knowledge" in page and "into an earlier tier" in page


def test_set_cells_are_screened_and_may_mark_themselves():
    table = weather(set_wet=400)
    table.loc[:399, "slip"] -= 0.8 * table["wet"]
    table.loc[:399, "wet"] = 0
    assert edges_of(cx.fit_dag(table, interventions={"wet": {"wet": 0}})) == CHAIN
    marks = {"wet": table.index < 400}
    table.loc[5, "wet"] = 9999
    fit = cx.fit_dag(table, interventions=marks)
    assert edges_of(fit) == CHAIN and "9999 in column 'wet', row 5" in fit.notes[0]
    table.loc[:99, "wet"] = np.nan
    assert cx.fit_dag(table, interventions=marks).weights[1, 2] == pytest.approx(0.8, abs=0.06)
    table.loc[:399, "wet"] = np.nan
    with pytest.raises(cx.DataError, match="'wet' is empty in most of the rows where it was set"):
        cx.fit_dag(table, interventions=marks)


def test_variables_set_in_nearly_all_of_the_same_rows_raise_no_alarm():
    mask = np.arange(1000) < 970
    fit = cx.fit_dag(weather(set_wet=970), interventions={"wet": mask, "moon": mask})
    assert not fit.cautions


def test_an_edge_that_no_row_can_show_is_named():
    table = weather(set_wet=500)
    table.loc[500:, "moon"] = 0
    marks = {"wet": table.index < 500, "moon": table.index >= 500}
    assert "whether moon -> wet" in cx.fit_dag(table, interventions=marks).notes[-1]
    with pytest.raises(cx.DataError, match="moon -> wet is required, but"):
        cx.fit_dag(table, interventions=marks, knowledge=cx.Knowledge([("moon", "wet")]))


def test_a_treatment_raises_no_alarm_against_itself():
    table, dose = weather(), np.repeat([0, 1], 500) + np.random.default_rng(1).normal(0, 0.08, 1000)
    table = table.assign(slip=table["slip"] + dose, dose=dose, arm=np.repeat(["low", "high"], 500))
    fit = cx.fit_dag(table, interventions={"dose": {"arm": ["low", "high"]}})
    assert edges_of(fit) == CHAIN | {("dose", "slip")} and not fit.cautions


def test_a_set_value_does_not_leak_into_its_own_equation_through_the_dose():
    table, arm = weather(rows=900), np.repeat([0, 1, 2], 300)
    table["slip"] = np.where(arm == 2, -5, table["slip"])
    table = table.assign(moon=table["moon"] + (arm == 2), dose=arm == 1, arm=arm)
    fit = cx.fit_dag(table, interventions={"dose": {"arm": [0, 1, 2]}, "slip": {"arm": 2}})
    assert fit.shifted_variables == ("moon",) and edges_of(fit) == CHAIN


def test_a_false_edge_from_a_set_variable_does_not_hide_a_shift():
    table, mask = weather(), np.arange(1000) < 500
    table.loc[mask, "slip"] += 0.8 * (5 - table.loc[mask, "wet"])
    table.loc[mask, "wet"] = 5
    table.loc[mask, "moon"] += 1.5
    fit = cx.fit_dag(table, interventions={"wet": mask})
    assert fit.shifted_variables == ("moon",) and edges_of(fit) == CHAIN


def test_wild_rows_have_no_part_in_the_arms_means():
    table, mask = weather(set_wet=400), np.arange(1000) < 400
    table.iloc[[500, 600, 700, 800]] *= 300
    fit = cx.fit_dag(table, interventions={"wet": mask})
    assert edges_of(fit) == CHAIN and not fit.shifted_variables


def test_wrong_cells_cannot_cut_their_column_off():
    table = weather(rows=500)
    table.loc[[10, 20, 30, 40], "wet"] = [200, 450, 700, 850]
    assert edges_of(cx.fit_dag(table)) == CHAIN
