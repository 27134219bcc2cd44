"""Which edges are named as having a direction that the data cannot tell."""

import numpy as np
import pandas as pd
import pytest

from causax.kernels import Rules
from causax.methods.dag.undecided import undecided_edges
from causax.tables import check_table

CHAIN, COLLIDER = {"ab": 1, "bc": 1, "cd": 1}, {"ac": 1, "bc": 1, "cd": 1}


def undecided(edges, gaussian="abcd", discrete="", forbidden=(), **options):
    """Judge the edges among a, b, c and d, which follow a column that was set aside."""
    cells = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=list("abcd"))
    cells = cells.assign(**{name: cells[name].round() for name in discrete})
    cells.insert(0, "-", 1.0)
    probability, rules = np.zeros((5, 5)), Rules(*np.zeros((2, 4, 4), bool))
    for edge, chance in edges.items():
        probability[tuple(map("-abcd".index, edge))] = chance
    for edge in forbidden:
        rules.forbidden[tuple(map("abcd".index, edge))] = True
    marked = np.array([name in gaussian for name in "abcd"])
    return list(
        map("".join, undecided_edges(check_table(cells), rules, probability, marked, **options))
    )


@pytest.mark.parametrize("one_ordering", [False, True])
def test_an_edge_is_named_if_it_is_likely_one_sided_and_gaussian_at_both_ends(one_ordering):
    assert undecided(CHAIN, one_ordering=one_ordering) == ["ab", "bc", "cd"]
    assert undecided(CHAIN, "ab", one_ordering=one_ordering) == ["ab"]
    assert undecided(CHAIN, "ac", one_ordering=one_ordering) == []
    assert undecided({"ab": 0.6, "cd": 0.4}, one_ordering=one_ordering) == ["ab"]


def test_an_edge_whose_probabilities_show_the_doubt_is_not_named():
    assert undecided({"ab": 0.7, "ba": 0.3}) == []


def test_colliders_and_rules_orient_the_edges_after_them_unless_one_ordering_was_assumed():
    assert undecided(COLLIDER) == undecided(CHAIN, forbidden=["ba"]) == []
    assert undecided(COLLIDER, one_ordering=True) == ["ac", "bc", "cd"]
    assert undecided(CHAIN, forbidden=["ba"], one_ordering=True) == ["bc", "cd"]


def test_an_ordering_from_jittered_values_orients_no_edge_of_a_discrete_column():
    assert undecided(CHAIN, "", discrete="b", one_ordering=True) == ["ab", "bc"]
    assert undecided(CHAIN, "", discrete="b") == []
