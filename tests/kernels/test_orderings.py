"""The ordering kernels, against sums over every ordering and graph of a small problem."""

import itertools

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

from causax import kernels as k
from causax import simulate
from causax.kernels.edge_prior import edge_odds, slab_variance
from causax.kernels.nodes.linear.edges import draw_edges
from causax.kernels.nodes.linear.refit import Refit
from causax.kernels.nodes.sets import overfit
from causax.kernels.nodes.stepwise import select_parents
from causax.kernels.order.shapes import KNOTS
from causax.sampling import Schedule, sample
from causax.sampling.compiling import compiled

SIZE, ROWS, CHAINS = 5, 20, 16
KEY = jax.random.key(0)


def table(size=SIZE, rows=ROWS, noise="laplace", seed=1):
    """A table, and its moments after padding."""
    values = simulate.sparse_dag(size, rows, degree=2, noise=noise, seed=seed).data.to_numpy()
    padded = k.Data(np.pad(values.T, ((0, 0), (0, 21))), np.arange(rows + 21)[None] < rows)
    return values, compiled(k.Moments.of)(padded)


@pytest.fixture(scope="module")
def sets():
    unpriced = compiled(k.every_parent_set)(k.Shapes.named(), table()[1])
    return jax.device_get(unpriced.priced(1.5, ROWS))


def enumerated(sets, precedes=False):
    """Return each ordering's probability by rank, and each edge's, from the definition."""
    ranks = np.array(list(itertools.permutations(range(SIZE))))
    ranks = ranks[~(precedes & (ranks[:, :, None] > ranks[:, None])).any(axis=(1, 2))]
    late = ranks[:, None, None, :] > ranks[:, None, :, None]
    scores = np.where((sets.members & late).any(axis=-1), -np.inf, sets.scores.astype(float))
    orderings = softmax(logsumexp(scores, axis=1).sum(axis=1))
    edges = np.einsum("o,omt,mts->st", orderings, softmax(scores, axis=1), sets.members)
    return dict(zip(map(tuple, ranks), orderings, strict=True)), edges


def worst_error(sets, drawn, precedes=False):
    """The largest gap to enumeration, in standard errors, of an edge or of a likely ordering."""
    orderings, edges = enumerated(sets, precedes)
    likely = {rank: chance for rank, chance in orderings.items() if chance > 0.005}
    held = sets.members[drawn.chosen, np.arange(SIZE)].swapaxes(-1, -2)
    seen = np.dstack(
        [held.reshape(CHAINS, -1, SIZE**2), *((drawn.rank == r).all(2) for r in likely)]
    )
    shares, exact = seen.mean(axis=1), np.append(edges, list(likely.values()))
    least = exact * (1 - exact) / seen.shape[1] + 1e-8
    error = np.sqrt(np.maximum(shares.var(axis=0, ddof=1), least) / CHAINS)
    return (np.abs(shares.mean(axis=0) - exact) / error).max()


def drawn_by(kernel, state, info, data):
    return (info if hasattr(info, "drawn") else info[-1]).drawn


def relocate(kernel, packed, **options):
    schedule = Schedule(50, 1000)
    return sample(kernel, KEY, packed, schedule, chains=CHAINS, observe=drawn_by, **options).draws


def test_the_problem_leaves_much_in_doubt(sets):
    orderings, edges = enumerated(sets)
    assert max(orderings.values()) < 0.2
    assert np.count_nonzero((edges > 0.1) & (edges < 0.9)) >= 6


def test_exact_draws_match_enumeration(sets):
    drawn = jax.device_get(jax.jit(lambda s: k.SubsetSums.of(s).draw(KEY, 32_000))(sets.scores))
    orderings, _ = enumerated(sets)
    expected = np.log([orderings[tuple(rank)] for rank in drawn.rank[:50]])
    np.testing.assert_allclose(drawn.score[:50], expected, atol=1e-3)
    assert worst_error(sets, jax.tree.map(lambda x: x.reshape(CHAINS, -1, *x.shape[1:]), drawn)) < 4


