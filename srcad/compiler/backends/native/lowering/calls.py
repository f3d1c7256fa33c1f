"""One call of the IR: as machine code if it has a lowering, and else through Python."""

import functools
import importlib
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad import runtime
from srcad.compiler.affine.forms import Index, Linear, Var
from srcad.compiler.backends.native.callsites import CallSite, is_numeric
from srcad.compiler.backends.native.errstate import watched_within
from srcad.compiler.backends.native.loops.indices import ADDRESS, FLAG, length_variable
from srcad.compiler.backends.native.loops.nodes import Buffer, Invoke, Role
from srcad.compiler.backends.native.lowering.context import LOWERINGS, Context, Lowering, Site
from srcad.compiler.backends.native.lowering.outcomes import NotLowered, Unsupported
from srcad.compiler.backends.native.lowering.products import Product, outer_product
from srcad.compiler.backends.native.lowering.ufuncs import by_inner_loop
from srcad.compiler.backends.native.lowering.views import Strided
from srcad.compiler.ir import nodes as ir
from srcad.compiler.ir.subroutines import Subroutine
from srcad.kinds import Array, Scalar, Stack
from srcad.rules import entry as facts
from srcad.rules import shapes

# Their lowerings are tried in this order, and each is imported only when its turn comes.
_FAMILIES = (
    *("elementwise", "indexing", "reductions", "shaping", "gathering", "linalg", "special"),
    *("complex_functions", "fourier", "decompositions", "ordering", "draws", "integers"),
    *("closeness", "windows", "sparse", "procedures"),
)


def _lowerings(entry: facts.Entry) -> Iterator[Lowering]:
    keys = (Subroutine,) if type(entry.function) is Subroutine else (entry.function, entry.name)
    tried: list[Lowering] = []
    for family in _FAMILIES:
        _import(family)
        for key in keys:
            for lowering in LOWERINGS.get(key, ()):
                if lowering not in tried:
                    tried.append(lowering)
                    yield lowering
    if isinstance(entry.function, np.ufunc):
        yield by_inner_loop


@functools.cache
def _takes(lowering: Lowering, count: int, *names: str) -> bool:
    try:
        inspect.signature(lowering).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


@functools.cache
def _import(family: str) -> None:
    importlib.import_module(f"{__package__}.{family}")


def lower_call(build: Context, call: ir.Call) -> None:
    if not call.derived:
        errstate = call.origin.errstate if call.origin else ()
        build.watched = watched_within(build.watched_by_caller, errstate)
    try:
        results = _as_machine_code(build, call)
    except NotLowered as reason:
        build.reasons[call] = f"{call.entry.name} runs in Python: {reason}"
        results = _as_callback(build, call)
    finally:
        build.watched = frozenset()
    build.values.update(zip(call.results, results, strict=True))


def _as_machine_code(build: Context, call: ir.Call) -> list[Any]:
    if call.entry.user:
        raise NotLowered("it has a rule of your own")
    entry = call.entry
    if call.function is runtime.require:
        build.check(build.cast(build.number(build.read(call.args[0])), FLAG), guards=False)
        return []
    if (
        not call.results
        and entry.effect is facts.Effect.NONE
        and type(entry.function) is not Subroutine
    ):
        raise NotLowered("it is called only to see whether it raises")
    site, args = Site(build, call), build.read(call.args)
    kwargs = build.read(call.kwargs) if call.kwargs else {}
    if call in build.deferred and entry.function is np.multiply and (outer := outer_product(site)):
        return [outer]
    reasons = []
    for lowering in _lowerings(entry):
        if not _takes(lowering, 1 + len(args), *kwargs):
            reasons.append("it has no machine code for these arguments")
            continue
        try:
            result = lowering(site, *args, **kwargs)
            if not call.unpack:
                return [_of_kind(build, result, call.results[0])] if call.results else []
            pairs = zip(call.results, result, strict=False)
            return [_of_kind(build, lowered, value) for value, lowered in pairs]
        except NotLowered as reason:
            reasons.append(str(reason))
    raise NotLowered(reasons[0] if reasons else "it has no machine code")


def _of_kind(build: Context, lowered: Any, value: ir.Value) -> Any:
    kind = value.kind
    if isinstance(kind, Scalar):
        return build.cast(build.number(lowered), kind.dtype)
    if isinstance(lowered, list | tuple):
        raise NotLowered("its result is a tuple")
    if isinstance(kind, Array) and not isinstance(lowered, Product):
        lowered = build.array(lowered)
        if (lowered.dtype, lowered.ndim) != (kind.dtype, kind.ndim):
            raise Unsupported(f"a call gives something other than the {kind} expected")
    return lowered


