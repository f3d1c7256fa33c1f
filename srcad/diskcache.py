"""A store of compiled code that processes share. When it cannot be used, that costs only speed.

An entry is one file: a checksum of its key and data, then the data. The checksum finds damage.
What keeps other users' code out is that nothing is read from where they can write.
"""

import contextlib
import functools
import hashlib
import os
import re
import stat
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SIZE_LIMIT = 128 * 2**20

_CHECKSUM_SIZE = hashlib.sha256().digest_size
# The folder may hold the user's own files too, and only these names are ever deleted.
_ENTRY = re.compile(r"[0-9a-f]{64}\.entry")
_UNFINISHED = re.compile(r"srcad-\w+\.partial")
_ABANDONED_AFTER_SECONDS = 3600
_SMALLEST_FILE = 2**15  # each entry counts as this much at least, which bounds their number

# How much more this process may write to each folder before it must measure it again.
_allowances: dict[Path, int] = {}


@dataclass(frozen=True)
class CacheInfo:
    """`problem` says why the cache is not in use, and is None if it is."""

    folder: Path
    entries: int
    size: int
    limit: int
    problem: str | None


def digest(*parts: str | bytes) -> str:
    """A key for these parts under this srcad, Python and NumPy."""
    hasher = hashlib.sha256(_environment())
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        hasher.update(b"%d%c" % (len(data), b"bs"[isinstance(part, str)]))
        hasher.update(data)
    return hasher.hexdigest()


def load(key: str) -> bytes | None:
    """What was stored under `key`; None if that is missing, damaged or not to be trusted."""
    if not is_enabled():
        return None
    try:
        path = _path(key)
        if _distrust(path.parent):
            return None
        with open(path, "rb", opener=_open_plain_file) as file:
            status = os.fstat(file.fileno())
            is_plain = stat.S_ISREG(status.st_mode) and status.st_size <= SIZE_LIMIT
            if not is_plain or not _is_private(status):
                return None
            checksum, data = file.read(_CHECKSUM_SIZE), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used entries go first
    return data


def store(key: str, data: bytes) -> None:
    """Replaces the entry in one step, so that a reader sees all of the old one or of the new."""
    if not is_enabled() or len(data) > SIZE_LIMIT // 2:
        return
    with contextlib.suppress(OSError):
        path = _path(key)
        _make_private_folder(path.parent)
        if _distrust(path.parent):
            return
        descriptor, temporary = tempfile.mkstemp(".partial", "srcad-", path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, data) + data)
            os.replace(temporary, path)
        except BaseException:
            os.unlink(temporary)
            raise
        _trim_if_due(path.parent, len(data))


def info() -> CacheInfo:
    folder = _folder()
    sizes = [status.st_size for _, status in _files(folder, _ENTRY)]
    problem = None if is_enabled() else "SRCAD_CACHE turns it off"
    try:
        problem = problem or _distrust(folder)
    except FileNotFoundError:
        pass
    except OSError as error:
        problem = str(error)
    return CacheInfo(folder, len(sizes), sum(sizes), SIZE_LIMIT, problem)


def clear() -> int:
    """Deletes the entries, and returns how many it could."""
    folder = _folder()
    for path, _ in _files(folder, _UNFINISHED):
        _delete(path)
    return sum(_delete(path) for path, _ in _files(folder, _ENTRY))


def is_enabled() -> bool:
    return os.environ.get("SRCAD_CACHE", "").strip().lower() not in ("0", "false", "no", "off")


def _folder() -> Path:
    chosen = os.environ.get("SRCAD_CACHE_DIR")
    if not chosen:
        import platformdirs

        try:
            chosen = platformdirs.user_cache_dir("srcad", appauthor=False)
        except RuntimeError as error:
            raise OSError(f"there is no home folder; set SRCAD_CACHE_DIR ({error})") from None
    return Path(os.path.realpath(os.path.expanduser(chosen)))


def _path(key: str) -> Path:
    return _folder() / f"{_hash_key(key).hex()}.entry"


def _hash_key(key: str) -> bytes:
    return hashlib.sha256(key.encode("utf-8", "surrogatepass")).digest()


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(_hash_key(key) + data).digest()


@functools.cache
def _environment() -> bytes:
    """The dates and sizes of srcad's files stand for its version, so an edited checkout counts."""
    files, folders = [], [os.path.dirname(__file__)]
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as listing:
            for item in listing:
                if item.name.endswith(".py"):
                    files.append((item.path, item.stat().st_size, item.stat().st_mtime_ns))
                elif item.name != "__pycache__" and item.is_dir():
                    folders.append(item.path)
    files.sort()
    version = getattr(sys.modules["srcad"], "__version__", None)
    return hashlib.sha256(ascii((version, files, sys.version, np.__version__)).encode()).digest()


def _make_private_folder(folder: Path) -> None:
    for missing in [each for each in (*reversed(folder.parents), folder) if not each.exists()]:
        missing.mkdir(mode=0o700, exist_ok=True)


def _is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":
        return True  # access lists govern there, and the default folder is in the user's profile
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _distrust(folder: Path) -> str | None:
    status = folder.stat()
    if not stat.S_ISDIR(status.st_mode):
        return f"{folder} is not a folder"
    if not _is_private(status):
        return f"other users can write to {folder}; make it your own, with `chmod 700`"
    return None


def _open_plain_file(path: str, flags: int) -> int:
    """Follows no link, and waits for no pipe."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0))


def _files(folder: Path, pattern: re.Pattern[str]) -> list[tuple[str, os.stat_result]]:
    found = []
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        for item in listing:
            if pattern.fullmatch(item.name):
                with contextlib.suppress(OSError):  # another process may have deleted it
                    found.append((item.path, item.stat(follow_symlinks=False)))
    return found


def _delete(path: str) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True


def _trim_if_due(folder: Path, written: int) -> None:
    allowance = _allowances.get(folder, 0) - max(written, _SMALLEST_FILE)
    if allowance < 0:
        allowance = SIZE_LIMIT // 16
        _trim(folder, SIZE_LIMIT - allowance)
    _allowances[folder] = allowance


def _trim(folder: Path, room: int) -> None:
    """Keeps the most recently used entries that fit."""
    for path, status in _files(folder, _UNFINISHED):
        if time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
            _delete(path)
    size = 0
    for path, status in sorted(_files(folder, _ENTRY), key=lambda file: -file[1].st_mtime_ns):
        size += max(status.st_size, _SMALLEST_FILE)
        if size > room:
            _delete(path)
