"""The one driver: it runs any kernel over chains and data sets, in chunks, on every device."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key, PRNGKeyArray, Shaped, UInt32

from causax.checks import check_whole
from causax.kernels.base import Kernel
from causax.sampling.checkpoint import Checkpoint, Folder
from causax.sampling.layout import Layout, each, stack, take
from causax.sampling.progress import progress_bar
from causax.sampling.threads import check_stop, in_threads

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


def as_key(seed: UInt32[Any, "*batch 2"]) -> Key[Array, "*batch"]:
    """Turn seeds into keys. Inside compiled code this costs nothing."""
    return jax.random.wrap_key_data(seed, impl="threefry2x32")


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
    given = jax.device_get((data, starts, states))  # Indexing a JAX array compiles for each shape.
    keys, (data, starts, states) = take((key, given), None)
    samples = sample_many(kernel, keys, data, schedule, starts=starts, states=states, **options)
    return take(samples, 0)


def sample_many(
    kernel: Kernel,
    keys: Shaped[PRNGKeyArray, " table"],
    data: Any,
    schedule: Schedule,
    *,
    chains: int = 4,
    starts: Any = None,
    states: Any = None,
    observe: Observer = keep_state,
    tally: Observer = keep_info,
    progress: str | None = None,
    checkpoint: Folder = None,
    stacked_kernel: bool = False,
    layout: Layout | None = None,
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
    checkpoint
        A folder in which the chains are saved as they go. The same call goes on from there.
    stacked_kernel
        Whether the kernel's hyperparameters also have one value for each data set.
    layout
        The devices, and the data sets that each takes at once. By default it follows from JAX's.
    """
    given = jax.tree.leaves((starts, states))
    chains = given[0].shape[1] if given else chains
    if chains < 1:
        raise ValueError(f"chains must be at least 1, not {chains}")
    skipped = math.ceil(schedule.warmup / schedule.thin)
    cells = max((math.prod(x.shape[1:]) for x in jax.tree.leaves(data)), default=1)
    chunk = _chunk_size(math.gcd(skipped, schedule.draws), cells * schedule.thin)
    layout, kind = layout or Layout.of(len(keys)), jax.random.key_impl(keys)
    layout = layout._replace(width=1) if layout.in_turn else layout  # Threads take the turns.
    start = layout.program(_start, kind)
    advance = layout.program(_advance, kind, observe, tally, chunk, schedule.thin, without=())

    shared = kernel if stacked_kernel else stack([kernel] * len(keys)), jax.random.key_data(keys)
    shared, begin = jax.device_get(((*shared, data), starts if states is None else states))
    numbers = np.arange(chains, dtype=np.uint32).reshape(1 if layout.vectorised else chains, -1)

    def arguments(block: np.ndarray, chosen: np.ndarray) -> tuple[tuple, Any]:
        batch = *take(shared, block), np.tile(chosen, (len(block), 1))
        return batch, take(begin, np.ix_(block, chosen))

    if layout.width > 1:
        batch, state = arguments(np.arange(len(layout.devices)), numbers[0])
        state = state if states is not None else start.eval_shape(*batch, state)
        one = jax.tree.map(lambda leaf: np.empty(leaf.shape[1:], leaf.dtype), (*batch, state))
        layout = layout.within_memory(advance, (*one, np.uint32(0)))
    blocks, end = layout.blocks(len(keys)), skipped + schedule.draws

    def run(group: tuple[np.ndarray, np.ndarray]) -> tuple[Any, Any, Any]:
        batch, state = arguments(*group)
        loop = repr(schedule), chunk, str(kind), states is None, observe, tally
        saved = Checkpoint(checkpoint, loop, batch, state)
        batch, state = layout.put((batch, state))
        state = start(*batch, state) if states is None else state
        done, draws, total = 0, [], None

        def first_sweep() -> UInt32[np.ndarray, " place"]:
            return np.full(layout.size, done * schedule.thin, np.uint32)

        if saved.exists():
            shapes = advance.eval_shape(*batch, state, first_sweep())
            done, (state, drawn, total) = saved.load((done, shapes))
            state, draws, done = layout.put(state), [drawn], int(done)
            advance_bar(done // chunk)
        while done < end:
            check_stop()
            state, *seen = advance(*batch, state, first_sweep())
            drawn, summed = jax.tree.map(np.asarray, jax.block_until_ready((state, seen))[1])
            summed = jax.tree.map(lambda x: x.astype(np.float64), summed)
            if done <= skipped:
                draws, total = [drawn], summed
            else:
                draws, total = [*draws, drawn], jax.tree.map(np.add, total, summed)
            done += chunk
            if saved.due(done == end):
                saved.save((done, (state, _join(draws, axis=2), total)))
            advance_bar(1)
        return jax.device_get(state), _join(draws, axis=2), total

    groups = [(block, chosen) for block in blocks for chosen in numbers]
    with progress_bar(progress, len(groups) * end // chunk) as advance_bar:
        parts = in_threads(run, groups, most=1 if layout.devices[0].platform != "cpu" else 0)

    rows = [_join(parts[at : at + len(numbers)], 1) for at in range(0, len(parts), len(numbers))]
    state, draws, total = take(_join(rows, axis=0), slice(len(keys)))
    means = jax.tree.map(lambda x: x / schedule.sweeps, total)
    finite = np.ones((len(keys), chains), bool)
    for leaf in jax.tree.leaves((state, draws, means)):
        finite &= np.isfinite(leaf).reshape(*finite.shape, -1).all(axis=-1)
    return Samples(state, draws, means, finite)


def _join(trees: list[Any], axis: int) -> Any:
    if len(trees) == 1:
        return trees[0]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *trees)


def _chunk_size(draws: int, work_per_draw: int) -> int:
    """Return a divisor of `draws`: loops of one fixed length compile once, and suit GPUs."""
    most = max(1, _CHUNK_WORK // work_per_draw)
    return math.gcd(draws, next(size for size in _CHUNK_DRAWS if size <= most))


def _each_chain(
    work: Callable[..., Any], kind: Any, seed: Array, chains: Int[Array, " chain"], given: Any
) -> Any:
    """Apply `work(start key, sweep key, given)` to each chain of one data set."""
    key = jax.random.wrap_key_data(seed, impl=kind)
    return each(
        lambda n, given: work(*jax.random.split(jax.random.fold_in(key, n)), given), chains, given
    )


def _start(kind: Any, kernel: Any, seed: Array, data: Any, chains: Array, starts: Any) -> Any:
    def start(key: PRNGKeyArray, _: PRNGKeyArray, given: Any) -> Any:
        state = kernel.init(key, data) if given is None else kernel.init(key, data, given)
        # A weakly typed start would compile the first chunk separately.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)

    return _each_chain(start, kind, seed, chains, starts)


def _advance(
    kind: Any,
    observe: Observer,
    tally: Observer,
    draws: int,
    thin: int,
    kernel: Any,
    seed: Array,
    data: Any,
    chains: Array,
    states: Any,
    first: Int[Array, ""],
) -> tuple[Any, Any, Any]:
    """Run one chunk. A sweep's key comes from its number, so chunking changes no draw."""

    def advance(_: PRNGKeyArray, key: PRNGKeyArray, state: Any) -> tuple[Any, Any, Any]:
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

    return _each_chain(advance, kind, seed, chains, states)