def _check_callable(build: Context, call: ir.Call) -> None:
    """Python gets our arrays, with their own strides, and we get copies of its results."""
    values = [*ir.inputs_of(call), *call.results]
    if any(isinstance(value.kind, Stack) for value in values):
        raise Unsupported(f"{call.entry.name} takes or returns a list")
    if any(call.function is function for function in (np.errstate, np.seterr)):
        raise Unsupported("it changes NumPy's error state")
    written = [r for r in call.results if is_numeric(r.kind) and build.ownership.is_written(r)]
    if written and call.entry.view is not facts.View.NEVER:
        raise Unsupported(f"it writes to memory that {call.entry.name} may give a view of")
    options = [arg for arg in (*call.args, *call.kwargs.values()) if isinstance(arg, str)]
    if {"K", "A"} & set(options) or call.entry.name.endswith("strides"):
        raise Unsupported(f"{call.entry.name} depends on how an array lies in memory")


def _as_callback(build: Context, call: ir.Call) -> list[Any]:
    _check_callable(build, call)
    site = CallSite.of(call)
    args: list[Any] = []
    buffers: list[Buffer] = []
    for value in site.inputs:
        lowered = build.values[value]
        if isinstance(lowered, Product):
            lowered = lowered.evaluate()
        if isinstance(lowered, Strided):
            args += [*build.described(lowered), *lowered.shape]
            buffers.append(lowered.buffer)
        else:
            args.append(lowered)
    fields = {result: _result_fields(result) for result in call.results}
    writes = buffers[:1] if call.entry.effect is facts.Effect.WRITES else []
    results = [field for own in fields.values() for field in own]
    build.emit(Invoke(f"callback.{len(build.callsites)}", tuple(args), results, buffers, writes))
    build.callsites.append(site)
    build.calls_back_often |= 0 < len(build.passes) == len(build.borders)
    return [_received(build, call, result, fields[result]) for result in call.results]


def _result_fields(result: ir.Value) -> list[Var]:
    if isinstance(result.kind, Array):
        return [Var(ADDRESS), *(length_variable() for _ in range(result.kind.ndim))]
    return [Var(result.kind.dtype)] if isinstance(result.kind, Scalar) else []


def _received(build: Context, call: ir.Call, result: ir.Value, fields: list[Var]) -> Any:
    if not isinstance(result.kind, Array):
        return fields[0] if fields else result
    address, *lengths = fields
    expected = _expected_lengths(build, call, len(lengths))
    shape = tuple(
        actual if wanted is None else build.same_length(wanted, actual)
        for wanted, actual in zip(expected, lengths, strict=True)
    )
    strides = build.packed_strides(shape)
    theirs = Buffer(result.kind.dtype, shape, strides, Role.FOREIGN, address=address)
    return build.copy(Strided.of(theirs))


def _expected_lengths(build: Context, call: ir.Call, ndim: int) -> list[Index | None]:
    """What the registry says of the result's shape. It is checked, and keeps later loops fixed."""

    def described(value: ir.Value) -> Any:
        lowered = build.values[value]
        return shapes.Shaped(lowered.shape) if isinstance(lowered, Strided) else lowered

    def settled(length: Any) -> Any:
        if isinstance(length, shapes.Broadcast):
            lengths = {settled(item) for item in length.lengths} - {1} or {1}
            return lengths.pop() if len(lengths) == 1 else None
        return length if type(length) is int or isinstance(length, Linear) else None

    lengths: Any = None
    # A length of 1 is stretched only if it is known, and those that a reduction keeps are.
    if call.kwargs.get("keepdims") is True and "axis" in call.kwargs:
        axis = call.kwargs["axis"]
        first = ir.operand_kind(call.args[0]) if call.args else None
        if isinstance(first, Array) and first.ndim == ndim and (axis is None or type(axis) is int):
            lengths = [1 if axis is None or k == axis % ndim else None for k in range(ndim)]
    if call.entry.shape is not None and not call.unpack:
        args, kwargs = ir.map_values((call.args, call.kwargs), described)
        try:
            lengths = call.entry.shape(*args, **kwargs)
        except (TypeError, ValueError, IndexError):  # It needed the value of a variable.
            lengths = None
    return list(map(settled, lengths)) if lengths and len(lengths) == ndim else [None] * ndim
