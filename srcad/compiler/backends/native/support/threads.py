"""A parallel loop whose results do not depend on scheduling or on the number of threads.

The caller fixes the chunks, and each runs exactly once on whichever thread is free. The caller
works too, and never waits for a thread to wake. While the pool is busy, other callers work alone.
"""

from __future__ import annotations

import ctypes
import os
import sys

from srcad.compiler.backends.native.support import heap
from srcad.compiler.backends.native.support.cpython import python_api
from srcad.compiler.backends.native.support.emit import (
    I1,
    I32,
    I64,
    NULL,
    PTR,
    VOID,
    Builder,
    Record,
    Term,
    Value,
    Variable,
    address_of,
    call,
    call_pointer,
    clear,
    count,
    move,
    repeat,
    stack_slot,
)
from srcad.compiler.backends.native.support.engine import Effort
from srcad.compiler.backends.native.support.frame import ERROR, STATE, Frame, after_work
from srcad.compiler.backends.native.support.routines import Group
from srcad.compiler.backends.native.support.symbols import symbol_family

_MOST_THREADS = 64
# A worker yields this often, for some tens of microseconds, before it goes to sleep.
_PATIENCE = 200
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_NO_CHUNK = 1 << 62

# The workers follow the pool's own fields. `job` is an address, and `round` counts the jobs.
_POOL = dict.fromkeys(("wanted", "started", "busy", "job", "round", "active"), I64)
_WORKER = {"alarm": PTR, "asleep": I64}
_JOB = {
    **ERROR,
    **{"body": PTR, "shared": PTR},
    **dict.fromkeys(("length", "chunk", "work", "next", "failed_at", "reporting"), I64),
}

_pool = (ctypes.c_int64 * (len(_POOL) + _MOST_THREADS * len(_WORKER)))()
_group = Group("threads", Effort.LEAST)


def thread_count() -> int:
    """`SRCAD_NUM_THREADS`, or else `OMP_NUM_THREADS` within the CPUs that this process may use."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for name, limit in (("SRCAD_NUM_THREADS", _MOST_THREADS), ("OMP_NUM_THREADS", cpus)):
        setting = os.environ.get(name, "").partition(",")[0].strip()
        if setting.isdecimal() and int(setting) > 0:
            return min(int(setting), limit, _MOST_THREADS)
    return min(cpus, _MOST_THREADS)


def _empty_pool() -> None:
    ctypes.memset(_pool, 0, ctypes.sizeof(_pool))
    _pool[0] = thread_count() - 1


def _pool_address(_: str) -> int:
    _empty_pool()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_empty_pool)  # A child inherits no threads.
    return ctypes.addressof(_pool)


_POOL_SYMBOL = symbol_family(__name__, "pool", _pool_address) + "state"


def parallel_for(
    frame: Frame, body: Value, length: Value, chunk: Value, shared: Value, work: Value
) -> None:
    """Runs `body(start, stop, shared)` over `range(length)`, in chunks of a positive size.

    `body` is the address of a subroutine that does not use Python. Each index takes
    about `work` operations. For a reduction, let a chunk store its partial result at
    `start // chunk`, and combine those in order. If chunks fail, the first one's error is raised.
    """
    builder = frame.builder
    work = Term(builder, work) * chunk
    frame.fail_if(~_run_chunks(builder, frame.state.address, body, shared, length, chunk, work))


def run_to_the_end(builder: Builder, body: Value, length: Term, chunk: Term, shared: Term) -> None:
    """As `parallel_for`, for a run-time routine whose chunks cannot fail. It answers no signal."""
    _run_chunks(builder, _blank_state(builder).address, body, shared, length, chunk, 0)


def available(builder: Builder) -> Term:
    """How many threads a job may get, its caller's included."""
    return _observe(_the_pool(builder), "wanted") + 1


def _blank_state(builder: Builder) -> Record:
    state = Record(builder, stack_slot(builder, I64, len(STATE)), STATE)
    clear(builder, state.address, 8 * len(STATE))
    state["work"] = -_NO_CHUNK  # A chunk may count its work, but never gets as far as polling.
    return state


def _atomic(how: str, record: Record, name: str, value: Value) -> Term:
    """Changes a field and returns its old value."""
    builder = record.address.builder
    operand = Term(builder, value).value
    return Term(builder, builder.atomic_rmw(how, record.field(name), operand, "seq_cst"))


def _observe(record: Record, name: str) -> Term:
    builder = record.address.builder
    return Term(builder, builder.load_atomic(record.field(name), "seq_cst", 8, typ=I64))


def _the_pool(builder: Builder) -> Record:
    return Record(builder, address_of(builder, _POOL_SYMBOL), _POOL)


def _worker_at(pool: Record, index: Term) -> Record:
    return Record(
        index.builder, pool.address.offset(index * len(_WORKER) + len(_POOL), I64), _WORKER
    )


