"""Compiling with the options that suit the samplers."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax


@functools.lru_cache(maxsize=256)
def compiled(function: Callable[..., Any], *static: Hashable) -> Callable[..., Any]:
    """Return `function` jitted, with its first arguments fixed."""
    # XLA stops at 256-bit vectors unless told; the wider ones make random draws twice as quick.
    options = {"xla_cpu_prefer_vector_width": 512} if jax.default_backend() == "cpu" else None
    bound = functools.update_wrapper(functools.partial(function, *static), function, updated=())
    return jax.jit(bound, compiler_options=options)
