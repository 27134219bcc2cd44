import dataclasses
import functools
import os
import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import causax as cx
from causax import simulate
from causax.sampling import compiling, layout

pytestmark = pytest.mark.filterwarnings(
    "ignore::causax.ConvergenceWarning", "ignore::causax.DataWarning"
)
# The Gibbs samplers take long to compile, so they get the rows and chunks that other tests compile.
GIBBS_ROWS, SHORT = 500, {"warmup": 20, "sweeps": 20, "chains": 2}


def tables(count, d=4, rows=300, first=0):
    return [simulate.sparse_dag(d, rows, degree=2, seed=first + n).data for n in range(count)]


def assert_same(one, other, *fields):
    for field in fields:
        np.testing.assert_array_equal(getattr(one, field), getattr(other, field))


def test_a_result_is_that_of_a_single_fit_whatever_its_neighbours():
    given = tables(70)
    given[1].iloc[:15] += np.random.default_rng(0).normal(0, 30, (15, 4))  # It is fitted twice.
    given[2]["x0"] = given[2]["x1"].abs() + 0.2 * given[2]["x2"] ** 2 + 0.2 * given[2]["x0"]
    linear = functools.partial(cx.fit_dag, model="linear")
    many = cx.fit_many(linear, given, seed=3, chunk_size=32)
    assert len(many[1].outlying_rows) and many[2].misfit > 1
    for at in 0, 1, 2, 40, 69:
        alone = linear(given[at], seed=many[at].settings["seed"])
        assert_same(many[at], alone, "edge_probability", "weights", "outlying_rows", "misfit")
        pd.testing.assert_frame_equal(many[at].orderings, alone.orderings)
    assert_same(cx.fit_many(linear, given[:1], seed=3)[0], many[0], "weights")
    assert len({fit.settings["seed"] for fit in many}) == 70
    assert (cx.fit_many(linear, given[:1], seed=4)[0].weights != many[0].weights).any()


def test_a_search_is_that_of_a_single_fit():
    given = tables(20, d=14, rows=200)
    many = cx.fit_many(cx.fit_dag, given, model="linear", chunk_size=20)
    for at in 0, 7, 19:
        alone = cx.fit_dag(given[at], model="linear", seed=many[at].settings["seed"])
        assert_same(many[at], alone, "edge_probability", "weights")


def test_the_gibbs_fits_are_those_of_single_fits():
    given, short = tables(3, rows=GIBBS_ROWS), {"warmup": 0, "sweeps": 500, "chains": 2}
    given[1]["x0"] = given[1]["x1"] + 0.15 * given[1]["x0"]  # It has its own floor for the noise.
    for at, verdict in enumerate(cx.fit_many(cx.compare_models, given, chunk_size=3, **short)):
        alone = cx.compare_models(given[at], seed=verdict.settings["seed"], **short)
        assert_same(verdict, alone, "log_ratio", "factor_log_density")
        assert_same(verdict.factors, alone.factors, "loading_draws")


@pytest.mark.parametrize("options", [{}, {"test": "rank", "algorithm": "hiton"}, {"max_size": 1}])
def test_pooled_skeletons_are_those_of_single_fits(options):
    given = [simulate.sparse_dag(14, 400, degree=2 + n % 4, seed=n).data for n in range(12)]
    given += [given[0][:200], given[1].assign(x0=np.where(given[1]["x0"] > 0, "high", "low"))]
    many = cx.fit_many(cx.fit_skeleton, given, chunk_size=14, **options)
    for table, fit in zip(given, many, strict=True):
        if fit:
            alone = cx.fit_skeleton(table, **options)
            assert_same(fit, alone, "p_values", "q_values", "guarantee")
            for pooled, own in zip(fit.certificates, alone.certificates, strict=True):
                np.testing.assert_array_equal(pooled, own)
    assert len(many.failed) == ("test" in options)


def test_bad_data_sets_harm_no_others():
    good, infinite = tables(2), tables(1)[0].replace({tables(1)[0].iloc[0, 0]: np.inf})
    given = [
        good[0],
        None,
        good[0][:1],
        "a.csv",
        infinite,
        np.ones((300, 4)),
        [[1], [1, 2]],
        good[1],
    ]
    for fit, field in (cx.fit_dag, "weights"), (cx.fit_skeleton, "p_values"):
        many = cx.fit_many(fit, given, chunk_size=8)
        assert [own.name for own in many.failed] == [1, 2, 3, 4, 5, 6]
        assert "infinity" in many[4].reason and many[4].kind == "DataError"
        assert_same(many[7], fit(good[1], seed=many[7].settings["seed"]), field)
    with pytest.raises(AttributeError, match="1 row"):
        many[2].edges()
    assert pickle.loads(pickle.dumps(many)).failed == many.failed


