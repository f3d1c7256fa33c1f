"""The differential operators, carried out at compile time.

Each specialises its function into a block of its own, transforms that block, and emits it. A call
of an operator inside a differentiated function is handled in the same way, so operators nest.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad.compiler.analysis.activity import cuts_in
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.autodiff.builder import Builder, label
from srcad.compiler.autodiff.higher_order import prepare_for_higher_order
from srcad.compiler.autodiff.outlining import outline
from srcad.compiler.autodiff.transforms import with_gradients, with_tangents
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Loop,
    Operand,
    Value,
    map_values,
    operand_kind,
    substitute,
    walk,
)
from srcad.compiler.ir.subroutines import bodies_in
from srcad.compiler.optimize import passes
from srcad.compiler.specialize import (
    Machine,
    Terminated,
    arrays,
    calls,
    lists,
    populations,
    widened,
)
from srcad.compiler.specialize.abstract import (
    Abstract,
    Builtin,
    Closure,
    External,
    as_operand,
    clock,
)
from srcad.compiler.specialize.columns import place_columns
from srcad.compiler.specialize.repeats import Repeats, noting
from srcad.datatypes import dataclass
from srcad.dispatch import caches, jobs, kernels, trees
from srcad.dispatch.flattening import abstract_of, tree_of
from srcad.dispatch.jobs import Selector
from srcad.dispatch.trees import Node, Tree
from srcad.errors import NotStatic
from srcad.kinds import FLOAT, Array, Scalar, is_complex, is_inexact
from srcad.runtime import conform

Arguments = tuple[Abstract, ...]
Keywords = dict[str, Abstract]


@dataclass(frozen=True, eq=False)
class Derived(Builtin):
    """A derivative that the code being specialised has made, of the function `of`."""

    of: Abstract


@dataclass
class Trace:
    """A function's body, with the values that it is differentiated by."""

    block: Block
    arguments: list[Tree]
    result: Tree

    @property
    def inputs(self) -> list[Value]:
        found = (leaf for tree in self.arguments for leaf in trees.leaves(tree))
        return [leaf for leaf in found if _varies(leaf)]


