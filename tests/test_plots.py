import dataclasses
import io
import itertools
import os
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import causax as cx
from causax import plots
from causax.plots import labels, layers, layout
from causax.results import BestOrderings, EdgeDraws

NAMES = ("=1+1", "<script>", 'a"b', "$x$", "größe", "two\nlines", "long" * 50, r"$\frac{")
KINDS = {
    "dag": ("graph", "curves", "matrix", "traces", "residuals"),
    "factors": ("loadings", "traces"),
    "comparison": ("comparison",),
    "skeleton": ("graph", "discoveries"),
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def results():
    """Each kind of result. The DAG has 0 -> 1 -> 2, a split 3 - 4, 5 -> 6, and 7 alone."""
    rng, size = np.random.default_rng(0), len(NAMES)
    common = dict(names=NAMES, settings={"seed": 0}, set_aside={}, notes=())
    diagnostics = cx.Diagnostics.of_independent_draws(2, 10)
    draws = np.zeros((2, 10, size, size))
    draws[..., 0, 1], draws[..., 1, 2], draws[..., 5, 6] = 0.8, -0.5, 2
    draws[:, :6, 3, 4] = draws[:, 6:, 4, 3] = 1
    edges = EdgeDraws.from_dense(draws * rng.uniform(0.9, 1.1, draws.shape))
    probability, weights = edges.moments(size)
    residuals = rng.laplace(size=(60, size))
    residuals[::7, 0] = residuals[:, 7] = np.nan
    dag = cx.DagResult(
        **common,
        edge_probability=probability,
        weights=weights,
        edge_draws=edges,
        best_orderings=BestOrderings(np.arange(size)[None], np.ones(1), np.zeros(1)),
        diagnostics=diagnostics,
        dependent_pairs=(NAMES[:2],),
        residuals=residuals,
    )
    loading_draws = rng.normal(1, 0.1, (2, 10, 2, size)) * [[1], [0]]
    loadings = loading_draws.mean(axis=(0, 1))
    factors = cx.FactorResult(
        **common,
        loadings=loadings,
        inclusion_probability=(loadings != 0).astype(float),
        noise_variance=np.ones(size),
        saved_covariance=loadings.T @ loadings + np.eye(size),
        scores=np.zeros((60, 2)),
        loading_draws=loading_draws,
        noise_variance_draws=np.ones((2, 10, size)),
        diagnostics=diagnostics,
    )
    densities = np.array([1, np.nan, 2, 4]), np.array([0, np.nan, 3, 1])
    comparison = cx.Comparison(*common.values(), "dag", 3.0, 1.0, *densities, dag, dag, factors)
    table = pd.DataFrame(rng.normal(size=(200, size)).cumsum(axis=1), columns=NAMES)
    skeleton = cx.fit_skeleton(table)
    return {"dag": dag, "factors": factors, "comparison": comparison, "skeleton": skeleton}


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def drawn(result, kind=None):
    return result.plot(kind, Figure())


@pytest.mark.filterwarnings("ignore::causax.DataWarning")
@pytest.mark.parametrize(("of", "kind"), [(of, kind) for of in KINDS for kind in KINDS[of]])
def test_every_figure_is_drawn_inside_its_frame_and_changes_no_setting(results, of, kind):
    matplotlib.get_backend()
    before = dict(matplotlib.rcParams)
    figure = results[of].plot(kind)
    figure.savefig(io.BytesIO())
    assert pyplot.get_fignums() == [figure.number]
    assert dict(matplotlib.rcParams) == before
    for text in figure.axes[0].texts:
        assert all(figure.bbox.contains(*corner) for corner in text.get_window_extent().corners())


def test_a_figure_fits_into_the_callers_axes(results):
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(5, 2))
    assert results["dag"].plot(ax=left) is figure
    assert results["comparison"].plot(ax=right) is figure
    assert tuple(figure.get_size_inches()) == (5, 2)
    assert pyplot.get_fignums() == [figure.number]
    assert left.texts[0].get_size() < labels.SIZE


def test_an_unknown_kind_lists_the_known_ones_and_opens_nothing(results):
    with pytest.raises(ValueError, match="'loadings' or 'traces' for a FactorResult, not 'graph'"):
        results["factors"].plot("graph")
    assert not pyplot.get_fignums()


def test_the_graph_shows_signs_doubts_assumptions_and_isolated_variables(results):
    dag = dataclasses.replace(results["dag"], settings={"knowledge": {"required": [NAMES[5:7]]}})
    shown = texts(drawn(dag))
    assert {"raises", "lowers", "direction undecided", "assumed", "No link found"} <= set(shown)
    assert {*NAMES[:5], "two lines", NAMES[7]} <= set(shown)
    assert "assumed" not in texts(drawn(results["dag"]))


def test_a_direction_is_undecided_if_the_draws_are_split_or_the_noise_is_gaussian(results):
    def undecided_edges(dag):
        edges = dag.summary().query("status == 'direction undecided'")
        return set(zip(edges["source"], edges["target"], strict=True))

    assert undecided_edges(results["dag"]) == {NAMES[3:5]}
    blind = dataclasses.replace(results["dag"], gaussian_edges=(NAMES[:2],))
    assert undecided_edges(blind) == {NAMES[3:5], NAMES[:2]}


