"""Few-valued numbers are tested as categories, and for a trend."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

import causax as cx


def test_within_strata_the_trend_is_mantels():
    rng, x = np.random.default_rng(0), np.arange(1000) % 2.0
    group = rng.integers(4, size=500).repeat(2)
    y = rng.binomial(4, 0.2 + 0.1 * group + 0.06 * x)
    x[:20] = np.nan
    strata = pd.DataFrame({"x": x, "y": y}).dropna().groupby(group[20:])
    total = sum(own.x.cov(own.y) * (len(own) - 1) for _, own in strata)
    variance = sum(own.x.var() * own.y.var() * (len(own) - 1) for _, own in strata)
    found = cx.fdr.GSquared(np.c_[x, y, group], ordered=True)([0], [1], [2])
    # Simes's rule doubles the smaller of the two p-values.
    assert found == pytest.approx(2 * chi2.sf(total**2 / variance, 1), rel=1e-4)


def test_integer_codes_show_a_link_that_has_no_trend():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=(1000, 3))
    codes[:, 1] = (codes[:, 0] == 1) ^ (rng.random(1000) < 0.2)
    fit = cx.fit_skeleton(codes)
    assert (fit.test, fit.discoveries, fit.adjacency[0, 1]) == ("g_squared", 1, True)
    assert fit.kinds == {"x0": "ordinal", "x1": "binary", "x2": "ordinal"}
    for amounts in {"kinds": dict.fromkeys(range(3), "continuous")}, {"test": "fisher_z"}:
        assert cx.fit_skeleton(codes, **amounts).discoveries == 0


def test_ratings_show_trends_that_labels_hide():
    latent = np.random.default_rng(0).normal(size=(2, 1000, 10))
    latent[1] += 0.15 * latent[0]
    ratings = np.digitize(np.hstack(latent), np.linspace(-1.5, 1.5, 6))
    found = [cx.fit_skeleton(ratings, categorical=labels).adjacency for labels in (False, True)]
    ordered, unordered = (np.diagonal(links, 10).sum() for links in found)
    assert ordered >= 7 and unordered <= 4
