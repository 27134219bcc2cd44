"""The one driver: it runs any kernel over chains and data sets, in chunks, on every core."""

import dataclasses
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from causax.checks import check_whole
from causax.kernels.base import Kernel
from causax.sampling.compiling import compiled, on_cpu
from causax.sampling.progress import progress_bar
from causax.sampling.threads import in_threads

Observer = Callable[[Any, Any, Any, Any], Any]

# A chunk holds at most this many sweeps times cells, so that Ctrl-C is answered promptly.
_CHUNK_WORK = 2**21
_CHUNK_DRAWS = (50, 10, 5, 1)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """`warmup` sweeps to discard, then `draws` draws that are `thin` sweeps apart.

    The warm-up is rounded up to a multiple of `thin`.
    """

    warmup: int
    draws: int
    thin: int = 1

    def __post_init__(self) -> None:
        for name, least in (("warmup", 0), ("draws", 1), ("thin", 1)):
            check_whole(name, getattr(self, name), least)

    @property
    def sweeps(self) -> int:
        """The sweeps after the warm-up."""
        return self.draws * self.thin


class Samples(NamedTuple):
    """What a run leaves, as NumPy arrays whose leading axes are (data set and) chain.

    Attributes
    ----------
    state
        Each chain's last state, which a later run can continue from.
    draws
        What `observe` returned at each draw, on the axis after the chain.
    means
        The mean of what `tally` returned, over every sweep after the warm-up.
    finite
        Whether everything that the chain left is finite.
    """

    state: Any
    draws: Any
    means: Any
    finite: Bool[np.ndarray, "*dataset chain"]


def keep_state(kernel: Any, state: Any, info: Any, data: Any) -> Any:
    """Observe the whole state."""
    return state


def keep_info(kernel: Any, state: Any, info: Any, data: Any) -> Any:
    """Observe the step's information, such as whether it accepted."""
    return info


def sample(
    kernel: Kernel,
    key: PRNGKeyArray,
    data: Any,
    schedule: Schedule,
    *,
    starts: Any = None,
    states: Any = None,
    **options: Any,
) -> Samples:
    """Run chains on one data set. The arguments are `sample_many`'s, less the data set axis."""
    keys, data, starts, states = jax.tree.map(lambda x: x[None], (key, data, starts, states))
    samples = sample_many(kernel, keys, data, schedule, starts=starts, states=states, **options)
    return take(samples, 0)


