"""Hidden causes. The tables have ten columns and 1,000 rows, so that they share one program."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causax as cx
from causax import metrics, simulate
from causax.cli import main
from causax.methods.hidden.dependence import chi_squares
from causax.methods.hidden.district import Columns, District
from causax.methods.hidden.factors import Equations
from causax.methods.hidden.likelihood import Sources
from causax.report import render

pytestmark = pytest.mark.filterwarnings("ignore::causax.DataWarning")
ROWS = 1000


def noise(seed=0, columns=11):
    rng = np.random.default_rng(seed)
    cells = np.where(np.arange(columns) % 2, rng.exponential(size=(ROWS, columns)) - 1, 0)
    return (cells + (cells == 0) * rng.uniform(-1.7, 1.7, (ROWS, columns))).T


def table(*columns):
    """Fill the table up with unrelated columns."""
    return pd.DataFrame(np.vstack([*columns, noise(99)])[:10].T).add_prefix("x")


@pytest.fixture(scope="module")
def study():
    """Ability raises schooling and wages, and distance lowers schooling alone."""
    distance, ability, schooling, _, wage, *_ = noise()
    schooling = schooling + ability - distance
    names = {"x0": "distance", "x1": "schooling", "x2": "wage"}
    return table(distance, schooling, 10 * (wage + 0.5 * schooling + ability)).rename(columns=names)


@pytest.fixture(scope="module")
def dag(study):
    return cx.fit_dag(study)


def some_sources(seed=0):
    rng = np.random.default_rng(seed)
    residuals = np.vstack([rng.normal(size=(2, 6)), np.zeros(6)]).astype(np.float32)
    return residuals, np.array([0.8, -0.5, -1]), rng.normal(0, 0.4, (3, 3, 3)), np.full(3, 0.1)


def on_a_grid(residuals, loadings, shapes, least):
    """Return values of the cause, and their joint density with each row."""
    grid, (logits, means, spreads) = np.linspace(-12, 12, 4001), shapes[..., None, None]
    errors = residuals[:, None, :, None] - loadings[:, None, None, None] * grid
    spreads = np.hypot(np.exp(spreads), least[0])
    weights = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return grid, (weights * stats.norm.pdf(errors, means, spreads)).sum(axis=1).prod(axis=0)


def test_the_likelihood_and_its_slopes_are_those_of_quadrature():
    def exact(*parts):
        grid, density = on_a_grid(*parts, least)
        return np.log(np.trapezoid(density, grid)).sum() + 6 * np.log(2 * np.pi)

    *parts, least = some_sources()
    scores = Sources(*parts, least).scores()
    assert scores.total == pytest.approx(exact(*parts), abs=1e-4)
    slopes = -scores.pull, scores.loadings.sum(axis=1), scores.shapes.sum(axis=3)
    for at, slope in enumerate(slopes):
        way = np.random.default_rng(at).normal(size=slope.shape)
        ends = (
            exact(*parts[:at], parts[at] + step * way, *parts[at + 1 :]) for step in (1e-5, -1e-5)
        )
        assert np.vdot(slope, way) == pytest.approx(np.subtract(*ends) / 2e-5, rel=1e-3)


def test_a_cause_is_drawn_from_its_posterior():
    residuals, *rest = some_sources()
    grid, density = on_a_grid(residuals, *rest)
    drawn = Sources(residuals[:, [0] * 5000], *rest).draw(np.random.default_rng(0))
    below = density[0].cumsum() / density[0].sum()
    assert stats.kstest(drawn, lambda x: np.interp(x, grid, below)).pvalue > 0.01


def test_a_cause_can_trade_places_with_a_noise(study):
    cells = stats.zscore(study.to_numpy()).T
    start = District.started(Columns([*cells], np.zeros(10)), (1, 2), [(0, 1)], {(1, 2): 0.4})
    district = start.fitted().district
    other = district.swapped(0)
    assert other.sources().total == pytest.approx(district.sources().total, abs=0.5)
    assert {*other.edges} == {(0, 1), (1, 2), (0, 2)}


def test_the_factors_score_is_a_gaussian_likelihood():
    truth = simulate.confounded(12, ROWS, causes=0, pervasive=2, seed=1)
    cells = truth.data.to_numpy()
    equations = Equations(cells.T @ cells / ROWS, ROWS, np.ones(12, bool), truth.adjacency)

    def unpriced(found):
        mixing = np.linalg.inv(np.eye(12) - found.weights)
        shared = found.loadings.T @ found.loadings + np.diag(found.noise)
        return stats.multivariate_normal(cov=mixing.T @ shared @ mixing).logpdf(cells).sum()

    none, two = equations.fitted(0), equations.fitted(2)
    price = 23 * np.log(ROWS) / 2
    assert two.score - none.score == pytest.approx(unpriced(two) - unpriced(none) - price)
    np.testing.assert_allclose(two.weights, truth.weights, atol=0.2)


def test_independent_residuals_have_chi_squares_of_16_degrees():
    squares = chi_squares(noise(columns=40))[np.triu_indices(40, 1)]
    assert stats.kstest(squares, stats.chi2(16).cdf).pvalue > 0.01


def test_a_confounded_effect_is_right_with_no_option(study, dag):
    assert dag.hidden_causes()["target"].tolist() == ["schooling", "wage"]
    assert dag.confounded_probability[1, 2] == dag.confounded_probability[2, 1] > 0.9
    np.testing.assert_allclose(dag.hidden_loadings[0, :3], [0, 1, 10], rtol=0.2)
    assert np.argwhere(dag.adjacency).tolist() == [[0, 1], [1, 2]]
    for method in dag.total_effect, dag.adjusted_effect:
        effect = method("schooling", "wage", 0.95)
        assert 3.5 < effect.lower < 5 < effect.upper < 6
    assert all(check.passed for check in dag.checks) and repr(dag).count("table lacks") == 1
    plain = cx.fit_dag(study, hidden=False, model="linear")
    assert abs(plain.total_effect("schooling", "wage").mean - 5) > 3 and plain.hidden is None


def test_an_interval_covers_both_weights_that_fit():
    """The cause and the first column's noise can trade places, which adds 1 to the weight."""
    _, cause, _, first, _, second, *_ = noise(1)
    first = first + cause
    dag = cx.fit_dag(table(first, second + 0.5 * first + cause), hidden=True)
    effect = dag.total_effect("x0", "x1")
    assert effect.lower < 0.55 and effect.upper > 1.45 and "cannot tell which" in repr(dag)


