"""How much memory the process may have, in bytes. Only Linux tells; elsewhere there is no limit."""

import contextlib
import functools
import math
import mmap
from pathlib import Path

# A container's limit, under each version of control groups.
_GROUP_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


@functools.cache
def total() -> float:
    return min(_meminfo("MemTotal"), _group_limit()) + _meminfo("SwapTotal")


def available() -> float:
    return min(_meminfo("MemAvailable"), _group_limit() - resident()) + _meminfo("SwapFree")


def resident() -> float:
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return 0


def _meminfo(field: str) -> float:
    with contextlib.suppress(OSError):
        for line in Path("/proc/meminfo").read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1]) * 1024
    return math.inf


def _group_limit() -> float:
    for path in _GROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # without a limit, the file holds "max"
            return int(Path(path).read_text())
    return math.inf
