"""Helpers for files: atomic writes, portable relative paths, and the cache folder."""

import errno
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kcnn.errors import KcnnError

_TEMPORARY = ".kcnn-"
HALF_WRITTEN = _TEMPORARY + "[0-9a-f]" * 8 + ".*"
"""A glob that matches the names of `atomic`'s temporary files, and no name that a person would choose."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Add `path` to any OSError from the block that names no file, such as the error for a full disk."""
    try:
        yield
    except OSError as error:
        if error.filename is None and error.errno:
            error.filename = str(path)
        raise


@contextmanager
def atomic(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield a temporary path beside `path`, to write to. A crash then leaves the old content or the new, never a part.

    The temporary file replaces `path` if the block succeeds, and is removed if the block fails. A new file gets
    at most the permissions `mode`, and a replaced one keeps its own.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{_TEMPORARY}{uuid.uuid4().hex[:8]}.{path.name[-56:]}")
    try:
        with writing(path):
            replaces = path.is_file()
            temporary.touch(0o600 if replaces else mode)  # It is private until the old file's permissions are copied.
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        if replaces:
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def mode_for_copy(source: Path, folder: Path) -> int:
    """Return permissions under which a copy of `source` in `folder` is open to nobody who cannot read the source."""
    status = source.stat()
    mode = status.st_mode & 0o666
    # A folder that others cannot enter keeps its files from them, whatever the files' own permissions.
    for parent in set(source.resolve().parents).difference(folder.resolve().parents, [folder.resolve()]):
        if not (access := parent.stat().st_mode) & stat.S_IXOTH:
            mode &= 0o660 if access & stat.S_IXGRP and parent.stat().st_gid == status.st_gid else 0o600
    # If the copy may belong to another Unix group than its source, give that group only everyone's permissions.
    if status.st_gid != folder.stat().st_gid or (hasattr(os, "getegid") and status.st_gid != os.getegid()):
        mode &= 0o606 | (mode & 0o006) << 3
    return mode


def regular(path: Path) -> Path:
    """Return `path` if it is a regular file or links to one, else raise OSError. Reading a pipe may never end."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(errno.EINVAL, "Not a regular file, but a folder, a device or a pipe", str(path))
    return path


def relative_path(path: Path, folder: Path) -> str:
    """Return `path` relative to `folder`, in a form that stays valid when both are moved to any system."""
    start, real = folder.resolve(), path.parent.resolve() / path.name
    with suppress(ValueError):  # On Windows, there is no relative path to another drive.
        # Keep symbolic links in the path where possible: a link moves with the project, and its target does not.
        plain = Path(os.path.relpath(path, folder))
        leads_there = (start / plain).parent.resolve() / plain.name == real
        return (plain if leads_there else Path(os.path.relpath(real, start))).as_posix()
    return real.as_posix()


def cache_folder() -> Path:
    """Return the folder for decoded images and kernel factors. Anything in it may be deleted between runs."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("KCNN_CACHE") or base / "kcnn")


def cache_section(name: str) -> Path:
    """Return a writable folder inside the cache. A new cache is private to its owner, since it holds their images."""
    root = cache_folder()
    try:
        root.mkdir(0o700, parents=True, exist_ok=True)
        (root / name).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root / name, prefix=_TEMPORARY).close()
    except OSError as error:
        raise KcnnError(
            f"The cache {root} cannot be written: {error.strerror}. Set KCNN_CACHE to a folder that can be."
        ) from error
    return root / name
