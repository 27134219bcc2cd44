"""The output folder, under other tables, edits, kills and rival runs."""

import csv
import errno
import hashlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import causax
from causax import files, simulate
from causax.cli import main
from causax.cli.folder import Folder, Input
from causax.cli.spreadsheets import as_csv

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    """Work beside two tables of one name."""
    monkeypatch.chdir(tmp_path)
    assert run("simulate -d 4 --out a") == run("simulate -d 4 --seed 1 --out b") == 0


def run(line):
    return main(line.split())


def held(folder):
    return {own.name: own.is_file() and own.read_bytes() for own in Path(folder).iterdir()}


def append(path):
    with Path(path).open("a") as stream:
        stream.write("\n")


def write_like_dag(table):
    """Leave a file that `skeleton` does not replace, without the time of a fit."""
    names, given = ("edges.csv", "effects.csv"), Input(table, files.file_digest(table))
    findings = {"command": "dag", "table": table.name}
    Folder(Path("o"), names, given).write(findings, dict.fromkeys(names, str(table)))


@pytest.mark.parametrize(
    "line", ["skeleton b/data.csv", "batch skeleton b/data.csv", "simulate", "sweep grid.toml"]
)
def test_another_tables_results_are_neither_joined_nor_replaced(line, capsys):
    Path("grid.toml").write_text("seeds = 1\nsimulate = {d = 3, n = 50}")
    write_like_dag(Path("a/data.csv"))
    before = held("o")
    assert run(f"{line} --out o") == 1
    assert "(edges.csv, effects.csv); move them" in capsys.readouterr().err
    assert held("o") == before


@pytest.mark.parametrize("changed", [False, True], ids=["the same table", "a later version"])
def test_a_second_run_sets_the_first_aside_whole_and_a_repeat_adds_nothing(changed, capsys):
    write_like_dag(table := Path("a/data.csv"))
    first = held("o")
    Path("o/notes.txt").write_text("mine")
    if changed:
        append(table)
    assert run("skeleton a/data.csv --out o") == 0
    assert f"is in {Path('o/earlier')}." in capsys.readouterr().out
    assert held("o/earlier") == first
    second = held("o")
    listed = json.loads(second["summary.json"])["files"]
    assert second.keys() == {*listed, "summary.json", "notes.txt", "earlier"}
    assert {entry["command"] for entry in listed.values()} == {"skeleton"}
    assert run("skeleton a/data.csv --out o") == 0 and held("o") == second
    assert run("skeleton a/data.csv --out o --fdr 0.2") == 0
    assert held("o/earlier-2") == {name: second[name] for name in (*listed, "summary.json")}


def test_a_batch_may_grow_into_another_folder():
    assert run("batch skeleton a/data.csv --out o") == 0
    first = Path("o/edges.csv").read_bytes()
    assert run("batch skeleton a/data.csv b/data.csv --out o") == 0
    assert Path("o/earlier/edges.csv").read_bytes() == first
    assert run("skeleton a/data.csv --out o") == 1


def test_a_save_clears_the_drafts_of_a_killed_one_and_no_others():
    paths = [Path(f"{'long' * 30}{end}.dot") for end in "ab"]
    killed = [files.draft_of(path) for path in paths]
    drafts = [own.__enter__() for own in killed]
    for draft in drafts:
        draft.touch()
    causax.fit_skeleton(pd.read_csv("a/data.csv")).save(paths[0])
    assert list(Path().glob(".draft-*")) == drafts[1:]


def test_a_file_that_a_second_run_does_not_make_goes_too():
    for made in ("one.csv", "two.csv"), ("one.csv",):
        folder = Folder(Path("o"), ("one.csv", "two.csv"), Input(Path("t.csv"), str(made)))
        folder.write({"command": "analyze"}, dict.fromkeys(made, ""))
    assert held("o").keys() == {"one.csv", "summary.json", "earlier"}


def test_two_sheets_are_two_tables():
    with pd.ExcelWriter("book.xlsx") as book:
        for name in "ab":
            pd.read_csv(f"{name}/data.csv").head(50).to_excel(book, sheet_name=name, index=False)
    assert [run(f"skeleton book.xlsx --sheet {name} --out o") for name in "aab"] == [0, 0, 1]


def test_a_simulation_shares_its_folder_with_its_own_fits_only():
    assert run("skeleton a/data.csv --out a") == run("skeleton a/data.csv --out a --fdr 0.2") == 0
    assert held("a").keys() > {"data.csv", "truth.csv", "edges.csv"}
    assert run("simulate -d 4 --seed 1 --out a") == 0 and "edges.csv" not in held("a")
    assert run("skeleton a/earlier-3/data.csv --out b") == 1


