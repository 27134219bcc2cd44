"""The entry point: every failure that a user can cause ends in one line."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from causax.cli.arguments import parser

_FAILURES = ValueError, OSError, FloatingPointError, MemoryError, RuntimeError, ImportError
# The new objects between two searches for garbage. The imports leave half a million that never die,
# and searching them as often as Python would takes a fifth of a run.
_OBJECTS_IN_A_RUN, _OBJECTS_IN_A_JOB = 1_000_000, 200_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parser().parse_args(argv)
    if argv is None:
        long_job = arguments.command in ("batch", "sweep")
        gc.set_threshold(_OBJECTS_IN_A_JOB if long_job else _OBJECTS_IN_A_RUN)
        atexit.register(gc.freeze)
    previous = signal.signal(signal.SIGINT, _stop)
    try:
        from causax.cli import commands

        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = _show_warning
            print(commands.run(arguments))
    except _FAILURES as error:
        print(f"causax: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGINT, previous)
    return 0


def _stop(number: int, frame: Any) -> None:
    """Leave at once: JAX's callbacks can swallow a KeyboardInterrupt, and compiling delays it."""
    os.write(2, b"\ncausax: interrupted\n")
    os._exit(130)


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    print(f"causax: warning: {message}", file=sys.stderr)