def test_every_kind_of_collection_gives_the_same_results():
    given = [table.to_numpy() for table in tables(3)]

    def refilled(buffer=np.empty((300, 4))):  # noqa: B008
        for table in given:
            buffer[:] = table
            yield buffer

    listed = cx.fit_many(cx.fit_dag, given)
    for other in np.array(given), refilled(), dict(enumerate(given)):
        for one, fit in zip(listed, cx.fit_many(cx.fit_dag, other), strict=True):
            assert_same(one, fit, "weights")
    assert cx.fit_many(cx.fit_dag, []) == []


def test_a_mapping_is_seeded_and_looked_up_by_name():
    small, wide = tables(1)[0], tables(1, d=5, rows=500)[0]
    one = cx.fit_many(cx.fit_dag, {"a": small, "b": wide})
    other = cx.fit_many(cx.fit_dag, {"b": wide, "a": small})
    assert_same(one["a"], other["a"], "weights")
    grouped = pd.concat({"a": small}).groupby(level=0)
    assert_same(cx.fit_many(lambda t, **k: cx.fit_dag(t, **k), grouped)["a"], one["a"], "weights")
    assert one[1] is one["b"] and len(one["b"].names) == 5 and other.names == ["b", "a"]
    with pytest.raises(KeyError):
        cx.fit_many(cx.fit_dag, {1: small, 2: small})[0]


def test_options_are_passed_on_and_wrong_ones_refused():
    bound = functools.partial(cx.fit_factors, chains=2)
    (fit,) = cx.fit_many(bound, tables(1, rows=GIBBS_ROWS), warmup=20, sweeps=30)
    assert fit.loading_draws.shape[:2] == (2, 30)
    with pytest.raises(ValueError, match="noise must be"):
        cx.fit_many(cx.fit_dag, tables(2), noise="pink")
    with pytest.raises(TypeError, match="nois"):
        cx.fit_many(cx.fit_dag, tables(2), nois="laplace")
    with pytest.raises(TypeError, match="single table"):
        cx.fit_many(cx.fit_dag, tables(1)[0])


