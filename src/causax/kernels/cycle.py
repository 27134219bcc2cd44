"""Several kernels as one."""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray

from causax.kernels.base import Kernel


class Cycle(eqx.Module):
    """Kernels that share one kind of state, applied in turn. The first one supplies the start."""

    kernels: tuple[Kernel, ...]

    def __init__(self, *kernels: Kernel) -> None:
        self.kernels = kernels

    def init(self, key: PRNGKeyArray, data: Any, *start: Any, **named: Any) -> Any:
        """Start the first kernel, which gets any further arguments, such as `rank`."""
        return self.kernels[0].init(key, data, *start, **named)

    def step(self, key: PRNGKeyArray, state: Any, data: Any) -> tuple[Any, tuple[Any, ...]]:
        infos, keys = [], jax.random.split(key, len(self.kernels))
        for kernel, step_key in zip(self.kernels, keys, strict=True):
            state, info = kernel.step(step_key, state, data)
            infos.append(info)
        return state, tuple(infos)
