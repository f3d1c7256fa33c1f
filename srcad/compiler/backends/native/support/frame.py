"""One compiled function while it is being written: its entry, its exits, errors and the GIL.

All the functions of one call share a *state*. Whatever the call owns hangs from it and is let go in
one place, so code may fail anywhere without cleaning up.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence

from llvmlite import ir

from srcad.compiler.backends.native.support import heap
from srcad.compiler.backends.native.support.cpython import TUPLE_ITEMS, permanent, python_api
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
    Type,
    Value,
    call,
    clear,
    coerce,
    count,
    stack_slot,
    text,
)
from srcad.compiler.backends.native.support.engine import Effort
from srcad.compiler.backends.native.support.routines import Group
from srcad.datatypes import dataclass

# An error waits here until the call ends, so that failing needs no GIL.
ERROR = {"error": PTR, "message": PTR}
# The references that the call owns follow these fields.
STATE = {
    **ERROR,
    "heap": PTR,
    "factored": PTR,  # the last matrix that LAPACK factored, with its factors
    "factored_key": I64,
    "keeper": PTR,  # a capsule that inherits the heap, if Python was shown arrays that lie in it
    "constants": PTR,
    "streams": PTR,  # for each random draw, the address of its generator
    "thread": PTR,  # Python's thread state, while the GIL is released
    "work": I64,
    "checked_at": I64,
}
# The GIL is released after about 100 microseconds of work. The clock takes a system call, so it is
# then read about once a millisecond. Signals are looked at every 50 ms.
_POLL_WORK, _CLOCK_WORK = 1 << 18, 1 << 22
_SIGNAL_TICKS = 50 if sys.platform == "win32" else 50_000

_group = Group("frame", Effort.LEAST)


@dataclass(slots=True)
class _References:
    count: int = 0


class Frame:
    """Emit code through `builder`, then `finish`. `arguments` are the function's own."""

    def __init__(self, function: Value, references: _References) -> None:
        function.attributes.add("nounwind")
        self.function = function
        self.builder = ir.IRBuilder(function.append_basic_block("entry"))
        self.failure = function.append_basic_block("failure")
        self.arguments: list[Value] = []
        self.state: Record
        self._references = references
        self._is_builtin = False
        self._exits: list[tuple[Value, Value]] = []

    @classmethod
    def builtin(cls, module: Value, name: str, argument_count: int) -> Frame:
        """Starts a function for `as_builtin`. Its arguments are borrowed Python objects."""
        function = ir.Function(module, ir.FunctionType(PTR, [PTR, PTR, I64]), name)
        frame = cls(function, _References())
        frame._is_builtin = True
        builder = frame.builder
        constants, arguments, given = (Term(builder, value) for value in function.args)
        frame.state = Record(builder, stack_slot(builder, I64), STATE)
        start = function.append_basic_block("start")
        builder.position_at_end(start)
        frame.state["constants"] = constants
        frame.raise_if(given.ne(argument_count), TypeError, f"expected {argument_count} arguments")
        frame.arguments = [arguments.offset(i, PTR).load(PTR).value for i in range(argument_count)]
        return frame

    def subroutine(self, name: str, parameters: Sequence[Type]) -> Frame:
        """Starts a function for LLVM text to call, to be finished before the builtin is.

        It also takes the state, hands results back through pointers, and returns false on failure.
        """
        module = self.function.module
        signature = ir.FunctionType(I1, [*parameters, PTR])
        function = ir.Function(module, signature, module.get_unique_name(name))
        function.linkage = "internal"
        frame = Frame(function, self._references)
        frame.arguments = list(function.args[:-1])
        frame.state = Record(frame.builder, function.args[-1], STATE)
        return frame

    def leave(self, result: Value) -> None:
        """Ends the current block of a builtin by returning the object `result`."""
        self._exits.append((self.builder.block, coerce(result)))

    def finish(self, result: Value | None = None) -> None:
        """Ends the function. A builtin returns the object `result`, or else None."""
        builder = self.builder
        if not self._is_builtin:
            if not builder.block.is_terminated:
                builder.ret(I1(1))
            builder.position_at_end(self.failure)
            builder.ret(I1(0))
            return
        state, owned = self.state.address, self._references.count
        if not builder.block.is_terminated:
            self.leave(permanent(builder, None) if result is None else result)
        builder.position_at_end(self.failure)
        self.leave(NULL)
        builder.position_at_end(self.function.append_basic_block("close"))
        answer = builder.phi(PTR)
        for block, value in self._exits:
            answer.add_incoming(value, block)
            ir.IRBuilder(block).branch(builder.block)
        builder.ret(_close(builder, state, owned, answer))
        # Only now is the size of the state known.
        state.value.allocated_type = ir.ArrayType(I64, len(STATE) + owned)
        builder.position_at_end(self.function.entry_basic_block)
        clear(builder, state, 8 * (len(STATE) + owned))
        builder.branch(self.function.blocks[2])

    def fail_if(self, condition: Value) -> None:
        """Leaves the call if `condition` holds; an error must have been set by then."""
        onward = self.builder.append_basic_block("ok")
        self.builder.cbranch(condition, self.failure, onward).set_weights([1, 1 << 20])
        self.builder.position_at_end(onward)

    def raise_if(self, condition: Value, error: type[Exception], message: str) -> None:
        """Raises `error(message)`, for a builtin class, when the call ends."""
        builder = self.builder
        raising, onward = builder.append_basic_block("raise"), builder.append_basic_block("ok")
        builder.cbranch(coerce(condition, I1), raising, onward).set_weights([1, 1 << 20])
        builder.position_at_end(raising)
        self.state["error"] = permanent(builder, error)
        self.state["message"] = text(builder, message)
        builder.branch(self.failure)
        builder.position_at_end(onward)

    def constant(self, index: int) -> Value:
        """A borrowed reference to one of the `constants` given to `as_builtin`."""
        return self.state["constants"].offset(TUPLE_ITEMS + 8 * index).load(PTR).value

    def own(self, reference: Value) -> Value:
        """Takes a new reference, or fails if it is null. The GIL must be held.

        The object lives until this same place in the code runs again, or the call ends.
        """
        slot = self.state.address.offset(len(STATE) + self._references.count, I64)
        self._references.count += 1
        self.fail_if(self.builder.not_(_replace(self.builder, slot, reference)))
        return coerce(reference)

    def acquire_gil(self) -> None:
        """Makes sure that the GIL is held. Helpers that need it do this themselves."""
        acquire(self.builder, self.state.address)

    def poll(self, work: Value) -> None:
        """Accounts for about `work` arithmetic operations that are to come.

        Once a call has run for a while, this releases the GIL and answers Ctrl-C. It costs an
        addition and a branch, but stops a loop from being vectorised: put it in outer loops.
        """
        with after_work(self.state, work) as interrupted:
            self.fail_if(interrupted)


