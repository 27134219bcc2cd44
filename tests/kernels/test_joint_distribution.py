"""Geweke's test: alternating a sweep with a fresh draw of the data must leave the prior alone.

The priors are drawn here with NumPy, with both layers of the spike and slab explicit, so the
test shares no code with the conditionals.
"""

import functools
import types

import jax
import numpy as np
import pytest

from causax import kernels as k
from causax.kernels import blocked, dag, factor, mixture, own_factors, probit

CHAINS, SWEEPS, VARIABLES, FACTORS, ROWS = 12_000, 12, 3, 2, 5
# Each test compares up to 20 means, so a right sampler passes this with probability 0.999.
LIMIT = 4.0

PRIOR = k.SpikeSlab(slab_shape=4.0, slab_rate=3.0, inclusion=0.8, strength=1.5, mean=0.6)
SETTINGS = {
    k.FactorGibbs: {"noise_shape": 4.0, "noise_rate": 1.0},
    k.BlockedFactorGibbs: {"noise_shape": 4.0, "level_shape": 1.0, "level_floor": 2.0},
}
FAMILIES = {
    "laplace": k.Laplace(),
    "student_t": k.StudentT(4.0, 2.0, degrees=4),
    "adaptive": k.Adaptive(components=3, shape=3.0, rate=1.5, shrinkage=0.5),
}
PADDED = np.arange(ROWS)[None] < ROWS - 1
HOLED = PADDED & ~np.eye(VARIABLES, ROWS, dtype=bool)


def draw_sparse(rng, free, unit=1.0):
    shape = (CHAINS, *free.shape)
    density = rng.beta(PRIOR.strength * PRIOR.mean, PRIOR.strength * (1 - PRIOR.mean), shape[:2])
    layer = rng.random(shape) < density[..., None]
    chance = layer * rng.beta(10 * PRIOR.inclusion, 10 * (1 - PRIOR.inclusion), shape)
    included = free & (rng.random(shape) < chance)
    variance = PRIOR.slab_rate / rng.gamma(PRIOR.slab_shape, size=shape)
    weights = included * rng.normal(0, np.sqrt(variance * unit))
    return k.SparseMatrix(weights, included, variance, density)


def draw_parameters(rng, family, sources):
    if not isinstance(family, k.Adaptive):
        size = 1 if getattr(family, "shared", False) else sources
        return rng.gamma(family.shape, 1 / family.rate, (CHAINS, size))
    weight = rng.dirichlet([family.concentration] * family.components, (CHAINS, sources)).swapaxes(
        1, 2
    )
    precision = rng.gamma(family.shape, 1 / family.rate, weight.shape)
    return k.Mixture(weight, rng.normal(0, (family.shrinkage * precision) ** -0.5), precision)


def draw_sources(rng, family, parameters, sources):
    shape = (CHAINS, sources, ROWS)
    if isinstance(family, k.Laplace):
        return rng.laplace(size=shape) / np.sqrt(parameters)[..., None]
    if isinstance(family, k.StudentT):
        return rng.standard_t(family.degrees, shape) / np.sqrt(parameters)[..., None]
    weight, mean, precision = (part[..., None] for part in parameters)
    component = (np.log(weight) + rng.gumbel(size=(*weight.shape[:3], ROWS))).argmax(1)[:, None]
    mean, precision = (np.take_along_axis(part, component, 1)[:, 0] for part in (mean, precision))
    return rng.normal(mean, precision**-0.5)


def sparse_statistics(matrix):
    return {
        "included": matrix.included,
        "weights": np.log1p(np.abs(matrix.weights)),
        "weight products": np.tanh(np.abs(matrix.weights[:, 0] * matrix.weights[:, 1])),
        "slab": np.log(matrix.slab_variance),
        "density": matrix.density,
        "density given inclusion": matrix.density[..., None] * matrix.included,
    }


def family_statistics(parameters):
    if not isinstance(parameters, k.Mixture):
        return {"scale": np.log(parameters)}
    return {
        "first weight": parameters.weight[:, 0],
        "squared weights": parameters.weight**2,
        "means": np.log1p(parameters.mean**2),
        "precisions": np.log(parameters.precision),
    }