@pytest.mark.parametrize("name", ["summary.json", "truth.csv"])
def test_an_edit_before_the_work_stops_it(name, capsys):
    append(Path("a", name))
    before = held("a")
    assert run("simulate --out a") == 1
    assert f"{Path('a', name)} would be replaced" in capsys.readouterr().err
    assert held("a") == before


@pytest.mark.parametrize("name", ["summary.json", "truth.csv"])
def test_an_edit_during_the_work_is_kept_and_so_is_the_work(name, monkeypatch, capsys):
    before, write = held("a"), Folder.write
    monkeypatch.setattr(Folder, "write", lambda *own: append(Path("a", name)) or write(*own))
    assert run("simulate -d 4 --seed 1 --out a") == 1
    assert str(Path("a/unplaced")) in capsys.readouterr().err
    assert held("a") == before | {name: before[name] + os.linesep.encode(), "unplaced": False}
    assert held("a/unplaced") == held("b")


def test_a_folder_of_the_first_release_is_recognised():
    def write_as_released(folder, origin, contents):
        entries = {}
        for name, content in contents.items():
            Path(folder, name).write_bytes(content)
            entries[name] = origin | {"sha256": hashlib.sha256(content).hexdigest()}
        text = json.dumps({"causax": "0.1.0", **origin, "note": "mine", "files": entries})
        Path(folder, "summary.json").write_text(text)
        Path(folder, ".draft-0123456789abcdef").touch()
        return text

    simulated = {name: Path("a", name).read_bytes() for name in ("data.csv", "truth.csv")}
    write_as_released("a", {"command": "simulate"}, simulated)
    assert run("skeleton a/data.csv --out a") == 0

    Path("o").mkdir()
    origin = {"command": "dag", "table": "data.csv"}
    summary = write_as_released("o", origin, {"edges.csv": b"1", "effects.csv": b"2"})
    shutil.copy("b/data.csv", "other.csv")
    assert run("skeleton other.csv --out o") == 1
    write_like_dag(Path("b/data.csv"))
    assert held("o").keys() == {"edges.csv", "effects.csv", "summary.json", "earlier"}
    kept = {"edges.csv": b"1", "effects.csv": b"2", "summary.json": summary.encode()}
    assert held("o/earlier") == kept


def test_a_full_disk_names_the_file_and_keeps_the_old_results(monkeypatch, capsys):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = held("a")
    monkeypatch.setattr(files.os, "fsync", fsync)
    assert run("simulate --out a") == 1
    assert repr(str(Path("a/data.csv"))) in capsys.readouterr().err
    assert held("a") == before
    with (
        pytest.raises(OSError, match=r"No space.*'fit\.nc'"),
        files.draft_of(Path("fit.nc")) as own,
    ):
        own.touch()


def test_results_wait_for_a_file_that_another_program_holds(monkeypatch, capsys):
    def rename(path, target, rename=Path.rename):
        if path.name == "truth.csv":  # As on Windows, while a spreadsheet has it open.
            raise PermissionError(errno.EACCES, "In use")
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename)
        assert run("simulate -d 4 --seed 1 --out a") == 1
    assert f"Cannot replace {Path('a/truth.csv')}" in capsys.readouterr().err
    assert run("skeleton b/data.csv --out a") == 0
    assert Path("a/truth.csv").read_bytes() == Path("b/truth.csv").read_bytes()


def test_a_run_that_cannot_get_the_lock_keeps_its_results(monkeypatch):
    monkeypatch.setattr("causax.cli.lock._ATTEMPTS", 0)
    folder = Folder(Path("o"), ("results.csv",), Input(None, "grid"))
    with pytest.raises(OSError, match=r"is locked.*unplaced"):
        folder.write({"command": "sweep"}, {"results.csv": "1"})
    assert Path("o/unplaced/results.csv").read_text() == "1"


def test_a_lock_that_a_kill_left_empty_expires(monkeypatch):
    monkeypatch.setattr("causax.cli.lock._LEASE_SECONDS", 0.1)
    Path("a/.causax-lock").touch()
    assert run("simulate -d 4 --seed 1 --out a") == 0
    assert held("a") == held("b") | {"earlier": False}


# Each child gets a signal just before one step on the file system, and the last gets none.
SIGNALLED = """
import itertools, os, shutil, sys
import filelock, causax.cli.commands, causax.simulate

for step in itertools.count():
    out = shutil.copytree("a", f"stopped/{step}")
    if not os.fork():
        def count(event, arguments, steps=itertools.count()):
            if event in ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir"):
                if "stopped" in str(arguments[0]) and next(steps) == step:
                    os.kill(os.getpid(), int(sys.argv[1]))
        sys.addaudithook(count)
        os._exit(causax.cli.main(["simulate", "-d", "4", "--seed", "1", "--out", out]))
    if not (status := os.waitstatus_to_exitcode(os.wait()[1])):
        break
    assert status in (130, -9)
"""


