"""The gains for ties and sites, against their definitions on whole arrays."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

from causax import kernels as k
from causax.kernels import xla
from causax.kernels.design import Experiment, Sites
from causax.kernels.nodes.sites import SiteScales
from causax.kernels.order.shapes import KNOTS
from causax.kernels.ties import Ties
from causax.sampling.compiling import compiled

ROWS, SHAPES = 300, k.Shapes.named()
RNG = np.random.default_rng(0)
SITE = np.arange(ROWS) % 3
X = RNG.laplace(size=ROWS) * (1 + SITE)
X -= np.bincount(SITE, X)[SITE] / 100
RAW = np.array([X, RNG.random(ROWS) < expit(X), np.round(X / 3 + RNG.uniform(-2, 2, ROWS))])
VALUES = stats.zscore(RAW, axis=1)
# The yes/no column and the rounded one were set in the first rows.
FREE = np.arange(ROWS) >= np.array([[0], [40], [40]])


def scores(values, mask, ties, sites):
    experiment = Experiment(~mask.T, mask, np.arange(3))
    design = k.Design(values.T, mask[0], np.ones(3), experiment=experiment, ties=ties, sites=sites)
    return k.every_parent_set(SHAPES, k.Moments.of(design)).scores


@pytest.fixture(scope="module")
def found():
    ties = Ties(*np.array([[0, 1, 1], [0, 1, 0]], bool), np.array([0, 1.0, 1]), 1 / RAW.std(axis=1))
    sites = Sites(np.pad(SITE, (0, 20)), np.array([np.bincount(SITE, own, 4) for own in FREE]).T)
    padded = (np.pad(own, ((0, 0), (0, 20))) for own in (VALUES, FREE))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xla, "_PART_CELLS", 300)  # The rows are then summed in four parts.
        return np.asarray(compiled(scores)(*padded, ties, sites))


def shape_gain(residual, gap=0.0):
    spread = (residual + gap * np.linspace(-0.495, 0.495, 100)[:, None]).ravel()
    distances = np.abs(stats.zscore(spread) - KNOTS[:, None]).mean(axis=1) * len(residual)
    return logsumexp(SHAPES.log_prior + len(residual) * SHAPES.offset + SHAPES.bends @ distances)


def discriminant(x, y):
    """The log likelihood ratio of y given x to y alone, by Bayes' rule."""
    levels, which, counts = np.unique(y, return_inverse=True, return_counts=True)
    slope, shares = x @ y / len(y), np.log(counts / len(y))
    joint = shares + stats.norm.logpdf(x[:, None], slope * levels, (1 - slope**2) ** 0.5)
    return (joint[np.arange(len(y)), which] - logsumexp(joint, axis=1) - shares[which]).sum()


def test_a_yes_no_target_is_scored_by_bayes_rule(found):
    x, y = stats.zscore(VALUES[:2, 40:], axis=1)
    overfit = 4 / (len(y) - 3)
    assert found[0, 1] == pytest.approx(0, abs=1e-2)
    assert found[1, 1] == pytest.approx(discriminant(x, y) - overfit, abs=2e-2)


def test_a_rounded_target_gains_what_its_noise_adds_to_its_own_shape(found):
    x, y = stats.zscore(VALUES[[0, 2], 40:], axis=1)
    residual, gap = y - x * (x @ y / len(y)), 1 / RAW[2, 40:].std()
    additive = -len(y) * np.log(residual.std()) + shape_gain(residual, gap) - shape_gain(y, gap)
    assert additive > discriminant(x, y) + 1
    assert found[1, 2] == pytest.approx(additive - 4 / (len(y) - 3), abs=2e-2)


def site_scales(values, site):
    return SiteScales.of(*(np.bincount(site, values**power)[:, None] for power in (0, 2, 4)))


def test_a_continuous_target_is_scored_with_a_scale_for_each_site(found):
    scale, gain = site_scales(VALUES[0], SITE)
    assert gain[0] > 10
    assert found[0, 0] == pytest.approx(gain[0] + shape_gain(VALUES[0] / scale[SITE, 0]), abs=0.1)


@pytest.mark.parametrize("noise", ["normal", "laplace", "exponential"])
@pytest.mark.parametrize("sites", [2, 100])
def test_site_scales_are_found_where_they_differ_and_only_there(noise, sites):
    site = np.arange(4000) % sites
    values = stats.zscore(getattr(np.random.default_rng(0), noise)(size=4000))
    assert site_scales(values, site).gain[0] < 3
    true = np.geomspace(1, 30, sites)
    scale = site_scales(stats.zscore(values * true[site]), site).scale[:, 0]
    assert np.log(scale / true).std() < 0.25


def test_a_site_of_one_row_leaves_the_other_scales_as_they_were():
    with_one = site_scales(np.append(VALUES[0], 0), np.append(SITE, 3))
    np.testing.assert_allclose(with_one.scale[:3], site_scales(VALUES[0], SITE).scale, rtol=0.02)
