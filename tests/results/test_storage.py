import dataclasses
import json
import shutil
import subprocess
from pathlib import Path

import h5netcdf
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray

import causax as cx
from causax import files

SAVED = Path(__file__).parent / "saved"
NAMES = ["=1+1", "<script>", 'a"b', "$x$", "größe", "压力", "back\\", "a&amp;b\\N"]


def assert_same(one, other):
    assert type(one) is type(other) or np.isscalar(one)
    if dataclasses.is_dataclass(one):
        for field in dataclasses.fields(one):
            assert_same(getattr(one, field.name), getattr(other, field.name))
    elif isinstance(one, tuple):
        for own in zip(one, other, strict=True):
            assert_same(*own)
    else:
        np.testing.assert_array_equal(one, other, strict=isinstance(one, np.ndarray))


@pytest.fixture(scope="module")
def table():
    table = cx.simulate.sparse_dag(4, 300, degree=2).data
    return table.assign(**dict.fromkeys("abcd", 1.0)).set_axis(NAMES, axis=1).iloc[:, ::-1]


@pytest.fixture(scope="module", params=[cx.fit_dag, cx.fit_skeleton])
def fit(request, table):
    with pytest.warns(cx.DataWarning):
        return request.param(table, seed=7, knowledge=cx.Knowledge(tiers=[NAMES[:4]]))


@pytest.mark.smoke
def test_a_result_comes_back_whole(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = cx.load(tmp_path / "fit.nc")
    assert_same(fit, loaded)
    pd.testing.assert_frame_equal(fit.edges(), loaded.edges())
    assert loaded.settings["seed"] == 7
    with xarray.open_datatree(tmp_path / "fit.nc") as tree:
        assert tree.attrs["causax_format"] == 1


@pytest.mark.smoke
@pytest.mark.parametrize("kind", ["dag", "factors", "comparison", "skeleton", "neighbors"])
def test_a_file_of_format_1_opens(kind, tmp_path):
    """Never write these files again: they stand for what users have saved."""
    result = cx.load(SAVED / f"{kind}-1.nc")
    if kind == "comparison":
        assert result.scored_dag is result.dag and result.preferred in repr(result).lower()
    shown = result.dag if kind == "comparison" else result
    found = shown.table() if kind == "factors" else shown.edges()
    expected = pd.read_csv(SAVED / f"{kind}-1.csv")
    pd.testing.assert_frame_equal(found[list(expected)], expected, check_dtype=False)
    result.save(tmp_path / "again.nc")
    assert_same(result, cx.load(tmp_path / "again.nc"))
    cx.write_report(result, tmp_path / "report.html")


def test_a_file_that_is_not_whole_or_is_newer_is_refused(tmp_path):
    content, path = (SAVED / "dag-1.nc").read_bytes(), tmp_path / "fit.nc"
    for broken in (
        b"",
        b"a,b\n1,2",
        content[:100],
        content[:-1],
        content.replace(b'"rain"', b'"gain"'),
    ):
        path.write_bytes(broken)
        with pytest.raises(ValueError, match="cut short or damaged"):
            cx.load(path)
    path.write_bytes(content)
    with h5netcdf.File(path, "a") as file:
        file.attrs["causax_format"] = 2
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        cx.load(path)


def test_a_failed_save_leaves_the_old_file(fit, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left")

    (path := tmp_path / "fit.nc").write_text("old")
    monkeypatch.setattr(files.os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        fit.save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_graphml_keeps_names_and_isolated_nodes(fit, tmp_path):
    fit.to_graphml(tmp_path / "graph.graphml")
    graph = nx.read_graphml(tmp_path / "graph.graphml")
    assert tuple(graph) == fit.names
    np.testing.assert_array_equal(nx.to_numpy_array(graph, weight=None), fit.adjacency)


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_the_names_as_they_are(fit):
    drawn = json.loads(subprocess.check_output(["dot", "-Tjson"], input=fit.to_dot().encode()))
    texts = [
        step["text"] for node in drawn["objects"] for step in node["_ldraw_"] if "text" in step
    ]
    assert tuple(texts) == fit.names and drawn["directed"] == isinstance(fit, cx.DagResult)
    assert len(drawn["edges"]) == fit.to_networkx().number_of_edges() > 0


@pytest.mark.parametrize(("kind", "variable"), [("dag", "weights"), ("factors", "noise_variance")])
def test_arviz_takes_the_draws(kind, variable):
    from arviz_stats import summary

    draws = cx.load(SAVED / f"{kind}-1.nc").to_xarray()
    assert (summary(draws, var_names=[variable], kind="stats")["mean"] != 0).any()
