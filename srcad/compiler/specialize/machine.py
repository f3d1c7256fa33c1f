"""The specialiser's state, shared by the modules that carry out each kind of syntax."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from types import CodeType
from typing import TYPE_CHECKING, Any, overload

from srcad import runtime as rt
from srcad.compiler.ir.nodes import Block, Call, Operand, Origin, Value, map_values, values_in
from srcad.compiler.specialize.abstract import (
    Abstract,
    Buffered,
    Conflict,
    External,
    Frame,
    Growing,
    Location,
    Nested,
    Owner,
    Packed,
    Pile,
    Ref,
    Stored,
    describe,
    is_immutable,
)
from srcad.compiler.specialize.inputs import Inputs, Read
from srcad.compiler.specialize.repeats import Repeats
from srcad.compiler.specialize.store import Store
from srcad.errors import NotStatic
from srcad.kinds import Array, Kind, Opaque, is_inexact
from srcad.rules import table, user
from srcad.rules.declare import name_of
from srcad.rules.entry import Effect, Entry, Form

if TYPE_CHECKING:
    from srcad.compiler.specialize.outside import Outside
    from srcad.compiler.specialize.plain import PlainCalls
    from srcad.compiler.specialize.populations import Population
    from srcad.compiler.specialize.recursion import Activation

# Inlining, unrolling and trial passes may take this many steps, which is a second or two. The tape
# then takes over, and may try many pieces, so each of those gets fewer.
MAX_STEPS = 60_000
MAX_STEPS_IN_PIECE = 8_000
# The first visit to a statement earns this many more, so mere length never uses them up.
_STEPS_PER_STATEMENT = 20
MAX_NESTING = 40

Handler = Callable[..., Abstract]


class Terminated(Exception):
    """The path being specialised has ended in `throw` or `leave`."""


class NeverStatic(NotStatic):
    """As NotStatic, but the path is sure to run, so leaving at run time would gain nothing."""


class RareCase(NotStatic):
    """The code could be compiled, but for a case that is seldom worth the while."""


class Machine:
    frame: Frame

    def __init__(
        self,
        inputs: Inputs,
        overrides: dict[Hashable, Entry] | None = None,
    ) -> None:
        self.inputs = inputs
        self.overrides = overrides
        # How to specialise calls of srcad's own operators, which live above this package.
        self.operators: Callable[[Any], Handler | None] = lambda callee: None
        self.store = Store()
        # Only a piece has these: it may change outside state, and make plain calls.
        self.outside: Outside | None = None
        self.plain: PlainCalls | None = None
        # Holds how far the piece has come, which it reports if it stops early.
        self.progress: Location | None = None
        # The leaves that stand for code which cannot be compiled, and not for a rare case.
        self.gaps: set[Call] = set()
        # One list, dict or instance was handed on under two names, which then had a copy each.
        self.has_doubled_refs = False
        # By its array, the stack that a long list was read from.
        self.piles: dict[Value, Pile] = {}
        self.block = Block()
        self.origin: Origin | None = None
        self.derived = False
        self.regions = 0
        self.active_frames: list[tuple[Any, Frame]] = []
        self.definitions: dict[Value, Call] = {}
        # By its first item, the class of a result that is a sequence.
        self.containers: dict[Value, type] = {}
        # An inner derivative's own identities for the values that it differentiates by.
        self.originals: dict[Value, Operand] = {}
        self.loop_guesses: dict[Any, Any] = {}
        # Inputs that a function with a user's rule reads behind the rule's back.
        self.unseen_by_rules: list[Value] = []
        # An `except` clause was left out, so any exception must send the call to its general form.
        self.ignored_handlers = False
        # Arrays in lists that grow at run time, each with the call after which none may write it.
        self.listed: list[tuple[Value, Call]] = []
        # A list that grows in a loop of up to this many passes stays a list of values.
        self.longest_listed = 8
        self.has_long_lists = False
        # The records that earlier attempts, and this one, have seen changed in long lists: each as
        # its class and keys, and again with the name of each integer that is given floats.
        self.changing_fields: frozenset[Hashable] = frozenset()
        self.changed_fields: set[Hashable] = set()
        self.read_records: set[Hashable] = set()
        self.populations: list[Population] = []
        # A table holds as floats what may have been integers.
        self.has_whole_numbers = False
        # A long list gives back as one type of number what may have gone in as another.
        self.mixes_number_types = False
        # The numbers read from long lists, and the floats whose exact type the program asks for.
        self.list_numbers: list[Value] = []
        self.type_tested: list[Value] = []
        self.repeats = Repeats()
        # The outermost running call of each function, which may turn out to be recursive.
        self.activations: dict[Hashable, Activation] = {}
        # The calls that join inputs into columns, and whether any code was kept from repeating.
        self.columns: set[Call] = set()
        self.has_shared_code = False
        # By their ids, the constants that stand for integers which a branch or loop hands on.
        self.were_integers: dict[int, float] = {}
        self.dtype_asked: set[Value] = set()
        # `**` raises where it would make a complex number, so the call may have to start again.
        self.has_real_powers = False
        self.steps, self.step_limit = 0, MAX_STEPS
        self.is_exhausted = False
        self._visited: set[Any] = set()
        # What a variable may hold in place of a number. A tag counts them from 1.
        self.options: list[Any] = []
        # The last pass of each outermost loop stands apart, so that its views can be handed out.
        self.peels_last = False

    def step(self, statement: Any = None) -> None:
        """Counts a statement or a call. Those of derivatives are free: they grow no faster."""
        if self.derived:
            return
        if statement is not None and statement not in self._visited:
            self._visited.add(statement)
            self.step_limit += _STEPS_PER_STATEMENT
        self.steps += 1
        self.expect(0)

    def expect(self, steps: int) -> None:
        """Gives up at once if so many more steps would be too many."""
        if self.is_exhausted or self.steps + steps > self.step_limit:
            # These two ask for another attempt with more unrolling, which could only be larger.
            self.is_exhausted, self.has_long_lists, self.has_shared_code = True, False, False
            raise NeverStatic("it is too large to compile in one piece")

    def number_of(self, option: Any) -> int:
        for number, known in enumerate(self.options, 1):
            if type(known) is type(option) and known == option:
                return number
        self.options.append(option)
        return len(self.options)

    def lookup(self, function: Any) -> Entry | None:
        return user.lookup(function, self.overrides)

    def trust(self, function: Any) -> Abstract:
        """A rule, or another function that the registry's version already stands guard for."""
        return function if is_immutable(function) else External(self.inputs.constant(function))

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    @contextlib.contextmanager
    def in_frame(self, frame: Frame) -> Iterator[None]:
        outer, origin = getattr(self, "frame", frame), self.origin
        self.frame = frame
        try:
            yield
        finally:
            self.frame, self.origin = outer, origin

    @contextlib.contextmanager
    def without_effects(self, reads_changes: bool) -> Iterator[None]:
        """For code that may run more than once, or that sees only the real outside objects."""
        before = self.outside, self.plain
        self.outside, self.plain = self.outside if reads_changes else None, None
        try:
            yield
        finally:
            self.outside, self.plain = before

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Takes back what was emitted and stored if NotStatic passes through."""
        block, emitted, mark = self.block, len(self.block.body), self.store.mark()
        try:
            yield
        except NotStatic:
            del block.body[emitted:]
            self.store.roll_back(mark)
            raise

    @overload
    def emit(
        self,
        function: Any,
        args: tuple[Operand, ...],
        kind: Kind,
        kwargs: Mapping[str, Operand] | None = None,
        entry: Entry | None = None,
    ) -> Value: ...
    @overload
    def emit(
        self,
        function: Any,
        args: tuple[Operand, ...],
        kind: tuple[Kind, ...],
        kwargs: Mapping[str, Operand] | None = None,
        entry: Entry | None = None,
    ) -> tuple[Value, ...]: ...
    @overload
    def emit(
        self,
        function: Any,
        args: tuple[Operand, ...],
        kind: None,
        kwargs: Mapping[str, Operand] | None = None,
        entry: Entry | None = None,
    ) -> None: ...
    def emit(
        self,
        function: Any,
        args: tuple[Operand, ...],
        kind: Kind | tuple[Kind, ...] | None,
        kwargs: Mapping[str, Operand] | None = None,
        entry: Entry | None = None,
    ) -> Value | tuple[Value, ...] | None:
        """Appends a call whose result has `kind`, and returns its value or values."""
        entry = entry or table.builtin(function)
        assert entry is not None, function
        kinds = kind if isinstance(kind, tuple) else () if kind is None else (kind,)
        results = [Value(each) for each in kinds]
        unpack = isinstance(kind, tuple)
        call = Call(
            function, entry, args, dict(kwargs or {}), results, self.origin, unpack, self.derived
        )
        self.block.body.append(call)
        self.definitions.update(dict.fromkeys(results, call))
        return tuple(results) if unpack else results[0] if results else None

    def terminate(self, function: Any, argument: Operand) -> Terminated:
        self.emit(function, (argument,), None)
        return Terminated()

    def leave(self, failure: NotStatic) -> Terminated:
        """Ends a path that cannot be compiled."""
        passes = () if self.progress is None else (self.store[self.progress],)
        is_users = not (isinstance(failure, RareCase) or self.frame.trusted)
        if failure.place is None and is_users and self.origin is not None:
            failure.place = f"{os.path.basename(self.origin.filename)}:{self.origin.line}"
        self.emit(rt.leave, (str(failure), *passes), None)
        if failure.place is not None and isinstance(call := self.block.body[-1], Call):
            self.gaps.add(call)
        return Terminated()

    def exception(self, cls: type, *args: Operand) -> Value:
        error: Value = self.emit(cls, args, Opaque(cls), entry=plain_entry(cls, Effect.NONE))
        error.role = "error"
        return error

    def new_ref(self, cls: type, contents: Stored) -> Ref:
        ref = Ref(cls, self.regions)
        self.store[ref.location] = contents
        return ref

    def contents(self, ref: Ref) -> Stored:
        contents = ref.item.read() if ref.item else self.store[ref.location]
        if isinstance(contents, Conflict):
            raise NotStatic(f"the {ref.cls.__name__} {contents.reason}")
        if isinstance(contents, Growing | Packed | Buffered | Owner):
            raise NotStatic("the length of a list is known only at run time")
        return contents

    def replace_contents(self, ref: Ref, contents: Stored) -> None:
        if ref.item:
            return ref.item.write(contents)
        if ref.is_record:
            self.changed_fields.add((ref.cls, tuple(self.store[ref.location])))
            raise NeverStatic(f"it changes {describe(ref)} in a long list")
        if ref.frozen:
            raise NotStatic(f"it changes a {ref.cls.__name__} that a branch or loop may have made")
        self.store[ref.location] = contents
        return None

    def read_of(self, value: Value) -> Read | None:
        """Where the value comes from, if it is one of the unit's inputs."""
        while type(original := self.originals.get(value)) is Value:
            value = original
        return self.inputs.read_of.get(value)

    def may_have_rule(self, code: CodeType) -> bool:
        """Whether some function with this code has a rule of the user's."""
        entries = [*table.registered(), *(self.overrides or {}).values()]
        return any(getattr(entry.function, "__code__", None) is code for entry in entries)

    def may_have_own_rule(self, cls: type) -> bool:
        """Whether some instance of this class has a rule of the user's."""
        entries = [*table.registered(), *(self.overrides or {}).values()]
        return any(type(entry.function) is cls for entry in entries)

    def pin(self, operand: Nested) -> Any:
        """The operand as a constant, by assuming the integers and lengths that it comes from."""
        return map_values(operand, self._pin_value)

    def _pin_value(self, value: Value) -> Any:
        if self.outside is not None and (name := self.outside.counts_up(value, self.regions)):
            raise NotStatic(f"`{name}` is needed at compile time")
        pinned = self.inputs.pin(value)
        if pinned is not None:
            return pinned
        call = self.definitions.get(value)
        if call is not None and call.function is rt.dim:
            array, axis = call.subject, call.args[1]
            if read := self.read_of(array):
                return self.inputs.fact(read, "{0}.shape[{1}]", axis, read.value.shape[axis])
        elif call is not None and _computes_on_integers(call):
            args = self.pin(call.args)
            with contextlib.suppress(ArithmeticError, ValueError):
                if is_immutable(result := call.function(*args)):
                    return result
        raise NotStatic(f"`{value.name or 'a value'}` is needed at compile time")


def plain_entry(function: Any, effect: Effect) -> Entry:
    """An entry for a call that makes or shows text, and so holds no derivative."""
    return Entry(function, name_of(function), Form.ZERO, effect=effect)


def _computes_on_integers(call: Call) -> bool:
    pure = call.entry.effect is Effect.NONE and not call.entry.user and not call.kwargs
    kinds = [value.kind for value in values_in(call.args)]
    return pure and not any(isinstance(kind, Array) or is_inexact(kind) for kind in kinds)
