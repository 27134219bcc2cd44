"""Priors over noise shapes, made from a noise family or from plain densities."""

import numpy as np
import pytest
from scipy import stats

from causax import kernels as k
from causax.kernels.order.shapes import KNOTS

ROWS = 2000


def gain(shapes, sample):
    residuals = (sample - sample.mean()) / sample.std()
    distances = np.abs(residuals - KNOTS[:, None]).sum(axis=1, keepdims=True)
    return float(shapes.gain(distances, len(sample))[0])


@pytest.mark.parametrize(
    ("family", "name", "noise"),
    [
        (k.Laplace(), "laplace", stats.laplace()),
        (k.Laplace(1e-3, 1e-3, shared=True), "laplace", stats.laplace()),
        (k.StudentT(degrees=4), "student_t", stats.t(4)),
    ],
)
def test_a_family_gains_what_its_named_shapes_do(family, name, noise):
    sample = noise.rvs(ROWS, random_state=0)
    expected = gain(k.Shapes.named(name), sample)
    # The two priors weigh the best shape differently, by at most the log of their sizes.
    assert expected > 50 and gain(k.Shapes.of(family), sample) == pytest.approx(expected, abs=3)


@pytest.mark.parametrize(("centre", "scale"), [(0, 1), (20, 5), (0.3, 0.1)])
def test_a_density_gains_its_likelihood_ratio_in_any_units(centre, scale):
    sample = stats.gumbel_r.rvs(size=ROWS, random_state=0)
    ratio = stats.gumbel_r.logpdf(sample) - stats.norm.logpdf(sample, sample.mean(), sample.std())
    density = stats.gumbel_r(centre, scale).pdf
    shapes = k.Shapes.of_densities([lambda x: 7 * density(x.clip(centre - 6 * scale))])
    # Straight pieces lose a little of the ratio.
    assert gain(shapes, sample) == pytest.approx(ratio.sum(), rel=0.1)


def test_the_gaussian_share_bounds_what_a_wrong_density_loses():
    sample, densities = np.random.default_rng(0).uniform(size=ROWS), [stats.laplace.pdf]
    assert gain(k.Shapes.of_densities(densities), sample) > np.log(0.5)
    assert gain(k.Shapes.of_densities(densities, gaussian=0), sample) < -100


def test_what_is_no_density_is_refused():
    for densities in [stats.norm.logpdf], [stats.norm(1e4).pdf], []:
        with pytest.raises(ValueError, match="density"):
            k.Shapes.of_densities(densities)
    with pytest.raises(ValueError, match="gaussian must"):
        k.Shapes.of_densities([stats.laplace.pdf], gaussian=1)
    with pytest.raises(ValueError, match="proper prior"):
        k.Shapes.of(k.Laplace(2.0, 0.0))
