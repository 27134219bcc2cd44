import errno
import functools
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import causax as cx
from causax import files, metrics, simulate
from causax.cli import main
from causax.cli.workers import executor_for, share_gpus
from causax.methods.dag import order
from causax.sampling import checkpoint
from causax.sampling.layout import CALLS_AT_ONCE

pytestmark = pytest.mark.filterwarnings(
    "ignore::causax.ConvergenceWarning", "ignore::causax.DataWarning"
)
GRID = """
seeds = 48
shard_size = 2
methods = ["skeleton"]

[simulate]
d = [6, 30]
n = 300
"""
GPU_SETTINGS = (
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "XLA_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
)


def run(*arguments):
    return main([str(argument) for argument in arguments])


def shards(out):
    return {path: path.stat().st_mtime_ns for path in Path(out, "shards").glob("*.json")}


def wait_for_shards(out, count, process):
    while len(shards(out)) < count:
        assert process.poll() is None
        time.sleep(0.005)


@pytest.fixture(autouse=True)
def no_gpu_settings(monkeypatch):
    for name in GPU_SETTINGS:  # Set first, so that what a command sets is undone too.
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return tmp_path_factory.mktemp("finished")


@pytest.fixture
def grid(tmp_path, finished):
    """A grid file, whose uninterrupted results are in the folder `whole` beside it."""
    (path := tmp_path / "grid.toml").write_text(GRID)
    if not (finished / "results.csv").exists():
        assert run("sweep", path, "--out", finished) == 0
    shutil.copytree(finished, tmp_path / "whole")
    return path


def assert_whole(out):
    assert (out / "results.csv").read_bytes() == (out.parent / "whole/results.csv").read_bytes()


def test_a_sweeps_rows_are_what_single_fits_give():
    methods = {"dag": {"robust": [True, False]}, "links": "skeleton", "none": lambda t: 0 * t.cov()}
    generator = {"d": 4, "n": [400, 480], "weights": [0.3, 0.6]}
    table = cx.sweep({"seeds": [3, 8], "simulate": generator, "methods": methods})
    assert len(table) == 16 and table["error"].isna().all()
    assert list(table)[:7] == ["model", "d", "n", "weights", "method", "fit_robust", "seed"]
    truth = simulate.sparse_dag(4, 480, weights=(0.3, 0.6), seed=8)
    dag, _, links, none = table.query("n == 480 and seed == 8").to_dict("records")
    assert metrics.score(cx.fit_dag(truth.data, seed=8), truth).items() <= dag.items()
    assert metrics.score_links(cx.fit_skeleton(truth.data), truth).items() <= links.items()
    assert none["shd"] == truth.adjacency.sum()


