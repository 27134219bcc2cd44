"""A researcher's own node model and prior on edges, through `fit_dag`."""

import itertools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax

import causax as cx
from causax import kernels as k

ROWS = 400


class Tabulated(k.NodeModel):
    """The evidence is given for each edge, so the posterior is known."""

    evidence: np.ndarray
    constant: float = 0.0

    def log_evidence(self, design, target, parents):
        return (parents * self.evidence[:, target]).sum() + self.constant

    def draw_slopes(self, key, design, target, parents):
        return jnp.zeros(len(parents))


class Curved(k.NodeModel):
    """Each parent acts through itself and a bent copy, scored by BIC."""

    bend: Callable = jnp.square

    def summarise(self, design):
        features = self._features(design.values) * design.used[:, None]
        return jnp.matmul(features.T, features, precision="highest")

    def log_evidence(self, gram, target, parents):
        left = gram[target, target] - self._fit(gram, target, parents) @ gram[target]
        return -gram[-1, -1] / 2 * jnp.log(left) - parents.sum() * jnp.log(gram[-1, -1])

    def predict(self, gram, target, parents, values):
        return self._features(values) @ self._fit(gram, target, parents)

    def _features(self, values):
        return jnp.hstack([values, self.bend(values), jnp.ones((len(values), 1))])

    def _fit(self, gram, target, parents):
        held = jnp.append(jnp.tile(parents, 2), True)
        among = jnp.where(held[:, None] & held[None], gram, jnp.eye(len(gram)))
        return jnp.linalg.solve(among, held * gram[target])


class Fixed(k.EdgePrior):
    odds: np.ndarray

    def log_odds(self, density):
        return self.odds


def returning(method, result):
    return type("Faulty", (Curved,), {method: lambda *arguments: result})()


def parabolas(size):
    """Triples in which the first edge has no slope at all."""
    values, truth = (
        np.random.default_rng(0).uniform(-2, 2, (ROWS, size)),
        np.zeros((size,) * 2, bool),
    )
    for first in range(0, size - 2, 3):
        values[:, first + 1] += values[:, first] ** 2
        values[:, first + 2] += values[:, first + 1] + 0.2 * values[:, first + 1] ** 2
        truth[[first, first + 1], [first + 1, first + 2]] = True
    return values, truth


def test_a_models_evidence_and_a_priors_odds_give_the_exact_posterior():
    rng = np.random.default_rng(0)
    evidence, chance = rng.normal(0, 1.5, (4, 4)), rng.uniform(0.1, 0.9, (5, 5))
    values = np.insert(rng.normal(size=(ROWS, 4)), 1, 3.0, axis=1)
    with pytest.warns(cx.DataWarning, match="constant"):
        dag = cx.fit_dag(
            values, model=Tabulated(evidence), prior=k.IndependentEdges(chance), sweeps=5000
        )
    modelled = np.ix_([0, 2, 3, 4], [0, 2, 3, 4])
    odds = np.exp(evidence) * (chance / (1 - chance))[modelled]
    ranks = np.array(list(itertools.permutations(range(4))))
    allowed = ranks[:, :, None] < ranks[:, None]
    weights = (allowed * np.log1p(odds)).sum(axis=(1, 2))
    exact = np.tensordot(softmax(weights), allowed, 1) * odds / (1 + odds)
    np.testing.assert_allclose(dag.edge_probability[modelled], exact, atol=4 * 0.5 / 20_000**0.5)
    assert not dag.weights.any() and len(dag.edges(0.3)) == (exact > 0.3).sum()
    assert (dag.settings["model"], dag.settings["prior"]) == ("Tabulated", "IndependentEdges")
    assert [check.name for check in dag.checks] == ["agreeing chains"]


@pytest.mark.parametrize("size", [3, 15])
def test_a_curved_model_finds_edges_that_have_no_slope(size):
    values, truth = parabolas(size)
    dag = cx.fit_dag(values, model=Curved())
    np.testing.assert_array_equal(dag.edge_probability > 0.5, truth)
    assert dag.misfit == 1 and dag.residuals.shape == values.shape
    edge = dag.edges(0.5).set_index(["source", "target"]).loc["x1", "x2"]
    slope = np.polyfit(values[:, 1], values[:, 2], 1)[0]
    assert abs(edge["weight"] - slope) < 0.02 < edge["upper"] - edge["lower"] < 0.3


