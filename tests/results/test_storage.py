import dataclasses
import inspect
import json
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import h5netcdf
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray

import causax as cx
from causax import files
from causax.results import storage
from causax.results.schema import RECORDS, Array

SAVED = Path(__file__).parent / "saved"
# By causax 0.1.0, and then by 0.2.0 with the fields that it added.
FORMAT_1 = [f"{kind}-1" for kind in ("dag", "factors", "comparison", "skeleton", "neighbors")]
FORMAT_1 += ["dag-1b", "skeleton-1b"]
# These hold the rows.
UNSAVED = {"sample", "deconfounded", "refit"}
NAMES = ["=1+1", "<script>", 'a"b', "$x$", "größe", "压力", "back\\", "a&amp;b\\N"]


def assert_same(one, other):
    assert type(one) is type(other) or np.isscalar(one)
    if dataclasses.is_dataclass(one):
        for name in {field.name for field in dataclasses.fields(one)} - UNSAVED:
            name = "effect_curves" if name == "saved_effects" else name
            assert_same(getattr(one, name), getattr(other, name))
    elif isinstance(one, tuple):
        for pair in zip(one, other, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(one, other, strict=isinstance(one, np.ndarray))


def assert_holds(record, group):
    """Everything that a group of the file holds is in the record."""
    for name, value in json.loads(group.attrs["content"])["fields"].items():
        assert json.dumps(getattr(record, name)) == json.dumps(value)
    for name, variable in group.variables.items():
        np.testing.assert_array_equal(getattr(record, name), variable[...])
    for name, inner in group.groups.items():
        assert_holds(getattr(record, name), inner)


@pytest.fixture(scope="module")
def table():
    table = cx.simulate.sparse_dag(4, 300, degree=2).data
    return table.assign(**dict.fromkeys("abcd", 1.0)).set_axis(NAMES, axis=1).iloc[:, ::-1]


@pytest.fixture(scope="module", params=[cx.fit_dag, cx.fit_skeleton])
def fit(request, table):
    with pytest.warns(cx.DataWarning):
        return request.param(table, seed=7, knowledge=cx.Knowledge(tiers=[NAMES[:4]]))


def test_a_result_comes_back_whole(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = cx.load(tmp_path / "fit.nc")
    assert_same(fit, loaded)
    pd.testing.assert_frame_equal(fit.edges(), loaded.edges())
    assert loaded.settings["seed"] == 7
    with xarray.open_datatree(tmp_path / "fit.nc") as tree:
        assert tree.attrs["causax_format"] == 2


@pytest.mark.parametrize("name", FORMAT_1)
def test_a_file_of_format_1_opens_whole(name, tmp_path):
    """Never write these files again: they stand for what users have saved."""
    result = cx.load(SAVED / f"{name}.nc")
    with h5netcdf.File(SAVED / f"{name}.nc") as file:
        assert_holds(result, file)
    if isinstance(result, cx.Comparison):
        assert result.scored_dag is result.dag and result.preferred in repr(result).lower()
    shown = getattr(result, "dag", result)
    found = shown.table() if isinstance(shown, cx.FactorResult) else shown.edges()
    expected = pd.read_csv(SAVED / f"{name}.csv")
    pd.testing.assert_frame_equal(found[list(expected)], expected, check_dtype=False)
    if isinstance(shown, cx.DagResult):
        np.testing.assert_array_equal(shown.edge_draws.included, shown.edge_draws.weights != 0)
    result.save(tmp_path / "again.nc")
    assert_same(result, cx.load(tmp_path / "again.nc"))
    cx.write_report(result, tmp_path / "report.html")


@pytest.mark.parametrize("name", ["dag-1b", "factors-1", "comparison-1", "skeleton-1b"])
def test_a_file_of_format_2_opens_whole(name):
    """Each was saved from the result in the file of format 1. Never write these again either."""
    path = SAVED / f"{name.split('-')[0]}-2.nc"
    assert_same(cx.load(SAVED / f"{name}.nc"), cx.load(path))
    with xarray.open_datatree(path) as tree:
        assert tree.attrs["causax_format"] == 2


@pytest.mark.parametrize("kind", RECORDS)
def test_the_schema_has_every_field_of_each_class(kind):
    listed = {entry.argument or entry.attribute or name for name, entry in RECORDS[kind].items()}
    assert listed == set(inspect.signature(storage.CLASSES[kind]).parameters) - UNSAVED


def test_renaming_a_class_and_a_field_changes_no_file(monkeypatch):
    class Ranking(NamedTuple):
        columns: np.ndarray
        share: np.ndarray
        score: np.ndarray

    before = cx.load(SAVED / "dag-2.nc")
    content = before.to_bytes()
    monkeypatch.setitem(storage.CLASSES, "orderings", Ranking)
    monkeypatch.setitem(RECORDS["orderings"], "usage", Array("ordering", attribute="share"))
    for name in ("dag-1b.nc", "dag-2.nc"):
        after = cx.load(SAVED / name)
        np.testing.assert_array_equal(after.best_orderings.share, before.best_orderings.usage)
    assert after.to_bytes() == content


def test_a_field_from_a_later_release_is_not_dropped_in_silence(tmp_path):
    path = shutil.copy(SAVED / "dag-2.nc", tmp_path)
    with h5netcdf.File(path, "a") as file:
        file.create_variable("lags", ["cause"], int).attrs["numpy_type"] = "int64"
    with pytest.raises(ValueError, match=r"saved it with dag\.lags.*Upgrade"):
        cx.load(path)


@pytest.mark.parametrize("name", ["dag-1.nc", "comparison-2.nc"])
def test_a_file_that_is_not_whole_or_is_newer_is_refused(name, tmp_path):
    content, path = (SAVED / name).read_bytes(), tmp_path / "fit.nc"
    for broken in (
        b"",
        b"a,b\n1,2",
        content[:100],
        content[:-1],
        content.replace(b'"notes"', b'"votes"'),
    ):
        path.write_bytes(broken)
        with pytest.raises(ValueError, match="cut short or damaged"):
            cx.load(path)
    path.write_bytes(content)
    with h5netcdf.File(path, "a") as file:
        file.attrs["causax_format"] = 3
    with pytest.raises(ValueError, match=r"format 3.*Upgrade"):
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


@pytest.mark.parametrize("method", [cx.fit_dag, cx.fit_skeleton])
def test_a_result_with_no_edges_comes_back_whole(method, tmp_path):
    forbidden = cx.Knowledge(forbidden=[("x0", "x1"), ("x1", "x0")])
    fit = method(np.random.default_rng(0).laplace(size=(100, 2)), knowledge=forbidden)
    fit.save(tmp_path / "fit.nc")
    assert_same(fit, loaded := cx.load(tmp_path / "fit.nc"))
    assert loaded.edges().empty
