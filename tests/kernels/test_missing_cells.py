"""The missing-cell chain: its draws against exact conditionals, and its schedule."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from causax.kernels import DagPosterior, Shapes
from causax.kernels.augmentations.cells import redraw_cells
from causax.kernels.augmentations.densities import Density, Noise
from causax.kernels.augmentations.gaussian import gaussian_fill
from causax.kernels.augmentations.missing import MissingCells
from causax.kernels.design import Design, Experiment, Sites
from causax.kernels.ties import Ties

ROWS, KEY, SHAPES = 20_000, jax.random.key(0), Shapes.named()
CHAIN = np.diag([0.8, 0.8, 0], k=1)
MIXING = np.linalg.inv(np.eye(4) - CHAIN)
redraw = jax.jit(redraw_cells)


def design_of(values, missing, **more):
    values = jnp.asarray(values, float)
    return Design(values, np.ones(len(values), bool), np.ones(values.shape[1]), missing, **more)


def skewed(rng, rows=ROWS):
    return np.column_stack([rng.uniform(-2, 2, rows), *rng.gamma(3, 0.5, size=(3, rows))])


@pytest.mark.parametrize("shape", [0, 1, 7, 40, 60, 80, 95])
def test_a_density_is_normalised_and_its_quantiles_invert_it(shape):
    density, grid = Density.of(jnp.asarray(SHAPES.slopes[shape])), np.linspace(-40, 40, 160_001)
    below = np.cumsum(np.exp(density.log_density(jnp.asarray(grid))), dtype=float) * 0.0005
    levels = np.array([1e-4, 0.01, 0.2, 0.45, 0.5, 0.8, 0.99, 1 - 1e-4])
    assert below[-1] == pytest.approx(1, abs=1e-3)
    found = np.interp(density.quantile(jnp.asarray(levels)), grid, below)
    np.testing.assert_allclose(found, levels, atol=1e-3)


def test_a_cell_follows_its_exact_conditional():
    """Each drawn cell's rank in its own conditional, integrated on a grid, must be uniform."""
    rng, grid = np.random.default_rng(0), np.linspace(-8, 14, 2201)
    values = skewed(rng) @ MIXING
    missing = (np.arange(ROWS)[:, None] < 3000) & (np.arange(4) == 1)
    design = design_of(np.where(missing, values[::-1], values), missing)  # A wrong start.
    drawn = np.asarray(redraw(KEY, design.values, design, CHAIN, SHAPES, 6))
    np.testing.assert_array_equal(drawn[~missing], np.asarray(design.values)[~missing])

    errors, log_density = design.values @ (np.eye(4) - CHAIN), 0
    tried = {1: grid[None] - 0.8 * values[:3000, :1], 2: values[:3000, 2:3] - 0.8 * grid[None]}
    for target, error in tried.items():
        mean, spread, density = jax.jit(Noise.fit)(SHAPES, design, target, errors[:, target])
        log_density += jax.jit(Density.log_density)(density, (error - mean) / spread[0])
    mass = np.exp(np.asarray(log_density, float))
    ranks = (mass * (grid < drawn[:3000, 1:2])).sum(axis=1) / mass.sum(axis=1)
    assert stats.kstest(ranks, "uniform").pvalue > 0.001


def test_redrawn_cells_keep_the_joint_distribution():
    rng = np.random.default_rng(0)
    noise, missing = skewed(rng), rng.random((ROWS, 4)) < 0.3
    design = design_of(noise @ MIXING, missing)
    drawn = np.asarray(redraw(KEY, design.values, design, CHAIN, SHAPES, 6)) @ (np.eye(4) - CHAIN)
    assert (np.abs(drawn - noise)[missing] > 1e-4).mean() > 0.95
    for column in range(4):
        assert stats.ks_2samp(drawn[:, column], noise[:, column]).pvalue > 0.001
    assert np.abs(np.corrcoef(drawn.T) - np.eye(4)).max() < 4 / ROWS**0.5


def test_rows_that_are_not_used_inform_nothing():
    rng = np.random.default_rng(0)
    design = design_of(skewed(rng) @ MIXING, rng.random((ROWS, 4)) < 0.1)
    design = design._replace(used=np.arange(ROWS) % 9 > 0)
    spoiled = jnp.where(design.used[:, None], design.values, 1e4)
    for draw in (
        lambda values: redraw(KEY, values, design, CHAIN, SHAPES, 2),
        lambda values: jax.jit(gaussian_fill)(KEY, values, design.missing, design.used, 2),
    ):
        np.testing.assert_array_equal(draw(spoiled)[design.used], draw(design.values)[design.used])