def test_a_long_name_keeps_both_ends():
    text = labels.label("start" + "x" * 10_000 + "end")
    assert text.startswith("start") and text.endswith("end") and labels.width(text) <= 150


@pytest.mark.parametrize(("size", "density"), [(2, 1), (12, 1), (30, 0.04), (100, 0.03)])
def test_boxes_never_overlap_and_edges_join_their_own_ends(size, density):
    rng = np.random.default_rng(size)
    pairs = rng.permutation(size)[np.argwhere(np.triu(rng.random((size, size)) < density, 1))]
    edges, widths = list(map(tuple, pairs.tolist())), dict(enumerate(rng.uniform(26, 160, size)))
    centres, routes, extent = layout.arrange(edges, widths, roomy=False)
    half = {node: np.array([widths[node], layout.BOX_HEIGHT]) / 2 for node in centres}
    for one, other in itertools.combinations(centres, 2):
        assert (np.abs(centres[one] - centres[other]) > half[one] + half[other]).any()
    assert all((centres[node] + half[node] <= extent + 1e-6).all() for node in centres)
    assert set(routes) == set(edges)
    for edge, route in routes.items():
        for node, end in zip(edge, route[[0, -1]], strict=True):
            assert (np.abs(end - centres[node]) <= half[node] + 1e-6).all()


@pytest.mark.parametrize("direction", [1, -1], ids=["effects", "causes"])
def test_a_tree_is_drawn_with_short_edges_that_never_cross(direction):
    rng = np.random.default_rng(0)
    edges = [(int(rng.integers(node)), node)[::direction] for node in range(1, 80)]
    rows, chains = layers.layered(edges)
    assert chains == [list(edge) for edge in edges]
    for upper, lower in itertools.pairwise(rows):
        ends = sorted((upper.index(a), lower.index(b)) for a, b in edges if a in upper)
        assert (np.diff(ends, axis=0) >= 0).all()


def test_large_figures_say_what_they_leave_out():
    names, chain = [f"v{at}" for at in range(2000)], np.eye(2000, k=1)
    chain[1500:] = 0
    plots.graph(graph := Figure(), names, chain > 0, chain, chain)
    plots.matrix(matrix := Figure(), names, chain)
    assert "119 of 1,500 links and 120 of 1,501 linked variables" in " ".join(texts(graph))
    assert "No link found (the first 100 of 499)" in texts(graph)
    assert "100 best-connected of 2,000" in " ".join(texts(matrix))


def test_curves_show_the_results_numbers(results):
    lead = drawn(results["comparison"]).axes[0].lines[1]
    assert lead.get_ydata().tolist() == [0, 1, 0, 3]
    plots.discoveries(figure := Figure(), np.array([0.01, 0.04, 0.2, 0.9]), 0.05)
    steps, _, mark = figure.axes[0].lines
    assert steps.get_ydata().tolist() == [0, 1, 2, 3, 3]
    assert mark.get_xydata().tolist() == [[0.05, 2]]


def test_traces_lead_with_the_quantity_on_which_chains_differ():
    draws = np.random.default_rng(0).normal(size=(2, 50, 20))
    draws[0, :, 13] += 3
    plots.traces(figure := Figure(), [f"q{at}" for at in range(20)], draws)
    assert next(text for text in texts(figure) if text.startswith("q")) == "q13"


def test_a_notebook_shows_a_figure_once_and_results_load_no_matplotlib(tmp_path):
    script = """
import sys
import numpy as np, causax as cx
fit = cx.fit_skeleton(np.random.default_rng(0).normal(size=(200, 3)))
fit._repr_html_()
print(any(name in sys.modules for name in ("matplotlib", "h5netcdf", "networkx")))

from IPython.core.interactiveshell import InteractiveShell
class Shell(InteractiveShell):
    def enable_gui(self, gui=None): pass
shell, shown = Shell.instance(user_ns={"fit": fit}), []
shell.display_formatter.active_types = shell.display_formatter.format_types
shell.display_pub.publish = lambda data, **rest: shown.append(data)
shell.displayhook.write_format_data = lambda data, *rest: shown.append(data)
shell.displayhook.write_output_prompt = lambda: None
shell.run_line_magic("matplotlib", "inline")
for cell in "fit.plot()", "figure = fit.plot()", "fit.plot(); fit.plot('discoveries')":
    shown.clear()
    shell.run_cell(cell).raise_error()
    print(sum("image/png" in data for data in shown))
"""
    environment = os.environ | {"IPYTHONDIR": str(tmp_path)}
    ran = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=environment
    )
    assert ran.stdout.split() == ["False", "1", "1", "2"], ran.stderr


@pytest.mark.parametrize("of", KINDS)
def test_notebook_html_escapes_names(results, of):
    html = results[of]._repr_html_()
    assert "&lt;script&gt;" in html and "<script" not in html


def test_notebook_html_of_many_fits_is_short_and_names_failures(results):
    failed = cx.FailedFit("<b>", "It has <no> rows.", "DataError")
    html = cx.Fits([*enumerate([results["dag"]] * 100), ("<b>", failed)])._repr_html_()
    assert "101 fits, of which 1 failed" in html and "and 81 more" in html
    assert "&lt;b&gt;: It has &lt;no&gt; rows." in html
