"""A progress bar that shows only for long work on a terminal."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from tqdm import tqdm

_DELAY = 1.0
_BAR = "{desc} {percentage:3.0f}% |{bar}| {elapsed}<{remaining}"


@contextlib.contextmanager
def progress_bar(label: str | None, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that any thread may call to advance the bar. No label, no bar."""
    lock = threading.Lock()
    with tqdm(
        total=total,
        desc=label,
        disable=None if label else True,
        delay=_DELAY,
        leave=False,
        bar_format=_BAR if total else "{desc}: round {n}, {elapsed}",
    ) as bar:

        def advance(steps: int) -> None:
            with lock:
                bar.update(steps)

        yield advance
