import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cloudpickle
import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

import causax as cx
from causax import patches
from causax.kernels import xla
from causax.sampling import cache_files, cache_keys, compiling
from causax.sampling.compiling import compiled
from causax.sampling.layout import Layout
from causax.sampling.threads import in_threads

TERMS = np.log(np.arange(1, 5, dtype=np.float32))
# The wrappers that check shapes are not our code, so a program with one is never cached.
log_sum, turns, fold, barrier = map(inspect.unwrap, (xla.log_sum, xla.turns, xla.fold, xla.barrier))


def use_jax_cache(folder):
    jax.config.update("jax_compilation_cache_dir", folder and str(folder))
    compilation_cache.reset_cache()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, compilations):
    """An empty compile cache, in a process that has patched nothing and has no cache of JAX's."""
    usual = jax.config.jax_compilation_cache_dir
    use_jax_cache(None)
    monkeypatch.setenv("CAUSAX_CACHE", str(tmp_path))
    patched = cache_keys._SEEN_PATCHED.copy()
    cache_keys._SEEN_PATCHED.clear()
    yield tmp_path / "programs"
    cache_keys._SEEN_PATCHED.intersection_update(patched)
    cache_keys._SEEN_PATCHED.update(patched)
    use_jax_cache(usual)


@pytest.fixture
def loads(compilations):
    """Run a small program as a new process would, and say whether it came from our cache."""

    def run(terms=TERMS, function=log_sum):
        compiling._PROGRAMS.clear()
        compilations.clear()
        found = np.asarray(compiled(function)(terms))
        np.testing.assert_allclose(found, np.log(np.exp(np.asarray(terms)).sum()), rtol=1e-6)
        return not compilations

    return run


def python(script, **settings):
    inherited = {name: value for name, value in os.environ.items() if "JAX_COMP" not in name}
    words = [sys.executable, "-W", "error", "-c", script]
    done = subprocess.run(words, env=inherited | settings, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


def test_a_later_process_gets_the_same_fit_without_tracing_or_a_change_of_settings(folder):
    script = """
import hashlib, sys, jax, causax as cx
settings, traced = jax.config.values, []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **more: traced.append(name))
table = cx.simulate.sparse_dag(4, 500, degree=2).data.add_prefix("secret")
fit = cx.fit_dag(table)
assert jax.config.values == settings
print(hashlib.sha256(fit.edges().to_csv().encode()).hexdigest())
print(sum("compile_duration" in name for name in traced), len(traced), "equinox" in sys.modules)
"""
    first, compiles, *_ = python(script).split()
    second, again, stages, slow_import = python(script).split()
    assert first == second and int(compiles) > 0 == int(again) and slow_import == "False"
    assert int(stages) <= 3  # Linking LAPACK lowers one operation.
    assert not any(b"secret" in entry.read_bytes() for entry in folder.iterdir())


def test_a_later_process_loads_a_sampler_and_can_return_a_module():
    script = """
import jax, numpy as np
from causax import kernels, sampling
from causax.sampling.compiling import compiled
from causax.kernels.xla import barrier
assert isinstance(compiled(barrier)(kernels.SpikeSlab()), kernels.SpikeSlab)
data = kernels.Data.from_rows(np.random.default_rng(0).normal(size=(32, 2)))
kernel, key, names = kernels.DagGibbs(kernels.Laplace()), jax.random.key(0), []
jax.monitoring.register_event_duration_secs_listener(lambda *_, **more: names.append(str(more)))
run = sampling.sample(kernel, key, data, sampling.Schedule(0, 2), chains=1)
print(any("_advance" in name for name in names), jax.tree.leaves(run))
"""
    first, second = (python(script).split(maxsplit=1) for _ in range(2))
    assert (first[0], second[0]) == ("True", "False") and first[1] == second[1]


def test_a_later_process_can_call_lapack_and_shard(folder):
    script = """
import jax, numpy as np
from causax.sampling.layout import Layout
layout = Layout.of(2)
squares = layout.put(np.float32([4, 9]).reshape(2, 1, 1))
print(len(layout.devices), np.ravel(layout.program(jax.numpy.linalg.cholesky.__wrapped__)(squares)))
"""
    settings = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    assert python(script, **settings) == "2 [2. 3.]\n"
    (entry,) = folder.iterdir()
    written = entry.stat().st_ino
    assert python(script, **settings) == "2 [2. 3.]\n" and entry.stat().st_ino == written


def test_whatever_changes_a_program_changes_its_key(loads, monkeypatch):
    assert not loads() and loads() and loads(TERMS + 1)
    assert not loads(TERMS[:3]) and not loads(np.arange(4, dtype=np.int32))
    for setting in jax.enable_x64(True), jax.default_matmul_precision("highest"):
        with setting:
            assert not loads() and loads()
    assert not loads(Layout.of(1).put(TERMS)) and loads(Layout.of(1).put(TERMS))
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")
    assert not loads() and loads()


def test_static_arguments_with_other_values_are_other_programs():
    for _ in range(2):
        compiling._PROGRAMS.clear()
        for count in 2, 3:
            assert len(compiled(turns, count)()) == count


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[: len(whole) // 2],
        lambda whole: whole[:-200] + bytes([whole[-200] ^ 1]) + whole[-199:],
        lambda whole: b"",
    ],
    ids=["half", "one bit", "empty"],
)
def test_a_damaged_entry_is_replaced_quietly(folder, loads, damage):
    loads()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert not loads() and loads()


