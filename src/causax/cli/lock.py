"""One run at a time in a folder, on any file system, and with Ctrl-C put off meanwhile."""

import contextlib
import signal
from collections.abc import Callable, Generator
from pathlib import Path

import filelock

_LOCK = ".causax-lock"
# A lock that its holder has not renewed for this long is a dead run's.
_LEASE_SECONDS = 30.0
_ATTEMPTS = 10


@contextlib.contextmanager
def locked(folder: Path) -> Generator[None]:
    """Hold a lease, which needs no `flock`: many clusters refuse that or confine it to a node."""
    lock = filelock.SoftFileLease(folder / _LOCK, lease_duration=_LEASE_SECONDS)
    with _interrupts_put_off() as interrupted, _acquired(lock, interrupted):
        yield


def _acquired(
    lock: filelock.SoftFileLease, interrupted: Callable[[], bool]
) -> contextlib.AbstractContextManager:
    path = Path(lock.lock_file)
    for _ in range(_ATTEMPTS):
        blank = _blank(path)
        try:
            return lock.acquire(timeout=1.2 * _LEASE_SECONDS, cancel_check=interrupted)
        except filelock.Timeout:
            # A kill as the lock is made leaves it empty, and filelock lets no such lock expire.
            if blank and blank == _blank(path) and not interrupted():
                path.unlink(missing_ok=True)
        except OSError as error:
            raise OSError(f"Cannot write {path}: {error.strerror}.") from error
    raise OSError(f"{path.parent} is locked; if no run is writing there, delete {path}.")


def _blank(path: Path) -> tuple[int, int] | None:
    """Identify the file, if it is there and empty."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return None if status.st_size else (status.st_ino, status.st_mtime_ns)


@contextlib.contextmanager
def _interrupts_put_off() -> Generator[Callable[[], bool]]:
    received = []
    previous = signal.signal(signal.SIGINT, lambda number, frame: received.append(number))
    try:
        yield lambda: bool(received)
    finally:
        signal.signal(signal.SIGINT, previous)
        if received:
            signal.raise_signal(signal.SIGINT)
