import numpy as np

from causax import Knowledge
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