def z_scores(kernel, state, draw_values, statistics, errors, mask):
    """Return the paired z-score of the change in each statistic's mean.

    A sweep that ignored the data would keep the prior too, so the last sweep must also leave the
    errors on its own data as large as it found them.
    """
    step = jax.jit(jax.vmap(lambda key, state, x: kernel.step(key, state, k.Data(x, mask))[0]))
    before = statistics(state)
    for sweep in range(SWEEPS):
        values, previous = draw_values(state), state
        keys = jax.random.split(jax.random.key(sweep), CHAINS)
        state = jax.device_get(step(keys, state, values))
    before["fit"], fit = (mask * np.log1p(errors(own, values) ** 2) for own in (previous, state))
    scores = {}
    for name, after in (statistics(state) | {"fit": fit}).items():
        change = (after.astype(float) - before[name]).reshape(CHAINS, -1).mean(axis=1)
        scores[name] = change.mean() / change.std() * np.sqrt(CHAINS)
    return scores


def factor_scores(sweep, family, mask=PADDED, **options):
    rng, kernel = (
        np.random.default_rng(0),
        sweep(FACTORS, family, PRIOR, **SETTINGS[sweep], **options),
    )
    tied = sweep is k.FactorGibbs
    if tied:
        rate = np.full(CHAINS, kernel.noise_rate)
    else:
        rate = kernel.level_floor / rng.gamma(VARIABLES * kernel.level_shape, size=CHAINS)
    psi = rate[:, None] / rng.gamma(kernel.noise_shape, size=(CHAINS, VARIABLES))
    loadings = draw_sparse(rng, np.ones((FACTORS, VARIABLES), bool), psi[:, None] if tied else 1.0)
    shapes = draw_parameters(rng, family, FACTORS)
    factors = draw_sources(rng, family, shapes, FACTORS) * PADDED
    state = k.FactorState(loadings, factors, psi, shapes, rate)

    def draw_values(state):
        mean = state.loadings.weights.swapaxes(1, 2) @ state.factors
        return np.where(mask, rng.normal(mean, np.sqrt(state.noise_variance)[..., None]), 7.0)

    def statistics(state):
        factors = state.factors
        return {
            **sparse_statistics(state.loadings),
            **family_statistics(state.shapes),
            "factors": np.log1p(np.abs(factors)),
            "factor products": np.tanh(np.abs(factors[:, 0] * factors[:, 1])),
            "signal": np.log1p(np.abs(state.loadings.weights.swapaxes(1, 2) @ factors)),
            "noise": np.log(state.noise_variance),
            "noise spread": np.log(3 * state.noise_variance) ** 2,
            "own factors": state.loadings.included.sum(axis=-1) == 1,
            **({} if tied else {"noise rate": np.log(state.noise_rate)}),
        }

    def errors(state, values):
        signal = state.loadings.weights.swapaxes(1, 2) @ state.factors
        return (values - signal) / np.sqrt(state.noise_variance)[..., None]

    return z_scores(kernel, state, draw_values, statistics, errors, mask)


def test_the_hidden_causes_sweep_keeps_the_prior():
    rng, family = np.random.default_rng(0), FAMILIES["adaptive"]
    kernel, density = k.HiddenCauses(FACTORS, family), rng.random((CHAINS, FACTORS))
    held = rng.random((CHAINS, FACTORS, VARIABLES)) < density[..., None]
    shapes = draw_parameters(rng, family, VARIABLES + FACTORS)
    causes = draw_sources(rng, family, shapes, VARIABLES + FACTORS)[:, VARIABLES:]
    loadings = held * rng.normal(0, kernel.slab**0.5, held.shape)

    def errors(state, values):
        return values - state.loadings.swapaxes(1, 2) @ state.causes

    def draw_values(state):
        own = draw_sources(rng, family, state.shapes, VARIABLES + FACTORS)[:, :VARIABLES]
        return np.where(HOLED, own - errors(state, 0), 7.0)

    def statistics(state):
        return {
            **family_statistics(state.shapes),
            "held": state.loadings != 0,
            "loadings": np.log1p(np.abs(state.loadings)),
            "density given held": state.density[..., None] * (state.loadings != 0),
            "causes": np.log1p(np.abs(state.causes)) * PADDED,
        }

    state = k.HiddenState(causes, loadings, density, shapes)
    assert worst(z_scores(kernel, state, draw_values, statistics, errors, HOLED)) < LIMIT


