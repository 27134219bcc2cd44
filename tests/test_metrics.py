import itertools
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from causax import metrics, simulate


def graph(*edges, d=5):
    matrix = np.zeros((d, d), dtype=bool)
    for edge in edges:
        matrix[edge] = True
    return matrix


TRUTH = graph((0, 1), (1, 2), (2, 3), (3, 4))
# One edge right, one reversed, two missed and one extra.
ESTIMATE = graph((0, 1), (2, 1), (0, 4))
EMPTY = graph()


def test_worked_example():
    assert metrics.score(ESTIMATE, TRUTH, order=[0, 2, 1, 3, 4]) == pytest.approx(
        {
            "shd": 4,
            "class_shd": 5,
            "true_positive_rate": 1 / 4,
            "true_negative_rate": 5 / 6,
            "false_discovery_rate": 2 / 3,
            "f1": 2 / 7,
            "reversed_edges": 1,
            "auc": (1 / 4 + 14 / 16) / 2,
            "ordering_errors": 1,
        }
    )


def test_skeleton_counts_each_link_once_and_reverses_nothing():
    skeleton = ESTIMATE | ESTIMATE.T
    assert metrics.false_discovery_rate(skeleton, TRUTH, directed=False) == pytest.approx(1 / 3)
    assert metrics.reversed_edges(skeleton, TRUTH) == 0
    assert metrics.shd(TRUTH | TRUTH.T, TRUTH) == 4


def test_a_class_is_the_union_of_the_dags_with_the_same_links_and_colliders():
    dags, classes = set(), defaultdict(list)
    for order in itertools.permutations(range(4)):
        pairs = list(itertools.combinations(order, 2))
        for kept in itertools.product([False, True], repeat=len(pairs)):
            dags.add(frozenset(itertools.compress(pairs, kept)))
    for dag in dags:
        links = frozenset(map(frozenset, dag))
        meeting = [(a, b, c) for (a, c), (b, end) in itertools.permutations(dag, 2) if c == end]
        colliders = frozenset((a, b, c) for a, b, c in meeting if {a, b} not in links)
        classes[links, colliders].append(graph(*dag, d=4))
    assert (len(dags), len(classes)) == (543, 185)
    for members in classes.values():
        assert all(metrics.class_shd(dag, np.any(members, axis=0)) == 0 for dag in members)
    assert metrics.class_shd(TRUTH.T, TRUTH) == 0
    assert metrics.class_shd(graph((0, 1), (2, 1)), graph((0, 1), (1, 2))) == 2


def test_weights_are_edges_and_the_diagonal_is_ignored():
    weights = -0.3 * ESTIMATE + np.eye(5)
    assert metrics.score(weights, 2.0 * TRUTH + np.eye(5)) == metrics.score(ESTIMATE, TRUTH)
    assert weights.trace() == 5


def test_objects_give_their_adjacency_and_for_auc_their_probabilities():
    fit = SimpleNamespace(adjacency=ESTIMATE, edge_probability=0.1 + 0.3 * TRUTH)
    scores = metrics.score(fit, simulate.linear(TRUTH, 10))
    assert scores == metrics.score(ESTIMATE, TRUTH) | {"auc": 1.0}


def test_auc_with_ties_is_the_mann_whitney_statistic():
    rng = np.random.default_rng(0)
    truth = np.triu(rng.random((12, 12)) < 0.4, 1)
    scores = rng.integers(0, 4, (12, 12)) + truth
    positives, negatives = scores[truth], scores[~truth & ~np.eye(12, dtype=bool)]
    expected = mannwhitneyu(positives, negatives).statistic / positives.size / negatives.size
    assert metrics.auc(scores, truth) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "estimate", "truth", "expected"),
    [
        (metrics.true_positive_rate, ESTIMATE, EMPTY, 1),
        (metrics.true_negative_rate, EMPTY, np.tri(5), 1),
        (metrics.false_discovery_rate, EMPTY, TRUTH, 0),
        (metrics.f1, EMPTY, EMPTY, 1),
        (metrics.f1, EMPTY, TRUTH, 0),
        (metrics.auc, EMPTY, TRUTH, 0.5),
        (metrics.auc, ESTIMATE, EMPTY, np.nan),
    ],
)
def test_empty_cases(metric, estimate, truth, expected):
    np.testing.assert_equal(metric(estimate, truth), expected)


@pytest.mark.parametrize(
    ("order", "errors"), [([0, 1, 2, 3, 4], 0), ([4, 3, 2, 1, 0], 4), ([1, 3, 0, 4, 2], 2)]
)
def test_ordering_errors(order, errors):
    assert metrics.ordering_errors(order, TRUTH) == errors


def test_an_order_lists_nodes_not_their_ranks():
    assert metrics.ordering_errors([2, 0, 1], graph((2, 0), (0, 1), d=3)) == 0


@pytest.mark.parametrize("order", [[0, 1, 2], [0, 1, 2, 3, 3], list("abcde"), 3])
def test_an_order_must_be_a_permutation(order):
    with pytest.raises(ValueError, match="from 0 to 4 once"):
        metrics.ordering_errors(order, TRUTH)


@pytest.mark.parametrize("metric", [metrics.shd, metrics.auc])
@pytest.mark.parametrize(
    ("estimate", "message"),
    [
        (np.zeros((1, 1)), r"\(1, 1\) and the truth \(5, 5\)"),
        (np.zeros((5, 4)), "estimate must be a square matrix"),
        (SimpleNamespace(adjacency=None), "estimate must be a square matrix"),
        (np.full((5, 5), np.nan), "estimate holds NaN"),
    ],
)
def test_bad_estimates(metric, estimate, message):
    with pytest.raises(ValueError, match=message):
        metric(estimate, TRUTH)