def sample_many(
    kernel: Kernel,
    keys: PRNGKeyArray,
    data: Any,
    schedule: Schedule,
    *,
    chains: int = 4,
    starts: Any = None,
    states: Any = None,
    observe: Observer = keep_state,
    tally: Observer = keep_info,
    progress: str | None = None,
) -> Samples:
    """Run chains on each of a batch of data sets of one shape.

    Parameters
    ----------
    keys, data
        One key and one data set for each place on the leading axis.
    chains
        The number of chains for each data set, unless `starts` or `states` gives it.
    starts
        A last argument of `kernel.init` for each data set and chain, such as its ordering.
    states
        States to continue from instead, for each data set and chain. Give new keys with them.
    observe, tally
        Functions of (kernel, state, info, data). What the first returns is kept at each draw, and
        what the second returns is averaged. A new function object costs a new compilation.
    progress
        The label of a progress bar, which appears on a terminal if the run is long.
    """
    given = jax.tree.leaves((starts, states))
    chains = given[0].shape[1] if given else chains
    if chains < 1:
        raise ValueError(f"chains must be at least 1, not {chains}")
    skipped = math.ceil(schedule.warmup / schedule.thin)
    cells = max((math.prod(x.shape[1:]) for x in jax.tree.leaves(data)), default=1)
    chunk = _chunk_size(math.gcd(skipped, schedule.draws), cells * schedule.thin)
    width = _group_shape(len(keys), chains)
    groups = [
        (slice(first, first + width[0]), slice(chain, chain + width[1]))
        for first in range(0, len(keys), width[0])
        for chain in range(0, chains, width[1])
    ]
    key_words, key_kind = np.asarray(jax.random.key_data(keys)), jax.random.key_impl(keys)
    data, starts, states = jax.device_get((data, starts, states))
    stop = threading.Event()
    # Made before the threads start, which could otherwise each make and compile their own.
    start = compiled(_start)
    advance = compiled(_advance, observe, tally, chunk, schedule.thin, without=())

    def run(group: tuple[slice, slice]) -> tuple[Any, Any, Any]:
        own_data = jax.device_put(take(data, group[0]))
        own_keys = jax.random.wrap_key_data(jax.device_put(key_words[group[0]]), impl=key_kind)
        batch = own_keys, np.arange(chains, dtype=np.uint32)[group[1]], own_data
        if states is None:
            state = start(kernel, *batch, take(starts, group))
        else:
            state = take(states, group)
        draws, total = [], None
        for first in range(0, skipped + schedule.draws, chunk):
            if stop.is_set():
                break
            state, *seen = advance(kernel, *batch, state, np.uint32(first * schedule.thin))
            drawn, summed = jax.tree.map(np.asarray, jax.block_until_ready((state, seen))[1])
            if first >= skipped:
                draws.append(drawn)
                summed = jax.tree.map(np.float64, summed)
                total = summed if total is None else jax.tree.map(np.add, total, summed)
            advance_bar(1)
        return jax.device_get(state), draws, total

    with progress_bar(progress, len(groups) * (skipped + schedule.draws) // chunk) as advance_bar:
        parts = in_threads(run, groups, stop)

    def assemble(*blocks: np.ndarray) -> np.ndarray:
        return np.concatenate(blocks).reshape(len(keys), chains, *blocks[0].shape[2:])

    parts = [(state, _join(draws, axis=2), total) for state, draws, total in parts]
    state, draws, total = jax.tree.map(assemble, *parts)
    means = jax.tree.map(lambda x: x / schedule.sweeps, total)
    finite = np.ones((len(keys), chains), bool)
    for leaf in jax.tree.leaves((state, draws, means)):
        finite &= np.isfinite(leaf).reshape(*finite.shape, -1).all(axis=-1)
    return Samples(state, draws, means, finite)


def take(tree: Any, index: Any) -> Any:
    """Index every array of a pytree alike."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _join(trees: list[Any], axis: int) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *trees)


def _group_shape(datasets: int, chains: int) -> tuple[int, int]:
    """A CPU core is quickest on one chain at a time, and a GPU on all of them at once."""
    return (1, 1) if on_cpu() else (datasets, chains)


def _chunk_size(draws: int, work_per_draw: int) -> int:
    """Return a divisor of `draws`: loops of one fixed length compile once, and suit GPUs."""
    most = max(1, _CHUNK_WORK // work_per_draw)
    return math.gcd(draws, next(size for size in _CHUNK_DRAWS if size <= most))


def _each_chain(
    work: Callable[..., Any], keys: PRNGKeyArray, chains: Int[Array, " chain"], data: Any, own: Any
) -> Any:
    """Apply `work(start key, sweep key, data, own)` to each chain of each data set."""

    def one(key: PRNGKeyArray, chain: Int[Array, ""], data: Any, own: Any) -> Any:
        return work(*jax.random.split(jax.random.fold_in(key, chain)), data, own)

    if len(keys) == len(chains) == 1:
        # XLA's CPU code is slower for a batch of one than for no batch.
        result = one(keys[0], chains[0], take(data, 0), take(own, (0, 0)))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None, None], result)
    return jax.vmap(jax.vmap(one, (None, 0, None, 0)), (0, None, 0, 0))(keys, chains, data, own)


def _start(kernel: Any, keys: PRNGKeyArray, chains: Array, data: Any, starts: Any) -> Any:
    def start(key: PRNGKeyArray, _: PRNGKeyArray, data: Any, own: Any) -> Any:
        state = kernel.init(key, data) if own is None else kernel.init(key, data, own)
        # A weakly typed start would compile the first chunk separately.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)

    return _each_chain(start, keys, chains, data, starts)


def _advance(
    observe: Observer,
    tally: Observer,
    draws: int,
    thin: int,
    kernel: Any,
    keys: PRNGKeyArray,
    chains: Array,
    data: Any,
    states: Any,
    first: Int[Array, ""],
) -> tuple[Any, Any, Any]:
    """Run one chunk. A sweep's key comes from its number, so chunking changes no draw."""

    def advance(_: PRNGKeyArray, key: PRNGKeyArray, data: Any, state: Any) -> tuple[Any, Any, Any]:
        @jax.jit  # Traced once, for its shapes and then in the loop.
        def step(number: Int[Array, ""], state: Any) -> tuple[Any, Any, Any]:
            state, info = kernel.step(jax.random.fold_in(key, number), state, data)
            counted = tally(kernel, state, info, data)
            return state, info, jax.tree.map(lambda x: jnp.asarray(x, float), counted)

        def sweep(carry: tuple[Any, Any, Any], number: Int[Array, ""]) -> tuple[Any, None]:
            state, info, counted = step(number, carry[0])
            return (state, info, jax.tree.map(jnp.add, carry[2], counted)), None

        def draw(carry: tuple[Any, Any, Any], numbers: Int[Array, " thin"]) -> tuple[Any, Any]:
            carry, _ = jax.lax.scan(sweep, carry, numbers)
            return carry, observe(kernel, carry[0], carry[1], data)

        blanks = jax.tree.map(jnp.zeros_like, step.eval_shape(first, state)[1:])
        numbers = first + jnp.arange(draws * thin, dtype=first.dtype).reshape(draws, thin)
        (state, _, total), drawn = jax.lax.scan(draw, (state, *blanks), numbers)
        return state, drawn, total

    return _each_chain(advance, keys, chains, data, states)
