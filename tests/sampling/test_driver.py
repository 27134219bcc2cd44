import _thread
import io
import signal
import threading
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from causax import kernels
from causax.sampling import Schedule, driver, sample, sample_many
from causax.sampling.layout import Layout

KEY = jax.random.key(0)


class Info(NamedTuple):
    position: jax.Array


class Autoregression(eqx.Module):
    """Its stationary distribution is N(data, 1)."""

    memory: float = 0.5

    def init(self, key, data, start=0.0):
        return data + start

    def step(self, key, state, data):
        noise = jnp.sqrt(1 - self.memory**2) * jax.random.normal(key, data.shape)
        state = data + self.memory * (state - data) + noise
        return state, Info(state)


class Counter(eqx.Module):
    def init(self, key, data):
        return 0

    def step(self, key, state, data):
        return state + 1, state + 1


def test_each_data_set_reaches_its_own_distribution():
    centres = np.float32([[-3], [0], [5]])
    samples = sample_many(Autoregression(), jax.random.split(KEY, 3), centres, Schedule(20, 500, 4))
    assert samples.draws.shape == (3, 4, 500, 1)
    # The chain's mean has three times the variance of an independent one.
    assert np.abs(samples.means.position - centres[:, None]).max() < 4 * (3 / 2000) ** 0.5
    assert np.abs(samples.draws.std(axis=(1, 2)) - 1).max() < 4 / 4000**0.5
    assert len(np.unique(samples.state)) == 12


def test_the_schedule_is_followed_and_every_kept_sweep_is_averaged():
    samples = sample(Counter(), KEY, np.zeros(1), Schedule(6, 4, 3), chains=1)
    assert samples.draws.tolist() == [[9, 12, 15, 18]]
    assert samples.means == pytest.approx([np.mean(range(7, 19))])
    more = sample(Counter(), KEY, np.zeros(1), Schedule(0, 2), states=samples.state)
    assert more.draws.tolist() == [[19, 20]]


def test_draws_depend_on_neither_chunks_nor_the_bar_nor_other_chains(monkeypatch):
    def run(**options):
        return sample(Autoregression(), KEY, np.zeros(2), Schedule(100, 100, 2), **options).draws

    plain = run()
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setattr("causax.sampling.progress._DELAY", 0)
    monkeypatch.setattr(driver, "_CHUNK_WORK", 20)
    np.testing.assert_allclose(run(progress="Sampling", chains=2), plain[:2], atol=1e-6)
    assert "Sampling" in terminal.getvalue()


def test_one_vmap_over_everything_gives_the_same_draws():
    arguments = (
        Autoregression(),
        jax.random.split(KEY, 3),
        np.float32([[1], [2], [3]]),
        Schedule(0, 10),
    )
    starts = np.arange(6.0).reshape(3, 2)
    apart = sample_many(*arguments, starts=starts)
    together = sample_many(*arguments, starts=starts, layout=Layout.of(3, vectorise=True))
    np.testing.assert_allclose(together.draws, apart.draws, atol=1e-5)


def test_a_chain_that_is_not_finite_is_flagged_alone():
    samples = sample(
        Autoregression(), KEY, np.zeros(1), Schedule(0, 10), starts=np.array([0, np.nan, 1])
    )
    assert samples.finite.tolist() == [True, False, True]


def test_new_settings_and_data_of_the_same_shape_are_not_traced_again():
    traces = []

    def observe(kernel, state, info, data):
        traces.append(1)
        return state

    for memory in (0.1, 0.9):
        sample(Autoregression(memory), KEY, np.full(3, memory), Schedule(50, 100), observe=observe)
    assert len(traces) == 1


def test_an_interrupt_stops_a_run_that_would_take_days(request):
    # A shell's background job starts with the signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    arguments = Autoregression(), KEY, np.zeros(1)
    sample(*arguments, Schedule(0, 50))
    before = threading.active_count()
    timer = threading.Timer(0.3, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        sample(*arguments, Schedule(10**9, 50))
    timer.join()
    assert threading.active_count() == before


def test_the_callers_precision_reaches_the_threads():
    with jax.enable_x64(True):
        assert sample(Autoregression(), KEY, np.zeros(1), Schedule(0, 1)).draws.dtype == np.float64


def test_kernels_compose_in_sequence():
    samples = sample(
        kernels.Cycle(Counter(), Counter()), KEY, np.zeros(1), Schedule(0, 3), chains=1
    )
    assert samples.draws.tolist() == [[2, 4, 6]]
    assert np.ravel(samples.means).tolist() == [3, 4]


@pytest.mark.parametrize("numbers", [(-1, 1, 1), (0, 0, 1), (0, 1, 0), (0, 1.5, 1)])
def test_a_bad_schedule_is_refused(numbers):
    with pytest.raises(ValueError, match="whole number"):
        Schedule(*numbers)
