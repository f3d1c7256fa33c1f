"""Makes a piece's plain calls, each of them once.

If the piece is tried again, or the tape has to take over, the calls that were made are answered
from the journal until the program has caught up with it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from srcad.compiler.recipes import Parts
from srcad.compiler.sites import Conduct, Layout, Other, Site, SiteCall, layout_of, leaves
from srcad.datatypes import dataclass
from srcad.kinds import Array, Scalar
from srcad.runtime.control import Interrupted
from srcad.tape.rewriting.form import caller_at

_SMALL = (int, str, bool)


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state(legacy=False)


def restore(generators: Sequence[Any], states: Sequence[Any]) -> None:
    for generator, state in zip(generators, states, strict=True):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = state
        else:
            generator.set_state(state)


def signature(args: Sequence[Any]) -> list[Any]:
    """Tells apart the calls from one place. Floats may be rounded in another way on the tape."""
    return [arg if type(arg) in _SMALL else isinstance(arg, np.ndarray) for arg in args]


@dataclass(slots=True, eq=False)
class Made:
    """One call, and what came of it."""

    site: Site
    progress: int
    function: Any
    signature: list[Any]
    result: Any = None
    error: BaseException | None = None
    # The arguments, if the callee changed the copies that it was given.
    changed: Any = None
    # The arrays of earlier calls that this one wrote to, each with its new contents.
    overwritten: Sequence[tuple[Any, Any]] = ()
    objects: tuple[Any, ...] = ()  # its arguments, if it may have left numbers in them
    # The kernel's generators, with their states after the call.
    states: tuple[Sequence[Any], list[Any]] = ((), [])


class Journal:
    def __init__(self) -> None:
        self.made: list[Made] = []
        self.position = 0
        self.handles: list[Any] = []
        # The arrays that each site gave last, with the copies that the kernel has of them.
        self.lent: dict[Site, list[tuple[Any, Any]]] = {}

    def undo_writes(self) -> list[tuple[Any, Any]]:
        """Puts back what a library has just overwritten, until the tape comes to that call."""
        pairs = (pair for lent in self.lent.values() for pair in lent)
        found = [(array, old, array.copy()) for array, old in pairs if not _is_same(array, old)]
        for array, old, _ in found:
            _writeable(array)[...] = old
        return [(_writeable(array), new) for array, _, new in found]

    def rewind(self) -> None:
        self.position = 0
        self.handles.clear()

    def close_managers(self, error: BaseException) -> None:
        """After an interrupt, leaves the `with` blocks that the piece was in."""
        entered = []
        for made in self.made:
            if made.site.where.operation == "__enter__" and made.error is None:
                entered.append(made.function.__self__)
            elif made.site.where.operation == "__exit__":
                entered.pop()
        with contextlib.ExitStack() as stack:
            for manager in entered:
                stack.callback(manager.__exit__, type(error), error, error.__traceback__)


class LiveCall(SiteCall):
    """`results` keeps what it has returned, for the derivative to start again from."""

    __slots__ = ("call", "flatten", "generators", "given", "journal", "lends", "results", "site")

    def __init__(
        self, site: Site, journal: Journal, given: Sequence[Any], generators: Sequence[Any]
    ) -> None:
        self.site, self.journal, self.given, self.generators = site, journal, given, generators
        self.results: list[tuple[tuple[Any, ...], Any]] = []
        # Logging and warnings name the frame that calls them.
        code = caller_at(site.where.filename, site.where.span[:1], site.function_name)
        self.call: Callable[..., Any] = FunctionType(code, given[site.namespace])
        self.flatten = _flattener(site.layout)
        self.lends = any(isinstance(leaf, Array) for leaf in leaves(site.layout))

    def __call__(self, progress: int, *operands: Any) -> tuple[Any, ...]:
        journal, site = self.journal, self.site
        if journal.position == len(journal.made):
            journal.made.append(self._make(progress, operands))
        made = journal.made[journal.position]
        if made.site is not site and made.site.where != site.where:
            raise Interrupted("its calls came in another order the second time", progress)
        journal.position += 1
        if made.states[0]:
            restore(*made.states)
        if made.error is not None:
            raise Interrupted(f"it raises {type(made.error).__name__}", progress)
        if made.changed is not None or made.overwritten:
            raise Interrupted("a library's function changes what it is given", progress)
        numbers: list[Any] = []
        if made.result is _NO_ITEM:
            numbers += map(_placeholder, leaves(site.layout))
        elif not self.flatten(made.result, numbers, journal.handles):
            raise Interrupted("a library's function returns another kind of thing", progress)
        result = tuple(numbers)
        if result or self.generators:
            self.results.append((result, made.states))
        return result

    def _make(self, progress: int, operands: tuple[Any, ...]) -> Made:
        site, handles = self.site, self.journal.handles
        copies = operands
        if site.takes_copies:
            copies = tuple([each.copy() if type(each) is np.ndarray else each for each in operands])
        function, args, kwargs = site.call.make(Parts(copies, self.given, handles))
        made = Made(site, progress, function, signature(args))
        try:
            if site.where.operation == "next":
                item = next(args[0], _NO_ITEM)
                made.result = item if item is _NO_ITEM else (True, item)
            else:
                made.result = self.call(function, args, kwargs)
        except (Exception, SystemExit) as error:
            made.error = error
        if site.takes_copies and site.conduct is not Conduct.REPORTS and not site.only_reads:
            before = site.call.make(Parts(operands, self.given, handles))[1:]
            made.changed = None if _is_same((args, kwargs), before) else (args, kwargs)
        if site.conduct is not Conduct.REPORTS and not site.only_reads:
            made.overwritten = self.journal.undo_writes()
        if self.lends:
            results = made.result if type(made.result) is tuple else (made.result,)
            self.journal.lent[site] = [(a, a.copy()) for a in results if type(a) is np.ndarray]
        if site.conduct is Conduct.HIDES:
            made.objects = tuple(arg for arg in args if type(arg) is not np.ndarray)
        if self.generators:
            made.states = self.generators, [*map(state_of, self.generators)]
        return made


@functools.lru_cache(maxsize=1024)
def _flattener(layout: Layout) -> Callable[[Any, list[Any], list[Any]], bool]:
    """`flatten(result, numbers, handles)` adds to those lists, and says whether the result fits."""
    parts = [*map(_flattener, layout)] if isinstance(layout, tuple) else []
    cls = type(_placeholder(layout)) if isinstance(layout, Scalar) else None

    def of_tuple(result: Any, numbers: list[Any], handles: list[Any]) -> bool:
        if type(result) is not tuple or len(result) != len(parts):
            return False
        return all([part(item, numbers, handles) for part, item in zip(parts, result, strict=True)])

    def of_number(result: Any, numbers: list[Any], handles: list[Any]) -> bool:
        numbers.append(result)
        return type(result) is cls

    def of_other(result: Any, numbers: list[Any], handles: list[Any]) -> bool:
        if layout is Other.UNUSED or layout_of(result) != layout:
            return layout is Other.UNUSED
        if layout is Other.OBJECT:
            numbers.append(len(handles))
            handles.append(result)
        elif layout is not None:
            numbers.append(np.array(result, order="C"))
        return True

    return of_tuple if isinstance(layout, tuple) else of_number if cls else of_other


class RepeatedCall(SiteCall):
    """Returns what a live call returned, in the same order."""

    __slots__ = ("results",)

    def __init__(self, results: list[tuple[tuple[Any, ...], Any]]) -> None:
        self.results = iter(results)

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        numbers, states = next(self.results)
        if states[0]:
            restore(*states)
        return numbers


# What a `next` site gives at the end, in place of `(True, item)`.
_NO_ITEM = (False, None)


@functools.cache
def _placeholder(leaf: Any) -> Any:
    """Stands for the item after the last. A false one of these says that there is none."""
    if leaf is Other.OBJECT:
        return 0
    zeros = np.zeros((0,) * leaf.ndim, leaf.dtype)
    return zeros if not hasattr(leaf, "python") else zeros.item() if leaf.python else zeros[()]


def _writeable(array: Any) -> Any:
    """The memory has just been written to, whatever this view of it allows."""
    face = SimpleNamespace(__array_interface__=dict(array.__array_interface__), array=array)
    face.__array_interface__["data"] = array.__array_interface__["data"][0], False
    return np.asarray(face)


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is np.ndarray:
        return bool(a.shape == b.shape and a.tobytes() == b.tobytes())
    if type(a) is dict:
        return _is_same([*a.items()], [*b.items()])
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return isinstance(a, slice | range)
