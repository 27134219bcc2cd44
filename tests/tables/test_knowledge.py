import numpy as np

from causax import Knowledge
from causax.kernels import Orderings
from causax.methods.constraints import edge_rules
from causax.tables import check_table


def test_edges_and_links_count_only_the_modelled_columns():
    data = np.random.default_rng(0).normal(size=(50, 6))
    data[:, 1] = 0
    forbidden = [(0, 1), (1, 0), (0, 2), (2, 0), (3, 4), (0, 5), (4, 5)]
    knowledge = Knowledge([(2, 3), ("x2", "x3")], forbidden, [[3], [1, 4]])
    required, banned = knowledge.matrices(table := check_table(data))
    assert np.argwhere(required).tolist() == [[1, 2]]
    assert np.argwhere(banned).tolist() == [[0, 1], [0, 4], [1, 0], [2, 3], [3, 2], [3, 4]]
    links, absent = knowledge.links(table)
    assert links.T.tolist() == [[1, 2]] and absent.T.tolist() == [[0, 1], [1, 0], [2, 3]]
    assert [own.shape for own in Knowledge().links(table)] == [(2, 0), (2, 0)]


def test_a_tier_may_be_an_iterator():
    assert Knowledge(tiers=[iter("ab"), iter("c")]).tiers == (("a", "b"), ("c",))


def test_a_forbidden_path_fixes_an_order_only_if_a_route_is_open():
    table = check_table(np.random.default_rng(0).normal(size=(50, 4)))
    paths, tiers = [(0, 1), (1, 0), (0, 3), (3, 1), (2, 2)], [[0, 1], [2, 3]]
    rules = edge_rules(table, knowledge := Knowledge(tiers=tiers, forbidden_paths=paths))
    assert np.argwhere(rules.precedes).tolist() == [[3, 0]]
    assert rules.forbidden[*np.transpose(paths)].all()
    assert edge_rules(table, Knowledge(tiers=tiers, forbidden_paths=paths[:2])).precedes is None
    assert [0, 1] in knowledge.links(table)[1].T.tolist()


def test_draws_that_are_sorted_by_tier_keep_a_fixed_order():
    table = check_table(np.random.default_rng(0).normal(size=(50, 3)))
    rules = edge_rules(table, Knowledge(tiers=[[0], [1], [2]], forbidden_paths=[(0, 2)]))
    rank = np.array([[1, 2, 0]], np.int32)
    drawn = Orderings(rank, rank, np.zeros(1))
    assert drawn.obeying(rules).rank.tolist() == rank.tolist()
    assert drawn.obeying(rules._replace(precedes=None)).rank.tolist() == [[0, 1, 2]]
