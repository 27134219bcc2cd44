"""The compile cache's folder: private, of bounded size, and never a cause of failure."""

import contextlib
import hashlib
import os
import stat
from pathlib import Path

import jax

from causax.files import draft_of

# Room for some hundreds of shapes of table.
_MOST_BYTES = 2**30
_SUFFIX = ".program"
_SEAL_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path | None:
    """Return where programs are kept, or None if the cache is off or has no home."""
    chosen, of_jax = os.getenv("CAUSAX_CACHE"), jax.config.values["jax_compilation_cache_dir"]
    if chosen == "off" or not jax.config.values["jax_enable_compilation_cache"]:
        return None
    with contextlib.suppress(RuntimeError, ImportError):  # No home, or `gpu-check`'s few packages.
        if chosen or (of_jax and "://" not in of_jax):
            return Path(chosen or of_jax, "programs").expanduser()
        import platformdirs

        if (usual := platformdirs.user_cache_path("causax")).is_absolute():
            return usual / "programs"
    return None


def read(folder: Path, key: str) -> bytes | None:
    """Return an entry, unless it is missing or damaged or someone else could have written it."""
    path = folder / f"{key}{_SUFFIX}"
    try:
        if not _is_private(folder.stat()):
            return None
        with path.open("rb") as file:
            # The open file is what counts: the path may lead elsewhere by now.
            if not _is_private(os.fstat(file.fileno())):
                return None
            seal, content = file.read(_SEAL_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):  # A read-only cache still serves.
        os.utime(path)
    return content if seal == _seal(key, content) else None


def write(folder: Path, key: str, content: bytes) -> None:
    """Add or replace an entry if that is possible, and remove those that lay unused longest."""
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(folder.stat()):
            with draft_of(folder / f"{key}{_SUFFIX}") as draft:
                draft.touch(0o600)
                draft.write_bytes(_seal(key, content) + content)
            _trim(folder)


def _trim(folder: Path) -> None:
    """Keep the newest files that fit. The drafts of killed writers age out with the rest."""
    files = []
    for path in *folder.glob(f"*{_SUFFIX}"), *folder.glob(".draft-*"):
        with contextlib.suppress(FileNotFoundError):  # Another process was quicker.
            files.append((path.stat(), path))
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user can write to it. Windows leaves that to the profile's access list."""
    if os.name == "nt":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
