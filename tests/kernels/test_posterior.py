"""`DagPosterior` under a user's own transformations, with no compiler options."""

import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import causax as cx
from causax import kernels as k
from causax import simulate
from causax.kernels import batching
from causax.sampling.compiling import QUICK_OPTIONS

KEY, ROWS, SIZE = jax.random.key(0), 400, 5
pytestmark = pytest.mark.filterwarnings("ignore::causax.DataWarning")


def jit(function):
    """Compile quickly. The main batch and the sharded ones have XLA's defaults."""
    return jax.jit(function, compiler_options=QUICK_OPTIONS)


def table(seed=0, size=SIZE, **options):
    return simulate.sparse_dag(size, ROWS, degree=2, seed=seed, **options)


def with_cell(values, value, at=(7, 2)):
    values = values.copy()
    values[at] = value
    return values


def cases():
    """One table for each road through the program."""
    plain, rng = table(noise="uniform").data.to_numpy(), np.random.default_rng(0)
    arm = rng.random(ROWS) < 0.3
    copy = plain[:, 0] + 1e-3 * rng.normal(size=ROWS)
    return {
        "units": (plain + 3) * np.array([1e-12, 1, -1e12, 50, 1e-3]),
        "gaussian": table(1, noise="gaussian").data.to_numpy(),
        "outliers": np.where(rng.random(plain.shape) < 0.01, 7, plain),
        "bent": np.exp(plain / 1.5),
        "trial": np.column_stack([arm, arm + rng.lognormal(size=ROWS), plain[:, :3]]),
        "missing": with_cell(plain, np.nan),
        "infinite": with_cell(plain, np.inf),
        "negative": with_cell(plain, -np.inf),
        "empty": with_cell(plain, np.nan, np.s_[:, 1]),
        "constant": with_cell(plain, 2.0, np.s_[:, 1]),
        "copy": with_cell(plain, copy, np.s_[:, 1]),
        "sunken": with_cell(plain, -1e5, np.s_[:8, 2]),
        "dwarfed": with_cell(plain, 3e7, np.s_[:8, 2]),
        "far": plain + np.array([1e7, 0, 0, 0, 0]),
        "raised": with_cell(plain, 1e5, np.s_[:8, 2]),
    }


CASES = cases()
KEYS, BATCH = jax.random.split(KEY, len(CASES)), np.array(list(CASES.values()), np.float32)
SOUND = ["units", "gaussian", "outliers", "bent", "trial"]


def by_case(batch):
    return {
        name: jax.tree.map(lambda leaf, at=at: leaf[at], batch) for at, name in enumerate(CASES)
    }


@pytest.fixture(scope="module")
def batched():
    """The fifteen tables run in three lanes, as a large batch would."""

    def run(keys, tables, retry):
        return jax.vmap(k.DagPosterior(retry=retry))(keys, tables)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batching, "_LEAST_LANES", 3)
        program = jax.jit(run).lower(KEYS, BATCH, True).compile()
    return lambda retry=True: by_case(jax.device_get(program(KEYS, BATCH, retry)))


@pytest.mark.parametrize("case", SOUND)
def test_it_is_the_posterior_of_fit_dag(batched, case):
    # "linear" would give the trial's yes/no column an equation of its own kind.
    model = k.Linear() if case == "trial" else "linear"
    found, dag = batched()[case], cx.fit_dag(CASES[case], model=model)
    assert found.status == k.Status.OK
    # Four standard errors of a difference between two sets of 400 draws.
    np.testing.assert_allclose(found.edge_probability, dag.edge_probability, atol=0.14)
    for source, target, _, weight, lower, upper in dag.edges(0.5).itertuples(index=False):
        at = dag.names.index(source), dag.names.index(target)
        assert abs(found.weights[at] - weight) < (upper - lower) / 8
    np.testing.assert_array_equal(np.flatnonzero(~found.used[:ROWS]), dag.outlying_rows)
    assert found.findings.misfit == pytest.approx(dag.misfit, rel=0.02)


def test_the_cases_take_every_road_and_say_so_without_retries(batched):
    found, once = batched(), batched(retry=False)
    assert not found["outliers"].used[:ROWS].all() and found["bent"].findings.misfit > 1
    flagged = {name for name in SOUND if once[name].status == k.Status.RETRY}
    assert flagged >= {"outliers", "bent"} and "units" not in flagged
    np.testing.assert_array_equal(once["units"].weights, found["units"].weights)


def test_failure_is_a_status(batched):
    found = batched()
    failures = {"missing": "BAD_CELL", "infinite": "BAD_CELL", "constant": "CONSTANT_COLUMN"}
    assert found["negative"].status & found["empty"].status & k.Status.BAD_CELL
    for name, flag in failures.items():
        assert found[name].status == k.Status[flag]
        assert np.isnan(found[name].edge_probability).all()
    assert found["copy"].status & found["dwarfed"].status & found["far"].status & k.Status.IMPRECISE


def test_wild_cells_of_either_sign_leave_the_rest_of_their_column_whole(batched):
    """They are in a cause, whose children show that they are wrong."""
    found = batched()
    for name in "sunken", "raised":
        assert found[name].status == 0 and not found[name].used[:8].any()
        np.testing.assert_array_equal(
            found[name].edge_probability > 0.5, table(noise="uniform").adjacency
        )


def test_a_table_alone_gives_what_it_gives_in_a_batch(batched):
    alone, found = jit(k.DagPosterior()), batched()
    for key, values, name in zip(KEYS, BATCH, SOUND, strict=False):
        single = alone(key, values)
        np.testing.assert_allclose(single.edge_probability, found[name].edge_probability, atol=0.02)


