import os
import subprocess
import sys
from pathlib import Path

import pytest

from srcad.compiler.backends.native.support.threads import thread_count

# The pool's size is fixed when it is first used, so each size needs a process.
SCRIPT = """
import _thread, os, threading, warnings
from concurrent.futures import ThreadPoolExecutor
import numpy as np, pytest
from srcad.compiler.backends.native.support import emit, memory, objects, threads
from tests.compiler.backends.native.support.builders import INT, compiled, integer

@compiled(3)
def increment(frame, item, length, mask):
    body = frame.subroutine("body", [emit.I64, emit.I64, emit.PTR])
    start, stop, shared = (emit.Term(body.builder, value) for value in body.arguments)
    memory.free(body, memory.allocate(body, 1000))
    with emit.count(body.builder, start, stop) as index:
        at = shared.load(emit.PTR).offset(index & shared.offset(8).load(emit.I64), emit.I64)
        body.raise_if(at.load(emit.I64).eq(-1), ValueError, "first")
        body.raise_if(at.load(emit.I64).eq(-2), ValueError, "later")
        at.store(at.load(emit.I64) + 1)
    body.finish()
    data = frame.builder.ptrtoint(objects.read_array(frame, item, INT, 1).data, emit.I64)
    shared = emit.stack_array(frame.builder, [data, integer(frame, mask)])
    address = emit.address_of(frame.builder, body.function)
    threads.parallel_for(frame, address, integer(frame, length), 1000, shared, 50)

def check(length):
    x = np.zeros(length, INT)
    for _ in range(20):
        increment(x, length, -1)
    assert (x == 20).all()

with ThreadPoolExecutor(3) as pool:
    list(pool.map(check, [0, 1, 1000, 1001, 54321, 400_000] * 4))

for _ in range(30):
    x = np.zeros(200_000, INT)
    x[77_999], x[78_000:] = -1, -2
    with pytest.raises(ValueError, match="^first$"):
        increment(x, len(x), -1)

threading.Timer(0.02, _thread.interrupt_main).start()
with pytest.raises(KeyboardInterrupt):
    increment(np.zeros(1, INT), 10**12, 0)
check(5000)

if hasattr(os, "fork"):
    warnings.simplefilter("ignore", DeprecationWarning)
    if (child := os.fork()) == 0:
        check(400_000)
        if os.path.isdir("/proc/self/task"):
            assert len(os.listdir("/proc/self/task")) == int(os.environ["SRCAD_NUM_THREADS"])
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("threads", ["1", "4"])
def test_chunks_run_once_despite_errors_interrupts_forks_and_other_callers(threads):
    environment = {**os.environ, "SRCAD_NUM_THREADS": threads}
    root = Path(__file__).parents[5]
    subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, cwd=root, check=True, timeout=120
    )


@pytest.mark.parametrize(
    ("own", "openmp", "expected"),
    [("3", "1", 3), ("", "1,4", 1), ("many", "1", 1), ("0", "1", 1), ("9999", "", 64)],
)
def test_thread_count_follows_the_environment(own, openmp, expected, monkeypatch):
    monkeypatch.setenv("SRCAD_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert thread_count() == expected


def test_thread_count_stays_within_the_affinity(monkeypatch):
    monkeypatch.delenv("SRCAD_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "16")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 5, 7}, raising=False)
    assert thread_count() == 3
