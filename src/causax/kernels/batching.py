"""Control flow that stays cheap under `vmap`.

There, a condition that differs between data sets makes JAX run both branches, and a loop whose
length differs selects its whole state at every turn. Taking the decision for the whole batch
keeps them real branches and plain loops.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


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


def each_chain(run: Callable[[Any], Any], chains: Any) -> Any:
    """Map over chains: in turn on a CPU, which is quicker at that, and elsewhere all at once."""
    run = jax.jit(run)  # Both forms share one trace.
    return jax.lax.platform_dependent(
        chains, cpu=lambda chains: jax.lax.map(run, chains), default=jax.vmap(run)
    )
