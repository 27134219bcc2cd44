"""Each of `Additive`'s equations against quadrature, enumeration or a plain optimiser."""

import collections
import functools

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

from causax import kernels
from causax.kernels import Family, Response, Scale
from causax.kernels.nodes.additive import discrete
from causax.kernels.nodes.additive.columns import Columns

ROWS = 600
PRICE = np.log(ROWS) / 2
GAUSSIAN = Family(Scale.RECORDED, curved=False, uneven=False, shaped=False)
X, Z = stats.zscore(np.random.default_rng(0).normal(size=(2, ROWS)), axis=1)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@jax.jit
def evidences(family, table, response, forced):
    design = kernels.Design.of(table, forced=forced)
    design = design._replace(responses=np.array([0, 0, 1]) * response)
    model = kernels.Additive(family)
    summary, sets = model.summarise(design), np.tri(3, k=-1, dtype=bool)
    return jax.lax.map(functools.partial(model.log_evidence, summary, np.int32(2)), sets)


def gains(y, response=Response.CONTINUOUS, family=GAUSSIAN, x=X, free=None):
    """The log Bayes factors of the parents {x} and {x, Z} against none."""
    forced = np.zeros((ROWS, 3), bool)
    forced[:, 2] = False if free is None else ~free
    table = np.c_[x, Z, y].astype(np.float32)
    found = np.asarray(evidences(family.as_arrays(), table, np.int32(response), forced))
    return found[1:] - found[0]


def greatest(log_likelihood, count):
    return -optimize.minimize(lambda at: -log_likelihood(at).sum(), np.zeros(count)).fun


def by_quadrature(log_likelihood, others, prior):
    """The Bayes factor for a slope with a Gaussian prior, and a flat one on another parameter."""
    slopes = np.linspace(-2, 2, 161)
    heights = np.array([log_likelihood(slope, others[:, None]).sum(axis=1) for slope in slopes])
    weights = stats.norm(0, prior).pdf(slopes) * (slopes[1] - slopes[0])
    return special.logsumexp(heights, b=weights[:, None]) - special.logsumexp(heights[80])


def test_a_gaussian_equation_matches_quadrature(rng):
    y = 0.3 * X + rng.normal(size=ROWS)
    exact = by_quadrature(
        lambda slope, spread: stats.norm.logpdf(y - y.mean(), slope * X, np.exp(spread)),
        np.linspace(-0.4, 0.4, 81),
        prior=1,
    )
    assert gains(y)[0] == pytest.approx(exact, abs=0.3)


def test_a_logistic_equation_matches_quadrature(rng):
    def gap(y):
        exact = by_quadrature(
            lambda slope, level: special.log_expit((2 * y - 1) * (slope * X + level)),
            np.linspace(-1.5, 1, 41),
            prior=2.3,  # One row's worth of information.
        )
        return gains(y, Response.ORDERED)[0] - exact

    gaps = list(map(gap, 0.7 * X + rng.logistic(size=(5, ROWS)) > 0.4))
    # Now and then a curve does better by chance.
    assert min(gaps) > -0.3 and np.median(gaps) < 0.3


def ordered_logit(y, x):
    def likelihood(at):
        cuts = np.r_[-np.inf, at[1] + np.cumsum([0, *np.exp(at[2:])]), np.inf]
        return np.log(special.expit(cuts[y + 1] - at[0] * x) - special.expit(cuts[y] - at[0] * x))

    shares = np.bincount(y) / len(y)
    return greatest(likelihood, y.max() + 1) - np.log(shares[y]).sum()


def test_an_ordered_logit_reaches_the_maximum_of_its_likelihood(rng):
    y = np.digitize(2 * X + rng.logistic(size=ROWS), [-2, 0, 1.5])
    alone, both = gains(y, Response.ORDERED)
    assert alone == pytest.approx(ordered_logit(y, X) - PRICE, abs=0.4)
    assert both < alone