class Operators:
    def __init__(self, builder: Builder) -> None:
        self.builder, self.machine = builder, builder.machine
        # The leaves of the unit's result that are derivatives.
        self.derivatives: set[Value] = set()
        # For `explain`: where paths are cut, and the arguments that none reaches.
        self.cuts: list[Call] = []
        self.unconnected: list[Value] = []
        self.differentiated: set[Value] = set()
        # Work that has left its loop may fail where the function would not.
        self.has_moved_work = False
        self.vectorized: list[Loop] = []
        # How many derivatives are being taken of the code that is being specialised.
        self._order = 0
        # Whether the next trace gets one plain transform, and can therefore have subroutines.
        self.keeps_calls = False

    def derivative(self, job: jobs.Job, callee: Abstract) -> Derived:
        def run(machine: Machine, /, *args: Abstract, **kwargs: Abstract) -> Abstract:
            return self.carry_out(job, callee, args, kwargs)

        return Derived(run, callee)

    def carry_out(
        self, job: jobs.Job, callee: Abstract, args: Arguments, kwargs: Keywords
    ) -> Abstract:
        if isinstance(job, jobs.Derived):
            return kernels.carry_out(self, job, args)
        if isinstance(job, jobs.Gradient):
            return self.gradient(job, callee, args, kwargs)
        if isinstance(job, jobs.Tangent):
            primals, tangents = args[: len(args) // 2], args[len(args) // 2 :]
            given: dict[int, Abstract] = {
                k: tangent for k, tangent in enumerate(tangents) if tangent is not None
            }
            return self.jvp(callee, primals, kwargs, given, job.has_aux)
        if isinstance(job, jobs.HessianProduct) and len(args) >= 2:
            gradient = self.derivative(jobs.Gradient(), callee)
            return self.jvp(gradient, (args[0], *args[2:]), kwargs, {0: args[1]})[1]
        if isinstance(job, jobs.Jacobian):
            from srcad.dispatch import jacobians

            return jacobians.carry_out(self, job, callee, args, kwargs)
        if isinstance(job, jobs.Map):
            from srcad.dispatch import batching

            return batching.carry_out(self, job, callee, args, kwargs)
        raise NotStatic("hvp is not given a point and a vector")

    def gradient(
        self, options: jobs.Gradient, callee: Abstract, args: Arguments, kwargs: Keywords
    ) -> Abstract:
        builder = self.builder
        # Whether a branch was ever taken no longer shows in array operations.
        trace = self.trace(callee, args, kwargs, options.wrt, options.unconnected == "zero")
        value, aux = _with_aux(trace.result) if options.has_aux else (trace.result, None)
        kind = operand_kind(value)
        if not isinstance(kind, Scalar | Array) or kind.dtype.kind != "f":
            raise NotStatic("the result is not a real number")
        if kind.ndim:  # its sum is differentiated, and it is itself handed on beside `aux`
            aux = _tuple(value if options.with_value else None, aux)
            value = self._total(trace.block, value, options.sums)
        trace.block.yields = [value, *trees.leaves(aux)]
        seed = 1.0 if kind.dtype == np.float64 else kind.dtype.type(1)
        with self.transforming():
            found = with_gradients(builder, trace.block, trace.inputs, [seed], options.with_value)
        _check_connections(options.unconnected, trace, found)
        self.differentiated.update(trace.inputs)
        self.unconnected += [x for x, g in zip(trace.inputs, found, strict=True) if g is None]
        gradients = self.finish(trace, trace.arguments, found, options.unconnected == "none")
        if options.with_value:
            value = trace.block.yields.pop(0)
        aux = trees.with_leaves(aux, trace.block.yields)
        if kind.ndim:
            value, aux = aux.children
        gradient = _tuple(*gradients) if options.is_tuple else gradients[0]
        if options.with_value:
            result = _tuple(_tuple(value, aux) if options.has_aux else value, gradient)
        else:
            result = _tuple(gradient, aux) if options.has_aux else gradient
        return abstract_of(self.machine, result)

    def _total(self, block: Block, result: Value, any_size: bool) -> Operand:
        builder, kind = self.builder, arrays.numeric_kind(result)
        with builder.deriving(block):
            if not any_size:
                checked, ones = Array(kind.dtype, kind.ndim), (1,) * kind.ndim
                result = builder.emit(conform, result, ones, kind.dtype, "the result", kind=checked)
            return builder.apply(np.sum, result)

    def jvp(
        self,
        callee: Abstract,
        args: Arguments,
        kwargs: Keywords,
        directions: dict[int, Abstract],
        has_aux: bool = False,
    ) -> tuple[Abstract, ...]:
        """The result and its tangent. `directions` has a tangent for some of the positions."""
        trace = self.trace(callee, args, kwargs, tuple(directions))
        tangents = []
        for tree, direction in zip(trace.arguments, directions.values(), strict=True):
            given = trees.matching_leaves(tree, tree_of(self.machine, direction, settings=True))
            pairs = zip(trees.leaves(tree), given, strict=True)
            tangents += [self.checked(t, leaf) for leaf, t in pairs if _varies(leaf)]
        value = _with_aux(trace.result)[0] if has_aux else trace.result
        outputs = list(trees.leaves(value))
        trace.block.yields = list(trees.leaves(trace.result))
        with self.transforming():
            found = with_tangents(self.builder, trace.block, trace.inputs, tangents, len(outputs))
        result = trees.with_leaves(value, trace.block.yields)
        kept = [t for t, output in zip(found, outputs, strict=True) if _holds_floats(output)]
        (tangent,) = self.finish(trace, [result], kept)
        result = trees.with_leaves(trace.result, trace.block.yields)
        value, *aux = _with_aux(result) if has_aux else (result,)
        return tuple(abstract_of(self.machine, tree) for tree in (value, tangent, *aux))

    def checked(self, given: Abstract, like: Value) -> Operand:
        """A tangent or cotangent from the caller, which must have the shape of `like`."""
        if given is None:
            return None
        builder, primal = self.builder, self.machine.originals.get(like, like)
        given = as_operand(given)
        kind, wanted = arrays.numeric_kind(given), arrays.numeric_kind(primal)
        if kind.ndim != wanted.ndim or is_complex(kind) > is_complex(wanted):
            raise NotStatic("a tangent does not fit its value")
        with builder.deriving(self.machine.block):
            if not wanted.ndim:
                return builder.as_kind(given, primal)
            shape, fresh = builder.shape(primal), Array(wanted.dtype, wanted.ndim)
            checked = builder.emit(conform, given, shape, wanted.dtype, "a tangent", kind=fresh)
        self.machine.definitions[checked].derived = False
        return checked

    @property
    def is_outermost(self) -> bool:
        """Whether only operators stand between here and the unit's caller."""
        return not self.machine.active_frames

    @contextlib.contextmanager
    def transforming(self) -> Iterator[None]:
        self.builder.shows_nan = self.is_outermost
        try:
            yield
        except Terminated:
            raise NotStatic("a rule raises an error") from None

    def trace(
        self,
        callee: Abstract,
        args: Arguments,
        kwargs: Keywords,
        wrt: tuple[Selector, ...],
        may_vectorize: bool = True,
    ) -> Trace:
        machine, positional, named = self.machine, list(args), dict(kwargs)
        arguments = []
        keys = [_place(selector, callee, args, kwargs) for selector in wrt]
        if len(set(keys)) < len(keys):
            raise NotStatic("a parameter is named twice")
        for key in keys:
            given: Any = named if isinstance(key, str) else positional
            tree = tree_of(machine, given[key], settings=True)
            _require_floats(tree)
            if not self.is_outermost:
                tree = trees.map_leaves(tree, self._own_identity)
                given[key] = abstract_of(machine, tree, frozen=True)
            arguments.append(tree)
        start, mark = next(clock), machine.store.mark()
        settings, keeps_calls = self.builder.settings, self.keeps_calls and may_vectorize
        shares = settings.shares_code and may_vectorize and machine.outside is None
        repeats = Repeats(shares and keeps_calls, self.builder.shapes if shares else None)
        repeats.passes_objects = repeats.keeps_calls and settings.interpreted
        self.keeps_calls = False
        with (
            machine.inside(Block()) as block,
            machine.without_effects(reads_changes=True),
            noting(machine, repeats),
        ):
            self._order += bool(wrt)  # `vmap` differentiates nothing
            try:
                result = tree_of(machine, calls.call(machine, callee, tuple(positional), named))
            except Terminated:
                raise NotStatic("the function always raises an error") from None
            finally:
                self._order -= bool(wrt)
        block.yields = list(trees.leaves(result))
        place_columns(machine, repeats, block)
        populations.require_faithful(machine, block)
        block.yields = []
        lists.require_faithful(machine, block)
        widened.keep_types(machine, block)
        if any(owner.birth < start for owner, _ in machine.store.roll_back(mark)):
            raise NotStatic("a differentiated function changes variables around it")
        if not self.is_outermost:
            regions = (family.region for family in Memory(block).families())
            if any(region.external and region.writes for region in regions):
                raise NotStatic("a differentiated function writes to arrays around it")
        trace = Trace(block, arguments, result)
        caches.leave_at_hits(machine, block, trace.inputs)
        if self.builder.settings.explains:
            self.cuts += cuts_in(block, trace.inputs)
            self.cuts += [c for body in bodies_in(block)[1:] for c in cuts_in(body, body.params)]
        self.builder.is_higher_order = bool(self._order) or not self.is_outermost
        if may_vectorize:
            self._vectorize(trace)
        if self.builder.is_higher_order:
            block.yields = list(trees.leaves(trace.result))
            prepare_for_higher_order(self.builder, block, trace.inputs)
            trace.result, block.yields = trees.with_leaves(trace.result, block.yields), []
        block.yields = list(trees.leaves(trace.result))
        if settings.budget is None:  # Checkpoints are placed in plain statements.
            shapes, is_native = self.builder.shapes, not settings.interpreted
            machine.has_shared_code |= outline(repeats.inlined, shapes, block, is_native)
        block.yields = []
        return trace

    def _vectorize(self, trace: Trace) -> None:
        settings, block = self.builder.settings, trace.block
        is_wanted = settings.vectorizes and settings.optimize and not settings.careful
        if not (is_wanted and any(type(statement) is Loop for statement in walk(block))):
            return
        block.yields = list(trees.leaves(trace.result))
        with self.transforming():
            if settings.interpreted:
                from srcad.compiler.loops.choosing import vectorize

                self.has_moved_work = True
                self.vectorized += vectorize(self.builder, block)
            else:
                from srcad.compiler.loops.products import join_products

                while join_products(self.builder, block):
                    self.has_moved_work = True
                    passes.optimize(block, self.builder.shapes)
        trace.result, block.yields = trees.with_leaves(trace.result, block.yields), []

    def _own_identity(self, leaf: Abstract) -> Abstract:
        if not _holds_floats(leaf):
            return leaf
        identity = Value(arrays.numeric_kind(leaf), getattr(leaf, "name", None))
        self.machine.originals[identity] = as_operand(leaf)
        return identity

    def finish(
        self, trace: Trace, like: list[Tree], found: list[Operand], keep_none: bool = False
    ) -> list[Tree]:
        """Emits the block, and gives the derivatives the structures of their values."""
        builder, remaining = self.builder, iter(found)

        def derivative(leaf: Operand) -> Operand:
            if not _holds_floats(leaf):
                return None
            result = next(remaining)
            if result is None and keep_none:
                return None
            if result is None:
                zeros = builder.zeros(leaf)
                result = label(zeros, "d", leaf) if type(leaf) is Value else zeros
            return _like_scalar(builder, result, leaf)

        with builder.deriving(trace.block):
            builder.at(None)
            results = [trees.map_leaves(tree, derivative) for tree in like]
        return self.emit(trace, results)

    def emit(self, trace: Trace, results: list[Tree]) -> list[Tree]:
        originals = {
            value: self.machine.originals[value]
            for value in trace.inputs
            if value in self.machine.originals and not self.is_outermost
        }
        substitute(trace.block, originals)
        self.machine.block.body += trace.block.body
        results = [
            trees.map_leaves(tree, lambda leaf: _mapped(leaf, originals)) for tree in results
        ]
        self.derivatives.update(v for tree in results for v in trees.leaves(tree) if _varies(v))
        return results


def _mapped(operand: Operand, originals: dict[Value, Operand]) -> Abstract:
    mapped: Operand = map_values(operand, lambda value: originals.get(value, value))
    return mapped


def _like_scalar(builder: Builder, derivative: Operand, leaf: Abstract) -> Operand:
    """Python's float for a Python float, and NumPy's for NumPy's."""
    kind, given = arrays.numeric_kind(leaf), arrays.numeric_kind(derivative)
    if not isinstance(kind, Scalar) or kind.python is None or given == kind:
        return derivative
    cls = kind.dtype.type if not kind.python else float if kind == FLOAT else complex
    return builder.apply(cls, derivative)


def _place(selector: Selector, callee: Abstract, args: Arguments, kwargs: Keywords) -> Selector:
    """The position or keyword at which a parameter is given."""
    if isinstance(selector, int) and -len(args) <= selector < len(args):
        return selector % len(args)
    if selector in kwargs:
        return selector
    for position, name in enumerate(_parameter_names(callee)):
        if selector in (position, name) and (position < len(args) or name in kwargs):
            return position if position < len(args) else name
    raise NotStatic("a parameter that is differentiated is not given")


def _parameter_names(callee: Abstract) -> tuple[str, ...]:
    if isinstance(callee, Derived):
        return _parameter_names(callee.of)
    if isinstance(callee, Closure):
        return tuple(each.id for each in (*callee.node.args.posonlyargs, *callee.node.args.args))
    return positional_names(callee.read.value) if isinstance(callee, External) else ()


def positional_names(function: Any) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD)