def test_a_sweep_scores_factors_and_verdicts_and_keeps_failures():
    generators = [{"model": "factor", "d": 4, "n": [4, 500]}, {"d": 4, "n": 500, "degree": 2}]
    methods = {"factors": {}, "compare": {"model": "linear"}}
    table = cx.sweep({"seeds": 1, "simulate": generators, "methods": methods})
    assert table["error"][:2].str.contains("rows").all()
    assert (table["loading_error"][2:5] < 0.5).all() and table["correct"][5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "no 'seed'"),
        ({"seeds": [1, 1]}, "twice"),
        ({"seeds": 10**9}, "give from 1 to"),
        ({"simulate": {"d": 4, "n": []}}, "empty list"),
        ({"simulate": {"d": 4, "n": 50, "degre": 2}}, "degre"),
        ({"simulate": {"d": [4, 0], "n": 50}}, "d must be"),
        ({"methods": "dags"}, "must be one of"),
        ({"methods": {"dag": {"noise": ["laplace", "pink"]}}}, "noise must be"),
        ({"methods": {"skeleton": {"fdrr": 0.1}}}, "no option 'fdrr'"),
        ({"methods": functools.partial(cx.fit_dag, noise="pink")}, "noise must be"),
    ],
)
def test_a_wrong_grid_is_refused_before_any_work(change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        cx.sweep({"seeds": 2, "simulate": {"d": 4, "n": 50}} | change, out=tmp_path)
    assert not shards(tmp_path)


def test_a_method_that_needs_a_seed_gets_its_rows():
    grid = {"seeds": [3, 8], "simulate": {"d": 4, "n": 50}, "methods": lambda table, seed: seed}
    table = cx.sweep(grid, score=lambda result, truth: {"given": result})
    assert list(table["given"]) == [3, 8]


def test_a_partial_fit_is_sharded_like_the_fit(tmp_path):
    grid = {"seeds": 9, "simulate": {"d": 4, "n": 50}}
    cx.sweep(grid | {"methods": functools.partial(cx.fit_skeleton, fdr=0.1)}, out=tmp_path)
    assert len(shards(tmp_path)) == 1


def test_a_function_without_a_name_finds_its_shards_again(tmp_path):
    def partial(function):
        return functools.partial(lambda *data, **options: function(*data, **options))

    grids = [
        {
            "seeds": 2,
            "simulate": {"model": partial(simulate.sparse_dag), "d": 4, "n": 50},
            "methods": partial(cx.fit_skeleton),
        }
        for _ in range(2)
    ]
    pd.testing.assert_frame_equal(*(cx.sweep(grid, out=tmp_path) for grid in grids))
    assert len(shards(tmp_path)) == 1


def test_a_killed_sweep_resumes(grid, tmp_path):
    out = tmp_path / "grid"
    with subprocess.Popen([sys.executable, "-m", "causax", "sweep", grid]) as process:
        wait_for_shards(out, 5, process)
        process.kill()
    before = shards(out)
    assert len(before) < 48 and not (out / "results.csv").exists()
    unsaved = min(
        own.name for own in shards(tmp_path / "whole") if out / "shards" / own.name not in before
    )
    (out / f"shards/.draft-{files._tag(unsaved)}-0123456789abcdef").touch()
    assert run("sweep", grid) == 0
    assert before.items() < shards(out).items() and not list(out.rglob(".*"))
    assert_whole(out)


@pytest.mark.parametrize("room", [10, 48, 49])  # Among the shards, the table, and the summary.
def test_a_sweep_resumes_after_a_full_disk(room, grid, tmp_path, monkeypatch, capsys):
    out, written = tmp_path / "grid", []

    def fsync(descriptor):
        written.append(descriptor)
        if len(written) > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", fsync)
        assert run("sweep", grid) == 1
    assert "No space left" in capsys.readouterr().err and not list(out.rglob(".*"))
    before = shards(out)
    assert run("sweep", grid) == 0
    assert len(before) == min(room, 48) and before.items() <= shards(out).items()
    assert_whole(out)


def test_the_parts_of_an_array_make_the_same_table(grid, tmp_path):
    for part in 2, 3, 1:
        assert not (tmp_path / "grid/results.csv").exists()
        assert run("sweep", grid, "--shard", f"{part}/3") == 0
    assert_whole(tmp_path / "grid")


@pytest.mark.parametrize("gpus", [(1, 0), (0, 4)])
def test_parts_on_unlike_machines_cut_a_job_alike(gpus, tmp_path, monkeypatch):
    (grid := tmp_path / "grid.toml").write_text(
        "seeds = 20\nsimulate = {d = 3, n = [50, 60]}\n[methods.skeleton]"
    )
    monkeypatch.setattr("causax.batch.shards._QUICK", (4, 2**17))
    parts = []
    for part, count in enumerate(gpus):
        for module in "cli.arrays", "sweeps.run":
            monkeypatch.setattr(f"causax.{module}.local_accelerators", lambda count=count: count)
        assert run("sweep", grid, "--shard", f"{part}/2") == 0
        parts.append(cx.sweep(grid, shard=(part, 2)))
    for table in pd.read_csv(tmp_path / "grid/results.csv"), pd.concat(parts):
        assert len(table) == 40 and not table.duplicated(["n", "seed"]).any()


def test_parts_of_different_jobs_end_in_an_error(tmp_path, capsys):
    def part(index, rows):
        text = f"seeds = 2\nshard_size = 1\nsimulate = {{d = 3, n = {rows}}}\n[methods.skeleton]"
        (grid := tmp_path / "grid.toml").write_text(text)
        return run("sweep", grid, "--shard", f"{index}/2")

    assert [part(1, 50), part(2, 60)] == [0, 1]
    assert "did not run the same job" in capsys.readouterr().err
    assert [part(1, 60), part(1, 70), part(2, 70)] == [0, 0, 0]
    assert set(pd.read_csv(tmp_path / "grid/results.csv")["n"]) == {70}


@pytest.mark.parametrize("name", [None, *GPU_SETTINGS[1:]])
def test_processes_share_a_gpu_unless_the_user_has_said_how(name, monkeypatch):
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

    if name:
        monkeypatch.setenv(name, "0.3")
    share_gpus(4)
    options = generate_pjrt_gpu_plugin_options()
    assert (options["memory_fraction"], options["preallocate"]) == (0.3 if name else 0.2, False)


def test_an_executors_threads_take_one_shard_or_a_devices_chunks_at_a_time(monkeypatch):
    running, counts = [], []

    def in_lockstep(fits, layout, faults):
        running.append(1)
        time.sleep(0.05)
        counts.append(len(running))
        running.pop()
        for number, fit in enumerate(fits):
            fit.close()
            yield number, ValueError("Not fitted.")

    monkeypatch.setattr("causax.batch.chunks.in_lockstep", in_lockstep)
    with ThreadPoolExecutor(8) as pool:
        cx.sweep({"seeds": 4, "shard_size": 1, "simulate": {"d": 3, "n": 50}}, executor=pool)
        assert counts == [1] * 4
        cx.fit_many(cx.fit_dag, np.ones((8, 50, 3)), executor=pool, chunk_size=1, vectorize=True)
    assert len(counts) == 12 and max(counts) <= CALLS_AT_ONCE


def test_processes_make_the_same_table(grid, tmp_path):
    assert run("sweep", grid, "--workers", 2) == 0
    assert_whole(tmp_path / "grid")


@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_that_loses_a_worker_makes_the_same_table(grid, tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    def probe():
        start = time.monotonic()
        time.sleep(0.1)
        settings = tuple(map(os.getenv, GPU_SETTINGS))
        return os.getpid(), start, time.monotonic(), settings

    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 3}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        with executor_for(None, cluster.scheduler_address) as pool:
            tasks = sorted(own.result() for own in [pool.submit(probe) for _ in range(6)])
        assert all(one[0] != two[0] or one[2] <= two[1] for one, two in itertools.pairwise(tasks))
        (settings,) = {task[3] for task in tasks}
        assert settings == ("false", "0.4", None)

        victim = min(client.run(os.getpid).values())
        command = [sys.executable, "-m", "causax", "sweep", grid, "--scheduler"]
        with subprocess.Popen([*command, cluster.scheduler_address]) as process:
            wait_for_shards(tmp_path / "grid", 4, process)
            os.kill(victim, 9)
            assert len(shards(tmp_path / "grid")) < 48
        assert process.returncode == 0
        given = [simulate.sparse_dag(6, 300, seed=n).data for n in range(3)]
        there = cx.fit_many(cx.fit_skeleton, given, executor=client.get_executor())
    assert_whole(tmp_path / "grid")
    np.testing.assert_array_equal(there[2].q_values, cx.fit_skeleton(given[2]).q_values)


def test_changed_settings_and_functions_get_their_own_shards(tmp_path):
    def sweep(method, **generator):
        grid = {"seeds": 2, "simulate": {"d": 5, "n": 200} | generator, "methods": {"m": method}}
        table = cx.sweep(grid, out=tmp_path)
        pd.testing.assert_frame_equal(table, cx.sweep(grid))
        return len(shards(tmp_path))

    def above(level):
        return lambda table: np.triu(table.corr().abs() > level)

    assert [sweep("skeleton"), sweep("skeleton"), sweep("skeleton", degree=1)] == [1, 1, 2]
    assert sweep({"fit": "skeleton", "fdr": 0.2}) == 3
    assert [sweep(above(0.1)), sweep(above(0.1)), sweep(above(0.6))] == [4, 4, 5]


def test_a_digest_follows_the_users_code_and_not_the_process(tmp_path):
    (tmp_path / "mine.py").write_text(
        """
import dataclasses, functools, sys, jax, pandas
from causax.digests import digest
import settings

level = float(sys.argv[1])

@functools.cache
def cached(): return level

@jax.jit
def compiled(x): return x > level

class Helper:
    def __call__(self): return level

@dataclasses.dataclass
class Method:
    names: set
    def __call__(self): return Helper()()

settings.LEVEL, frame = level, pandas.DataFrame({"a": [level], "b": ["text"]})
methods = [lambda: cached(), lambda: compiled(1), Helper(), Method({"a", "b", "c", "d"})]
print(*map(digest, [*methods, lambda: settings.LEVEL, lambda: frame]))
"""
    )
    (tmp_path / "settings.py").write_text("")
    command = [sys.executable, tmp_path / "mine.py"]
    one, again, other = (subprocess.check_output([*command, x]).split() for x in ("1", "1", "2"))
    assert one == again and len({*one, *other}) == 12


def test_only_faults_of_the_data_are_saved_as_failures(tmp_path):
    def generator(seed):
        return simulate.sparse_dag(5 * (seed != 1), 100)

    def absent(table):
        raise ImportError("peer")

    grid = {"seeds": 3, "simulate": {"model": generator}}
    with pytest.raises(ImportError):
        cx.sweep(grid | {"methods": absent}, out=tmp_path)
    assert not shards(tmp_path)
    assert list(cx.sweep(grid | {"methods": "skeleton"})["error"].notna()) == [False, True, False]


def test_a_batch_of_files(tmp_path, capsys):
    paths = [tmp_path / name for name in ("b.csv", "=a.csv", "empty.csv", "more/b.csv")]
    paths[3].parent.mkdir()
    for seed, path in enumerate(paths):
        simulate.sparse_dag(4, 300, degree=2, seed=seed).data.to_csv(path, index=False)
    paths[2].write_text("")
    out = tmp_path / "out"
    command = "batch", "dag", *paths, "--out", out, "--seed", 5, "--shard-size", 2
    assert run(*command) == 0
    assert "empty.csv was not fitted" in capsys.readouterr().err
    edges, listed = pd.read_csv(out / "edges.csv"), pd.read_csv(out / "datasets.csv")
    assert list(edges["dataset"].unique()) == ["b.csv", "'=a.csv", "more/b.csv"]
    assert list(json.loads((out / "summary.json").read_text())["failed"]) == ["empty.csv"]
    alone = cx.fit_dag(cx.read_table(paths[3]), seed=int(listed["seed"][3])).edges()
    np.testing.assert_allclose(edges.query("dataset == 'more/b.csv'")["weight"], alone["weight"])

    before = shards(out)
    paths[2].write_text(paths[0].read_text())
    assert run(*command) == 0
    assert "Ran 1 shard; 1 had been finished" in capsys.readouterr().out
    assert before.items() < shards(out).items()
    assert pd.read_csv(out / "edges.csv")["dataset"].nunique() == 4


@pytest.mark.parametrize(
    ("fit", "d", "options", "field"),
    [
        (cx.fit_factors, 4, {"warmup": 10, "sweeps": 40, "chains": 2}, "loading_draws"),
        (cx.fit_dag, 14, {"model": "linear"}, "weights"),
    ],
)
def test_a_long_fit_goes_on_from_its_checkpoint(fit, d, options, field, tmp_path, monkeypatch):
    table = simulate.sparse_dag(d, 500 if d == 4 else 200, degree=2).data
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(order, "_CALL_WORK", 1)
    save, saves, allowed = checkpoint.Checkpoint.save, [], [np.inf]

    def save_or_die(self, tree):
        if len(saves) >= allowed[0]:
            raise KeyboardInterrupt
        saves.append(save(self, tree))

    monkeypatch.setattr(checkpoint.Checkpoint, "save", save_or_die)
    fit(table, checkpoint=tmp_path / "whole", **options)
    needed, allowed[0] = len(saves), len(saves) + 3
    with pytest.raises(KeyboardInterrupt):
        fit(table, checkpoint=tmp_path, **options)
    allowed[0] = np.inf
    resumed = fit(table, checkpoint=tmp_path, **options)
    assert len(saves) == 2 * needed  # No step was taken twice.
    np.testing.assert_array_equal(getattr(resumed, field), getattr(fit(table, **options), field))
    other = fit(table, checkpoint=tmp_path, seed=1, **options)
    assert (getattr(other, field) == getattr(fit(table, seed=1, **options), field)).all()
