"""Runs each contestant in a process of its own, so that none inherits another's warm state."""

import ctypes
import gc
import importlib
import math
import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

# Lets XLA compile larger loops as single kernels, which is faster on the recurrent workloads.
XLA_FLAGS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"
THREAD_SETTINGS = [f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "SRCAD")]
ROUND_SECONDS = 0.1
# OpenBLAS's threads keep a core busy for about half this long after their last job.
_SETTLING_SECONDS = 0.2
_M_MMAP_THRESHOLD = -3

_call = None  # in a worker: what is being measured


class Worker:
    """A new process that imports `modules`, and keeps srcad's disk cache in `cache`."""

    def __init__(self, modules, cache, all_cores=False):
        # A process reads its environment as it starts, which is when it gets its first job.
        os.environ.setdefault("XLA_FLAGS", XLA_FLAGS)
        os.environ.update(SRCAD_CACHE="1", SRCAD_CACHE_DIR=str(cache))
        self.all_cores = all_cores
        os.environ.update(dict.fromkeys(THREAD_SETTINGS, str(cores() if all_cores else 1)))
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._loaded = self._pool.submit(_load, modules, all_cores)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._pool.shutdown()

    def wait(self):
        self._loaded.exception()

    def run(self, job, *args):
        self._loaded.result()
        return self._pool.submit(job, *args).result()

    def start(self, prepare, *args):
        """Adopts the call `prepare(*args)`. Gives the seconds to its first result, and that."""
        return self.run(_start, prepare, args)

    def result(self):
        return self.run(_result)

    def memory(self):
        """Bytes by which one call raises the resident set. It slows later calls: ask last."""
        return self.run(_memory) if Path("/proc/self/clear_refs").exists() else None


def best_times(workers, rounds):
    """The fastest call of each. They take turns, so that a busy moment slows them alike."""
    best = dict.fromkeys(workers, math.inf)
    for _ in range(rounds):
        for name, worker in workers.items():
            time.sleep(_SETTLING_SECONDS * worker.all_cores)
            best[name] = min(best[name], worker.run(_round))
    return best


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def _load(modules, all_cores):
    for module in modules:
        importlib.import_module(module)
    if not all_cores and hasattr(os, "sched_setaffinity"):  # XLA sizes its thread pool by this
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def _start(prepare, args):
    global _call
    began = time.perf_counter()
    _call = prepare(*args)
    result = _call()
    seconds = time.perf_counter() - began
    gc.collect()
    gc.freeze()  # keeps the libraries' own objects out of timed collections
    return seconds, _arrays(result)


def _result():
    return _arrays(_call())


def _arrays(result):
    if isinstance(result, tuple | list):
        return [array for part in result for array in _arrays(part)]
    return [np.asarray(result)]


def _round():
    """Calls too short for the clock are timed in batches."""
    call, best, batch = _call, math.inf, 1
    stop = time.perf_counter() + ROUND_SECONDS
    while (began := time.perf_counter()) < stop or best == math.inf:
        for _ in range(batch):
            call()
        seconds = time.perf_counter() - began
        best = min(best, seconds / batch)
        if seconds < 1e-4:
            batch *= 2
    return best


def _memory():
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "malloc_trim"):
        return None
    # Memory that the allocator holds on to would be reused without being seen.
    libc.mallopt(_M_MMAP_THRESHOLD, 1 << 16)
    gc.collect()
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status("VmRSS")
    _kept = _call()
    return max(_status("VmHWM") - before, 0)


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