def test_the_probit_sweep_keeps_the_prior():
    """Variable 0 has four levels, 1 is continuous and 2 is yes/no; each lacks a cell."""
    rng, family, columns = np.random.default_rng(0), FAMILIES["adaptive"], np.array([0, 2])
    sweep = k.BlockedFactorGibbs(FACTORS, family, PRIOR, **SETTINGS[k.BlockedFactorGibbs])
    kernel = probit.ProbitFactorGibbs(sweep, noise_rate=5.0, cutpoint_spread=1.5)
    padding = np.array([[0, 0, 0], [0, np.inf, np.inf]])
    cutpoints = np.sort(rng.normal(0, 1.5, (CHAINS, 2, 3)) + padding)
    rate = sweep.level_floor / rng.gamma(sweep.level_shape, size=CHAINS)
    rates = np.where([True, False, True], 5.0, rate[:, None])
    psi = rates / rng.gamma(sweep.noise_shape, size=rates.shape)
    shapes = draw_parameters(rng, family, FACTORS)
    factors = draw_sources(rng, family, shapes, FACTORS) * PADDED
    loadings = draw_sparse(rng, np.ones((FACTORS, VARIABLES), bool))
    model = k.FactorState(loadings, factors, psi, shapes, rate)

    def signal(model):
        return model.loadings.weights.swapaxes(1, 2) @ model.factors

    def draw_values(state):
        values = rng.normal(signal(state.model), np.sqrt(state.model.noise_variance)[..., None])
        above = values[:, columns, None] > (state.cutpoints + padding)[..., None]
        values[:, columns] = above.sum(axis=2)
        return np.where(HOLED, values, -1.0)

    def step(key, state, data):
        codes = data.values[columns].astype(int)
        return kernel.step(key, state, probit.Graded(*data, columns, codes, padding))

    def statistics(state):
        model, cutpoints = state
        return {
            **sparse_statistics(model.loadings),
            "signal": np.log1p(np.abs(signal(model))),
            "latent noise": np.log(model.noise_variance[:, columns]),
            "noise": np.log(model.noise_variance[:, 1]),
            "noise rate": np.log(model.noise_rate),
            "cutpoints": cutpoints**2,
            "gaps": np.log(np.diff(cutpoints[:, 0])),
        }

    def errors(state, values):
        """For a column with levels, how many lie between a cell's and its signal's."""
        expected = signal(state.model)
        above = expected[:, columns, None] > (state.cutpoints + padding)[..., None]
        expected[:, columns] = above.sum(axis=2)
        return values - expected

    state = probit.ProbitState(model, np.nan_to_num(cutpoints, posinf=0))
    graded = types.SimpleNamespace(step=step)
    scores = z_scores(graded, state, draw_values, statistics, errors, HOLED)
    assert all(abs(score) < LIMIT for score in scores.values()), scores


def dag_scores(default, family, mask=PADDED):
    rng = np.random.default_rng(0)
    rank, spread = np.array([1, 2, 0]), np.tile([0.5, 1.0, 2.0], (CHAINS, 1))
    scale = np.abs(rng.normal(0, spread)) if default else spread
    edges = draw_sparse(rng, rank[:, None] < rank)
    noise = draw_parameters(rng, family, VARIABLES)
    state = k.DagState(edges, noise, scale, np.tile(rank, (CHAINS, 1)), spread)

    def draw_values(state):
        # A masked cell is set from outside, and still acts on its children.
        noise = state.scale[..., None] * draw_sources(rng, family, state.noise, VARIABLES)
        values = np.zeros_like(noise)
        for i in np.argsort(rank):
            own = np.einsum("cj,cjn->cn", state.edges.weights[..., i], values) + noise[:, i]
            values[:, i] = np.where(np.broadcast_to(mask, values.shape[1:])[i], own, 1.5)
        return values

    def statistics(state):
        return {
            **sparse_statistics(state.edges._replace(weights=state.edges.weights[:, ::-2])),
            **family_statistics(state.noise),
            **({"error scale": np.log(state.scale)} if default else {}),
        }

    def errors(state, values):
        return values - state.edges.weights.swapaxes(1, 2) @ values

    kernel = k.DagGibbs(family, PRIOR, collapsed=default, scaled=default)
    return z_scores(kernel, state, draw_values, statistics, errors, mask)


SWEEP_SCORES = {
    "published factor": functools.partial(factor_scores, k.FactorGibbs),
    "blocked factor": functools.partial(factor_scores, k.BlockedFactorGibbs),
    "published dag": functools.partial(dag_scores, False),
    "collapsed dag": functools.partial(dag_scores, True),
}


def worst(scores):
    return np.max(np.abs(list(scores.values())))


@pytest.mark.parametrize(
    ("sweep", "family"),
    [
        (sweep, family)
        for sweep in SWEEP_SCORES
        for family in FAMILIES
        # The blocked sweep is slow to compile, and sees the scale families alike.
        if (sweep, family) != ("blocked factor", "student_t")
    ],
)
def test_sweep_keeps_the_joint_distribution(sweep, family):
    scores = SWEEP_SCORES[sweep](FAMILIES[family])
    assert worst(scores) < LIMIT, scores


