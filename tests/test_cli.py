import json
import os
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import causax as cx
from causax import load
from causax.cli import analyze, main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Work in an empty folder that holds the example."""
    monkeypatch.chdir(tmp_path)
    assert main(["simulate", "-d", "4", "--degree", "2", "--out", "example"]) == 0
    return tmp_path


def pairs(table):
    return set(zip(table["source"], table["target"], strict=True))


def likely_edges(path):
    return pairs(pd.read_csv(path).query("probability > 0.5"))


def test_analyze_finds_the_example_and_a_similar_table_compiles_nothing(folder):
    def causax(line):
        environment = os.environ | {"CAUSAX_CACHE": "cache"}
        del environment["JAX_COMPILATION_CACHE_DIR"]
        words = [sys.executable, "-m", "causax", *line.split()]
        return subprocess.run(words, env=environment, capture_output=True, text=True, check=True)

    assert "Preferred: the DAG" in causax("analyze example/data.csv --out out").stdout
    assert likely_edges("out/edges.csv") == pairs(pd.read_csv("example/truth.csv"))
    summary = json.loads((folder / "out/summary.json").read_text())
    assert summary["preferred"] == "dag"
    links = pd.read_csv("out/links.csv").query("probability > 0.5 and q_value < 0.05")
    assert set(map(frozenset, pairs(links))) == set(map(frozenset, likely_edges("out/edges.csv")))
    assert pd.read_csv("out/edges.csv").query("in_summary")["q_value"].max() < 0.05
    assert {*summary["files"], "summary.json"} == {path.name for path in (folder / "out").iterdir()}

    def programs():  # One that failed to load would be written again, as a new file.
        return {path: path.stat().st_ino for path in (folder / "cache/programs").iterdir()}

    compiled = programs()
    causax("simulate -d 4 -n 530 --seed 1 --out example")
    causax("analyze example/data.csv --out out")
    assert len(compiled) > 3
    assert programs() == compiled


@pytest.mark.parametrize(
    ("command", "file"),
    [("dag", "edges.csv"), ("factors", "loadings.csv"), ("compare", "edges.csv")],
)
def test_names_stay_text(folder, command, file, capsys):
    data = pd.read_csv("example/data.csv").set_axis(["=1+1", 'a"b', "压力", "@x"], axis=1)
    data.assign(site=1).to_csv("odd.csv", index=False)
    assert main([command, "odd.csv", "--out", "out"]) == 0
    cells = set(pd.read_csv(folder / "out" / file).iloc[:, :2].to_numpy().ravel())
    assert cells >= {"'=1+1", 'a"b', "压力", "'@x"}
    assert "causax: warning:" in capsys.readouterr().err


def test_factors_scores_the_rows_of_another_file(folder):
    pd.read_csv("example/data.csv").head(3).to_csv("new.csv", index=False)
    assert main(["factors", "example/data.csv", "--out", "out", "--score", "new.csv"]) == 0
    scores = pd.read_csv("out/scores.csv").head(3)
    pd.testing.assert_frame_equal(pd.read_csv("out/new_scores.csv"), scores)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("neighbors example/data.csv --out out --target x9", "no column 'x9'"),
        ("skeleton example/data.csv --out out --fdr 5", "fdr must be between 0 and 1"),
        ("dag nothing.csv --out out", "nothing.csv"),
        ("dag example/data.csv --out out --noise normal", "noise must be"),
        ("dag example/data.csv --out out --splits -1", "--splits must be"),
        ("factors example/data.csv --out out --factors 0", "factors must be"),
        ("dag example/data.csv --out example/data.csv/out", "not a folder"),
        ("simulate lingam --degree 2 --out out", "--degree applies only"),
        ("simulate --seed -1 --out out", "--seed"),
        ("dag example/data.csv --out out --encoding utf8-sig", "not a text encoding"),
        ("dag example/data.csv --out out --drop x9", "no such column"),
        ("dag example/data.csv --out out --drop x0 --drop x1 --drop x2", "1 column"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(folder, capsys, line, message):
    assert main(line.split()) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert error.startswith("causax: error: ")
    assert message in error
    assert not (folder / "out").exists()


def test_a_usage_error_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["dag", "example/data.csv"])
    (error,) = capsys.readouterr().err.splitlines()
    assert "--out" in error


@pytest.mark.parametrize("out", [".", "example"])
def test_a_file_that_the_user_made_or_changed_is_never_replaced(folder, capsys, out):
    (folder / out / "data.csv").write_text("mine")
    assert main(["simulate", "--out", out]) == 1
    assert "would be replaced" in capsys.readouterr().err
    assert (folder / out / "data.csv").read_text() == "mine"


def test_analyze_gives_the_dag_of_a_table_too_short_for_a_factor_model(folder, capsys):
    pd.read_csv("example/data.csv").head(15).to_csv("short.csv", index=False)
    assert main(["analyze", "short.csv", "--out", "out"]) == 0
    assert "The factor model was not fitted" in capsys.readouterr().err
    summary = json.loads((folder / "out/summary.json").read_text(), parse_constant=pytest.fail)
    assert {"edges.csv", "links.csv"} < set(summary["files"]) and "noise.csv" not in summary[
        "files"
    ]


def test_skeleton_and_neighbors_find_the_examples_links(folder):
    true = set(map(frozenset, pairs(pd.read_csv("example/truth.csv"))))
    for line, links in (
        ("skeleton", true),
        ("neighbors --target x1", {link for link in true if "x1" in link}),
    ):
        assert main([*line.split(), "example/data.csv", "--out", "out", "--fdr", "0.01"]) == 0
        assert set(map(frozenset, pairs(pd.read_csv("out/edges.csv")))) == links
        summary = json.loads((folder / "out/summary.json").read_text(), parse_constant=pytest.fail)
        assert (summary["settings"]["fdr"], summary["skeleton"]["test"]) == (0.01, "fisher_z")


def test_analyze_gives_a_dag_and_the_links_of_a_categorical_table(folder, capsys, monkeypatch):
    data, asked = pd.read_csv("example/data.csv"), {}
    dag = cx.fit_dag(data)  # It stands in for a fit whose program no other test needs.
    monkeypatch.setattr(analyze, "causax", SimpleNamespace(fit_skeleton=cx.fit_skeleton))
    analyze.causax.fit_dag = lambda frame, **options: asked.update(options) or dag
    data.round().clip(-1, 1).astype(int).to_csv("codes.csv", index=False)
    assert main(["analyze", "codes.csv", "--out", "out", "--all-categorical"]) == 0
    assert "from the g_squared test" in capsys.readouterr().out
    assert asked["kinds"] == dict.fromkeys(data, "nominal")
    assert pd.read_csv("out/links.csv")["probability"].count() >= 3


def test_analyze_gives_a_mixed_table_the_default_dag_and_a_linear_verdict(capsys):
    truth = cx.simulate.mixed(5, 500, curved=1, warped=1, seed=3)
    (nominal,) = (name for name, kind in truth.kinds.items() if kind == "nominal")
    truth.data.to_csv("mixed.csv", index=False)
    assert main(["analyze", "mixed.csv", "--out", "out", "--splits", "1"]) == 0
    printed, both = capsys.readouterr(), load("out/fit.nc")
    dag = pickle.loads(pickle.dumps(cx.fit_dag(cx.read_table("mixed.csv"))))
    np.testing.assert_array_equal(both.dag.edge_probability, dag.edge_probability)
    assert list(both.scored_dag.set_aside) == [nominal] and not both.scored_dag.splines
    assert printed.err.count(repr(nominal)) == 1
    assert {"".join(printed).count(said) for said in [*dag.decisions, *dag.advice]} == {1}
    assert json.loads(Path("out/summary.json").read_text())["dag"]["kinds"] == dag.kinds
    assert "split at random 1 time," in Path("out/report.html").read_text("utf-8")
    assert len(dag.stability(1)) == dag.adjacency.sum() > 0

    line = f"dag mixed.csv --out out --model linear --kind {nominal}=nominal --splits 0"
    assert main(line.split()) == 0
    assert dag.averaged and not load("out/fit.nc").averaged


def test_help_does_not_load_jax():
    check = "import sys, causax.cli; causax.cli.main; assert 'jax' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_sachs(sachs):
    assert main(["dag", str(sachs / "observational.csv"), "--out", "out"]) == 0
    found = set(map(frozenset, likely_edges("out/edges.csv")))
    truth = set(map(frozenset, pairs(pd.read_csv(sachs / "consensus.edges.csv"))))
    assert len(found & truth) >= 7
    assert len(found - truth) <= 6


def test_knowledge_interventions_and_every_file(capsys):
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 600))
    arm = np.resize(["none", "b"], 600)
    b = np.where(arm == "b", b, b + a)
    pd.DataFrame({"a": a, "b": b, "c": c + b, "arm": arm}).to_csv("trial.csv", index=False)
    Path("known.toml").write_text('required = [["a", "b"]]\n', encoding="utf-8-sig")
    common = ["trial.csv", "--knowledge", "known.toml"]
    assert main(["dag", *common, "--interventions", "arm", "--out", "one"]) == 0
    assert main(["dag", *common, "--set", "b", "arm", "b", "--out", "two"]) == 0
    assert not capsys.readouterr().err
    for name in "edges.csv", "effects.csv", "report.html", "fit.nc", "graph.dot", "graph.graphml":
        assert Path("one", name).read_bytes() == Path("two", name).read_bytes()
    effects = pd.read_csv("one/effects.csv").set_index(["source", "target"])
    assert effects.loc[("a", "c"), "mean"] == pytest.approx(
        load("one/fit.nc").total_effect("a", "c").mean
    )
    assert effects.loc[("a", "c"), "mean"] == pytest.approx(1, abs=0.15)

    assert main(["skeleton", *common, "--interventions", "arm", "--out", "links"]) == 0
    summary = json.loads(Path("links/summary.json").read_text(), parse_constant=pytest.fail)
    assert [edge["given"] for edge in summary["skeleton"]["edges"]] == [False, True]
    Path("known.toml").write_text('required = [["a", "b"], ["b", "a"]]')
    assert main(["dag", *common, "--out", "one"]) == 1
    assert "cycle: a -> b -> a" in capsys.readouterr().err


def test_a_file_past_the_commands_limit_is_not_parsed(monkeypatch, capsys):
    monkeypatch.setattr("causax.methods.options.MAX_INPUT_CELLS", 1000)
    monkeypatch.delattr("pandas.read_csv")
    assert main(["dag", "example/data.csv", "--out", "out"]) != 0
    assert "more than 250 rows of 4 columns" in capsys.readouterr().err
