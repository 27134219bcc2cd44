"""Files that appear whole or not at all, and that can be told from a changed copy."""

import hashlib
import os
import re
import secrets
from collections.abc import Generator, Iterable
from contextlib import contextmanager, suppress
from pathlib import Path

_DRAFT = re.compile(r"\.draft-(?:(.+)-)?[0-9a-f]{16}")


@contextmanager
def draft_of(path: Path) -> Generator[Path]:
    """Yield a place to write, which takes the name `path` once the block has succeeded."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}.")
    draft = path.with_name(f".draft-{_tag(path.name)}-{secrets.token_hex(8)}")
    with writing(path):
        try:
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Generator[None]:
    """Name `path` in the system's errors, which would name a draft or, for a full disk, nothing."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def clear_drafts(folder: Path, names: Iterable[str] = ()) -> None:
    """Remove what killed writers left of these files, and the nameless drafts of version 0.1.0."""
    tags = {None, *map(_tag, names)}
    for draft in folder.glob(".draft-*"):
        if (match := _DRAFT.fullmatch(draft.name)) and match[1] in tags:
            with suppress(OSError):  # Another process has cleared it, or has it open.
                draft.unlink()


def save_bytes(path: str | os.PathLike[str], content: bytes) -> None:
    """Write a file whole, and clear what a killed attempt to write it left."""
    path = Path(path).expanduser()
    clear_drafts(path.parent, [path.name])
    with draft_of(path) as draft:
        draft.write_bytes(content)


def _tag(name: str) -> str:
    """Stand for a file in the names of its drafts, which its own name could make too long."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def check_unchanged(path: Path, content: str) -> None:
    """Raise unless a file still has this digest, on whichever machine this is."""
    if file_digest(path) != content:
        raise OSError(f"{path} changed while the job ran; run it again.")