@contextlib.contextmanager
def after_work(state: Record, work: Value) -> Iterator[Term]:
    """Opens the rare branch of a poll, and yields whether a signal's handler raised."""
    builder = state.address.builder
    state["work"] += work
    with builder.if_then(state["work"] > _POLL_WORK, likely=False):
        yield _interrupted(builder, state.address)


@_group.routine(VOID, PTR)
def acquire(builder: Builder, address: Term) -> None:
    state = Record(builder, address, STATE)
    with builder.if_then(state["thread"].ne(NULL)):
        python_api(builder, "PyEval_RestoreThread", VOID, state["thread"])
        state["thread"] = NULL


@_group.routine(I1, PTR, cold=True)
def _interrupted(builder: Builder, address: Term) -> Value:
    state = Record(builder, address, STATE)
    state["work"] = _POLL_WORK - _CLOCK_WORK
    # Taking the GIL back can mean waiting for another thread, so it is done seldom.
    with builder.if_then(state["thread"].ne(NULL)):
        now = call(builder, "clock", I32).cast("sext", I64)
        with builder.if_then(state["checked_at"].eq(0)):
            state["checked_at"] = now
        with builder.if_then((now - state["checked_at"]) & 0x7FFFFFFF < _SIGNAL_TICKS):
            builder.ret(I1(0))
        state["checked_at"] = now
        acquire(builder, address)
    with builder.if_then(python_api(builder, "PyErr_CheckSignals", I32).ne(0)):
        builder.ret(I1(1))
    state["thread"] = python_api(builder, "PyEval_SaveThread", PTR)
    return False


@_group.routine(I1, PTR, PTR)
def _replace(builder: Builder, slot: Term, reference: Term) -> Value:
    old = slot.load(PTR)
    slot.store(reference)
    with builder.if_then(old.ne(NULL)):
        python_api(builder, "Py_DecRef", VOID, old)
    return reference.ne(NULL)


@_group.routine(PTR, PTR, I64, PTR)
def _close(builder: Builder, address: Term, owned: Term, result: Term) -> Value:
    state = Record(builder, address, STATE)
    acquire(builder, address)
    python_api(builder, "Py_IncRef", VOID, result)
    with builder.if_then(state["error"].ne(NULL), likely=False):
        python_api(builder, "PyErr_SetString", VOID, state["error"], state["message"])
    with count(builder, 0, owned) as index:
        python_api(builder, "Py_DecRef", VOID, address.offset(index + len(STATE), I64).load(PTR))
    with builder.if_else(state["keeper"].ne(NULL)) as (shown, private):
        with shown:
            python_api(builder, "PyCapsule_SetContext", I32, state["keeper"], state["heap"])
            python_api(builder, "Py_DecRef", VOID, state["keeper"])
        with private, builder.if_then(state["heap"].ne(NULL)):
            heap.give_back(builder, state.field("heap"))
    return result