def test_draws_are_dags_that_follow_their_orderings(batched):
    found = batched()["gaussian"]
    included, rank = found.draws.dense(found.draws.included), found.draws.rank
    assert not (included & (rank[..., None] >= rank[..., None, :])).any()
    np.testing.assert_allclose(included.mean(axis=(0, 1)), found.edge_probability, atol=1e-6)
    means = found.draws.dense().mean(axis=(0, 1))
    np.testing.assert_allclose(means, found.weights * found.edge_probability, atol=1e-5)


def test_the_search_works_in_a_batch_and_reports_its_limits():
    truths = [table(seed, size=14) for seed in range(2)]
    hub = simulate.sparse_dag(14, ROWS, degree=2, hubs=1, hub_parents=11)
    tables = np.array([truth.data for truth in (*truths, hub)])
    posterior = k.DagPosterior(k.Linear(width=8), orderings=k.Searched(rounds=8))
    found = jit(jax.vmap(posterior))(KEYS[:3], tables)
    for probability, truth in zip(found.edge_probability, truths, strict=False):
        assert ((probability > 0.5) != truth.adjacency).sum() <= 1
    assert [bool(status & k.Status.TOO_NARROW) for status in found.status] == [False, False, True]
    # It takes nine rounds to know that eight have found nothing better.
    assert (found.status & k.Status.SEARCH_CUT_SHORT).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: k.DagPosterior(KEY, BATCH[0]), "model must be an instance of kernels.NodeModel"),
        (lambda: k.DagPosterior(orderings=k.Exact), "orderings must be an instance"),
        (lambda: k.Design.of(BATCH[0], used=np.arange(ROWS)), "used must be a Boolean mask"),
        (lambda: k.Design.of(BATCH[0], forced=np.ones(ROWS, bool)), "forced must be of shape"),
        (lambda: k.Design.of(BATCH[0], rules=cx.Knowledge()), "instance of kernels.Rules"),
    ],
)
def test_wrong_arguments_are_named(call, message, unchecked):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_design_carries_padding_interventions_rules_and_missing_cells():
    rng = np.random.default_rng(0)
    forced = np.zeros((ROWS, 3), bool)
    forced[:150, 1] = True
    values = rng.normal(size=(ROWS, 3))
    values[:, 1] += 0.9 * values[:, 0] * ~forced[:, 1]
    values[:, 2] += 0.9 * values[:, 1]
    values[rng.random(ROWS) < 0.15, 2] = np.nan
    values[350:] = np.inf
    required = np.zeros((3, 3), bool)
    required[0, 2] = True

    def fit(values):
        rules = k.Rules(required, np.zeros_like(required))
        design = k.Design.of(values, used=np.arange(ROWS) < 350, forced=forced, rules=rules)
        return k.DagPosterior(augmentation=k.MissingCells())(KEY, design)

    found = jit(fit)(values)
    assert found.status == 0 and found.shares > 1
    # With Gaussian noise, only the intervention shows the directions.
    np.testing.assert_allclose(found.edge_probability, np.triu(np.ones((3, 3)), 1), atol=0.05)
    np.testing.assert_allclose(found.weights[[0, 1, 0], [1, 2, 2]], [0.9, 0.9, 0], atol=0.2)


def test_a_treatment_that_was_set_in_every_row_is_a_tied_root():
    rng, forced = np.random.default_rng(0), np.zeros((ROWS, 3), bool)
    values = np.column_stack([rng.random(ROWS) < 0.5, rng.normal(size=(ROWS, 2))])
    forced[:, 0], forced[:, 2] = True, values[:, 0] == 1
    design = jax.jit(k.Design.of)(values, forced=forced)
    assert design.ties.few.tolist() == [True, False, False]
    assert design.experiment.regime[0] == 0
    # The last column is free only among the controls, where the treatment does not vary.
    hidden = [[True, False, True], [True, False, False], [True, False, False]]
    assert design.rules.forbidden.tolist() == hidden


@pytest.mark.parametrize("size", [4, 14])
def test_it_lowers_for_cuda_with_no_callback(size):
    tables = jax.ShapeDtypeStruct((len(KEYS), 100, size), jnp.float32)
    program = jax.jit(jax.vmap(k.DagPosterior()))
    text = program.trace(KEYS, tables).lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.while" in text
    assert not re.search("callback|infeed|outfeed|lapack", text)


@pytest.mark.parametrize("shape", [(100,), (2, 100, 3), (100, 1)])
def test_a_wrong_shape_is_refused(shape):
    with pytest.raises(ValueError, match=r"\[row, variable\] array"):
        k.DagPosterior()(KEY, np.zeros(shape))


SHARDED = """
import sys, jax, numpy as np
from causax import kernels, simulate

truths = [simulate.sparse_dag(3, 300, degree=1.5, noise="uniform", seed=seed) for seed in range(4)]
mesh = jax.make_mesh((2,), ("table",), (getattr(jax.sharding.AxisType, sys.argv[1]),))
batch = jax.random.split(jax.random.key(0), 4), np.array([truth.data for truth in truths])
batch = jax.device_put(batch, jax.NamedSharding(mesh, jax.P("table")))
found = jax.jit(jax.vmap(kernels.DagPosterior()))(*batch)
assert found.weights.sharding.shard_shape(found.weights.shape) == (2, 3, 3)
assert ((np.asarray(found.edge_probability) > 0.5) == [truth.adjacency for truth in truths]).all()
"""


@pytest.mark.parametrize("axes", ["Auto", "Explicit"])
def test_a_sharded_batch_stays_sharded(axes):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", SHARDED, axes], env=environment, check=True)
