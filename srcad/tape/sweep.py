"""The object that the general form does everything through.

A sweep runs the function once and records a tape, which both modes then read.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad import context
from srcad.kinds import ARRAYS_ARE_SEQUENCES
from srcad.libraries import is_installed, module_of
from srcad.recursion import MAX_CALL_DEPTH, change_limit
from srcad.rules import table, user
from srcad.rules.entry import Entry
from srcad.sources.finding import NoSource
from srcad.tape.levels import Level
from srcad.tape.operations import attributes, calls, indexing, iteration, operators, proxies, ties
from srcad.tape.operations.opaque import call_opaque, taint
from srcad.tape.pieces import loops
from srcad.tape.pieces.watching import Watcher
from srcad.tape.refusals import REGISTER_OR_STOP, Refusal, trail
from srcad.tape.rewriting import general_form
from srcad.tape.steps.basic import Step
from srcad.tape.values.activity import Activity
from srcad.tape.values.classes import find, python_method
from srcad.tape.values.meter import Lookout
from srcad.tape.values.reach import LEAVES, has_loops, origins_within, reachable
from srcad.tape.values.saving import SavedArrays

if TYPE_CHECKING:
    from srcad.tape.partial_graphs import Variables
    from srcad.tape.recording import Recording

# A call in general form takes several frames. The recursion limit is raised to make up for them,
# a step at a time, until calls are nested this deep.
_DEPTH_STEP, _FRAMES_PER_CALL = 20, 8

_overrides = user.overrides.get


@functools.lru_cache(maxsize=1)
def _replaces_builtins(version: int) -> bool:
    return any(table.builtin(entry.function) for entry in table.registered())


class Sweep(Activity):
    # Set by `calc_gradient`, which watches some calls.
    variables: Variables | None = None
    # The watched names that get an identity of their own at each assignment.
    renamed: frozenset[str] = frozenset()
    has_integers = False
    may_compile = True
    # Set while a solver's rule takes that solver's steps, of which it gives its own warning.
    has_warned_of_steps = False

    def __init__(self, outer: Level, record_linear: Callable[..., Recording]) -> None:
        super().__init__(outer)
        self.sweeps = (self, *outer.sweeps)
        self.record_linear = record_linear
        self.tape: list[Step] = []
        self.saved = SavedArrays(outer)
        self._lookout = Lookout()
        if self.saved.meter is not None:
            self.saved.meter.tape = self.tape
        self.is_nested = bool(outer.sweeps)
        # Whether every step notes its place in the user's code, and not only those that may fail.
        self.keeps_places = False
        # Where active values went into something with no gradient, if anyone wants to know.
        is_watched = any(each.cuts is not None for each in outer.sweeps)
        self.cuts: list[Refusal] | None = [] if is_watched else None
        self.overrides = _overrides()
        self.is_simple: bool = not _replaces_builtins(table.version) and all(
            s.is_simple for s in outer.sweeps
        )
        self.memos: dict[Any, dict[Any, Any]] = {}
        self._links: dict[int, tuple[Any, Any]] = {}
        self._bound: dict[FunctionType, FunctionType] = {}
        self._plain_calls: dict[CodeType, int] = {}
        self._cell = CellType(self)
        self._shown = 0
        self._depth = self._roomy_depth = 0
        self.is_open = True
        # For pieces. The one that is a call of `whole_call` is the last thing that the sweep sees.
        caller, self.account = context.caller(), context.account()
        self.backend, self.compiles = caller.backend, caller.compiles and self.may_compile
        self.whole_call: Any = None
        self.expects_gradient = False
        self.doubts: Callable[[Any], bool] | None = None
        self.entries: dict[Any, tuple[int, int | None, bool | None]] = {}
        self.watcher = Watcher(self, self.account.pending if self.compiles else deque())
        self.watcher.update()
        self._line, self._counted = context.NO_LINE, 0

    def close(self) -> None:
        super().close()
        self.line(context.NO_LINE)
        self.is_open = self.compiles = False
        self.watcher.profile(False)
        for cache in (self._links, self._bound, self.memos):
            cache.clear()
        change_limit(-self._roomy_depth * _FRAMES_PER_CALL)
        self._roomy_depth = 0

    # Calls

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.link(function)(*args, **kwargs)

    def link(self, function: Any) -> Callable[..., Any]:
        """What to call in place of `function`."""
        if _overrides() is not self.overrides:
            self.overrides = _overrides()
            self._links.clear()
        known = self._links.get(id(function))
        if known is not None:
            return known[1]  # type: ignore[no-any-return]
        linked = calls.resolve(self, function)
        if self.variables is not None:
            linked = self.variables.linked(function, linked)
        if calls.is_lasting(function):
            self._links[id(function)] = function, linked
        return linked

    def run_source(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Runs a Python function in its general form. Every such call comes through here."""
        general = self._bound.get(function)
        if general is None:
            try:
                general = self.in_general_form(function)
            except NoSource as error:
                cause = str(error)
            if general is None:
                return call_opaque(self, function, args, kwargs, cause)
            if function.__closure__ is None:
                self._bound[function] = general
        self._depth += 1
        line = self._line
        try:
            if self._depth > self._roomy_depth + _DEPTH_STEP and self._depth < MAX_CALL_DEPTH:
                change_limit(_DEPTH_STEP * _FRAMES_PER_CALL)
                self._roomy_depth += _DEPTH_STEP
            return general(*args, **kwargs)
        finally:
            self._depth -= 1
            if self._line is not line:
                self.line(line)

    def in_general_form(
        self, function: FunctionType, watched: frozenset[str] = frozenset()
    ) -> FunctionType:
        return general_form(function, watched).bind(function, self._cell)

    @property
    def assigned(self) -> Callable[[str, Any], Any]:
        """Shown each value that is assigned to a watched name; it returns what to assign."""
        assert self.variables is not None
        return self.variables.assigned

    def always_follows(self, function: FunctionType) -> bool:
        """Whether following this function is quicker than asking each time if that is needed."""
        if self.variables is not None and self.variables.follows(function):
            return True
        if self.watcher.is_on and not is_installed(module_of(function)):
            return True
        code = function.__code__
        count = self._plain_calls[code] = self._plain_calls.get(code, 0) + 1
        return count > 20 and not has_loops(function)

    def entry_of(self, function: Any) -> Entry:
        entry = table.lookup(function, _overrides())
        assert entry is not None
        return entry

    def is_customized(self) -> bool:
        """Whether an operator may mean more than its built-in rule."""
        return not self.is_simple or _overrides() is not None

    def note_cut(self, name: str, values: Sequence[Any]) -> None:
        if isinstance(self.outer, Sweep) and self.outer.cuts is not None:
            self.outer.note_cut(name, values)
        if self.cuts is not None and (origins := origins_within(self, values)):
            self.cuts.append(Refusal(name, "", "", trail(), origins))

    # The rest of the general form's vocabulary

    item, set_item, delete_item = indexing.get_item, indexing.set_item, indexing.delete_item
    attr, set_attr = attributes.get_attribute, attributes.set_attribute
    delete_attr = attributes.delete_attribute
    iterate, unpack = iteration.iterate, iteration.unpack
    share, mapping = iteration.share, iteration.mapping
    is_in, is_not_in, condition = ties.is_in, ties.is_not_in, ties.condition
    whole, loop = loops.whole, loops.start

    def line(self, line: tuple[str, int]) -> None:
        """Before each statement of the user's, so that its operations can be counted."""
        if len(self.tape) != self._counted:
            self.account.taped[self._line] += len(self.tape) - self._counted
            if self.saved.meter is not None:
                self.saved.meter.check()
            elif self.bytes_made > self._lookout.next_look:
                self._lookout.look(self.bytes_made)
            self._counted = len(self.tape)
        self._line = line

    def compared(self, value: Any) -> Any:
        return proxies.Compared(self, value)

    def at(self, container: Any) -> Any:
        return proxies.Items(self, container)

    def updating(self, container: Any) -> Any:
        return proxies.UpdatedItems(self, container)

    def attrs(self, owner: Any) -> Any:
        return proxies.Attributes(self, owner)

    def updating_attrs(self, owner: Any) -> Any:
        return proxies.UpdatedAttributes(self, owner)

    def context(self, manager: Any, pattern: Any = None) -> Any:
        kind = type(manager)
        is_python = python_method(kind, "__enter__") and python_method(kind, "__exit__")
        return (
            proxies.Context(self, manager, pattern)
            if is_python and kind is not np.errstate
            else manager
        )

    def subject(self, value: Any, names: tuple[str, ...], unpacks: tuple[bool, bool]) -> Any:
        """For `match value`, whose class patterns read these attributes where no sweep sees.

        `unpacks` says whether there are sequence patterns, and whether any is for a part of it.
        """
        if ARRAYS_ARE_SEQUENCES and unpacks[0]:
            for item in reachable((value,)) if unpacks[1] else (value,):
                if type(item) is np.ndarray and (origins := origins_within(self, (item,))):
                    cause = "a pattern may take an array apart"
                    self.refuse("this match", cause, origins, "Match `list(array)` instead.")
        for item in reachable((value,)) if names else ():
            for name in names:
                found = find(type(item).__mro__, name)
                is_computed = isinstance(found, property) or python_method(type(found), "__get__")
                is_part = name in ("real", "imag") and type(item) in LEAVES
                if (is_computed or is_part) and (origins := origins_within(self, (item,))):
                    cause = f"a pattern reads `{name}`, which is computed"
                    self.refuse("this match", cause, origins, "Read it in the body of the case.")
        return value

    def shown(self, value: Any) -> Any:
        """For each value in an f-string."""
        for sweep in self.sweeps:
            sweep._shown |= origins_within(sweep, (value,))
        return value

    def text(self, string: str) -> str:
        """For a whole f-string, which could be parsed back into a number."""
        for sweep in self.sweeps:
            if sweep._shown:
                cause = "text cannot hold a derivative"
                taint(
                    sweep,
                    string,
                    Refusal("an f-string", cause, REGISTER_OR_STOP, trail(), sweep._shown),
                )
                sweep._shown = 0
        return string


for _name in proxies.IN_PLACE:
    setattr(Sweep, _name, operators.binary(_name))
    setattr(Sweep, f"i{_name.rstrip('_')}", operators.in_place(_name))
for _name in calls.COMPARISONS:
    setattr(Sweep, _name, operators.binary(_name))
for _name in calls.UNARY:
    setattr(Sweep, _name, operators.unary(_name))