@pytest.mark.parametrize("kernel", [k.Relocation(), k.Cycle(k.Relocation(), k.Relocation())])
def test_relocation_matches_enumeration(sets, kernel):
    assert worst_error(sets, relocate(kernel, k.PackedSets.of(sets))) < 4


def test_both_samplers_match_enumeration_of_the_orderings_that_keep_precedences(sets):
    precedes, starts = np.zeros((SIZE, SIZE), bool), np.tile(np.arange(SIZE), (CHAINS, 1))
    precedes[[0, 1, 2], [3, 3, 4]] = True
    draw = jax.jit(lambda scores: k.SubsetSums.of(scores, precedes).draw(KEY, 32_000))
    exact = jax.tree.map(lambda x: np.reshape(x, (CHAINS, -1, *x.shape[1:])), draw(sets.scores))
    chains = relocate(k.Relocation(required=True), k.PackedSets.of(sets, precedes), starts=starts)
    for drawn in jax.device_get((exact, chains)):
        assert (drawn.rank[..., [0, 1, 2]] < drawn.rank[..., [3, 3, 4]]).all()
        assert worst_error(sets, drawn, precedes) < 4 and worst_error(sets, drawn) > 8


def test_a_slightly_hot_kernel_fails_that_test(sets):
    assert worst_error(sets, relocate(k.Relocation(1.2), k.PackedSets.of(sets))) > 8


def test_relocation_under_a_users_vmap_keeps_its_counts(sets):
    kernel, packed = k.Relocation(), k.PackedSets.of(sets)

    def chain(key):
        start, keys = kernel.init(key, packed), jax.random.split(key, 20)
        state, _ = jax.lax.scan(lambda state, key: kernel.step(key, state, packed), start, keys)
        return state, k.OrderState.of(state.rank, packed)

    moved, fresh = jax.jit(jax.vmap(chain))(jax.random.split(KEY, 8))
    np.testing.assert_array_equal(np.sort(moved.rank), np.tile(np.arange(SIZE), (8, 1)))
    np.testing.assert_array_equal(moved.late, fresh.late)
    assert len(np.unique(moved.rank, axis=0)) > 1


def log_densities(shapes, u):
    """Each shape's log density, from its slopes and its height at zero."""
    middle = len(KNOTS) // 2
    tilt = (shapes.slopes[:, middle] - shapes.bends @ np.where(KNOTS < 0, 1, -1))[:, None] * u
    level = shapes.offset - np.log(2 * np.pi * np.e) / 2
    return level[:, None] + shapes.bends @ np.abs(u - KNOTS[:, None]) + tilt


@pytest.mark.parametrize("noise", ["adaptive", "laplace", "student_t"])
def test_every_shape_is_a_density(noise):
    shapes, u = k.Shapes.named(noise), np.linspace(-60, 60, 24_001)
    masses = np.trapezoid(np.exp(log_densities(shapes, u)[noise == "adaptive" :]), u)
    np.testing.assert_allclose(masses, 1, atol=1e-3)
    assert np.exp(shapes.log_prior).sum() == pytest.approx(1)


def test_scores_follow_their_definition():
    (values, moments), shapes = table(rows=200, noise="mixed"), k.Shapes.named()
    sets, checked = jax.device_get(compiled(k.every_parent_set)(shapes, moments)), 0
    for number, target in np.ndindex(sets.scores.shape):
        parents = values[:, sets.members[number, target]]
        weights = np.linalg.lstsq(parents, values[:, target])[0]
        residual = values[:, target] - parents @ weights
        assert sets.variance[number, target] == pytest.approx(residual.var(), rel=1e-4)
        errors = np.linalg.inv(parents.T @ parents).diagonal() * residual.var()
        if (weights**2 / errors > 2.1).all():  # The other sets borrow a smaller set's gain.
            u = residual / residual.std()
            ratios = (log_densities(shapes, u) - stats.norm.logpdf(u)).sum(axis=1)
            gain = logsumexp(shapes.log_prior + np.append(0, ratios[1:]))
            expected = gain - 200 * np.log(residual.std()) - overfit(len(weights), 200)
            assert sets.scores[number, target] == pytest.approx(float(expected), abs=0.02)
            checked += 1
    assert checked > 20


