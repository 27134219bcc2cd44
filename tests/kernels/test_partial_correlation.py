"""The pure test of partial correlation, against the inverse of each test's own matrix."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy import stats

from causax.kernels import partial_correlation_test

ROWS = 5000
run = jax.jit(partial_correlation_test)


def problem(most, seed=0, columns=14, count=200):
    """A correlation matrix with weak and strong links, and tests with unused places anywhere."""
    rng = np.random.default_rng(seed)
    mixing = np.eye(columns) + np.triu(rng.random((columns, columns)) < 0.15, 1)
    correlations = np.corrcoef((rng.normal(size=(ROWS, columns)) @ mixing).T)
    picks = rng.permuted(np.tile(np.arange(columns), (count, 1)), axis=1)
    unused = rng.random((count, most)) < rng.random((count, 1))
    return correlations, ROWS, *picks.T[:2], np.where(unused, -1, picks[:, 2 : most + 2])


def by_inverting(correlations, rows, x, y, given):
    for variables in np.column_stack([x, y, given]):
        variables = variables[variables >= 0]
        precision = np.linalg.inv(correlations[np.ix_(variables, variables)])
        correlation = -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
        z = np.arctanh(abs(correlation)) * np.sqrt(rows - len(variables) - 1)
        yield correlation, z, np.log(2) + stats.norm.logsf(z)


@pytest.mark.parametrize("most", [0, 4, 10])
@pytest.mark.parametrize(("double", "tolerance"), [(True, 1e-9), (False, 2e-4)])
def test_it_is_as_accurate_as_its_precision_allows(most, double, tolerance):
    expected = np.array(list(by_inverting(*problem(most)))).T
    with jax.enable_x64(double):
        found = np.array(run(*problem(most)))
    assert found.dtype == (np.float64 if double else np.float32)
    assert expected[2].min() < -1000  # Such a p-value is zero even in float64.
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("unused", [0, 8])
def test_a_test_that_cannot_be_run_is_nan_and_spoils_no_other(unused):
    values = np.random.default_rng(0).normal(size=(5, 100))
    values[2] = values[0] - 3 * values[1]
    tests = {
        "a determined end": (100, 2, 3, 0, 1, -1),
        "an end that is given": (100, 3, 4, 3, -1, -1),
        "too few rows": (5, 3, 4, 0, 1, -1),
        "padding": (100, -1, 4, -1, -1, -1),
        "no such end": (100, 3, 5, -1, -1, -1),
        "no such given variable": (100, 3, 4, 5, -2, -1),
        "sound": (100, 3, 4, 0, 1, -1),
        "a redundant set": (100, 3, 4, 0, 1, 2),
    }
    rows, x, y, *given = np.array(list(tests.values())).T
    found = run(np.corrcoef(values), rows, x, y, np.array(given + [x * 0 - 1] * unused).T)
    np.testing.assert_array_equal(np.isnan(found.log_p_value), [True] * 6 + [False] * 2)
    np.testing.assert_allclose(*found.correlation[-2:], atol=1e-5)


def test_it_maps_over_tables_with_one_set_for_every_test():
    matrices = np.stack([problem(0, seed)[0] for seed in range(3)])
    tests = ROWS, np.arange(3), np.arange(3, 6), np.array([[7, 8]])
    found = jax.jit(jax.vmap(lambda matrix: partial_correlation_test(matrix, *tests).z))(matrices)
    for matrix, z in zip(matrices, found, strict=True):
        expected = [row[1] for row in by_inverting(matrix, *tests[:3], tests[3].repeat(3, axis=0))]
        np.testing.assert_allclose(z, expected, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("most", [4, 10])
def test_it_lowers_for_cuda_with_no_calls_out(most):
    module = jax.export.export(run, platforms=["cuda"])(*problem(most)).mlir_module()
    assert "custom_call" not in module


SHARDED = """
import sys
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
sys.path.insert(0, sys.argv[1])
from test_partial_correlation import partial_correlation_test, problem, run

specs = P(), P(), P("test"), P("test"), P("test")
by_table = jax.jit(jax.vmap(partial_correlation_test))
for most in 2, 8:
    alone = run(*problem(most)).z
    tables = [np.stack([part, part]) for part in problem(most)]
    for kind in AxisType.Auto, AxisType.Explicit:
        mesh = jax.make_mesh((2,), ("test",), (kind,))
        mapped = jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=P("test"))
        placed = jax.device_put(problem(most), tuple(NamedSharding(mesh, spec) for spec in specs))
        stacked = jax.device_put(tables, NamedSharding(mesh, P("test")))
        with jax.set_mesh(mesh):
            results = run(*placed), jax.jit(mapped)(*placed), by_table(*stacked)
        for _, z, _ in results:
            assert 2 * z.addressable_data(0).size == z.size
            np.testing.assert_allclose(z, np.broadcast_to(alone, z.shape), rtol=1e-4, atol=1e-4)
"""


def test_the_tests_can_be_sharded(request):
    subprocess.run([sys.executable, "-c", SHARDED, request.path.parent], check=True)


def test_wrong_shapes_and_types_are_refused(unchecked):
    with pytest.raises(ValueError, match="must be a square matrix"):
        partial_correlation_test(np.ones((50, 3)), 50, [0], [1], [[2]])
    with pytest.raises(ValueError, match=r"given \(tests, size\)"):
        partial_correlation_test(np.eye(3), 50, [0], [1], [2])
    with pytest.raises(ValueError, match="as integers"):
        partial_correlation_test(np.eye(3), 50, [0.5], [1], [[2]])
