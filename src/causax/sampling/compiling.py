"""Compiling with the options that suit the samplers."""

import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax

CPU_OPTIONS = {
    # XLA stops at 256-bit vectors unless told; the wider ones make random draws twice as quick.
    "xla_cpu_prefer_vector_width": 512,
    # JAX 0.10 drops optimisation barriers before it fuses, and then repeats the work behind them.
    # Its pass for tiny loops fails on a barrier that has been kept. And handing halves of a small
    # operation to two threads takes longer than doing it.
    "xla_disable_hlo_passes": (
        "cse_barrier_expander,small-while-loop-hoisting,cpu-parallel-task-assigner"
    ),
}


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
    function: Callable[..., Any], *static: Hashable, tree_sums: bool = True
) -> Callable[..., Any]:
    """Return `function` jitted, with its first arguments fixed.

    XLA splits a long sum into a tree, for accuracy. Sums of integers are quicker without that.
    """
    return _compiled(on_cpu(), tree_sums, function, *static)


@functools.lru_cache(maxsize=256)
def _compiled(
    cpu: bool, tree_sums: bool, function: Callable[..., Any], *static: Hashable
) -> Callable[..., Any]:
    bound = functools.update_wrapper(functools.partial(function, *static), function, updated=())
    skipped = f"{CPU_OPTIONS['xla_disable_hlo_passes']},tree_reduction_rewriter"
    options = CPU_OPTIONS if tree_sums else CPU_OPTIONS | {"xla_disable_hlo_passes": skipped}
    return jax.jit(bound, compiler_options=options if cpu else None)
