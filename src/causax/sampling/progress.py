"""A progress bar that shows only for long work on a terminal."""

import contextlib
import sys
import threading
from collections.abc import Callable, Generator

_DELAY = 1.0
_BAR = "{desc} {percentage:3.0f}% |{bar}| {elapsed}<{remaining}"


@contextlib.contextmanager
def progress_bar(label: str | None, total: int | None) -> Generator[Callable[[int], None]]:
    """Yield a function that any thread may call to advance the bar. No label, no bar."""
    if not (label and sys.stderr and sys.stderr.isatty()):
        yield lambda steps: None
        return
    from tqdm import tqdm

    lock = threading.Lock()
    with tqdm(
        total=total,
        desc=label,
        delay=_DELAY,
        leave=False,
        bar_format=_BAR if total else "{desc}: {n} done, {elapsed}",
    ) as bar:

        def advance(steps: int) -> None:
            with lock:
                bar.update(steps)

        yield advance