def test_a_whole_entry_that_does_not_load_is_replaced(folder, loads):
    loads()
    (entry,) = folder.iterdir()
    cache_files.write(folder, entry.stem, b"not a program")
    assert not loads() and loads()


def test_the_folder_can_be_deleted_blocked_or_turned_off(folder, loads, monkeypatch):
    loads()
    shutil.rmtree(folder)
    folder.touch()
    assert not loads() and not loads()
    folder.unlink()
    assert not loads() and loads()
    monkeypatch.setenv("CAUSAX_CACHE", "off")
    assert not loads() and not loads()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_nothing_is_loaded_that_someone_else_could_have_written(folder, loads, monkeypatch):
    usual = os.umask(0)
    try:
        loads()
    finally:
        os.umask(usual)
    (entry,) = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)
    entry.chmod(0o620)
    assert not loads() and loads()
    folder.chmod(0o702)
    assert not loads() and not loads()
    folder.chmod(0o700)
    assert loads()
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert not loads() and not loads()


def test_the_entries_that_lay_unused_longest_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache_files, "_MOST_BYTES", 3500)
    for age, key in enumerate("abc"):
        cache_files.write(folder, key, bytes(1000))
        os.utime(folder / f"{key}.program", (age, age))
    (folder / "notes.txt").write_bytes(bytes(5000))
    assert cache_files.read(folder, "a")
    cache_files.write(folder, "d", bytes(1000))
    assert {file.stem for file in folder.iterdir()} == {"a", "c", "d", "notes"}


def test_a_reader_sees_only_whole_entries_while_others_write(folder):
    def write_and_read(number):
        cache_files.write(folder, "key", bytes([number]) * 100_000)
        return cache_files.read(folder, "key")

    assert all(len(set(content)) == 1 for content in in_threads(write_and_read, range(40), most=8))
    assert len(list(folder.iterdir())) == 1


def test_other_peoples_code_is_never_kept(folder, loads):
    class Terms(tuple):
        pass

    jax.tree_util.register_pytree_node(Terms, lambda t: (tuple(t), None), lambda _, t: Terms(t))
    loads(function=lambda terms: xla.log_sum(terms))
    compiled(fold, lambda one, two: one + two)(TERMS)
    compiled(fold, jax.jit(lambda one, two: one + two))(TERMS)
    compiled(barrier)(Terms([TERMS]))
    assert not folder.exists()


@pytest.mark.parametrize(
    ("owner", "name"), [(xla, "barrier"), (xla, "_UNROLLED"), (Layout, "put"), (Layout, "count")]
)
def test_a_patched_causax_neither_reads_nor_writes(folder, loads, monkeypatch, owner, name):
    loads()
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, 2 if name.isupper() else lambda arrays: arrays)
        assert not loads() and not loads(TERMS[:3])
    assert len(list(folder.iterdir())) == 1 and not patches.is_patched()


def test_an_edit_of_the_source_is_noticed_even_while_a_process_runs(tmp_path, folder):
    source = Path(cx.__file__).parent
    shutil.copytree(source, tmp_path / "causax", ignore=shutil.ignore_patterns("__pycache__"))
    script = """
import pathlib
from causax.kernels import xla
from causax.sampling.compiling import compiled
print(compiled(xla.turns, 2)())
file = pathlib.Path(xla.__file__)
file.write_text(file.read_text().replace("return jnp.arange(", "return 5 + jnp.arange("))
print(compiled(xla.turns, 3)())
"""
    assert python(script, PYTHONPATH=str(tmp_path)) == "[0 1]\n[0 1 2]\n"
    assert len(list(folder.iterdir())) == 1
    assert python(script, PYTHONPATH=str(tmp_path)) == "[5 6]\n[5 6 7]\n"


def test_a_program_from_the_cache_of_jax_is_not_saved_without_its_code(tmp_path, folder, loads):
    use_jax_cache(tmp_path / "jax")
    loads()
    shutil.rmtree(folder)
    assert not loads() and not folder.exists()


def test_a_users_programs_are_kept_on_request(tmp_path):
    script = """
import jax
from causax.sampling.cache import cache_compiled_code
cache_compiled_code()
jax.jit(lambda x: 2 * x)(1)
"""
    python(script, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="100")
    assert list(tmp_path.glob("jit*-cache"))


def test_the_package_can_be_sent_to_a_worker():
    assert cloudpickle.loads(cloudpickle.dumps(cx)) is cx