def _require_floats(tree: Tree, is_field: bool = False, is_item: bool = False) -> None:
    """An integer is a setting in a dict, object or namedtuple; elsewhere its use decides."""
    if isinstance(tree, Node):
        for child in tree.children:
            _require_floats(child, is_field or tree.cls not in (list, tuple), True)
    elif not (_holds_floats(tree) or is_field or (is_item and operand_kind(tree) is None)):
        raise NotStatic("it is differentiated by something other than floats")


def _check_connections(unconnected: str, trace: Trace, found: list[Operand]) -> None:
    if unconnected == "zero":
        return
    if not all(isinstance(statement, Call) for statement in trace.block.body):
        raise NotStatic("whether a path reaches the result is known only at run time")
    if unconnected == "error" and any(gradient is None for gradient in found):
        raise NotStatic("no path leads from an argument to the result")
    if any(family.region.writes for family in Memory(trace.block).families()):
        raise NotStatic("whether a path passes through an array is known only at run time")


def _with_aux(result: Tree) -> tuple[Tree, Tree]:
    if not (isinstance(result, Node) and result.cls is tuple and len(result.children) == 2):
        raise NotStatic("the result is not a pair")
    return result.children[0], result.children[1]


def _tuple(*children: Tree) -> Node:
    return Node(tuple, None, children)


def _holds_floats(leaf: Abstract) -> bool:
    return is_inexact(operand_kind(leaf))


def _varies(leaf: Abstract) -> bool:
    return type(leaf) is Value and is_inexact(leaf.kind)
