"""Other processes for a job's shards, on this machine or on a Dask cluster."""

import collections
import contextlib
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor
from typing import Any

from causax.batch.shards import in_turn
from causax.checks import check_whole
from causax.optional import optional


def share_gpus(processes: int) -> None:
    """Keep this process and its children to a share of each GPU, unless the user has set one."""
    check_whole("--workers", processes, 1)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # JAX drops the GPU if the variable is set under both its old name and its new one.
    if not (os.getenv("XLA_PYTHON_CLIENT_MEM_FRACTION") or os.getenv("XLA_CLIENT_MEM_FRACTION")):
        os.environ["XLA_CLIENT_MEM_FRACTION"] = f"{0.8 / processes:.3g}"


@contextlib.contextmanager
def executor_for(workers: int | None, scheduler: str | None) -> Generator[Executor | None]:
    """Yield the executor that `--workers` or `--scheduler` asks for, if either does."""
    if scheduler:
        distributed = optional("distributed", "--scheduler")
        with distributed.Client(scheduler) as client:
            try:
                yield _Cluster(client)
            except (CancelledError, distributed.KilledWorker) as error:
                raise OSError(
                    f"The cluster lost a shard ({error!r}); run the job again."
                ) from error
    elif workers is not None:
        # JAX's threads do not survive a fork.
        with ProcessPoolExecutor(
            workers, multiprocessing.get_context("spawn"), _start_worker
        ) as pool:
            yield pool
    else:
        yield None


class _Cluster(Executor):
    """Dask's workers, each of which prepares itself and then takes one task at a time."""

    def __init__(self, client: Any) -> None:
        self._executor = client.get_executor(pure=False)
        self._sharing = max(collections.Counter(client.run(_gpus).values()).values(), default=1)

    def submit(self, work: Callable[..., Any], /, *arguments: Any) -> Future:  # type: ignore[override]
        return self._executor.submit(in_turn, _on_dask_worker, self._sharing, work, arguments)


def _gpus() -> tuple[str, frozenset[str]]:
    """Return what is the same for workers that share their GPUs."""
    return socket.gethostname(), frozenset(os.getenv("CUDA_VISIBLE_DEVICES", "").split(","))


def _on_dask_worker(sharing: int, work: Callable[..., Any], arguments: tuple) -> Any:
    share_gpus(sharing)
    return work(*arguments)


def _start_worker() -> None:
    def leave_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_parent, daemon=True).start()
