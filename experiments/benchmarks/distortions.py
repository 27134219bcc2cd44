"""Simulated tables with the flaws of real ones, and a known graph.

`DISTORTIONS` maps a name to a function ``(d, n, seed) -> (table, adjacency)``. Each starts from
the same DAG of mean degree 3 with mixed noise, and returns standardised columns.
"""

import functools

import numpy as np
import pandas as pd

from causax import simulate


def regenerate(truth, mechanism):
    """Recompute each variable, causes first, as `mechanism(parents, weights, noise, node)`."""
    values = truth.data.to_numpy(copy=True)
    noise = values - values @ truth.weights
    for node in truth.order:
        parents = truth.adjacency[:, node]
        column = mechanism(values[:, parents], truth.weights[parents, node], noise[:, node], node)
        values[:, node] = (column - column.mean()) / column.std()
    return values


def outliers(rng, shape):
    return rng.uniform(4, 10, shape) * rng.choice([-1, 1], shape)


def clean(truth, rng):
    """No distortion, for reference."""
    return truth.data


def outlying_cells(truth, rng):
    """1% of the cells are replaced by values 4 to 10 standard deviations from the mean."""
    shape = truth.data.shape
    return np.where(rng.random(shape) < 0.01, outliers(rng, shape), truth.data)


def outlying_rows(truth, rng):
    """2% of the rows are replaced by independent normals with 5 times the standard deviation."""
    shape = truth.data.shape
    return np.where(rng.random((shape[0], 1)) < 0.02, rng.normal(0, 5, shape), truth.data)


def nonlinear(truth, rng):
    """Each edge bends its source: it saturates, or has one slope 3 times the other."""
    bends = rng.integers(3, size=truth.weights.shape)

    def mechanism(parents, weights, noise, node):
        shapes = [1.5 * np.tanh(parents), parents + abs(parents) / 2, parents - abs(parents) / 2]
        return np.choose(bends[truth.adjacency[:, node], node], shapes) @ weights + noise

    return regenerate(truth, mechanism)


def growing_noise(truth, rng):
    """The scale of the noise rises with the parents' effect, from 0.25 to 1.75 times its own."""

    def mechanism(parents, weights, noise, node):
        effect = parents @ weights
        return effect + noise * (1 + 0.75 * np.tanh(effect))

    return regenerate(truth, mechanism)


def clipped(truth, rng):
    """Each column is clipped at its 5th and 95th percentiles."""
    return np.clip(truth.data.to_numpy(), *np.percentile(truth.data, [5, 95], axis=0))


def rounded(truth, rng):
    """Each column is rounded to at most 7 levels, 0.75 standard deviations apart."""
    return np.clip(np.round(truth.data / 0.75), -3, 3)


def skewed(truth, rng):
    """Each column x is recorded as exp(x / 2)."""
    return np.exp(truth.data / 2)


def measurement_noise(truth, rng):
    """Each column gains Gaussian noise with 10% of its variance."""
    return truth.data + rng.normal(0, 0.1**0.5, truth.data.shape)


def hidden_cause(truth, rng):
    """One unrecorded Laplace variable drives three of the recorded ones."""
    n, d = truth.data.shape
    hidden = rng.laplace(0, 0.5**0.5, n)
    loadings = rng.uniform(0.3, 0.7, d) * rng.choice([-1, 1], d) * (rng.permutation(d) < 3)

    def mechanism(parents, weights, noise, node):
        return parents @ weights + loadings[node] * hidden + noise

    return regenerate(truth, mechanism)


def generate(distort, d, n, seed):
    """Return a distorted table, and the true Boolean ``[source, target]`` matrix."""
    truth = simulate.sparse_dag(d, n, noise="mixed", seed=seed)
    # A stream of its own, since the simulator has used the one that the seed alone gives.
    values = np.asarray(distort(truth, np.random.default_rng([seed, 1])))
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    return pd.DataFrame(values, columns=truth.data.columns), truth.adjacency


DISTORTIONS = {
    distort.__name__: functools.partial(generate, distort)
    for distort in (
        clean,
        outlying_cells,
        outlying_rows,
        nonlinear,
        growing_noise,
        clipped,
        rounded,
        skewed,
        measurement_noise,
        hidden_cause,
    )
}
