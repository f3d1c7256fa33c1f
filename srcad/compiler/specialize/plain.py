"""Plain calls: library code that a piece runs as it is, in program order.

    log.info("step %d", step)                 ->  site_0(step)
    pairs = cKDTree(x).query_pairs(r, ...)    ->  tree = site_1(x); pairs = site_2(tree, r)

Each site is a parameter of the compiled code. An object that a site returns stays in a table, and
the code holds its position there, a *handle*.
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterator
from dataclasses import field
from types import FunctionType
from typing import Any

import numpy as np

from srcad import libraries
from srcad.compiler import sites
from srcad.compiler.ir.nodes import Value
from srcad.compiler.recipes import Applied, Built, Constant
from srcad.compiler.sites import Conduct, Layout, Other, Site, Where
from srcad.compiler.specialize import growing, handing_out, operators
from srcad.compiler.specialize.abstract import (
    Abstract,
    External,
    Handle,
    Member,
    is_constant,
)
from srcad.compiler.specialize.machine import Machine
from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.kinds import BOOL, INT, Opaque
from srcad.rules import outputs, table
from srcad.rules.entry import Effect, Entry, Form

SITE_CALL = Entry(operator.call, "a library's function", Form.ZERO, effect=Effect.OBSERVABLE)
SITE_KIND = Opaque(sites.SiteCall)
# The operations that change nothing. If a piece fails, the tape may do them a second time.
READS = frozenset({"attribute", "item", "element", "operator", "text"})
LOOKUPS = frozenset({"get", "index", "count"})
# Compiled code takes instances of these apart, and holds those of any other class by a handle.
_TAKEN = (numbers.Number, np.generic, np.ndarray, tuple)


@dataclass
class PlainCalls:
    sites: dict[Value, Site] = field(default_factory=dict)
    blocked: frozenset[Where] = frozenset()


def where(machine: Machine, node: Any, operation: str) -> Where:
    span = node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
    return Where(machine.frame.source.filename, span, operation)


def is_allowed(machine: Machine) -> bool:
    return machine.plain is not None and not (machine.frame.is_sealed or machine.derived)


def is_foreign(value: Abstract) -> bool:
    """Whether this is an object whose behaviour is all a library's."""
    if not isinstance(value, External):
        return isinstance(value, Handle)
    return libraries.is_installed(type(value.read.value).__module__)


def either(
    machine: Machine,
    compile_it: Callable[[], Abstract],
    at: Where,
    function: Abstract,
    args: tuple[Abstract, ...],
    kwargs: dict[str, Abstract] | None = None,
    is_used: bool = True,
) -> Abstract:
    """Compiles an operation, or else leaves it to `function(*args, **kwargs)`."""
    conduct = _conduct(function, args, kwargs or {})
    if conduct is None or machine.outside is None or not is_allowed(machine):
        return compile_it()
    relied_on = len(machine.outside.relied_on)
    try:
        with machine.attempt():
            return compile_it()
    except growing.Unpacked:
        raise
    except NotStatic as failure:
        del machine.outside.relied_on[relied_on:]
        layout = _layout(at, function, args) if is_used else Other.UNUSED
        if is_used and layout is Other.UNUSED:
            raise
        try:
            return call(machine, at, function, args, kwargs or {}, layout, conduct)
        except NotStatic:
            raise failure from None


def _real(function: Abstract) -> Any:
    """The callable, or the object that it is a method of; None if only a handle is known."""
    owner = function.owner if isinstance(function, Member) else function
    if isinstance(owner, External):
        return owner.read.value
    return owner if is_constant(owner) else None


