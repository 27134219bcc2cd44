"""Spreading compiled calls over the CPU's cores. One call keeps only about one core busy."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import jax


def in_threads(
    work: Callable[[Any], Any], jobs: Sequence[Any], stop: threading.Event | None = None
) -> list[Any]:
    """Do the jobs on every core. If the caller is interrupted, set `stop` and start no more."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # These settings of JAX belong to the calling thread.
    double, device = jax.enable_x64.value, jax.default_device.value

    def work_like_caller(job: Any) -> Any:
        with jax.enable_x64(double), jax.default_device(device):
            return work(job)

    pool = ThreadPoolExecutor(cores)
    try:
        futures = [pool.submit(work_like_caller, job) for job in jobs]
        # A wait with no time limit cannot always be interrupted.
        while (progress := wait(futures, 0.2, FIRST_EXCEPTION)).not_done:
            for future in progress.done:
                future.result()
        return [future.result() for future in futures]
    finally:
        if stop:
            stop.set()
        pool.shutdown(cancel_futures=True)
