"""Gradients between the values of variables, for `calc_gradient`.

A derivative belongs to an object and not to a name, so the cotangent of a variable's object counts
its uses under every name. All that is needed is that the object be active before its first use.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import field
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from srcad.datatypes import dataclass
from srcad.errors import SrcadError
from srcad.libraries import is_library, module_of
from srcad.rules import user
from srcad.sources.finding import NoSource
from srcad.tape.levels import Level
from srcad.tape.recording import Recording, observer
from srcad.tape.steps.basic import Holder, Rename, Write
from srcad.tape.steps.shadows import Shadows
from srcad.tape.taps import (
    RESULT,
    Tap,
    assigned_by_each_pass,
    name_of_code,
    qualified_name,
    variables_of,
)
from srcad.tape.values import structures
from srcad.tape.values.buffers import Buffer, BufferView, Cell, Ref

_NAMED = (FunctionType, np.ufunc, type(np.sum))


@dataclass(eq=False)
class Found:
    """A variable in one call: its last value, and where that keeps its derivatives."""

    value: Any = None
    refs: list[Ref | None] = field(default_factory=list)
    # How long the tape was when the value was read. What is written to it later does not count.
    time: int = 0
    # The holders of every value that it was assigned.
    holders: list[Holder] = field(default_factory=list)
    # Whether the value may have been used before it was known to be wanted.
    is_late: bool = False
    # The program's own object, which it may go on changing; `value` has containers of its own.
    live: Any = None
    # If the caller wants the value: a copy, which later writes do not change.
    kept: Any = None


@dataclass(eq=False)
class _Call:
    function: Any
    taps: list[Tap]
    found: dict[str, Found] = field(default_factory=dict)


class Variables:
    """Watches the calls that `taps` name. `own` is the function that was differentiated."""

    def __init__(
        self,
        recording: Recording,
        own: FunctionType,
        taps: Sequence[Tap],
        inputs: Collection[str],
        blocked: Collection[str],
        tracked: int,
        keeps_values: bool,
    ) -> None:
        """`tracked` are the origins of arguments that are active only so that all else is."""
        self.sweep, self.own, self.taps, self.tracked = recording.sweep, own, taps, tracked
        next_origin = recording.arguments.next_origin
        self.origins = {tap: next_origin(tap.text) for tap in taps if tap.text in inputs}
        self.keeps_values = keeps_values
        self.callees = {tap.callee.rpartition(".")[2] for tap in taps if tap.callee}
        self.calls: dict[Tap, list[_Call]] = {tap: [] for tap in taps}
        self.seen: set[CodeType] = set()  # of the user's functions that ran, for error messages
        self._open: list[_Call] = []
        self._has_started = False
        self._alone = 0  # how many references a value has that only its variable holds
        probe, assigned = np.zeros(0), self.assigned
        assigned("", probe)
        self.sweep.watched = own
        # Every use of these must be on the tape, so no piece may assign them.
        needed = [tap for tap in taps if tap.text in (*inputs, *blocked)]
        self.sweep.renamed = frozenset(tap.variable for tap in needed)
        self._blocked = frozenset(tap.variable for tap in taps if tap.text in blocked)
        self.may_come_late = not all(tap.is_always_new(own) for tap in needed)

    # What the sweep asks

    def follows(self, function: FunctionType) -> bool:
        """Whether a call must be followed, although nothing active may be within its reach."""
        return bool(self.callees) and not is_library(module_of(function))

    def are_in(self, inlined: Collection[CodeType], read: Iterable[Any]) -> bool:
        """Whether a piece with this code, and which reads these objects, hides a watched call."""
        if self.own.__code__ in inlined and not self._has_started and self.taps:
            return True
        self.seen.update(inlined)
        names = [code.co_name for code in inlined]
        names += [item.__name__ for item in read if isinstance(item, _NAMED)] * bool(self.callees)
        return not self.callees.isdisjoint(names)

    @contextlib.contextmanager
    def before_last_pass(self, loop: Any, function: Any) -> Iterator[bool]:
        """Lets a piece assign the inputs that the last pass of this loop is sure to assign again.

        Only a variable's last value counts. It gives whether there are any such.
        """
        renamed = self.sweep.renamed
        again = assigned_by_each_pass(loop, function) & renamed - self._blocked
        self.sweep.renamed = renamed - again
        try:
            yield bool(again)
        finally:
            self.sweep.renamed = renamed

    def linked(self, function: Any, linked: Callable[..., Any]) -> Callable[..., Any]:
        """What to call in place of `function`, given what would be called otherwise."""
        if not isinstance(function, _NAMED):
            return linked
        name = qualified_name(function)
        if type(function) is FunctionType and not is_library(module_of(function)):
            self.seen.add(function.__code__)
        if function is not self.own and name.rpartition(".")[2] not in self.callees:
            return linked
        return functools.partial(self._call, function, linked)

    def assigned(self, name: str, value: Any) -> Any:
        references = sys.getrefcount(value)
        if not self._open:
            self._alone = references
            return value
        return self._marked(self._open[-1], name, value, references <= self._alone)

    # Calls

    def _call(self, function: Any, linked: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_own = function is self.own and not self._has_started
        self._has_started |= is_own
        code = getattr(function, "__code__", None)
        known = variables_of(code) if code else [RESULT]
        first = args[0] if args else None
        named = [t for t in self.taps if (t.is_in(function, first) if t.callee else is_own)]
        call = _Call(function, [])
        for tap in (tap for tap in named if tap.variable in known):
            # A call that is known not to be the one that is meant is only counted.
            call.taps += [tap] * (tap.index < 0 or tap.index == len(self.calls[tap]))
            self.calls[tap].append(call)
        if not call.taps:
            return linked(*args, **kwargs)
        names = {tap.variable for tap in call.taps}
        if code is not None and not is_own:
            args, kwargs = self._with_parameters(call, names, args, kwargs)
        local = frozenset(names - call.found.keys() - {RESULT})
        if local:
            linked, self.sweep.whole_call = self._watching(function, local), None
        self._open.append(call)
        try:
            result = linked(*args, **kwargs)
            if RESULT in names:
                result = self.assigned(RESULT, result)
        finally:
            self._open.pop()
        for name in local & call.found.keys():
            self._marked(call, name, call.found[name].live, False, may_replace=False)
        return result

    def _with_parameters(
        self, call: _Call, names: set[str], args: Any, kwargs: Any
    ) -> tuple[Any, Any]:
        signature = inspect.signature(call.function, follow_wrapped=False)
        if names.isdisjoint(signature.parameters):
            return args, kwargs
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for name in names.intersection(signature.parameters):
            bound.arguments[name] = self._marked(call, name, bound.arguments[name], False)
        return bound.args, bound.kwargs

    def _watching(self, function: FunctionType, names: frozenset[str]) -> Callable[..., Any]:
        if user.lookup(function, self.sweep.overrides) is not None:
            cause = "it is differentiated by a rule, so only its parameters and result have names"
        elif names and inspect.isgeneratorfunction(function):
            cause = "it is a generator"
        else:
            try:
                return self.sweep.in_general_form(function, names)
            except NoSource as error:
                cause = str(error)
        # Not raised here, where an `except` clause of the user's could swallow it.
        self.sweep.refuse(f"the variables of {qualified_name(function)}", cause, ~0, "")
        return functools.partial(self.sweep.outer.call, function)

    # Values

    def _marked(
        self, call: _Call, name: str, value: Any, is_new: bool, may_replace: bool = True
    ) -> Any:
        """The value to go on with. `is_new` says that nothing but the variable refers to it."""
        origins = sum(self.origins.get(tap, 0) for tap in call.taps if tap.variable == name)
        found = call.found.setdefault(name, Found())
        found.is_late &= not may_replace
        mark = functools.partial(self._marked_leaf, found, origins, is_new, may_replace)
        found.live = _replaced(structures.parse(value), mark)
        found.value = snapshot(found.live)
        found.refs = [self.sweep.ref(leaf) for leaf in structures.leaves(found.value)]
        found.holders += [ref.holder for ref in found.refs if ref]
        found.time = len(self.sweep.tape)
        if self.keeps_values and origins:
            found.kept = copied(self.sweep.outer, found.value)
        return found.live

    def _marked_leaf(
        self, found: Found, origins: int, is_new: bool, may_replace: bool, leaf: Any
    ) -> Any:
        sweep = self.sweep
        if not structures.holds_floats(leaf):
            return leaf
        ref = sweep.ref(leaf)
        if ref is not None and not (type(ref) is BufferView and is_new):
            holder = ref.holder
            if origins and not holder.origins & ~self.tracked and not self._is_just_made(holder):
                found.is_late = True
            holder.origins |= origins
            return leaf
        if ref is None and (not origins or not may_replace):
            return leaf
        if ref is None and type(leaf) is np.ndarray and leaf.base is None:
            sweep.own_target(leaf, origins)
            return leaf
        # A new view is a value of its own, and a constant float may stand in other places too.
        leaf, new = sweep.adopt(leaf, origins | (ref.holder.origins if ref else 0), private=False)
        if ref is not None:
            sweep.tape.append(Rename(new, ref))
        return leaf

    def _is_just_made(self, holder: Holder) -> bool:
        step = self.sweep.tape[-1] if self.sweep.tape else None
        return getattr(step, "result", None) is holder or holder in getattr(step, "results", ())

    # After the call

    def find(self, tap: Tap) -> Found | None:
        """None if the call that `tap` names did not assign the variable."""
        calls = self.calls[tap]
        if not calls and tap.callee:
            raise SrcadError(self._unknown(tap))
        kinds = {getattr(call.function, "__code__", None): call.function for call in calls}
        if len(kinds) > 1:
            choices = sorted(f"{qualified_name(f)}.{tap.variable}" for f in kinds.values())
            raise SrcadError(f"{tap.text!r} is ambiguous; write {' or '.join(map(repr, choices))}")
        if -len(calls) <= tap.index < len(calls):
            return calls[tap.index].found.get(tap.variable)
        if not tap.callee:
            return None
        raise SrcadError(
            f"there is no {tap.text!r}: {tap.callee} was called {len(calls)} "
            f"time{'s' * (len(calls) != 1)}, and its calls are numbered from 0"
        )

    def _unknown(self, tap: Tap) -> str:
        codes = {name_of_code(code): code for code in self.seen - {self.own.__code__}}
        for name, code in codes.items():
            if f".{name}".endswith(f".{tap.callee}"):
                known = ", ".join(variables_of(code))
                return f"{tap.callee} has no variable {tap.variable!r}; it has {known}"
        called = ", ".join(sorted(codes)) or "none"
        return f"{tap.text!r} names no function that was called; those were: {called}"


def snapshot(value: Any) -> Any:
    return structures.map_leaves(lambda leaf: leaf, value)


def copied(level: Level, value: Any) -> Any:
    return structures.map_leaves(lambda x: level.copy(x) if type(x) is np.ndarray else x, value)


def _replaced(tree: Any, function: Callable[[Any], Any]) -> Any:
    """As `map_leaves`, but in place wherever a container can change."""
    if type(tree) is not structures.Branch:
        return tree.target.node if type(tree) is structures.Link else function(tree)
    node, parts = tree.node, tree.parts
    items = {key: _replaced(part, function) for key, part in parts.items()}
    kept = (part.node if type(part) is structures.Branch else part for part in parts.values())
    if all(new is old for new, old in zip(items.values(), kept, strict=True)):
        return node
    return (structures.rebuilt if isinstance(node, tuple) else structures.refilled)(node, items)


class Observing(Shadows):
    """A backward pass that notes the cotangents of some values, and drops those of others."""

    def __init__(self, level: Level, origins: int, blocked: set[Holder]) -> None:
        super().__init__(level, None, origins)
        self.is_plain = False
        self.blocked = blocked
        self.found: dict[tuple[Found, Ref], Any] = {}
        self.pending: dict[Holder, list[tuple[Found, Ref]]] = {}

    def has(self, ref: Ref) -> bool:
        return ref.holder not in self.blocked and super().has(ref)

    def take(self, holder: Cell | Buffer) -> Any:
        self._note(holder)
        g = super().take(holder)
        return None if holder in self.blocked else g

    def _note(self, holder: Holder) -> None:
        for variable, ref in self.pending.pop(holder, ()):
            self.found[variable, ref] = self.get(ref) if self.has(ref) else None

    def read(
        self,
        recording: Recording,
        seeds: Sequence[tuple[Found, Sequence[Any]]],
        wanted: Sequence[Found],
        to_start: bool,
    ) -> None:
        """Goes back until each of `wanted` has its cotangent, or else `to_start`.

        An array's cotangent is complete at the last write to it before its variable was read.
        """
        tape = recording.sweep.tape
        waiting: dict[int, list[tuple[Found, Ref]]] = collections.defaultdict(list)
        seeded: dict[int, list[tuple[Ref | None, Any]]] = collections.defaultdict(list)
        for variable in wanted:
            waiting[variable.time] += [(variable, ref) for ref in variable.refs if ref]
        for variable, parts in seeds:
            seeded[variable.time] += zip(variable.refs, parts, strict=True)
        for time in range(len(tape), -1, -1):
            for ref, g in seeded.pop(time, ()):
                if ref is not None and g is not None:
                    self.contribute(ref, g)
            for variable, ref in waiting.pop(time, ()):
                self.pending.setdefault(ref.holder, []).append((variable, ref))
            if not time or not (to_start or self.pending or waiting):
                break
            step = tape[time - 1]
            for target in step.targets if type(step) is Write else ():
                self._note(target.holder)
            (observer.get() or type(step).backward)(step, self)
        for holder in list(self.pending):
            self._note(holder)