def test_discrete_cells_doses_and_sites():
    """A yes/no x0 moves the count x1. x2 was set to 7 in some rows, and one site's x3 is loud."""
    rng, rows = np.random.default_rng(0), 4000
    treated, forced, site = rng.integers(2, size=(3, rows))
    count = 10 * treated + rng.integers(2, size=rows)
    dosed = np.where(forced, 7, count + rng.laplace(size=rows))
    values = np.column_stack([treated, count, dosed, rng.normal(size=rows) * (1 + 3 * site)])
    missing = (rng.random((rows, 4)) < 0.25) & (np.arange(4) > 0)
    forced, coarse = (forced[:, None] == 1) & (np.arange(4) == 2), np.arange(4) < 2
    design = design_of(
        values + missing * (np.arange(4) < 3) * rng.normal(0, 0.3, values.shape),
        missing,
        experiment=Experiment(forced, ~forced.T[1:3], np.array([0, 0, 1, 0])),
        sites=Sites(site, np.bincount(site)[:, None] * np.ones(2)),
        ties=Ties(coarse, coarse, 1.0 * coarse, 1.0 * coarse),
    )
    weights = np.diag([10.0, 1, 0], k=1)
    drawn = np.asarray(redraw(KEY, design.values, design, weights, SHAPES, 6, True))
    assert set(drawn[:, 1] - 10 * treated) == {0, 1}
    assert (drawn[forced] == 7).all()
    for label, spread in enumerate([1, 4]):
        cells = drawn[missing[:, 3] & (site == label), 3]
        assert cells.std() == pytest.approx(spread, rel=4 / (2 * len(cells)) ** 0.5)


@pytest.mark.parametrize("double", [False, True])
def test_the_gaussian_start_recovers_close_correlations(double):
    rng, exact = np.random.default_rng(0), 0.99 ** np.abs(np.arange(4) - np.arange(4)[:, None])
    values, missing = rng.multivariate_normal(np.zeros(4), exact, ROWS), rng.random((ROWS, 4)) < 0.2
    with jax.enable_x64(double):
        design = design_of(np.where(missing, 0, values), missing)
        drawn = jax.jit(gaussian_fill)(KEY, design.values, missing, design.used, 20)
        assert drawn.dtype == design.values.dtype
    whitened = np.asarray(drawn) @ np.linalg.inv(np.linalg.cholesky(exact)).T
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(4), atol=4 * (4 / ROWS) ** 0.5)


@pytest.mark.parametrize("double", [False, True])
def test_each_table_of_a_batch_follows_its_own_schedule(double):
    rng, chain = np.random.default_rng(0), MissingCells()
    values, shares = skewed(rng, 600) @ MIXING, np.array([0, 0.01, 0.15, 0.4])
    values = (values - values.mean(axis=0)) / values.std(axis=0)

    def passes(missing):
        design = design_of(jnp.where(missing, 0, values), missing)

        def advance(completion, key):
            seen = completion.share, completion.afresh, completion.used.sum()
            return chain.step(key, completion, design, CHAIN, SHAPES), seen

        return jax.lax.scan(advance, chain.init(KEY, design, 250), jax.random.split(KEY, 73))

    masks = rng.random((4, 600, 4)).argsort(axis=1) < 600 * shares[:, None, None] + [0, 0, 1, 1]
    masks[0] = False
    with jax.enable_x64(double):
        last, (share, afresh, rows) = jax.device_get(jax.jit(jax.vmap(passes))(masks))
    assert last.shares.tolist() == [1, 4, 18, 24] and np.isfinite(last.values).all()
    for table, warmup in enumerate([0, 1, 4]):
        expected = [-1] * warmup + list(range(last.shares[table] + 1))
        assert share[table, : len(expected)].tolist() == expected
        assert np.flatnonzero(afresh[table]).tolist() == [0] and (rows[table] == 600).all()
    # The emptiest table starts twelve times, each from a pass over its complete rows.
    starts = share[3, :72].reshape(12, 6)
    assert (starts[:, :4] < 0).all() and starts[:, 4:].ravel().tolist() == list(range(24))
    assert afresh[3, :72:6].all() and (rows[3, :72:6] == (~masks[3].any(axis=1)).sum()).all()
    assert share[3, 72] == 24 and (rows[3, 1::6] == 600).all()


def test_float32_cells_stay_so_under_float64_sums():
    rng, chain = np.random.default_rng(0), MissingCells()
    with jax.enable_x64():
        design = Design.of(np.where(rng.random((600, 4)) < 0.1, np.nan, skewed(rng, 600) @ MIXING))
        design = design._replace(values=design.values.astype(np.float32))
        first = jax.eval_shape(chain.init, KEY, design, 250)
        second = jax.eval_shape(chain.step, KEY, first, design, CHAIN, SHAPES)
    assert first.values.dtype == second.values.dtype == np.float32


def test_one_posterior_serves_both_precisions():
    posterior = DagPosterior(augmentation=MissingCells())
    for double, kind in (False, np.float32), (True, np.float64):
        with jax.enable_x64(double):
            lowered = jax.jit(posterior).lower(KEY, np.ones((100, 3)))
        assert lowered.out_info.weights.dtype == kind