def test_stepwise_regression_ends_where_no_single_change_helps():
    truth = simulate.sparse_dag(12, 300, degree=5, seed=3).data.to_numpy()
    moments = compiled(k.Moments.of)(k.Data.from_rows(truth))
    allowed = (np.random.default_rng(0).random((12, 4, 12)) < 0.7) & ~np.eye(12, dtype=bool)[
        :, None
    ]
    weights, variance = jax.device_get(
        compiled(select_parents)(moments, allowed, np.full((12, 4), 3.0))
    )

    def regress(target, chosen):
        fitted = np.linalg.lstsq(truth[:, chosen], truth[:, target])[0]
        left = (truth[:, target] - truth[:, chosen] @ fitted).var()
        return fitted, left, -150 * np.log(left) - 3 * len(fitted) - overfit(len(fitted), 300)

    assert not weights[~allowed].any()
    for at in np.ndindex(12, 4):
        chosen = weights[at] != 0
        fitted, left, score = regress(at[0], chosen)
        np.testing.assert_allclose([*weights[at][chosen], variance[at]], [*fitted, left], atol=1e-3)
        for change in np.eye(12, dtype=bool)[allowed[at]]:
            assert regress(at[0], chosen ^ change)[2] < score + 0.05


def test_the_edge_pass_keeps_the_exact_posterior(sets):
    gram, noise = np.asarray(table()[1].gram, float), np.linspace(0.4, 0.9, SIZE)
    effect, prior = np.zeros((SIZE, SIZE)), np.random.default_rng(0).normal(-1, 1, (SIZE, SIZE))
    scores, means = np.zeros(sets.scores.shape), np.zeros(sets.members.shape)
    for number, target in np.ndindex(scores.shape):
        held, rate = sets.members[number, target], ROWS / noise[target]
        precision = rate * gram[np.ix_(held, held)] + np.eye(held.sum()) / slab_variance(0)
        means[number, target, held] = np.linalg.solve(precision, rate * gram[held, target])
        fit = rate * gram[target] @ means[number, target] - np.linalg.slogdet(precision)[1]
        scores[number, target] = fit / 2 + prior[held, target].sum()
    sets, count = sets._replace(scores=scores.astype(np.float32)), 32_000
    start = jax.jit(lambda scores: k.SubsetSums.of(scores).draw(KEY, count))(sets.scores)
    fitted = Refit(effect > 0, effect, gram, noise, np.ones(SIZE), None, effect, effect + 1)
    parts = table()[1], 1.0, sets, start, fitted, prior, effect
    slots, weights = jax.device_get(compiled(draw_edges, SIZE - 1)(jax.random.key(1), *parts))

    before = sets.members[start.chosen, np.arange(SIZE)].swapaxes(1, 2)[:, slots, np.arange(SIZE)]
    assert ((weights != 0) != before).mean() > 0.03
    exact = enumerated(sets)[1][slots, np.arange(SIZE)]
    error = np.sqrt(exact * (1 - exact) / count) + 1e-4
    assert (np.abs((weights != 0).mean(axis=0) - exact) < 4 * error).all()
    gaps = weights - means[start.chosen, np.arange(SIZE)].swapaxes(1, 2)[:, slots, np.arange(SIZE)]
    assert (np.abs(gaps.mean(axis=0)) <= 4 * gaps.std(axis=0) / count**0.5 + 1e-4).all()


def test_a_faint_effect_is_believed_among_faint_ones_and_not_among_strong_ones():
    rng, before = np.random.default_rng(0), np.triu(np.ones((12, 12)), 1)
    dense, sparse = rng.normal(0, 0.3, (12, 12)), 1.0 * (rng.random((12, 12)) < 0.2)
    odds = []
    for effect in dense, sparse:
        effect = effect + rng.normal(0, 0.04, (12, 12))
        effect[0, 1] = 0.1
        odds.append(compiled(edge_odds)(effect, np.full((12, 12), 0.04), before)[0][0, 1])
    assert odds[0] > 2
    assert odds[1] < -2