@_group.routine(VOID, PTR, I64, PTR)
def _report(builder: Builder, address: Term, start: Term, state: Term) -> None:
    """Stops the job. Chunks are taken in order, so all before `start` still run to their end."""
    job = Record(builder, address, _JOB)
    _atomic("xchg", job, "next", _NO_CHUNK)
    with repeat(builder) as proceed_if:
        proceed_if(_atomic("xchg", job, "reporting", 1).ne(0))
    with builder.if_then(start < job["failed_at"]):
        job["failed_at"] = start
        move(builder, address, state, 8 * len(ERROR))
    _atomic("xchg", job, "reporting", 0)


@_group.routine(VOID, PTR, PTR)
def _take_part(builder: Builder, address: Term, caller: Term) -> None:
    """Runs chunks until none is left. Given the `caller`'s state, it also answers Ctrl-C."""
    job, state = Record(builder, address, _JOB), _blank_state(builder)
    with repeat(builder) as proceed_if:
        start = _atomic("add", job, "next", job["chunk"])
        proceed_if(start < job["length"])
        stop = (start + job["chunk"]).at_most(job["length"])
        done = call_pointer(builder, job["body"], I1, start, stop, job["shared"], state.address)
        with builder.if_then(~done, likely=False):
            _report(builder, address, start, state.address)
        with builder.if_then(done & caller.ne(NULL)):  # noqa: SIM117
            with after_work(Record(builder, caller, STATE), job["work"]) as interrupted:
                with builder.if_then(interrupted):
                    _report(builder, address, -1, caller)
    with builder.if_then(state["heap"].ne(NULL)):
        heap.give_back(builder, state.field("heap"))


@_group.routine(VOID, PTR)
def _serve(builder: Builder, address: Term) -> None:
    pool, worker = _the_pool(builder), Record(builder, address, _WORKER)
    seen, idle = Variable(builder, 0), Variable(builder, 0)
    with repeat(builder):
        current = _observe(pool, "round")
        with builder.if_then(current.ne(seen.get())):
            seen.set(current)
            idle.set(0)
            # The job lies on its caller's stack, and the caller stays while any worker is active.
            _atomic("add", pool, "active", 1)
            job = _observe(pool, "job").cast("inttoptr", PTR)
            with builder.if_then(job.ne(NULL)):
                _take_part(builder, job, NULL)
            _atomic("sub", pool, "active", 1)
        idle.set(idle.get() + 1)
        call(builder, _YIELD, I32)
        with builder.if_then(idle.get() > _PATIENCE):
            _atomic("xchg", worker, "asleep", 1)
            python_api(builder, "PyThread_acquire_lock", I32, worker["alarm"], I32(1))
            idle.set(0)


def _start_workers(builder: Builder, pool: Record, needed: Term) -> None:
    """Python's own thread functions are portable, and need no GIL. If one fails, fewer work."""
    with repeat(builder) as proceed_if:
        proceed_if(pool["started"] < needed.at_most(pool["wanted"]))
        worker, wanted = _worker_at(pool, pool["started"]), pool["wanted"]
        pool["wanted"] = pool["started"]
        worker["alarm"] = python_api(builder, "PyThread_allocate_lock", PTR)
        proceed_if(worker["alarm"].ne(NULL))
        python_api(builder, "PyThread_acquire_lock", I32, worker["alarm"], I32(1))
        serve = address_of(builder, _serve.declared_in(builder.module))
        proceed_if(
            python_api(builder, "PyThread_start_new_thread", I32, serve, worker.address).ne(-1)
        )
        pool["wanted"], pool["started"] = wanted, pool["started"] + 1


def _share(builder: Builder, pool: Record, job: Record) -> None:
    helpers = (job["length"] - 1) // job["chunk"]
    _atomic("xchg", pool, "job", job.address.cast("ptrtoint", I64))
    _atomic("add", pool, "round", 1)
    _start_workers(builder, pool, helpers)
    with count(builder, 0, pool["started"].at_most(helpers)) as index:
        worker = _worker_at(pool, index)
        with builder.if_then(_atomic("xchg", worker, "asleep", 0).ne(0)):
            python_api(builder, "PyThread_release_lock", VOID, worker["alarm"])


@_group.routine(I1, PTR, PTR, PTR, I64, I64, I64)
def _run_chunks(builder: Builder, state: Term, body: Term, shared: Term, *sizes: Term) -> Value:
    pool, job = _the_pool(builder), Record(builder, stack_slot(builder, I64, len(_JOB)), _JOB)
    clear(builder, job.address, 8 * len(_JOB))
    job["body"], job["shared"], job["failed_at"] = body, shared, _NO_CHUNK
    job["length"], job["chunk"], job["work"] = sizes
    leading = Variable(builder, I1(0))
    with builder.if_then((job["length"] > job["chunk"]) & (_observe(pool, "wanted") > 0)):
        leading.set(_atomic("xchg", pool, "busy", 1).eq(0))
    with builder.if_then(leading.get()):
        _share(builder, pool, job)
    _take_part(builder, job.address, state)
    with builder.if_then(leading.get()):
        _atomic("xchg", pool, "job", 0)
        with repeat(builder) as proceed_if:
            proceed_if(_observe(pool, "active").ne(0))
            call(builder, _YIELD, I32)
        _atomic("xchg", pool, "busy", 0)
    move(builder, state, job.address, 8 * len(ERROR))
    return job["failed_at"].eq(_NO_CHUNK)
