"""Compiling with the options that suit the samplers."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

CPU_OPTIONS = {
    # XLA stops at 256-bit vectors unless told; the wider ones make random draws twice as quick.
    "xla_cpu_prefer_vector_width": 512,
    # JAX 0.10 drops optimisation barriers before it fuses, and then repeats the work behind them.
    # And handing halves of a small operation to two threads takes longer than doing it.
    "xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner",
}
# This pass speeds up loops over less than a kilobyte, but fails if one holds a barrier.
TINY_LOOPS = "small-while-loop-hoisting"
# This one splits a long sum into a tree, for accuracy. Sums of integers are quicker without it.
TREE_SUMS = "tree_reduction_rewriter"
_MAKING = threading.Lock()


def on_cpu() -> bool:
    """Whether this thread's computations run on a CPU."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def cpu_device() -> Any:
    """Return the CPU, or None if JAX_PLATFORMS leaves it out."""
    with contextlib.suppress(RuntimeError):
        return jax.devices("cpu")[0]
    return None


def compiled(
    function: Callable[..., Any], *static: Hashable, without: tuple[str, ...] = (TINY_LOOPS,)
) -> Callable[..., Any]:
    """Return `function` jitted, with its first arguments fixed, and `without` some CPU passes."""
    with _MAKING:  # Two threads could otherwise each make and compile their own.
        return _compiled(on_cpu(), without, function, *static)


@functools.lru_cache(maxsize=256)
def _compiled(
    cpu: bool, without: tuple[str, ...], function: Callable[..., Any], *static: Hashable
) -> Callable[..., Any]:
    bound = functools.update_wrapper(functools.partial(function, *static), function, updated=())
    skipped = ",".join([str(CPU_OPTIONS["xla_disable_hlo_passes"]), *without])
    options = CPU_OPTIONS | {"xla_disable_hlo_passes": skipped}
    return jax.jit(bound, compiler_options=options if cpu else None)
