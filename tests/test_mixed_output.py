"""What users see of a DAG with levels and curves. Its graph is given, so nothing is compiled."""

import dataclasses
import io
import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from test_report import chain, sections

import causax as cx
from causax import plots
from causax.cli import contents
from causax.cli.spreadsheets import as_csv
from causax.report import render
from causax.results import EdgeDraws
from causax.results.contrasts import described
from causax.results.curves import Contrast, Curves, drawn
from causax.results.sample import Regressions, Sample
from causax.tables import check_table

LOW, MIDDLE, HIGH = "=low()", "mid\x1b", "<img src=x>"
TRENDS = {
    ("site", "age"): "between levels",
    ("age", "smoker"): "lowers",
    ("smoker", "pulse"): "raises",
    ("dose", "harm"): "not monotone",
    ("dose", "ward"): "between levels",
}


@pytest.fixture(scope="module")
def dag():
    rng, rows = np.random.default_rng(0), 2000
    site, dose = rng.integers(3, size=rows), rng.uniform(-2, 2, rows)
    age = 40 + 5 * site + rng.uniform(-4, 4, rows)
    smoker = rng.random(rows) < 0.5 - 0.04 * (age - 45)
    columns = {
        "site": np.array([LOW, MIDDLE, HIGH])[site],
        "age": age,
        "smoker": np.where(smoker, "yes", "no"),
        "pulse": 70 + 8 * smoker + rng.normal(size=rows),
        "dose": dose,
        "harm": dose**2 + rng.normal(size=rows),
        "ward": np.where(rng.random(rows) < 0.5 + dose / 5, "east", rng.choice(["n", "s"], rows)),
    }
    table = check_table(pd.DataFrame(columns), nominal=True)
    sample, names = Sample(table), table.names
    settings = {"seed": 0, "model": "averaged", "families": 6, **table.as_settings()}
    curves, weights, contrasts = {}, [], []
    for source, target in TRENDS:
        i, j = names.index(source), names.index(target)
        block = Regressions(sample).fit(j, [i], np.ones(rows, bool)).block(0)
        curves[i, j] = curve = drawn([(np.arange(100), *block)], 100, rng)
        contrast = Contrast().settled(sample.spline(i), curve)
        weights.append(contrast.of(sample.spline(i), sample.spline(j), curve))
        contrasts.append((source, target, described(settings, source, target, contrast)))
    weights = np.transpose(weights)[None]
    edges = EdgeDraws(*np.transpose(list(curves)), weights, np.ones(weights.shape, bool))
    fields = dict(zip(["edge_probability", "weights"], edges.moments(len(names)), strict=True))
    splines = tuple(map(sample.spline, range(len(sample.table.names))))
    fields |= dict(edge_draws=edges, edge_curves=Curves.of(curves), splines=splines)
    fields |= dict(contrasts=tuple(own for own in contrasts if own[2]), sample=sample)
    return chain(names, settings=settings, residuals=np.full((50, 7), np.nan), **fields)


def texts(dag, kind):
    return [text.get_text() for text in dag.plot(kind, Figure()).axes[0].texts]


def test_findings_give_a_slope_only_where_there_is_one(dag):
    page = sections(text := render(dag))
    findings = page["Findings"]

    def size(pattern):
        return float(re.search(pattern.replace("#", r"([\d.]+)"), findings)[1])

    levels = re.escape(f"from {LOW} to {HIGH}, the levels that differ most, raises it by ")
    assert size(levels + "#") == pytest.approx(10, abs=0.5)
    assert size("going from no to yes raises it by #") == pytest.approx(8, abs=0.2)
    risk = "lowers the chance that smoker is yes directly, by # percentage points per unit on av"
    assert size(risk) == pytest.approx(4, abs=0.6)
    assert "dose affects harm directly, along a curve that both rises and falls" in findings
    assert "dose affects ward directly, and most of all the chance of east" in findings
    assert findings.count("per unit") == 1
    assert "A linear DAG" not in text and "linear" not in page["Caveats"] and "<img" not in text
    assert text.count("Linear equations do not suit") == 1
    assert "Curves" in page and "Residuals" not in page
    # Without the same two levels, the unshrunk estimate would be of another effect.
    listed = re.search(r"site pulse (\S+) .*? Unshrunk: (\S+)", page["Total effects"])
    assert float(listed[1]) == pytest.approx(float(listed[2]), rel=0.05)


def test_a_saved_result_has_its_curves_but_no_rows(dag, tmp_path):
    dag.save(tmp_path / "fit.nc")
    page = sections(render(loaded := cx.load(tmp_path / "fit.nc")))
    assert loaded.sample is None and texts(loaded, "curves") == texts(dag, "curves")
    assert "was not measured" in page["Edges"] and "need the rows" in page["Total effects"]


def test_the_graph_shows_kinds_and_no_sign_that_is_not_there(dag):
    assert {"nominal", "binary (yes)", "raises", "lowers"} <= set(texts(dag, "graph"))
    kept = dag.edge_probability * [name in ("age", "harm", "ward") for name in dag.names]
    shown = set(texts(dataclasses.replace(dag, edge_probability=kept), "graph"))
    assert "affects, with no one sign" in shown and not shown & {"raises", "lowers"}


def test_curves_name_the_levels_and_are_capped(dag):
    assert {LOW, "no", "yes", "east", "n", "s"} <= set(texts(dag, "curves"))
    many = " ".join(texts(chain([f"v{at}" for at in range(40)]), "curves"))
    assert "the 24 likeliest of 39 edges" in many and "v24" in many and "v25" not in many


def test_residuals_skip_a_pair_that_has_none():
    residuals = np.random.default_rng(0).normal(size=(50, 3)) * [1, 1, np.nan]
    plots.residuals(figure := Figure(), "abc", residuals, [(0, 2), (0, 1)])
    shown = [text.get_text() for text in figure.axes[0].texts]
    assert "c" not in shown and "Not drawn: 1 without" in " ".join(shown)


def test_exports_carry_kinds_and_contrasts(dag):
    hostile = dataclasses.replace(dag, contrasts=(("site", "age", MIDDLE),))
    graph = nx.parse_graphml(hostile.to_graphml())
    assert dict(graph.nodes(data="kind")) == dag.kinds
    assert nx.get_edge_attributes(graph, "trend") == TRENDS
    assert nx.get_edge_attributes(graph, "contrast") == {("site", "age"): r"mid\x1b"}
    dot = dag.to_dot()
    assert 'kind="nominal"' in dot and 'contrast="no to yes"' in dot
    assert len(re.findall(r'label="[-+]\d', dot)) == 2
    edge = dag.to_xarray().sel(edge="smoker -> pulse")
    assert (edge["source_kind"], edge["contrast"]) == ("binary", "no to yes")


def test_a_level_starts_no_formula_in_a_spreadsheet(dag):
    tables = contents.tables(dag)
    for name in "edges.csv", "effects.csv":
        written = pd.read_csv(io.StringIO(as_csv(tables[name]))).set_index(["source", "target"])
        assert written["contrast"]["site", "age"] == f"'{LOW} to {HIGH}"
    assert tables["kinds.csv"].to_numpy()[2].tolist() == ["smoker", "binary", "no, yes"]
