"""Skeletons with prior knowledge, and with cells that were set from outside."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import false_discovery_control

import causax as cx
from causax import simulate
from causax.fdr.procedures import PROCEDURES

pytestmark = pytest.mark.filterwarnings("ignore::causax.DataWarning")


def links(fit):
    return {"-".join(sorted(ends)) for ends in fit.edges()[["source", "target"]].to_numpy()}


def weather(rows=1000, seed=0, sprinkler=0):
    """rain -> wet -> slip, and moon. In the first `sprinkler` rows, wet and moon are set high."""
    rain, wet, slip, moon = np.random.default_rng(seed).normal(size=(4, rows))
    on = np.arange(rows) < sprinkler
    wet = np.where(on, 3 + wet, 0.8 * rain + wet)
    data = {"rain": rain, "wet": wet, "slip": 0.8 * wet + slip, "moon": moon + 3 * on}
    return pd.DataFrame(data), on


def both_ways(*pairs):
    return [*pairs, *(pair[::-1] for pair in pairs)]


def test_known_pairs_leave_the_hypotheses_and_change_no_other_p_value():
    data = simulate.sparse_dag(12, 80, seed=1).data
    plain = cx.fit_skeleton(data)
    (a, b), (c, d) = np.argwhere(np.triu(plain.adjacency))[:2].tolist()
    e, f = np.argwhere(np.triu(plain.p_values == 1, 1))[0].tolist()
    knowledge = cx.Knowledge([(b, a), (e, f)], both_ways((c, d)))
    fit, asked = cx.fit_skeleton(data, knowledge=knowledge), np.triu(np.ones((12, 12), bool), 1)
    asked[[a, c, e], [b, d, f]] = False
    assert fit.hypotheses == asked.sum() == 63
    np.testing.assert_array_equal(fit.p_values[asked], plain.p_values[asked])
    np.testing.assert_allclose(fit.q_values[asked], false_discovery_control(fit.p_values[asked]))
    assert fit.discoveries == (fit.q_values[asked] <= 0.05).sum() == len(fit.edges()) - 2
    assert fit.adjacency[[a, b, e, f, c, d], [b, a, f, e, d, c]].tolist() == [1, 1, 1, 1, 0, 0]
    for edges in fit.edges(), fit.edges(0):
        assert edges["given"].sum() == 2
        assert edges["given"].equals(edges["p_value"].isna())
    assert "and 2 given" in repr(fit)
    assert fit.separating_set(f"x{c}", f"x{d}") is None
    assert fit.separating_set(f"x{e}", f"x{f}") is not None
    assert json.loads(json.dumps(fit.settings))["knowledge"] == knowledge.as_lists(fit.columns)


def test_a_banned_pairs_variable_still_separates():
    bans = both_ways(("rain", "wet"), ("wet", "slip"))
    fit = cx.fit_skeleton(weather()[0], knowledge=cx.Knowledge(forbidden=bans))
    assert not links(fit)
    assert fit.separating_set("rain", "slip") == ("wet",)


def test_one_way_bans_and_tiers_change_nothing():
    data, _ = weather()
    knowledge = cx.Knowledge([], [("rain", "wet"), ("wet", "wet")], [["slip"], ["wet", "moon"]])
    fit, plain = cx.fit_skeleton(data, knowledge=knowledge), cx.fit_skeleton(data)
    pd.testing.assert_frame_equal(fit.edges(), plain.edges())
    assert plain.settings["knowledge"] is plain.settings["interventions"] is None


@pytest.mark.parametrize("procedure", PROCEDURES)
def test_every_pair_may_be_known(procedure):
    knowledge = cx.Knowledge([("rain", "wet")])
    fit = cx.fit_skeleton(weather()[0][["rain", "wet"]], knowledge=knowledge, procedure=procedure)
    assert (links(fit), fit.hypotheses, fit.fdr_bound) == ({"rain-wet"}, 0, 0)


def test_a_region_grows_through_required_links():
    data, knowledge = weather()[0], cx.Knowledge([("moon", "rain"), ("wet", "slip")])
    one, two = (cx.fit_neighbors(data, "moon", radius=r, knowledge=knowledge) for r in (1, 2))
    assert (one.names, links(one), one.hypotheses) == (("rain", "moon"), {"moon-rain"}, 2)
    assert (links(two), two.hypotheses) == ({"moon-rain", "rain-wet"}, 4)
    assert two.adjacency.sum() == 4


def test_rows_with_an_intervention_are_left_out():
    data, on = weather(sprinkler=400)
    assert "moon-wet" in links(cx.fit_skeleton(data))
    with pytest.warns(cx.DataWarning, match="use the 600 of 1,000 rows"):
        fit = cx.fit_skeleton(data.assign(did=np.where(on, "wet+moon", "")), interventions="did")
    assert links(fit) == {"rain-wet", "slip-wet"}
    np.testing.assert_allclose(fit.p_values[:4, :4], cx.fit_skeleton(data[~on]).p_values, rtol=1e-7)
    assert json.loads(json.dumps(fit.settings))["interventions"] == {"wet": 400, "moon": 400}
    assert links(cx.fit_neighbors(data, "wet", interventions={"wet": on})) == links(fit)


def test_the_rows_that_are_left_may_have_gaps_categories_and_constants():
    data, on = weather(sprinkler=400)
    data = data.assign(slip=pd.Categorical(data["slip"] > 0), dose=0.3 * on, late=data["rain"] ** 3)
    data.loc[::9, "rain"] = data.loc[600:, "late"] = np.nan
    fit = cx.fit_skeleton(data.drop(columns="late"), interventions={"dose": on})
    assert list(fit.set_aside) == ["dose"]
    alone = cx.fit_skeleton(data[~on].drop(columns="late"))
    np.testing.assert_allclose(fit.p_values, alone.p_values, rtol=1e-6)
    unseen = cx.fit_skeleton(data, interventions={"dose": np.arange(1000) < 600})
    assert list(unseen.set_aside) == ["dose", "late"]


def test_treatments_cost_no_rows_and_are_not_linked_to_each_other():
    data, _ = weather()
    data["moon"] += data["rain"]
    always = np.ones(len(data), bool)
    one = cx.fit_skeleton(data, interventions={"rain": always})
    np.testing.assert_array_equal(one.p_values, cx.fit_skeleton(data).p_values)
    assert (one.notes, one.settings["interventions"]) == ((), {"rain": 1000})
    two = cx.fit_skeleton(data, interventions={"rain": always, "moon": always})
    assert (links(one) - links(two), two.hypotheses) == ({"moon-rain"}, 5)


def test_a_batch_equals_single_fits():
    tables = [weather(seed=seed, sprinkler=400)[0] for seed in range(3)]
    options = {"knowledge": cx.Knowledge([("moon", "rain")], both_ways(("wet", "slip")))}
    options["interventions"] = {"wet": np.arange(1000) < 400}
    for table, fit in zip(tables, cx.fit_many(cx.fit_skeleton, tables, **options), strict=True):
        pd.testing.assert_frame_equal(fit.edges(), cx.fit_skeleton(table, **options).edges())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"knowledge": {"required": []}}, TypeError, "must be a causax.Knowledge"),
        ({"knowledge": cx.Knowledge([("rain", "snow")])}, ValueError, "'snow'"),
        ({"interventions": ["wet"]}, TypeError, "interventions must map"),
        ({"interventions": {"wet": np.arange(1000) > 3}}, cx.DataError, "the 4 of 1,000 rows"),
        ({"interventions": {"wet": np.arange(1000) < 9}, "test": max}, ValueError, "your own test"),
    ],
)
def test_bad_requests_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        cx.fit_skeleton(weather()[0], **options)
