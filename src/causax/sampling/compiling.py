"""Compiling with the options that suit the samplers."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax

CPU_OPTIONS = {
    # XLA stops at 256-bit vectors unless told; the wider ones make random draws twice as quick.
    "xla_cpu_prefer_vector_width": 512,
    # JAX 0.10 drops optimisation barriers before it fuses, and then repeats the work behind them.
    # Its pass for tiny loops fails on a barrier that has been kept.
    "xla_disable_hlo_passes": "cse_barrier_expander,small-while-loop-hoisting",
}


def on_cpu() -> bool:
    """Whether this thread's computations run on a CPU."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def compiled(function: Callable[..., Any], *static: Hashable) -> Callable[..., Any]:
    """Return `function` jitted, with its first arguments fixed."""
    return _compiled(on_cpu(), function, *static)


@functools.lru_cache(maxsize=256)
def _compiled(cpu: bool, function: Callable[..., Any], *static: Hashable) -> Callable[..., Any]:
    bound = functools.update_wrapper(functools.partial(function, *static), function, updated=())
    return jax.jit(bound, compiler_options=CPU_OPTIONS if cpu else None)
