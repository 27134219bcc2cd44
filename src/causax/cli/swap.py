"""Putting new results in a folder, so that no kill and no other run can lose them or the old ones.

The new files go to a draft folder, with their summary last: a draft with a summary is a finished
run. Then the old files move out, the old summary moves out, the new files move in, and the new
summary moves in. From any point in between, the next run can do the rest.
"""

import contextlib
import itertools
import os
import shutil
import warnings
from collections.abc import Generator, Mapping
from pathlib import Path

from causax.cli.lock import locked
from causax.cli.summary import SUMMARY, Summary, checksum
from causax.files import clear_drafts, draft_of, writing

_DRAFT, _EARLIER, _UNPLACED = ".causax-draft-", "earlier", "unplaced"


@contextlib.contextmanager
def holding(folder: Path) -> Generator[None]:
    """Have a folder alone, once a killed run's results there are placed or cleared."""
    with locked(folder):
        clear_drafts(folder)
        for draft in list(folder.glob(f"{_DRAFT}*")):
            if (draft / SUMMARY).exists():
                text = f"The results of an interrupted run were put in place in {folder}."
                warnings.warn(text + _move_in(draft), stacklevel=1)
            else:
                shutil.rmtree(draft)
        yield


def swap(seen: Summary, contents: Mapping[str, bytes]) -> str:
    """Replace the results that were `seen` before the work began, and say where those went.

    The summary must come last.
    """
    seen.folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(holding(seen.folder))
        except OSError as error:
            _fill(kept := _unused(seen.folder / _UNPLACED), contents)
            raise OSError(f"{error} This run's results are in {kept}.") from error
        _fill(draft := seen.folder / _draft_name(seen), contents)
        return _move_in(draft)


def _fill(draft: Path, contents: Mapping[str, bytes]) -> None:
    draft.mkdir()
    try:
        for name, content in contents.items():
            with writing(draft.parent / name), draft_of(draft / name) as place:
                place.write_bytes(content)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        raise


def _draft_name(replaced: Summary) -> str:
    """A draft is named after the summary that it may replace."""
    return _DRAFT + checksum(replaced.content)[:16]


def _move_in(draft: Path) -> str:
    folder, earlier, said = draft.parent, draft / _EARLIER, ""
    old, new = Summary.of(folder), Summary.of(draft)
    coming = [name for name in (*new.files, SUMMARY) if (draft / name).exists()]
    going = [*sorted(old.files.keys() - new.files.keys()), *coming]
    going = [name for name in going if os.path.lexists(folder / name)]
    # The last parts of an array may each bring the same results.
    expected = draft.name == _draft_name(old) or old.content in (b"", new.content)
    if changed := [name for name in going if not old.vouches_for(name)] if expected else [SUMMARY]:
        kept = draft.rename(_unused(folder / _UNPLACED))
        raise OSError(
            f"{folder / changed[0]} was edited, or written by another run, during the work."
            f" It was left as it is, and the finished results are in {kept}."
        )
    if going and old.content != new.content:  # Equal summaries list equal checksums.
        earlier.mkdir(exist_ok=True)
    try:
        for name in going:
            if earlier.exists():
                (folder / name).rename(earlier / name)
            else:
                (folder / name).unlink()
        if earlier.exists():
            kept = earlier.rename(_unused(folder / (name := _EARLIER)))
            said = f" What they replace is in {kept}."
        for name in coming:
            (draft / name).rename(folder / name)
    except OSError as error:
        raise OSError(
            f"Cannot replace {folder / name}: {error.strerror}. Close it if it is open."
            f" The new results are safe, and the next run into {folder} puts them in place."
        ) from error
    shutil.rmtree(draft, ignore_errors=True)
    return said


def _unused(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(own for own in itertools.chain([path], numbered) if not os.path.lexists(own))
