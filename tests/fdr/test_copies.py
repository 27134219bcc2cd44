"""Columns that are copies or functions of another: one keeps the links, and none are lost."""

import numpy as np
import pandas as pd
import pytest

import causax as cx

pytestmark = pytest.mark.filterwarnings("ignore::causax.DataWarning")


def links(fit):
    return {"-".join(sorted(ends)) for ends in fit.edges()[["source", "target"]].to_numpy()}


def regions(rows=600):
    """A region, its two effects, and an effect of one of those."""
    rng = np.random.default_rng(0)
    region = rng.integers(4, size=rows)
    vote, rural = rng.random((2, rows)) < np.array([[1, 3, 6, 9], [8, 1, 9, 3]])[:, region] / 10
    name = np.array(["north", "east", "south", "west"])[region]
    paper = vote ^ (rng.random(rows) < 0.2)
    return pd.DataFrame({"name": name, "vote": vote, "rural": rural, "paper": paper}), region


def temperatures(rows=600):
    celsius, *noise = np.random.default_rng(0).normal(size=(3, rows))
    return pd.DataFrame({"c": 8 * celsius, "ice": celsius + noise[0], "fan": celsius + noise[1]})


@pytest.mark.parametrize("kinds", [["category"], ["category", "category"], [int]])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_relabelled_copies_change_no_link(kinds, missing):
    table, region = regions()
    extra = {f"code{at}": pd.Series(7 * region + at).astype(own) for at, own in enumerate(kinds)}
    blank = np.random.default_rng(1).random((len(table), len(extra))) < missing
    with pytest.warns(cx.DataWarning, match="'code0' was set aside: it is a copy.* of 'name'"):
        fit = cx.fit_skeleton(table.join(pd.DataFrame(extra).mask(blank)))
    assert list(fit.set_aside) == list(extra)
    assert links(fit) == {"name-vote", "name-rural", "paper-vote"}
    pd.testing.assert_frame_equal(fit.edges(), cx.fit_skeleton(table).edges())


@pytest.mark.parametrize("missing", [0, 0.1])
def test_a_number_in_other_units_changes_no_link(missing):
    table = temperatures()
    blank = np.random.default_rng(1).random(len(table)) < missing
    both = table.assign(f=(32 + 1.8 * table["c"]).round(1).mask(blank))
    for fit in cx.fit_skeleton(both), *cx.fit_many(cx.fit_skeleton, [both, both]):
        assert list(fit.set_aside) == ["f"]
        pd.testing.assert_frame_equal(fit.edges(), cx.fit_skeleton(table).edges())
    assert links(cx.fit_neighbors(both, "ice")) == {"c-ice"}
    assert links(cx.fit_neighbors(both, "f")) == {"f-ice", "f-fan"}


def test_the_copy_that_stays_is_a_category_then_the_fullest_then_the_first():
    table, region = regions()
    code = pd.Series(region, dtype="category")
    for first, kind, gone in (
        (region, "continuous", "code"),
        (code.mask(table.index < 60), "nominal", "code"),
        (code, "nominal", "name"),
    ):
        fit = cx.fit_skeleton(pd.DataFrame({"code": first}).join(table), kinds={"code": kind})
        assert list(fit.set_aside) == [gone]


def test_knowledge_of_a_copy_holds_for_its_set():
    table, region = regions()
    table["code"] = pd.Categorical(region)

    def found(**known):
        return links(cx.fit_skeleton(table, knowledge=cx.Knowledge(**known)))

    assert found(required=[("code", "vote")]) == {"code-vote", "code-rural", "paper-vote"}
    assert found(forbidden=[("code", "vote"), ("vote", "code")]) == {"name-rural", "paper-vote"}
    assert found(required=[("code", "name")]) == found() | {"code-name"}


def test_a_table_of_two_copies_has_no_links():
    table, region = regions()
    for own in table[["name"]].assign(code=region), temperatures()[["c"]].eval("f = 2 * c"):
        for fit in cx.fit_skeleton(own), cx.fit_neighbors(own, own.columns[1]):
            assert (len(fit.set_aside), fit.discoveries, fit.hypotheses) == (1, 0, 0)


def test_a_column_with_few_cells_does_not_join_two_that_differ():
    table, region = regions()
    table["other"] = pd.Categorical(np.where(table.index < 100, region, region[::-1]))
    table["few"] = table["name"].where(table.index < 100)
    assert list(cx.fit_skeleton(table).set_aside) == ["few"]


@pytest.mark.parametrize("kind", ["category", float])
def test_what_depends_on_a_country_alone_is_linked_to_its_city(kind):
    rng = np.random.default_rng(0)
    city = rng.integers(12, size=600)
    table = pd.DataFrame({"city": pd.Categorical(city), "country": city // 4})
    table = table.astype({"country": kind}).assign(vote=rng.random(600) < 0.1 + city // 4 * 0.4)
    fit = cx.fit_skeleton(table)
    assert links(fit) == {"city-country", "city-vote"}
    assert "'city' determines 'country'" in repr(fit)
    assert links(cx.fit_neighbors(table, "vote")) == {"city-vote"}


def test_a_function_on_few_rows_is_named_and_makes_no_link():
    city = np.arange(96) % 6
    vote = np.random.default_rng(0).random(96) < 0.05 + city // 3 * 0.9
    fit = cx.fit_skeleton({"city": city, "country": city // 3, "vote": vote}, categorical=True)
    assert links(fit) == {"city-country"}
    assert fit.derived == (("city", "country"),)