def test_rows_that_were_set_do_not_count(rng):
    y, free = np.digitize(2 * X + rng.logistic(size=ROWS), [-1, 1]), np.arange(ROWS) % 3 > 0
    y[~free] = rng.integers(3, size=ROWS // 3)
    exact = ordered_logit(y[free], X[free]) - np.log(free.sum()) / 2
    assert gains(y, Response.ORDERED, free=free)[0] == pytest.approx(exact, abs=0.4)


def test_a_hurdle_is_the_sum_of_its_two_parts(rng):
    passed = 1.5 * X + rng.logistic(size=ROWS) > 0
    amount = np.digitize(-1.5 * X + rng.logistic(size=ROWS), [-2, 0])
    exact = ordered_logit(passed.astype(int), X) + ordered_logit(amount[passed], X[passed])
    exact -= PRICE + np.log(passed.sum()) / 2
    assert gains(passed * (1 + amount), Response.HURDLE)[0] == pytest.approx(exact, abs=0.5)


def test_a_multinomial_logit_reaches_the_maximum_of_its_likelihood(rng):
    y = (np.outer(X, [0, 1.5, -1, 0.5]) + rng.gumbel(size=(ROWS, 4))).argmax(axis=1)

    def likelihood(at):
        logits = np.c_[0 * X, at[:3] + np.outer(X, at[3:])]
        return special.log_softmax(logits, axis=1)[np.arange(ROWS), y]

    exact = greatest(likelihood, 6) - np.log(np.bincount(y)[y] / ROWS).sum() - 3 * PRICE
    assert gains(y, Response.NOMINAL)[0] == pytest.approx(exact, abs=0.4)


def test_a_changing_spread_gains_what_its_likelihood_does(rng):
    wave = stats.zscore(np.cos(np.pi * (stats.rankdata(X) - 0.5) / ROWS))
    y = X + np.exp(0.5 * wave) * rng.normal(size=ROWS)
    best = greatest(
        lambda at: stats.norm.logpdf(y, at[0] + at[1] * X, np.exp(at[2] + at[3] * wave)), 4
    )
    exact = best - stats.norm.logpdf(y, y.mean(), y.std()).sum() - 2 * PRICE
    # The sizes bend in the wave although their logarithm does not, which can cost a spare term.
    assert exact - PRICE - 0.5 < gains(y, family=GAUSSIAN._replace(uneven=True))[0] < exact + 0.1


def test_a_curve_pays_for_the_terms_that_it_takes(rng):
    bowl = np.cos(2 * np.pi * (stats.rankdata(X) - 0.5) / ROWS)
    y = bowl + rng.normal(size=ROWS)
    left = np.linalg.lstsq(np.c_[np.ones(ROWS), X, bowl], y)[1][0] / ROWS / y.var()
    exact = -ROWS / 2 * np.log(left) - 2 * PRICE
    assert gains(y, family=GAUSSIAN._replace(curved=True))[0] == pytest.approx(exact, abs=0.1)
    assert gains(y)[0] < 0


def test_a_warp_gains_what_the_logarithms_would(rng):
    y = X + rng.normal(size=ROWS)
    warped = gains(np.exp(y), family=GAUSSIAN._replace(scale=Scale.EITHER), x=np.exp(X))
    assert warped[0] == pytest.approx(gains(y)[0], rel=0.05)


def test_a_leak_is_a_share_of_what_the_pair_shares(rng):
    y = X + rng.normal(size=ROWS)
    shared = -ROWS / 2 * np.log(1 - np.corrcoef(X, y)[0, 1] ** 2)
    lost = gains(y)[0] - gains(y, family=GAUSSIAN._replace(leak=0.2))[0]
    assert lost == pytest.approx(0.2 * shared, rel=0.01)


def test_a_table_of_counts_is_polyas_urn(rng):
    codes = rng.integers([2, 3, 4], size=(ROWS, 3))
    codes[:, 2] = np.where(rng.random(ROWS) < 0.3, codes[:, 0] ^ codes[:, 1], codes[:, 2])

    shares = [np.bincount(column)[column] / ROWS for column in codes.T]

    def urn(parents):
        seen, total = collections.Counter(), 0
        for row, chances in zip(codes, np.transpose(shares), strict=True):
            key, prior = tuple(row[parents]), 4 * chances[parents].prod()
            total += np.log((seen[key, row[2]] + prior * chances[2]) / (seen[key] + prior))
            seen.update([key, (key, row[2])])
        return total

    @jax.jit
    def evidence(codes):
        design = kernels.Design.of(codes)
        columns = Columns.of(design, GAUSSIAN)
        return discrete.table_evidence(columns, np.int32(2), np.arange(3) < 2, design.used)

    assert evidence(codes) == pytest.approx(urn([0, 1]) - urn([]), abs=0.05)