def test_causes_may_share_a_child():
    _, one, _, other, *cells = noise()
    dag = cx.fit_dag(table(cells[0] + one, cells[2] + one - other, cells[4] + other))
    assert sorted(dag.causes.children[:, :3].tolist()) == [[0, 1, 1], [1, 1, 0]]
    assert not dag.adjacency.any() and dag.confounded_probability[0, 2] < 0.1


def test_simulated_causes_are_found():
    truth = simulate.confounded(10, ROWS, seed=1)
    dag = cx.fit_dag(truth.data, model="linear")
    assert metrics.f1(dag, truth) > 0.9
    assert ((dag.confounded_probability > 0.5) == truth.confounded).all()
    graphs = itertools.islice(dag.graphs(weighted=False), 0, None, 8)
    assert all(nx.is_directed_acyclic_graph(nx.DiGraph(graph)) for graph in graphs)


def test_a_cause_of_most_columns_is_found():
    cause, *cells = noise(2)
    cells = np.array(cells) + np.outer(np.arange(10) > 0, cause)
    cells[2] += 0.8 * cells[0] - 0.7 * cells[1]
    dag = cx.fit_dag(cells.T, model="linear")
    assert np.argwhere(dag.adjacency).tolist() == [[0, 2], [1, 2]]
    np.testing.assert_allclose(dag.hidden_loadings, [np.arange(10) > 0], atol=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_curves_changing_spread_and_lines_are_no_causes(seed):
    a, b, c, d, e, f, *_ = noise(seed)
    data = table(a, b / 2 + 2 * np.tanh(2 * a), c, c + d * np.exp(c / 2), e, f + e)
    assert not len(cx.fit_dag(data, hidden=True, model="linear").hidden_loadings)


@pytest.mark.parametrize(("seed", "path"), [(3, ("x3", "x7")), (7, ("x8", "x0"))])
def test_a_forbidden_path_is_in_no_draw(seed, path):
    data = simulate.confounded(10, ROWS, causes=3, overlap=True, seed=seed).data
    dag = cx.fit_dag(data, model="linear", knowledge=cx.Knowledge(forbidden_paths=[path]))
    assert dag.total_effect(*path).probability == 0
    assert 0 < len(dag.hidden_loadings) == len(np.unique(dag.causes.children, axis=0))


def test_a_cause_is_found_beside_a_required_edge_and_behind_a_forbidden_one(study):
    required = cx.Knowledge(required=[("schooling", "wage")], forbidden_paths=[("x8", "x9")])
    dag = cx.fit_dag(study, model="linear", knowledge=required)
    assert dag.weights[1, 2] == pytest.approx(5, abs=0.7)
    one, cause, other, *_ = noise()
    apart = cx.Knowledge(forbidden=[("x0", "x1"), ("x1", "x0")], forbidden_paths=[("x8", "x9")])
    dag = cx.fit_dag(table(one + cause, other + cause), model="linear", knowledge=apart)
    assert dag.confounded_probability[0, 1] > 0.9


def test_missing_cells_are_allowed_for(study):
    data = study.mask(np.random.default_rng(0).random(study.shape) < 0.03)
    dag = cx.fit_dag(data, model="linear")
    assert dag.confounded_probability[1, 2] > 0.9 and dag.weights[1, 2] == pytest.approx(5, abs=1)
    assert dag.adjusted_effect("schooling", "wage").rows < 0.97 * ROWS


def test_a_count_limits_the_causes():
    truth = simulate.confounded(10, ROWS, seed=1)
    assert len(cx.fit_dag(truth.data, hidden=1, model="linear").hidden_loadings) == 1


def test_causes_are_saved_exported_and_reported(dag, tmp_path):
    saved = cx.load(dag.save(tmp_path / "fit.nc") or tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(saved.hidden_causes(), dag.hidden_causes())
    np.testing.assert_array_equal(saved.confounded_probability, dag.confounded_probability)
    graph = nx.parse_graphml(saved.to_graphml())
    assert graph.nodes["hidden 1"]["kind"] == "hidden" and [*graph["hidden 1"]] == [
        "schooling",
        "wage",
    ]
    assert '"hidden 1" -> "wage"' in saved.to_dot()
    assert "from a hidden cause" in (page := render(saved)) and "Hidden causes" in page


def test_the_command_takes_the_option(study, tmp_path, capsys):
    study.to_csv(tmp_path / "study.csv", index=False)
    main(
        [
            "dag",
            str(tmp_path / "study.csv"),
            "--hidden",
            "1",
            "--splits",
            "0",
            "--out",
            str(tmp_path / "out"),
        ]
    )
    assert "behind schooling, wage" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda own: own[:60], {"hidden": True}, "takes 100 rows"),
        (lambda own: own.assign(x9=["a", "b", "c", "d"] * 250), {"hidden": 2}, "nominal"),
        (lambda own: own, {"hidden": "always"}, "hidden"),
        (lambda own: own, {"hidden": -1}, "hidden"),
        (lambda own: own, {"hidden": True, "method": "factor"}, "hidden needs"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused(study, change, options, message):
    with pytest.raises(ValueError, match=message):
        cx.fit_dag(change(study), **options)
