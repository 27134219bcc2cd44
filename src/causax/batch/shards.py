"""Long jobs in shards, each saved whole under a name that says what went into it.

A job that is run again finds the shards that it has finished. Other settings or inputs give other
names, so they can neither use those shards nor overwrite them.
"""

import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, wait
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causax.checks import check_whole
from causax.digests import digest
from causax.files import clear_drafts, draft_of
from causax.sampling.layout import Layout
from causax.sampling.progress import progress_bar
from causax.version import __version__

Tables = dict[str, pd.DataFrame]

SHARDS = "shards"

# The data sets in a shard on a CPU, and the footprint past which there are fewer, in proportion.
_QUICK, _SLOW = (256, 2**17), (8, 2**19)
_ON_A_DEVICE = 3072
# A shard takes all of a process's cores and devices, however many threads an executor has there.
_TURN = threading.RLock()


class Shard(NamedTuple):
    """`work(*arguments)` returns tables about `size` data sets, and `identity` determines them."""

    work: Callable[..., Tables]
    arguments: tuple
    identity: Any
    size: int


def local_accelerators() -> int:
    """Count this machine's GPUs, or its other devices that fit many data sets at once."""
    layout = Layout.of(2**20)
    return len(layout.devices) if layout.vectorised else 0


def default_size(quick: bool, footprint: int, accelerators: int) -> int:
    """Return enough data sets to keep the devices busy, and few enough to lose little in a kill."""
    most, small = _QUICK if quick else _SLOW
    return max(2, (_ON_A_DEVICE * accelerators or most) * small // max(footprint, small))


class Shards:
    """A job's shards, kept in `folder / SHARDS`, or in memory if there is no folder."""

    def __init__(self, shards: Sequence[Shard], folder: str | os.PathLike[str] | None) -> None:
        self.shards, self._texts = shards, dict[int, str]()
        self._paths: list[Path] = []
        if folder is not None:
            home = Path(folder).expanduser() / SHARDS
            names = (digest((__version__, shard.identity)) for shard in shards)
            self._paths = [home / f"{name}.json" for name in names]
            home.mkdir(parents=True, exist_ok=True)

    def part(self, shard: tuple[int, int] | None) -> range:
        """Number the shards of part I of N. I may count from 0 or from 1."""
        index, count = shard or (0, 1)
        check_whole("the number of parts", count, 1)
        check_whole("the part", index, 0)
        if index > count:
            raise ValueError(f"There is no part {index} of {count}")
        return range(index % count, len(self.shards), count)

    def missing(self, numbers: Sequence[int]) -> list[int]:
        """Return those that are not finished."""
        return [number for number in numbers if self._read(number) is None]

    def run(self, numbers: Sequence[int], executor: Executor | None, progress: bool) -> int:
        """Finish these shards, and return how many were not finished before."""
        missing = self.missing(numbers)
        total = sum(self.shards[number].size for number in missing)
        with progress_bar("Data sets" if progress else None, total) as advance:
            for number, text in self._finished(missing, executor):
                self._save(number, text)
                advance(self.shards[number].size)
        if self._paths:
            clear_drafts(self._paths[0].parent, {self._paths[number].name for number in numbers})
        return len(missing)

    def tables(self, numbers: Sequence[int]) -> Tables:
        """Join the tables of finished shards, in their order."""
        parts: dict[str, list[pd.DataFrame]] = {}
        for number in numbers:
            if (content := self._read(number)) is None:
                raise OSError(f"{self._paths[number]} has gone; run the job again.")
            for name, columns in content.items():
                parts.setdefault(name, []).append(pd.DataFrame(columns))
        filled = {
            name: [part for part in found if len(part)] or found[:1]
            for name, found in parts.items()
        }
        return {
            name: pd.concat(kept, ignore_index=True).infer_objects()
            for name, kept in filled.items()
        }

    def _finished(self, numbers: list[int], executor: Executor | None) -> Iterator[tuple[int, str]]:
        calls = {number: self.shards[number][:2] for number in numbers}
        if executor is None:
            yield from ((number, _as_text(*call)) for number, call in calls.items())
            return
        futures = {
            executor.submit(in_turn, _as_text, *call): number for number, call in calls.items()
        }
        try:
            while futures:
                # Successes come first, so that another shard's error cannot lose them.
                done = wait(futures, 0.2, FIRST_COMPLETED).done
                for future in sorted(
                    done, key=lambda future: bool(future.cancelled() or future.exception())
                ):
                    yield futures.pop(future), future.result()
        finally:
            for future in futures:
                future.cancel()

    def _save(self, number: int, text: str) -> None:
        if not self._paths:
            self._texts[number] = text
            return
        try:
            with draft_of(self._paths[number]) as draft:
                draft.write_text(text)
        except OSError:
            if self.missing([number]):  # Or else another run saved it, and cleared this draft.
                raise

    def _read(self, number: int) -> dict[str, dict[str, list]] | None:
        if not self._paths:
            return json.loads(self._texts.get(number, "null"))
        try:
            return json.loads(self._paths[number].read_bytes())
        except FileNotFoundError, ValueError:  # A copy that was cut short is done again.
            return None


def in_turn(work: Callable[..., Any], *arguments: Any) -> Any:
    """Do the work once no other thread of this process is doing such work."""
    with _TURN:
        return work(*arguments)


def _as_text(work: Callable[..., Tables], arguments: tuple) -> str:
    """Every table goes through JSON, which keeps each float, so a resumed job ends the same."""
    content = {name: table.to_dict("list") for name, table in work(*arguments).items()}
    return json.dumps(
        content,
        default=lambda value: (
            value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)
        ),
    )