@forks
@pytest.mark.filterwarnings("ignore:The results of an interrupted run")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_run_that_is_stopped_at_any_step_leaves_the_old_results_or_the_new(name):
    for folder in "ab":
        Path(folder, ".draft-notes").write_text("mine")
    number = str(getattr(signal, name).value)
    subprocess.run([sys.executable, "-c", SIGNALLED, number], check=True, capture_output=True)
    old, new, outcomes = held("a"), held("b"), []
    for out in sorted(Path("stopped").iterdir(), key=lambda own: int(own.name)):
        visible = {own: content for own, content in held(out).items() if own in old}
        assert visible.items() <= old.items() or visible.items() <= new.items()
        assert name == "SIGKILL" or visible in (old, new)
        finished = visible == new or any(out.glob(".*/summary.json"))
        Folder(out, ("data.csv", "truth.csv"), Input(out / "data.csv", ""))  # The next run starts.
        assert held(out) == (new | {"earlier": False} if finished else old)
        assert not finished or held(out / "earlier") | {".draft-notes": b"mine"} == old
        outcomes.append(finished)
    assert outcomes == sorted(outcomes) and min(map(outcomes.count, (False, True))) > 5


# Every child has seen the folder before any of them writes.
RIVALS = """
import multiprocessing, os
import causax.cli.commands, causax.simulate
from causax.cli.folder import Folder

barrier, write = multiprocessing.Barrier(4), Folder.write
Folder.write = lambda *own: (barrier.wait(60), write(*own))[1]
seeds = {}
for seed in "2345":
    if not (child := os.fork()):
        os._exit(causax.cli.main(["simulate", "-d", "4", "--seed", seed, "--out", "a"]))
    seeds[child] = seed
print("won", *(seed for child, seed in seeds.items() if not os.waitpid(child, 0)[1]))
"""


@forks
def test_of_rival_runs_one_succeeds_and_none_is_lost():
    printed = subprocess.check_output([sys.executable, "-c", RIVALS], text=True)
    (winner,) = printed.rpartition("won")[2].split()
    seeds = []
    for folder in Path("a"), *Path("a").glob("unplaced*"):
        seeds.append(json.loads((folder / "summary.json").read_bytes())["settings"]["seed"])
        expected = simulate.sparse_dag(4, 500, seed=seeds[-1]).data
        pd.testing.assert_frame_equal(pd.read_csv(folder / "data.csv"), expected)
    assert seeds[0] == int(winner) and sorted(seeds) == [2, 3, 4, 5]


def test_runs_that_bring_the_same_results_both_succeed():
    both = [Folder(Path("o"), ("results.csv",), Input(None, "grid")) for _ in range(2)]
    for folder in both:
        folder.write({"command": "sweep"}, {"results.csv": "1"})
    assert held("o").keys() == {"results.csv", "summary.json"}


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize(
    ("text", "written"),
    [
        *((text, f"'{text}") for text in ("=1", "-a", "@a", "\ta", " \xa0+1", "\uff1d1")),
        ("\n=1", "'\n'=1"),
        ("a\r=1", "a\r'=1"),
        ("a;=1", "a;'=1"),
        *((text, text) for text in ("a-b", " a", "a; --drop", "a\rb")),
    ],
)
def test_no_cell_or_header_starts_a_formula(text, written, dtype):
    table = pd.DataFrame({text: pd.Series([text, None], dtype=dtype), "n": [-1.5, 2.5]})
    rows = list(csv.reader(io.StringIO(as_csv(table), newline="")))
    assert rows == [[written, "n"], [written, "-1.5"], ["", "2.5"]]


def test_totals_that_were_left_out_are_on_record(capsys):
    table = pd.read_csv("a/data.csv")
    pd.concat([table, table.sum().to_frame().T]).to_csv("t.csv", index=False)
    assert run("skeleton t.csv --out one") == run("batch skeleton t.csv --out many") == 0
    (note,) = json.loads(Path("one/summary.json").read_bytes())["notes"]
    assert note.startswith("Left out 1 row") and note in capsys.readouterr().err
    assert list(pd.read_csv("many/datasets.csv")["warnings"]) == [note]


def test_patterns_are_expanded_as_a_unix_shell_would(capsys):
    Path("sites [1]").mkdir()
    for name in "ba":
        shutil.copy(f"{name}/data.csv", f"sites [1]/{name}.csv")
    assert main(["batch", "skeleton", "sites [1]/*.csv", "--out", "o"]) == 0
    assert list(pd.read_csv("o/datasets.csv")["dataset"]) == ["a.csv", "b.csv"]
    assert run("skeleton a/d?ta.* --out one") == 0
    for line, message in ("batch dag *.tsv", "no file matches"), ("dag a/*.csv", "2 files match"):
        with pytest.raises(SystemExit, match="2"):
            run(f"{line} --out none")
        assert message in capsys.readouterr().err
