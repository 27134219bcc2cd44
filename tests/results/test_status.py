from causax.results.status import DIRECTED, FOUND, statuses


def test_tiers_direct_only_the_edges_that_have_both_ends_in_them():
    edges = [("free", "late", 1.0, 0.0), ("early", "free", 1.0, 0.0), ("early", "late", 1.0, 0.0)]
    settings = {"knowledge": {"tiers": [["early"], [], [], ["late"]]}}
    assert statuses(edges, (), settings) == [FOUND, FOUND, DIRECTED]


def test_a_forbidden_path_directs_the_reverse_edge():
    edges, known = [("a", "b", 1.0, 0.0), ("a", "c", 1.0, 0.0)], {"forbidden_paths": [["b", "a"]]}
    assert statuses(edges, (), {"knowledge": known}) == [DIRECTED, FOUND]
