import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

import causax as cx
from causax.cli import main
from causax.methods.fitting import batchable
from causax.sampling import Schedule
from causax.sampling.layout import Layout
from causax.sampling.lockstep import pooled
from causax.sampling.steps import Place, vectorised
from causax.sweeps import scores
from causax.tables import check

HERE = Place(double=False, small=True)


class Still(eqx.Module):
    def init(self, key, data):
        return data

    def step(self, key, state, data):
        return state, None


@batchable(draws=0)
async def retried(number, *, seed, stragglers, chains):
    found = await HERE.call(jnp.negative, np.float32(number))
    if number >= stragglers:
        return found
    if chains:
        run = await HERE.sample(Still(), np.zeros(2, np.uint32), -found, Schedule(0, 1), chains=1)
        return run.state[0]
    return await HERE.call(jnp.negative, found)


@pytest.fixture
def widths(monkeypatch):
    """The number of data sets in each batch that goes to the device."""
    seen, put = [], Layout.put
    monkeypatch.setattr(
        Layout, "put", lambda self, batch: seen.append(self.size) or put(self, batch)
    )
    return seen


@pytest.mark.parametrize("chains", [False, True])
@pytest.mark.parametrize(("stragglers", "width"), [(2, 8), (8, 8), (9, 64), (200, 256)])
def test_a_retry_is_sized_to_those_that_need_it(stragglers, width, chains, widths):
    options = {"stragglers": stragglers, "chains": chains}
    found = cx.fit_many(retried, list(range(256)), vectorize=True, **options)
    assert widths == [256, width]
    assert found == [number if number < stragglers else -number for number in range(256)]


def test_one_straggler_is_retried_alone_and_a_short_last_chunk_keeps_the_width(widths):
    options = {"stragglers": 1, "chains": True, "chunk_size": 64}
    cx.fit_many(retried, list(range(67)), vectorize=True, **options)
    assert sorted(widths) == [1, 64, 64]


def test_a_fit_knows_whether_it_is_vmapped():
    @batchable(draws=0)
    async def fit(data, *, seed=0):
        return await vectorised()

    found = [cx.fit_many(fit, [0, 1], vectorize=given) for given in (True, False)]
    assert found == [[True, True], [False, False]] and fit(0) is False


def failing(error, together):
    """Make a fit whose second data set meets this error, in shared work or by itself."""

    def answer(layout, kind, parts):
        if together and 1 in parts:
            raise error
        return parts

    @batchable(draws=0)
    async def fit(number, *, seed):
        if await pooled(answer, None, number) == 1:
            raise error
        return number

    return fit


@pytest.mark.parametrize("together", [False, True])
def test_only_a_fault_of_the_data_is_a_failed_fit(together):
    for error in cx.DataError("odd"), FloatingPointError("odd"), np.linalg.LinAlgError("odd"):
        found = cx.fit_many(failing(error, together), [0, 1, 2], chunk_size=3)
        assert found == [0, cx.FailedFit(1, "odd", type(error).__name__), 2]
    for bug in IndexError, ValueError:
        with pytest.raises(bug) as raised:
            cx.fit_many(failing(bug(), together), [0, 1, 2], chunk_size=3)
        assert raised.traceback[-1].name == ("answer" if together else "fit")


def test_a_bug_that_only_a_batch_meets_is_not_hidden_by_fitting_alone():
    @batchable(draws=0)
    async def fit(number, *, seed):
        return await pooled(only_one, None, number)

    def only_one(layout, kind, parts):
        (part,) = parts
        return [part]

    with pytest.raises(ValueError, match="unpack"):
        cx.fit_many(fit, [0, 1], chunk_size=2)


def broken(*arguments):
    raise ValueError("a slip of ours")


def test_a_sweep_raises_our_bugs_and_lists_the_users_errors(monkeypatch):
    grid = {"seeds": 2, "simulate": {"d": 3, "n": 50}, "methods": "skeleton"}
    assert list(cx.sweep(grid, score=broken)["error"]) == ["a slip of ours"] * 2
    monkeypatch.setattr(scores.metrics, "score_links", broken)
    with pytest.raises(ValueError, match="a slip of ours"):
        cx.sweep(grid)


def test_the_command_line_shows_where_a_bug_is(tmp_path, monkeypatch, capsys):
    cx.simulate.sparse_dag(3, 50).data.to_csv(tmp_path / "a.csv")
    monkeypatch.setattr(check, "standardise", broken)
    assert main(["batch", "skeleton", str(tmp_path / "a.csv"), "--out", str(tmp_path / "out")]) == 1
    assert "in broken" in capsys.readouterr().err
    assert not list(tmp_path.glob("out/shards/*.json"))
