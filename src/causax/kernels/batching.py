"""Control flow that stays cheap under `vmap`.

There, a condition that differs between data sets makes JAX run both branches, and a loop whose
length differs selects its whole state at every turn. Taking the decision for the whole batch
keeps them real branches and plain loops.
"""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, Bool, Int

from causax.kernels.xla import at_working_precision, joined, put, split_static

# About this many small data sets at once keep a GPU busy.
_LEAST_LANES = 1024


@jax.custom_batching.custom_vmap
def batch_max(count: Int[Array, ""]) -> Int[Array, ""]:
    """Return the count, or under `vmap` the largest one in the batch."""
    return count


@batch_max.def_vmap
def _largest(size: int, batched: list[bool], counts: Array) -> tuple[Array, bool]:
    return batch_max(counts.max()), False


def batch_any(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """Return the flag, or under `vmap` whether it holds for any data set."""
    return batch_max(flag.astype(jnp.int32)) > 0


def select(flag: Bool[Array, ""], chosen: Any, other: Any) -> Any:
    """Choose between two pytrees of one shape."""
    return jax.tree.map(lambda first, second: jnp.where(flag, first, second), chosen, other)


def when(flag: Bool[Array, ""], compute: Callable[[], Any], otherwise: Any) -> Any:
    """Return `compute()` if the flag holds. It runs only if some data set needs it."""
    return jax.lax.cond(
        batch_any(flag), lambda: select(flag, compute(), otherwise), lambda: otherwise
    )


def where_needed(
    flag: Bool[Array, ""], function: Callable[..., Any], old: Any, *arguments: Any
) -> Any:
    """Return `function(*arguments)`, or `old` for those data sets of a `vmap` that are not flagged.

    A large `vmap` is cut into lanes of a few data sets, and each lane takes its flagged ones in
    turn. A few stragglers then cost one turn, and not a pass over the whole batch. Lanes are runs
    of neighbours, so a sharded batch stays sharded. `function` must close over no traced value.
    """
    static, traced = split_static(arguments)

    def alone(flag: Array, old: Any, traced: list) -> Any:
        return select(flag, function(*joined(static, traced)), old)

    def batch(size: int, batched: list, flag: Array, old: Any, traced: list) -> tuple[Any, Any]:
        def with_axis(leaf: Array, has_axis: bool) -> Array:
            return leaf if has_axis else jnp.broadcast_to(leaf, (size, *leaf.shape))

        flag, old = jax.tree.map(with_axis, [flag, old], list(batched[:2]))
        return _in_lanes(alone, flag, old, traced, batched[2]), jax.tree.map(lambda _: True, old)

    run = jax.custom_batching.custom_vmap(
        lambda flag, old, traced: function(*joined(static, traced))
    )
    run.def_vmap(batch)
    return run(flag, old, at_working_precision(traced))


def _in_lanes(
    alone: Callable[..., Any], flags: Array, old: Any, traced: list, batched: list[bool]
) -> Any:
    size, axes = len(flags), (0, 0, [0 if has_axis else None for has_axis in batched])
    depth = max(n for n in range(1, max(size // _LEAST_LANES, 1) + 1) if size % n == 0)
    if depth == 1:
        return jax.vmap(alone, axes)(flags, old, traced)

    def each_batched(change: Callable[[Array], Array], leaves: list) -> list:
        pairs = zip(leaves, batched, strict=True)
        return [change(leaf) if has_axis else leaf for leaf, has_axis in pairs]

    def lane(pending: Bool[Array, " depth"], done: Any, traced: list) -> Any:
        def turn(carry: tuple[Array, Any]) -> tuple[Array, Any]:
            pending, done = carry
            pick = operator.itemgetter(at := pending.argmax())
            new = alone(pending[at], jax.tree.map(pick, done), each_batched(pick, traced))
            done = jax.tree.map(lambda stack, leaf: put(stack, at, leaf), done, new)
            return pending.at[at].set(False), done

        return jax.lax.while_loop(lambda at: batch_any(at[0].any()), turn, (pending, done))[1]

    def cut(leaf: Array) -> Array:
        return leaf.reshape(size // depth, depth, *leaf.shape[1:])

    done = jax.vmap(lane, axes)(cut(flags), jax.tree.map(cut, old), each_batched(cut, traced))
    return jax.tree.map(lambda leaf: leaf.reshape(size, *leaf.shape[2:]), done)


def on_each_device(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`. A `vmap` over an explicitly sharded axis runs on each device.

    JAX cannot follow explicit shardings, which `jax.make_mesh` gives, through indexing and loops.
    """
    static, traced = split_static(arguments)

    def alone(traced: list) -> Any:
        return function(*joined(static, traced))

    def batch(size: int, batched: list, traced: list) -> tuple[Any, Any]:
        run = jax.vmap(alone, ([0 if has_axis else None for has_axis in batched[0]],))
        given = zip(traced, batched[0], strict=True)
        shardings = [jax.typeof(leaf).sharding for leaf, has_axis in given if has_axis]
        for sharding in [sharding for sharding in shardings if sharding.spec[0] is not None][:1]:
            axis = PartitionSpec(sharding.spec[0])
            specs = [axis if has_axis else PartitionSpec() for has_axis in batched[0]]
            run = jax.shard_map(
                run, mesh=sharding.mesh, in_specs=(specs,), out_specs=axis, check_vma=False
            )
        results = run(traced)
        return results, jax.tree.map(lambda _: True, results)

    run = jax.custom_batching.custom_vmap(alone)
    run.def_vmap(batch)
    return run(at_working_precision(traced))


def each_chain(run: Callable[[Any], Any], chains: Any) -> Any:
    """Map over chains: in turn on a CPU, which is quicker at that, and elsewhere all at once."""
    run = jax.jit(run)  # Both forms share one trace.
    return jax.lax.platform_dependent(
        chains, cpu=lambda chains: jax.lax.map(run, chains), default=jax.vmap(run)
    )