def test_a_model_of_ones_own_uses_the_complete_rows():
    values, truth = parabolas(3)
    values = np.vstack([values, values[:100] * [1, np.nan, 1]])
    with pytest.warns(cx.DataWarning) as caught:
        dag = cx.fit_dag(values, model=Curved())
    assert any("400 rows with no missing cell" in str(warning.message) for warning in caught)
    np.testing.assert_array_equal(dag.adjacency, truth)


@pytest.mark.filterwarnings("ignore::causax.DataWarning")
def test_a_priors_matrix_follows_the_columns_by_place_or_by_label():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 5)), columns=list("abcde"))
    chance = pd.DataFrame(1e-9, table.columns, table.columns)
    chance.loc["a", "d"] = chance.loc["e", "c"] = 1 - 1e-6
    shuffled = chance.loc[list("edacb"), list("cbeda")]
    for prior in k.IndependentEdges(shuffled), Fixed(logit(chance.to_numpy())):
        model = Tabulated(np.zeros((4, 4)))
        dag = cx.fit_dag(table.assign(b=1.0), model=model, prior=prior, sweeps=5000)
        np.testing.assert_allclose(dag.edge_probability, chance, atol=0.01)


@pytest.mark.parametrize("score", [np.nan, -np.inf])
def test_scores_that_are_not_numbers_are_an_error(score):
    values = np.random.default_rng(0).normal(size=(ROWS, 4))
    model, prior = Tabulated(np.zeros((4, 4)), score), k.IndependentEdges(np.full((4, 4), 0.5))
    with pytest.raises(FloatingPointError, match="model's scores"):
        cx.fit_dag(values, model=model, prior=prior, sweeps=5000)


@pytest.mark.filterwarnings("ignore:The direction of")
def test_a_fixed_prior_sets_the_odds_of_a_linear_models_direction():
    pair = np.random.default_rng(0).normal(size=(ROWS, 2)) @ [[1, 1], [0, 1]]
    odds = []
    for chance in [[0, 0.5], [0.5, 0]], [[0, 0.6], [0.2, 0]]:
        forward = cx.fit_dag(pair, prior=k.IndependentEdges(chance), sweeps=5000).edge_probability
        odds.append(forward[0, 1] / forward[1, 0])
    assert odds[1] / odds[0] == pytest.approx((0.6 / 0.4) / (0.2 / 0.8), rel=0.1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": Curved}, TypeError, "instance of kernels.NodeModel"),
        ({"prior": 0.2}, TypeError, "instance of kernels.EdgePrior"),
        ({"model": Curved(), "noise": "laplace"}, ValueError, "either model or noise"),
        ({"model": Curved(), "method": "factor"}, ValueError, 'method="order"'),
        ({"model": k.NodeModel()}, NotImplementedError, "must define log_evidence"),
        ({"prior": k.IndependentEdges(np.full((2, 2), 0.5))}, ValueError, r"3 columns .* \(2, 2\)"),
        ({"prior": Fixed(np.zeros(3))}, ValueError, r"log_odds .* not of shape \(3,\)"),
        ({"prior": k.IndependentEdges(pd.DataFrame(0.5, ["x0"], ["x0"]))}, ValueError, "'x1'"),
        ({"noise": k.Laplace}, TypeError, "instance of kernels.NoiseFamily"),
        ({"model": returning("log_evidence", None)}, ValueError, "one number, not None"),
        ({"model": returning("draw_slopes", 1.0)}, ValueError, r"draw_slopes .* shape \(3,\)"),
        ({"model": returning("predict", np.ones((5, 1)))}, ValueError, "result of predict"),
    ],
)
def test_wrong_parts_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        cx.fit_dag(parabolas(3)[0], **options)


@pytest.mark.parametrize("chance", [0, 1.5, np.nan, [0.5, 0.5], np.full((2, 3), 0.5)])
def test_a_wrong_probability_is_refused(chance):
    with pytest.raises(ValueError, match="probability must be"):
        k.IndependentEdges(chance)
