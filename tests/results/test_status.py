from causax.results.status import DIRECTED, FOUND, statuses


def test_tiers_direct_only_the_edges_that_have_both_ends_in_them():
    edges = [("free", "late", 1.0, 0.0), ("early", "free", 1.0, 0.0), ("early", "late", 1.0, 0.0)]
    settings = {"knowledge": {"tiers": [["early"], [], [], ["late"]]}}
    assert statuses(edges, (), settings) == [FOUND, FOUND, DIRECTED]
