"""Read and write whole files: local ones as `open` would, and URLs through fsspec."""

import errno
import os
import shutil
import socket
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import psutil
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

PathLike: TypeAlias = str | os.PathLike[str]

_ABANDONED_SECONDS = 24 * 3600


def locate(path: PathLike) -> tuple[Any, str]:
    """A file system and the name on it. Only a URL is parsed; `::` and `[` are letters."""
    text = os.fspath(path)
    if "://" in text:
        return url_to_fs(text)
    return LocalFileSystem(), os.path.join(os.getcwd(), os.path.expanduser(text))


def exists(path: PathLike) -> bool:
    files, name = locate(path)
    return files.lexists(name)


def read_file(path: PathLike) -> bytes:
    files, name = locate(path)
    return files.cat_file(name)


def remove_file(path: PathLike) -> None:
    files, name = locate(path)
    files.rm_file(name)


def write_file(path: PathLike, content: bytes | memoryview) -> None:
    """Write as `open(path, "wb")` would, but so that a plain file is never seen half written."""
    files, name = _prepare(path)
    if not isinstance(files, LocalFileSystem):
        with _remote_partial(files, name) as partial:
            files.pipe_file(partial, bytes(content))
            files.mv(partial, name)
    elif _is_replaceable(Path(name)):
        target = Path(name).resolve()
        with _local_partial(target) as draft:
            _write_to_disk(draft, content)
            _take_the_place_of(target, draft)
    else:
        Path(name).write_bytes(content)


def check_writable(path: PathLike) -> None:
    files, name = _prepare(path)
    if not isinstance(files, LocalFileSystem):
        with _remote_partial(files, name) as partial:
            files.touch(partial)
    elif _is_replaceable(Path(name)):
        with _local_partial(Path(name).resolve()):
            pass


def _prepare(path: PathLike) -> tuple[Any, str]:
    files, name = locate(path)
    if files.isdir(name):
        raise IsADirectoryError(f"`path` is the folder {name}. Add a file name.")
    files.makedirs(os.path.dirname(name), exist_ok=True)
    if isinstance(files, LocalFileSystem) and os.path.exists(name) and not os.access(name, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    return files, name


def _is_replaceable(path: Path) -> bool:
    """A pipe, a device, or a file in a folder that is closed to us is written where it is."""
    return not path.exists() or (path.is_file() and os.access(path.resolve().parent, os.W_OK))


def _write_to_disk(path: Path, content: bytes | memoryview) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _take_the_place_of(target: Path, draft: Path) -> None:
    """Rename, unless that would part the file from its other names or change who may read it."""
    if target.exists():
        old, new = target.stat(), draft.stat()
        if old.st_nlink > 1 or (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            shutil.copyfile(draft, target)
            return
        shutil.copystat(target, draft)
        os.utime(draft)
    draft.replace(target)


@contextmanager
def _local_partial(target: Path) -> Iterator[Path]:
    """An empty file beside `target`, named after its writer so that a later one can tidy up."""
    host = zlib.crc32(socket.gethostname().encode())
    for leftover in target.parent.glob(".sagman-*-*-*.partial"):
        with suppress(OSError, ValueError):
            other_host, pid = map(int, leftover.name.split("-")[1:3])
            writer_is_gone = other_host == host and not psutil.pid_exists(pid)
            if writer_is_gone or time.time() - leftover.stat().st_mtime > _ABANDONED_SECONDS:
                leftover.unlink()
    draft = target.with_name(f".sagman-{host}-{os.getpid()}-{uuid.uuid4().hex}.partial")
    try:
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _remote_partial(files: Any, name: str) -> Iterator[str]:
    partial = f"{os.path.dirname(name)}/{uuid.uuid4().hex}.partial"
    try:
        yield partial
    finally:
        if files.exists(partial):
            files.rm_file(partial)