def _conduct(function: Abstract, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Conduct | None:
    """None if this must not be a plain call."""
    if function in (sites.is_in, sites.is_not_in):
        return Conduct.MAY_FOLLOW
    real = _real(function)
    if _may_read_variables(function, real, (*args, *kwargs.values())):
        return None
    if real is None:
        is_held = isinstance(function.owner if isinstance(function, Member) else function, Handle)
        return Conduct.MAY_FOLLOW if is_held else None
    if isinstance(function, Member):
        module, name = type(real).__module__, function.name
    else:
        module, name = libraries.home_of(real), getattr(real, "__name__", "")
        entry = table.lookup(real)
        writes = entry is not None and (entry.effect is Effect.WRITES or entry.user)
        if writes or (entry is not None and outputs.needs_out(real, args, kwargs)):
            return None
    if not libraries.may_be_plain(module, name):
        return None
    if real is print or libraries.only_reports(module):
        return Conduct.REPORTS
    is_text = any(real is each for each in (str, repr, format))
    is_text = is_text or isinstance(getattr(real, "__self__", None), str)
    return Conduct.HIDES if is_text or libraries.hides_numbers(module) else Conduct.MAY_FOLLOW


def _may_read_variables(function: Abstract, real: Any, args: tuple[Any, ...]) -> bool:
    """Compiled code has no frame that holds them. An object behind a handle may be a table."""
    if isinstance(function, Member):
        module, name = "pandas" if real is None else type(real).__module__, function.name
    else:
        module, name = str(getattr(real, "__module__", "")), getattr(real, "__name__", "")
    if not libraries.reads_variables(module, name):
        return False
    text = args[0].read.value if args and isinstance(args[0], External) else next(iter(args), None)
    is_unknown = isinstance(text, Handle) or (type(text) is Value and text.kind == Opaque(str))
    return name != "query" or is_unknown or (type(text) is str and "@" in text)


def _layout(at: Where, function: Abstract, args: tuple[Abstract, ...]) -> Layout:
    if at.operation == "text":
        return Other.OBJECT
    if not isinstance(function, External | Member | Handle) and function in sites.DECLARED:
        return sites.DECLARED[function]
    layout = sites.expected(at)
    if layout is Other.UNUSED and isinstance(function, type) and not issubclass(function, _TAKEN):
        return Other.OBJECT
    items = _real(args[0]) if at.operation in ("item", "element") else None
    if layout is Other.UNUSED and type(items) in (list, tuple) and items:
        return Other.OBJECT if type(args[1]) is slice else sites.layout_of(items[0])
    return layout


def call(
    machine: Machine,
    at: Where,
    function: Abstract,
    args: tuple[Abstract, ...],
    kwargs: dict[str, Abstract],
    layout: Layout,
    conduct: Conduct = Conduct.MAY_FOLLOW,
) -> Abstract:
    assert machine.plain is not None
    if at in machine.plain.blocked:
        raise NotStatic("a derivative may pass through a library's code")
    if conduct is Conduct.REPORTS and layout is not Other.UNUSED and (args or kwargs):
        conduct = Conduct.MAY_FOLLOW  # a progress bar hands back the items that it was given
    # A callee that may keep a list has to see later changes, and a copy would not show them.
    out = handing_out.Arguments(machine, freezes=conduct is not Conduct.REPORTS)
    if isinstance(function, Member):
        callee: Any = Applied(getattr, out.recipe((function.owner, function.name)), Constant({}))
    else:
        callee = Constant(function) if type(function) is FunctionType else out.recipe(function)
    recipe = Built(tuple, None, (callee, out.recipe(args), out.recipe(kwargs)))
    given, frame = tuple(out.used), machine.frame
    namespace = machine.inputs.give(machine.inputs.attribute(frame.function, "__globals__"))
    name = getattr(machine.active_frames[-1][0], "name", "<lambda>")
    is_lookup = isinstance(function, Member) and function.name in LOOKUPS
    is_lookup &= type(_real(function)) in (list, dict)
    only_reads = at.operation in READS or function is len or is_lookup
    is_method = isinstance(function, Member) or hasattr(_real(function), "__self__")
    param = Value(SITE_KIND, _label(function))
    machine.plain.sites[param] = Site(
        *(at, recipe, layout, conduct, given, namespace, name),
        *(out.has_handles, is_method, only_reads, out.has_copies),
    )
    progress = machine.store[machine.progress] if machine.progress else 0
    kinds = tuple(INT if isinstance(leaf, Other) else leaf for leaf in sites.leaves(layout))
    operands = param, progress, *out.outputs
    found = machine.emit(operator.call, operands, kinds or None, entry=SITE_CALL)
    return _abstract(layout, iter(found or ()))


def _label(function: Abstract) -> str:
    name = (
        function.name if isinstance(function, Member) else getattr(_real(function), "__name__", "")
    )
    return f"call_{name.strip('_')}" if str(name).isidentifier() else "call"


def _abstract(layout: Layout, found: Iterator[Value]) -> Abstract:
    if isinstance(layout, tuple):
        return tuple(_abstract(part, found) for part in layout)
    if layout is None or layout is Other.UNUSED:
        return None
    return Handle(next(found)) if layout is Other.OBJECT else next(found)


def held(machine: Machine, value: Abstract) -> Handle:
    """A handle for an object, or for text that compiled code has made."""
    if isinstance(value, Handle):
        return value
    if not (operators.is_text(value) and is_allowed(machine)):
        raise NotStatic("text that was made at run time is kept")
    at = Where(machine.frame.source.filename, (), "text")
    handle = call(machine, at, str, (value,), {}, Other.OBJECT, Conduct.HIDES)
    assert isinstance(handle, Handle)
    return handle


def can_iterate(machine: Machine, iterable: Abstract) -> bool:
    return is_allowed(machine) and is_foreign(iterable)


def items(machine: Machine, node: Any, iterable: Abstract) -> Callable[[], tuple[Abstract, ...]]:
    """Starts to iterate. Each call of the result gives whether there is an item, and the item."""
    at = where(machine, node, "next")
    layout, real = sites.expected(at), _real(iterable)
    if layout is Other.UNUSED and type(real) in (list, tuple) and real:
        layout = sites.layout_of(real[0])
    if layout is Other.UNUSED:
        raise NotStatic("what this loop runs over is known only at run time")
    is_iterator = real is not None and hasattr(type(real), "__next__")
    start = at._replace(operation="iter")
    iterator = (
        iterable if is_iterator else call(machine, start, iter, (iterable,), {}, Other.OBJECT)
    )

    def advance() -> tuple[Abstract, ...]:
        pair = call(machine, at, next, (iterator,), {}, (BOOL, layout))
        assert isinstance(pair, tuple)
        return pair

    return advance


def method(
    machine: Machine, node: Any, owner: Abstract, name: str, target: Any, *args: Abstract
) -> Abstract:
    """A context manager's `__enter__` or `__exit__`. `target` is what follows `as`."""
    function, at = Member(owner, name), where(machine, node, name)
    conduct = _conduct(function, args, {})
    is_used = name == "__enter__" and target is not None
    layout = sites.expected(at) if is_used else Other.UNUSED
    if conduct is None or (is_used and layout is Other.UNUSED):
        raise NotStatic("it holds a `with` statement")
    return call(machine, at, function, args, {}, layout, conduct)