def test_any_function_and_any_executor_serve():
    with ThreadPoolExecutor(2) as pool:
        found = cx.fit_many(lambda table: 6 // len(table), [[1], [], [1, 2]], executor=pool)
    assert (found[0], found[1].kind, found[2]) == (6, "ZeroDivisionError", 3)


def test_a_callable_object_need_not_be_hashable():
    @dataclasses.dataclass
    class Longer:
        by: int

        def __call__(self, table):
            return len(table) + self.by

    assert cx.fit_many(Longer(2), [[1], [1, 2]]) == [3, 4]
    with pytest.raises(TypeError, match="unexpected"):
        cx.fit_many(Longer(2), [[1]], by=3)


def test_warnings_are_summed_up():
    given = [table.assign(flat=1.0) for table in tables(3)] + tables(1)
    with pytest.warns(cx.DataWarning, match="3 of 4 data sets .* 'flat' was set aside") as seen:
        cx.fit_many(cx.fit_dag, given)
    assert len(seen) == 1 and seen[0].filename == __file__


def test_an_endless_stream_is_read_only_a_little_ahead():
    (table,), read = tables(1), []

    def endless():
        while True:
            read.append(1)
            yield table

    fits = cx.iter_fits(cx.fit_skeleton, endless(), chunk_size=2)
    assert next(fits).discoveries
    fits.close()
    assert len(read) <= 2 * (os.cpu_count() + 4)


@pytest.mark.parametrize(("vectorize", "chunk"), [(False, 20), (True, 8)])
def test_nothing_compiles_after_the_first_chunk(vectorize, chunk, compilations, monkeypatch):
    for held in "_PROGRAMS", "_JITTED":  # Other tests use these programs too.
        monkeypatch.setattr(compiling, held, {})
    given = [table[: 290 + n % 9] for n, table in enumerate(tables(2 * chunk + 3))]
    options = {"model": "linear", "chunk_size": chunk, "vectorize": vectorize}
    cx.fit_many(cx.fit_dag, given[:chunk], **options)
    first = len(compilations)
    cx.fit_many(cx.fit_dag, given, **options)
    assert 0 < first == len(compilations)


def test_vmap_agrees_and_ignores_neighbours():
    given = tables(6)
    plain, mapped = (cx.fit_many(cx.fit_dag, given, vectorize=own) for own in (False, True))
    others = cx.fit_many(cx.fit_dag, given[:1] + tables(5, first=50), vectorize=True)
    assert_same(mapped[0], others[0], "edge_probability", "weights")
    for one, other in zip(plain, mapped, strict=True):
        # Two standard errors of the difference between two sets of 400 draws.
        np.testing.assert_allclose(one.edge_probability, other.edge_probability, atol=0.07)


def test_vmap_runs_the_search_and_the_gibbs_samplers():
    wide = [simulate.sparse_dag(14, 200, degree=2, seed=n) for n in range(2)]
    fits = cx.fit_many(cx.fit_dag, [truth.data for truth in wide], model="linear", vectorize=True)
    assert sum(map(cx.metrics.shd, fits, wide, strict=True)) <= 3
    given = [simulate.sparse_dag(3, 300, degree=1, noise="laplace", seed=n) for n in range(2)]
    options = {"preset": "paper", "warmup": 200, "sweeps": 200}
    fits = cx.fit_many(cx.compare_models, [own.data for own in given], vectorize=True, **options)
    for fit, truth in zip(fits, given, strict=True):
        np.testing.assert_allclose(fit.factors.covariance, truth.data.cov(), atol=0.25)
        assert (fit.dag.link_probability[truth.adjacency] > 0.9).all()


def test_calls_are_narrowed_to_the_devices_memory(monkeypatch):
    def square(vector):
        return vector[:, None] * vector[None]

    wide = layout.Layout.of(64, vectorise=True)
    monkeypatch.setattr(layout, "_memory", lambda stats: 10 * 4 * 100**2)
    assert wide.within_memory(wide.program(square), (np.zeros(100, np.float32),)).width == 8
    # With one chain, the narrowest call needs no program of its own.
    given, options = tables(2, rows=GIBBS_ROWS), SHORT | {"chains": 1}
    plain = cx.fit_many(cx.fit_factors, given, **options)
    for memory in 1, 2**40:
        monkeypatch.setattr(layout, "_memory", lambda stats, memory=memory: memory)
        mapped = cx.fit_many(cx.fit_factors, given, vectorize=True, **options)
        np.testing.assert_allclose(mapped[1].covariance, plain[1].covariance, atol=0.15)


def test_several_devices_share_the_work_and_change_no_result(tmp_path):
    script = """
        import sys, jax, numpy as np, causax as cx
        from causax.sampling import layout

        used, put = set(), layout.Layout.put
        def watched(self, batch):
            placed = put(self, batch)
            used.update(own.device for own in jax.tree.leaves(placed)[0].addressable_shards)
            return placed
        layout.Layout.put = watched

        given = [cx.simulate.sparse_dag(4, 500, degree=2, seed=n).data for n in range(7)]
        dags = cx.fit_many(cx.fit_dag, given, chunk_size=7)
        short = {"warmup": 20, "sweeps": 20, "chains": 2}
        factors = cx.fit_many(cx.fit_factors, given[:4], chunk_size=4, **short)
        assert len(used) == 3
        np.savez(sys.argv[1], [f.weights for f in dags], [f.loadings for f in factors])
    """
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(script), tmp_path / "a.npz"]
    subprocess.run(command, check=True, env=os.environ | {"JAX_NUM_CPU_DEVICES": "3"})
    with np.load(tmp_path / "a.npz") as saved:
        weights, loadings = saved.values()
    given = tables(7, rows=GIBBS_ROWS)
    # The same draws, but a sharded program may round their last bit otherwise.
    unsharded = [fit.weights for fit in cx.fit_many(cx.fit_dag, given)]
    np.testing.assert_allclose(weights, unsharded, rtol=0, atol=1e-6)
    here = cx.fit_many(cx.fit_factors, given[:4], **SHORT)
    np.testing.assert_allclose(
        loadings, [fit.loadings for fit in here], atol=0.05
    )  # Other rounding.


def test_the_gpu_check_needs_few_packages():
    absent = "tqdm clevercsv openpyxl platformdirs networkx xarray matplotlib h5netcdf jinja2 dask"
    script = f"""
        import sys
        sys.modules.update(dict.fromkeys({absent.split()}))
        from causax.cli import main
        sys.exit(main(["gpu-check", "--quick"]))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    for name in b"DagPosterior", b"fit_many":
        assert name + b": 8 tables" in done.stdout and name + b": mean gap" in done.stdout
