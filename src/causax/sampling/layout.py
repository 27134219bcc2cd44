"""How a batch of data sets is laid over devices: by `vmap` within one, and sharded across them."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Int

from causax.kernels.xla import barrier
from causax.sampling.compiling import Compiled, compiled

# This many calls may be on an accelerator at once, so that the host's work overlaps with theirs.
CALLS_AT_ONCE = 3
# A CPU core loops over this many data sets in one call, if there are as many.
_IN_TURN = 32
# The widths of a retry are powers of this. Each compiles anew, which costs more than spare places.
_RETRY_STEP = 8
_DATA_SETS = PartitionSpec("data_set")


class Layout(NamedTuple):
    """Each device takes `width` data sets in a call: at once if `vectorised`, else in turn."""

    devices: tuple[Any, ...]
    width: int
    vectorised: bool

    @classmethod
    def of(cls, count: int, vectorise: bool | None = None) -> "Layout":
        """Suit `count` data sets. A CPU core is quickest on one at a time, and a GPU on all."""
        chosen = jax.default_device.value
        named = chosen is None or isinstance(chosen, str)
        devices = (jax.local_devices(backend=chosen) if named else [chosen])[:count]
        vectorise = devices[0].platform != "cpu" if vectorise is None else vectorise
        share = -(-count // len(devices))
        # Rounded up, so that jobs of about one size share compiled code.
        step = max(min(8, 1 << (share - 1).bit_length()), 1 << share.bit_length() >> 3)
        width = share + -share % step if vectorise else _IN_TURN if 2 * share > _IN_TURN else 1
        return cls(tuple(devices), width, vectorise)

    @property
    def size(self) -> int:
        """The data sets in one call."""
        return self.width * len(self.devices)

    @property
    def in_turn(self) -> bool:
        return self.width > 1 and not self.vectorised

    def narrowed(self, count: int) -> "Layout":
        """Suit a step that only `count` data sets take. A loop skips its spare places anyway."""
        width = 1
        while width * len(self.devices) < count:
            width *= _RETRY_STEP
        return self._replace(width=min(width, self.width)) if self.vectorised else self

    def blocks(self, count: int) -> Int[np.ndarray, "call place"]:
        """Number the data sets of each call. The last is repeated, so that one program serves."""
        return np.minimum(np.arange(count + -count % self.size), count - 1).reshape(-1, self.size)

    def put(self, batch: Any) -> Any:
        """Move a call's arguments to the devices."""
        return jax.device_put(batch, self._sharding)

    def program(self, function: Callable[..., Any], *static: Hashable, **options: Any) -> Compiled:
        """Compile a function of one data set for arguments that each have a leading axis.

        A layout that goes in turn takes a first argument that marks the places to skip.
        """
        across = _across(function, len(static), _in_turn if self.in_turn else each)
        with jax.default_device(self.devices[0]):
            return compiled(across, self.devices, *static, **options)

    def within_memory(self, program: Compiled, one: Any) -> "Layout":
        """Narrow the layout until `program` fits the devices, on arguments shaped like `one`."""
        stats = self.devices[0].memory_stats() if self.width > 1 else None
        if not (limit := _memory(stats)):
            return self
        width = self.width
        while width > 1:
            needed = program.bytes_needed(*jax.tree.map(self._replace(width=width)._batch_of, one))
            if needed <= limit:
                break
            width = max(1, width >> (needed // limit).bit_length())
        return self._replace(width=width)

    def _batch_of(self, leaf: Any) -> jax.ShapeDtypeStruct:
        shape = self.size, *np.shape(leaf)
        return jax.ShapeDtypeStruct(shape, jnp.result_type(leaf), sharding=self._sharding)

    @property
    def _sharding(self) -> Any:
        if len(self.devices) > 1:
            return NamedSharding(_mesh(self.devices), _DATA_SETS)
        return jax.sharding.make_single_device_sharding(self.devices[0])


def _memory(stats: dict[str, int] | None) -> int:
    """Return the bytes that one call may take, or 0 if the device does not say."""
    return (stats or {}).get("bytes_limit", 0) // (CALLS_AT_ONCE + 1)


def _mesh(devices: tuple[Any, ...]) -> Mesh:
    return Mesh(np.array(devices), tuple(_DATA_SETS))


@functools.cache
def _across(
    function: Callable[..., Any], statics: int, over: Callable[..., Any]
) -> Callable[..., Any]:
    def across(devices: tuple[Any, ...], *arguments: Any) -> Any:
        local = functools.partial(over, functools.partial(function, *arguments[:statics]))
        if len(devices) > 1:
            # Unlike automatic sharding, this lets each device leave its loops when it is done.
            specs: Any = {"in_specs": _DATA_SETS, "out_specs": _DATA_SETS}
            local = jax.shard_map(local, mesh=_mesh(devices), check_vma=False, **specs)
        return local(*arguments[statics:])

    across.__name__ = function.__name__
    return across


def each(function: Callable[..., Any], *batch: Any) -> Any:
    """Map over the leading axis. XLA's CPU code is slower for a batch of one than for no batch."""
    if len(jax.tree.leaves(batch)[0]) > 1:
        return jax.vmap(function)(*batch)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], function(*take(batch, 0)))


def _in_turn(function: Callable[..., Any], spare: Bool[Array, " place"], *batch: Any) -> Any:
    """Loop over the leading axis. The barriers keep each result as it would be alone."""
    alone = jax.jit(lambda *one: barrier(function(*barrier(one))))
    blank = jax.tree.map(jnp.zeros_like, alone.eval_shape(*take(batch, 0)))
    return jax.lax.map(
        lambda one: jax.lax.cond(one[0], lambda *_: blank, alone, *one[1:]), (spare, *batch)
    )


def take(tree: Any, index: Any) -> Any:
    """Index every array of a pytree alike."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def stack(trees: Sequence[Any]) -> Any:
    """Join pytrees of one shape along a new leading axis, on the host."""
    return stack_leaves(jax.tree.structure(trees[0]), [jax.tree.leaves(tree) for tree in trees])


def stack_leaves(structure: Any, flat: Sequence[Sequence[Any]]) -> Any:
    """Do what `stack` does, for pytrees that have been flattened."""
    return structure.unflatten(map(_stacked, zip(*flat, strict=True)))


def _stacked(leaves: tuple[Any, ...]) -> np.ndarray:
    first = leaves[0]
    # A setting that all share may be a JAX array, which is slow to fetch again and again.
    if all(leaf is first for leaf in leaves):
        one = np.asarray(first)[None]
        return one.repeat(len(leaves), axis=0) if leaves[1:] else one
    return np.array(leaves)


def unstack(tree: Any, count: int | None = None) -> list[Any]:
    """Fetch a pytree in one trip, and split the first `count` places of its leading axis."""
    leaves, structure = jax.tree.flatten(tree)
    leaves = [leaf[:count] for leaf in jax.device_get(leaves)]
    return [jax.tree.unflatten(structure, one) for one in zip(*leaves, strict=True)]