@pytest.mark.parametrize(
    ("sweep", "family"),
    [
        ("published factor", k.Laplace(shared=True)),
        ("blocked factor", FAMILIES["adaptive"]),
        ("published dag", FAMILIES["student_t"]),
        ("collapsed dag", FAMILIES["adaptive"]),
    ],
)
def test_masked_cells_keep_the_joint_distribution(sweep, family):
    scores = SWEEP_SCORES[sweep](family, HOLED)
    assert worst(scores) < LIMIT, scores


def test_the_wide_sweep_of_correlated_factors_keeps_the_joint_distribution():
    """Some loadings lie outside the window, and some factors outside the partners."""
    rng, count, degrees = np.random.default_rng(0), 3, 9
    prior = k.SimpleStructure(4.0, 0.6, inclusion=0.8, home_variance=1.0)
    options = {"window": 2, "partners": 2, "wide": True} | SETTINGS[k.BlockedFactorGibbs]
    kernel = k.BlockedFactorGibbs(count, k.Correlated(degrees - 3.0), prior, **options)
    home = rng.integers(count, size=(CHAINS, 1, VARIABLES)) == np.arange(count)[:, None]
    density, cross = rng.beta(1, 1, (CHAINS, 1)), 0.6 / rng.gamma(4.0, size=(CHAINS, 1, 1))
    included = rng.random(home.shape) < np.where(home, 0.8, density[..., None])
    slab = np.where(home, 1.0, cross)
    weights = included * rng.normal(0, np.sqrt(slab))
    root = rng.normal(0, degrees**-0.5, (CHAINS, count, degrees))
    precision = root @ root.mT
    factors = np.linalg.cholesky(np.linalg.inv(precision)) @ rng.normal(size=(CHAINS, count, ROWS))
    rate = kernel.level_floor / rng.gamma(VARIABLES * kernel.level_shape, size=CHAINS)
    psi = rate[:, None] / rng.gamma(kernel.noise_shape, size=(CHAINS, VARIABLES))
    loadings = k.SparseMatrix(weights, included, slab, density.repeat(count, axis=1))

    def signal(state):
        return state.loadings.weights.mT @ state.factors

    def draw_values(state):
        return rng.normal(signal(state), np.sqrt(state.noise_variance)[..., None])

    def statistics(state):
        factors, shapes = state.factors, state.shapes
        return sparse_statistics(state.loadings) | {
            "factors": np.log1p(np.abs(factors)),
            "distances": np.log1p((factors * (shapes @ factors)).sum(axis=1)),
            "precisions": np.log(np.diagonal(shapes, axis1=1, axis2=2)),
            "determinant": np.linalg.slogdet(shapes)[1],
            "noise": np.log(state.noise_variance),
        }

    def errors(state, values):
        return (values - signal(state)) / np.sqrt(state.noise_variance)[..., None]

    state = k.FactorState(loadings, factors * PADDED, psi, precision, rate)
    scores = z_scores(kernel, state, draw_values, statistics, errors, PADDED)
    assert worst(scores) < LIMIT, scores


def forget_the_tied_slab(right):
    return lambda key, model, state, data, tied: right(key, model, state, data)


def accept_everything(right):
    return lambda coin, log_ratio, *states: right(coin, 0 * log_ratio, *states)


def forget_the_cell_means(right):
    return lambda prior, state, cells, data: right(
        prior, state, cells._replace(mean=0 * cells.mean), data
    )


def negate_every_edge(right):
    def wrong(*arguments):
        problem = right(*arguments)
        return problem._replace(linear=-problem.linear)

    return wrong


def count_masked_cells(right):
    return lambda key, prior, component, values: right(key, prior, abs(component), values)


@pytest.mark.parametrize(
    ("sweep", "family", "module", "name", "plant"),
    [
        ("published factor", "laplace", factor, "draw_noise_variance", forget_the_tied_slab),
        ("blocked factor", "laplace", blocked, "metropolis", accept_everything),
        ("blocked factor", "adaptive", own_factors, "metropolis", accept_everything),
        ("collapsed dag", "adaptive", dag, "edge_regressions", forget_the_cell_means),
        ("collapsed dag", "laplace", dag, "edge_regressions", negate_every_edge),
        ("published dag", "adaptive", mixture, "draw_mixture", count_masked_cells),
    ],
)
def test_a_planted_error_is_caught(monkeypatch, sweep, family, module, name, plant):
    monkeypatch.setattr(module, name, plant(getattr(module, name)))
    assert worst(SWEEP_SCORES[sweep](FAMILIES[family])) > LIMIT
