import jax
import jax.numpy as jnp
import numpy as np
import pytest

import causax as cx
from causax.sampling import compiling
from causax.sampling.compiling import compiled
from causax.sampling.layout import Layout
from causax.sampling.threads import in_threads

ROOM = 4


@pytest.fixture(autouse=True)
def little_room(monkeypatch):
    """Leave room for `ROOM` tiny programs, and keep those of other tests aside."""
    monkeypatch.setattr(compiling, "_PROGRAMS", {})
    monkeypatch.setattr(compiling, "_MOST_EQUATIONS", ROOM * (compiling._OVERHEAD + 20))


def total(vector):
    return jnp.where(vector > 0, vector, 0).sum()


def alone(length):
    return float(compiled(total)(np.ones(length, np.float32)))


def batched(length):
    layout = Layout.of(2, vectorise=True)
    batch, program = layout.put(np.ones((layout.size, length), np.float32)), layout.program(total)
    assert program.bytes_needed(batch) >= 4 * length
    return np.asarray(program(batch))[0]


def executables():
    return len(jax.devices()[0].client.live_executables())


@pytest.mark.parametrize("call", [alone, batched])
def test_programs_are_released_and_come_back(call):
    before = executables()
    for length in *range(1, 4 * ROOM), 1:
        assert call(length) == length
        assert executables() <= before + ROOM


def test_a_program_in_regular_use_is_compiled_once(compilations):
    for length in range(2, 3 * ROOM):
        alone(1), alone(length)
    assert len(compilations) == 3 * ROOM - 1


def test_a_loop_keeps_its_program_while_others_crowd_it_out(compilations):
    step = compiled(total)
    step(np.ones(1))
    for length in range(2, 2 * ROOM):
        alone(length)
    compilations.clear()
    assert float(step(np.ones(1))) == 1 and not compilations


def test_a_large_program_counts_for_more_even_inside_a_loop():
    def long_step(state, _):
        for _ in range(compiling._MOST_EQUATIONS):
            state = jax.lax.neg(state)
        return state, None

    before = executables()
    for length in range(1, ROOM):
        alone(length)
    compiled(lambda start: jax.lax.scan(long_step, start, length=2)[0])(1.0)
    assert executables() <= before + 1


def test_a_function_is_traced_once_for_each_shape_and_precision():
    traces = []

    def scaled(factor, vector, shift):
        traces.append(vector.dtype.itemsize)
        return factor * vector + shift

    for double in False, True, False, True:
        with jax.enable_x64(double):
            assert compiled(scaled, 2)(np.ones(1), shift=1.0).item() == 3
    assert traces == [4, 8]


def test_threads_share_programs_and_survive_their_release(compilations):
    assert in_threads(alone, [99] * 8, most=8) == [99] * 8
    assert len(compilations) == 1
    before, lengths = executables(), np.random.default_rng(0).integers(1, 3 * ROOM, 60).tolist()
    assert in_threads(alone, lengths, most=8) == lengths
    assert executables() <= before + ROOM


def test_traces_of_jax_functions_go_too_but_the_users_programs_stay(compilations):
    from jax._src.interpreters.partial_eval import trace_to_jaxpr

    traces, vector = [], jnp.ones(3)
    users = jax.jit(lambda vector: traces.append(1) or total(vector))
    users(vector), total(vector)
    held = []
    for length in range(101, 101 + 3 * ROOM):
        alone(length)
        held.append(trace_to_jaxpr.cache_info().currsize)
    assert held[-1] <= held[ROOM]
    compilations.clear()
    assert float(users(vector)) == float(total(vector)) == 3
    assert users.eval_shape(vector).shape == ()
    assert traces == [1] and not compilations


def test_fits_hold_no_program_that_cannot_be_released(compilations):
    table, before = cx.simulate.sparse_dag(4, 500, degree=2).data, executables()
    compiling._PROGRAMS.clear()  # An earlier test may have left the fit's program here.
    cx.fit_dag(table).edges()
    cx.fit_skeleton(table.assign(x0=np.where(table["x0"] > 0, "high", "low")))
    compiling._PROGRAMS.clear()
    assert len(compilations) >= ROOM and executables() <= before


def test_quick_compiling_gives_the_same_posterior_from_another_program(monkeypatch):
    monkeypatch.setattr(compiling, "_MOST_EQUATIONS", 10**6)
    table, found = cx.simulate.sparse_dag(4, 500, degree=2).data, {}
    for effort in "full", "quick":
        monkeypatch.setenv("CAUSAX_COMPILE", effort)
        found[effort] = cx.fit_dag(table).edge_probability
    assert sorted(source.quick for source, *_ in compiling._PROGRAMS) == [False, True]
    np.testing.assert_allclose(found["quick"], found["full"], atol=0.1)
    monkeypatch.setenv("CAUSAX_COMPILE", "fast")
    with pytest.raises(ValueError, match="CAUSAX_COMPILE"):
        cx.fit_dag(table)
