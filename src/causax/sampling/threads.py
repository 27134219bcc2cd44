"""Spreading compiled calls over the CPU's cores. One call keeps only about one core busy."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import Any

import jax

_STOPS: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())


class Stopped(BaseException):
    """Nobody is waiting for this thread's work any more."""


def check_stop() -> None:
    """Raise `Stopped` if whoever started this thread, or started that one, has left."""
    if any(stop.is_set() for stop in _STOPS.get()):
        raise Stopped


def core_count() -> int:
    """Return the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Threads(ThreadPoolExecutor):
    """Threads with the caller's JAX settings, which stop when the caller leaves the block."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._stops = (*_STOPS.get(), threading.Event())
        self._double, self._device = jax.enable_x64.value, jax.default_device.value

    def submit(self, work: Callable[..., Any], /, *arguments: Any) -> Future:  # type: ignore[override]
        def like_caller() -> Any:
            _STOPS.set(self._stops)
            with jax.enable_x64(self._double), jax.default_device(self._device):
                return work(*arguments)

        return super().submit(like_caller)

    def __exit__(self, *error: object, **named: object) -> None:
        self._stops[-1].set()
        self.shutdown(cancel_futures=True)


def results(futures: Sequence[Future]) -> list[Any]:
    """Wait for every future, or for the first error."""
    # A wait with no time limit cannot always be interrupted.
    while (progress := wait(futures, 0.2, FIRST_EXCEPTION)).not_done:
        for future in progress.done:
            future.result()
    return [future.result() for future in futures]


def in_threads(work: Callable[[Any], Any], jobs: Sequence[Any], most: int = 0) -> list[Any]:
    """Do the jobs on every core, or on `most` of them."""
    with Threads(most or core_count()) as pool:
        return results([pool.submit(work, job) for job in jobs])
