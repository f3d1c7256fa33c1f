"""Compiles one call of an operator to IR, with all that must hold for another call to reuse it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field, replace
from typing import Any

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, is_write
from srcad.compiler.analysis.effects import is_seen_outside
from srcad.compiler.analysis.lengths import Length, Lengths
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.analysis.tapes import Tape, largest_tape
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Function,
    Loop,
    Value,
    all_blocks,
    calls_in,
    inputs_of,
    values_in,
    walk,
)
from srcad.compiler.ir.subroutines import calls_within
from srcad.compiler.ir.verifier import describe_fault, is_strict
from srcad.compiler.optimize import passes
from srcad.compiler.optimize.settings import Settings
from srcad.compiler.specialize import Inputs, Machine
from srcad.compiler.specialize.inputs import Read
from srcad.compiler.specialize.looping import MAX_UNROLLED_PASSES
from srcad.compiler.specialize.plain import SITE_CALL
from srcad.datatypes import dataclass
from srcad.dispatch import jobs, nesting, trees
from srcad.dispatch.columns import Column, by_columns, take_columns, used_columns
from srcad.dispatch.flattening import tree_of
from srcad.dispatch.naming import name_by_paths
from srcad.dispatch.operators import Operators, positional_names
from srcad.dispatch.requests import Request
from srcad.errors import NotStatic
from srcad.kinds import Array


@dataclass
class Unit:
    """`function` is None where the call cannot be typed; `reason` then says why."""

    inputs: Inputs
    function: Function | None = None
    reason: str = ""
    is_fault: bool = False
    # The result's structure, of which the function returns the plain form.
    result: trees.Tree = None
    assumed: list[tuple[Length, Length]] = field(default_factory=list)
    limits: list[Length] = field(default_factory=list)
    read_of: Callable[[Value], Read | None] = field(default=lambda value: None)
    written: list[Value] = field(default_factory=list)
    # The paths to those leaves of the result in which a NaN calls for the careful variant.
    to_check: list[tuple[tuple[Any, ...], Value]] = field(default_factory=list)
    # It prints or draws, so it cannot be run a second time.
    is_observable: bool = False
    # The function of the call takes back what an earlier attempt did.
    rewinds: bool = False
    is_careful: bool = False
    # The careful variant may run after it, so NumPy's warnings are left for that run to give.
    may_be_discarded: bool = False
    # An exception may be one that the careful variant does not raise.
    may_raise_in_vain: bool = False
    # With any such loop, a floating-point error must stop the code, for the loop to run as written.
    vectorized: list[Loop] = field(default_factory=list)
    # An `except` clause was left out: an exception sends the call to its general form.
    ignores_handlers: bool = False
    # Why each path that cannot be compiled sends the call to the tape.
    gaps: list[str] = field(default_factory=list)
    # The loop to blame if memory runs out.
    tape: Tape | None = None
    cuts: list[Call] = field(default_factory=list)
    unconnected: list[Value] = field(default_factory=list)
    differentiated: set[Value] = field(default_factory=set)
    # The parameters that are made of several inputs.
    columns: dict[Value, Column] = field(default_factory=dict)


def build_unit(
    request: Request,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    settings: Settings,
) -> Unit:
    inputs = Inputs(function, args, kwargs)
    machine = Machine(inputs, request.overrides)
    machine.changing_fields = settings.changing_fields
    if settings.unrolls_lists:
        machine.longest_listed = MAX_UNROLLED_PASSES

    def current(value: Value) -> Any:
        read = machine.read_of(value)
        return None if read is None else read.value

    operators = Operators(Builder(machine, Shapes(Lengths(settings.speculates), current), settings))
    try:
        return _build(request, operators)
    except _NeedsCare:
        return build_unit(request, function, args, kwargs, replace(settings, careful=True))
    except Exception as error:
        reason, is_fault = fallback_reason(error), not isinstance(error, NotStatic | RecursionError)
    if machine.changed_fields - settings.changing_fields:
        fields = settings.changing_fields | machine.changed_fields
        return build_unit(
            request, function, args, kwargs, replace(settings, changing_fields=fields)
        )
    if operators.has_moved_work:
        return build_unit(request, function, args, kwargs, replace(settings, vectorizes=False))
    if machine.has_shared_code and settings.shares_code:
        return build_unit(request, function, args, kwargs, replace(settings, shares_code=False))
    if machine.has_long_lists and not settings.unrolls_lists:
        return build_unit(request, function, args, kwargs, replace(settings, unrolls_lists=True))
    return Unit(inputs, reason=reason, is_fault=is_fault)


def fallback_reason(error: Exception) -> str:
    """Why a call runs in its general form, which serves also where the compiler has a fault."""
    if isinstance(error, NotStatic):
        return str(error)
    if isinstance(error, RecursionError):
        return "it is nested too deeply to compile in one piece"
    if isinstance(error, MemoryError) or is_strict():
        raise error
    return describe_fault(error)


class _NeedsCare(Exception):
    """The function cannot be run twice, so its first run has to be right."""


def recognize_operators(operators: Operators) -> None:
    operators.machine.operators = lambda callee: nesting.recognize(operators, callee)


def _build(request: Request, operators: Operators) -> Unit:
    builder, machine = operators.builder, operators.machine
    inputs, shapes, settings = machine.inputs, builder.shapes, builder.settings
    recognize_operators(operators)
    _name_arguments(request.job, inputs)
    args, kwargs = inputs.arguments()
    is_plain = isinstance(request.job, jobs.Gradient | jobs.Tangent)
    operators.keeps_calls = is_plain
    result = operators.carry_out(request.job, inputs.load(inputs.function), args, kwargs)

    tree = by_columns(builder, tree_of(machine, result), operators.derivatives)
    block = machine.block
    block.yields = list(trees.leaves(tree))
    is_derivative = [type(leaf) is Value and leaf in operators.derivatives for leaf in block.yields]
    unit = Unit(inputs, read_of=machine.read_of, rewinds=isinstance(request.job, jobs.Derived))
    unit.is_observable = not unit.rewinds and any(map(is_seen_outside, calls_in(block)))
    unit.gaps = [str(call.args[0]) for call in calls_within(block) if call in machine.gaps]
    if unit.gaps and machine.populations and not settings.unrolls_lists:
        raise NotStatic(unit.gaps[0])  # a short list may have none once it is unrolled
    if not settings.interpreted:
        # With a second argument it raises what machine code lets through at once.
        for call in machine.gaps:
            call.args = (*call.args[:1], 0)
    unit.ignores_handlers = machine.ignored_handlers
    unit.cuts, unit.unconnected = operators.cuts, operators.unconnected
    unit.differentiated = operators.differentiated
    if unit.is_observable:
        if builder.optimistic or operators.has_moved_work:
            raise _NeedsCare
        _require_no_second_run(machine, block)
    unit.is_careful = settings.careful or unit.is_observable or builder.is_wary
    # Python's numbers raise where NumPy's, and machine code, give NaN.
    unit.may_raise_in_vain = settings.interpreted or operators.has_moved_work
    # Code that srcad cannot see must not find NumPy's error state changed.
    calls_out = any(call.entry.user or call.entry is SITE_CALL for call in calls_within(block))
    unit.may_be_discarded = not (unit.is_careful or calls_out)
    columns = take_columns(builder, block)
    passes.finish(block, shapes, settings, may_raise=not unit.is_careful)

    unit.result = trees.with_leaves(tree, block.yields)
    if builder.optimistic:
        leaves = zip(trees.paths(tree), block.yields, is_derivative, strict=True)
        unit.to_check = [(path, v) for path, v, wanted in leaves if wanted and type(v) is Value]
    unit.written = written_inputs(machine, block)
    unit.assumed, unit.limits = shapes.lengths.assumed, list(dict.fromkeys(shapes.lengths.limits))
    unit.vectorized = operators.vectorized
    unit.tape = largest_tape(block, shapes, settings.interpreted)
    block.yields, block.params = [trees.plain(unit.result)], used_inputs(inputs, block)
    unit.columns = used_columns(columns, block, settings.interpreted)
    name_by_paths(inputs, block.params)
    block.params += unit.columns
    unit.function = Function(request.name, block, request.doc)
    return unit


def _name_arguments(job: jobs.Job, inputs: Inputs) -> None:
    count, names = len(inputs.args.value), list(positional_names(inputs.function.value))
    if isinstance(job, jobs.Tangent):
        names = [*names, *(f"arg{k}" for k in range(len(names), count))][: count // 2]
        names += [f"{name}_direction" for name in names]
    elif isinstance(job, jobs.HessianProduct):
        names.insert(1, "vector")
    for position, name in enumerate(names[:count]):
        inputs.item(inputs.args, position, name)


def _require_no_second_run(machine: Machine, block: Block) -> None:
    for call in calls_within(block):
        if call.function is rt.leave:
            raise NotStatic(str(call.args[0]))
    if machine.ignored_handlers:
        raise NotStatic("it handles exceptions, and also prints or draws")
    if machine.has_real_powers:
        raise NotStatic("a power may be complex, and it also prints or draws")


def written_inputs(machine: Machine, block: Block) -> list[Value]:
    if not (writes := [*filter(is_write, calls_in(block))]):
        return []
    memory = Memory(block)
    regions = {memory.region(call.subject) for call in writes}
    arrays = [value for value in machine.inputs.params if isinstance(value.kind, Array)]
    written = [value for value in arrays if value in memory and memory.region(value) in regions]
    if not set(written).isdisjoint(machine.unseen_by_rules):
        raise NotStatic("a function with a rule of the user's reads an array that is written")
    return written


def used_inputs(inputs: Inputs, block: Block, with_arguments: bool = True) -> list[Value]:
    """The function's own arguments, and whatever else the code reads."""
    used = set(values_in([inner.yields for inner in all_blocks(block)]))
    used.update(*map(inputs_of, walk(block)))
    given = (inputs.args, inputs.kwargs) if with_arguments else ()
    return [
        value for value, read in inputs.read_of.items() if value in used or read.parent in given
    ]
