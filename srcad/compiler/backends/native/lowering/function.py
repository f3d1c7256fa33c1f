"""A whole function: its parameters, its results, and the attempts that it takes to lower it."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

from srcad.compiler.affine.forms import INDEX, Index, Var
from srcad.compiler.backends.native.callsites import CallSite, is_native_dtype, is_numeric
from srcad.compiler.backends.native.errstate import Watched, is_quiet
from srcad.compiler.backends.native.loops.dependence import written_in
from srcad.compiler.backends.native.loops.indices import (
    ADDRESS,
    is_static,
    largest_size,
    real_dtype,
)
from srcad.compiler.backends.native.loops.nodes import Buffer, Commit, Program, Role
from srcad.compiler.backends.native.lowering.carriers import settle_lifetimes
from srcad.compiler.backends.native.lowering.context import Context, Lessons
from srcad.compiler.backends.native.lowering.control import lower_block
from srcad.compiler.backends.native.lowering.deferring import products_to_defer
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered, Retry, Unsupported
from srcad.compiler.backends.native.lowering.ownership import Ownership
from srcad.compiler.backends.native.lowering.pushes import with_late_pushes
from srcad.compiler.backends.native.lowering.views import Strided
from srcad.compiler.backends.native.signatures import (
    LONGEST,
    Assumption,
    Layout,
    Signature,
    Unknown,
)
from srcad.compiler.ir import nodes as ir
from srcad.datatypes import dataclass
from srcad.kinds import Array, Scalar, Stack, is_complex

_MOST_ATTEMPTS = 40
_IN_REGISTERS = 36


@dataclass(frozen=True)
class Lowered:
    """The program takes, in order, each array's address, each free number and each unknown."""

    program: Program
    unknowns: list[Unknown]
    # The positions of the arguments that are written.
    written: list[int]
    # A complex number is returned as two real ones.
    returned: dict[ir.Value, list[Buffer]]
    callsites: list[CallSite]
    reasons: dict[ir.Call, str]
    draws: list[ir.Call]


def lower_function(
    function: ir.Function, signature: Signature, watched: Watched, attempt: type[Attempt]
) -> Lowered:
    _check_representable(function)
    function = replace(function, body=with_late_pushes(function.body, Ownership(function)))
    ownership, lessons = Ownership(function), Lessons()
    deferred = {} if watched else products_to_defer(function, ownership)
    for _ in range(_MOST_ATTEMPTS):
        build = Context(ownership, lessons)
        build.deferred, build.watched_by_caller = deferred, watched
        try:
            return attempt(build, function, signature).finish()
        except Retry:
            continue
        except Abandon:
            raise Unsupported("it cannot finish with arguments of these shapes") from None
        except NotLowered as reason:
            raise Unsupported(str(reason)) from None
    raise Unsupported("too many of its arrays change shape as it runs")


def _check_representable(function: ir.Function) -> None:
    statements = list(ir.walk(function.body))
    values = *function.params, *(result for s in statements for result in s.results)
    for own in {id(value.kind): value.kind for value in values}.values():
        kind = own.item if isinstance(own, Stack) else own
        if isinstance(kind, Scalar | Array) and not is_native_dtype(kind.dtype):
            raise Unsupported(f"it computes in {kind.dtype}")
    if any(
        isinstance(v.kind, Stack) for v in (*function.params, *ir.values_in(function.body.yields))
    ):
        raise Unsupported("it takes or returns a list")
    actions = {action for s in statements if s.origin for _, action in s.origin.errstate}
    if not all(map(is_quiet, actions)):
        raise Unsupported("np.errstate asks to hear of floating-point errors")


class Attempt:
    def __init__(self, build: Context, function: ir.Function, signature: Signature) -> None:
        self.build, self.function = build, function
        self.parameters: list[Var] = []
        self.unknowns: dict[Unknown, Var] = {}
        self.arrays: dict[ir.Value, Strided] = {}
        for param, assumption in zip(function.params, signature, strict=True):
            build.values[param] = self._parameter(param, assumption)

    def _integer(self, assumed: int | Unknown) -> Index:
        if isinstance(assumed, int):
            return assumed
        return self.unknowns.setdefault(assumed, Var(INDEX, (assumed.low,), (LONGEST,)))

    def _parameter(self, param: ir.Value, assumption: Assumption) -> Any:
        build, kind = self.build, param.kind
        if not isinstance(kind, Scalar | Array):
            return param
        if isinstance(assumption, int | Unknown):
            return self._integer(assumption)
        if isinstance(kind, Scalar) and kind.dtype.kind == "c":
            self.parameters += [Var(real_dtype(kind.dtype)) for _ in range(2)]
            return build.compose(*self.parameters[-2:])
        variable = Var(ADDRESS if isinstance(kind, Array) else kind.dtype)
        self.parameters.append(variable)
        if not isinstance(assumption, Layout):
            return variable
        shape = tuple(map(self._integer, assumption.shape))
        strides = build.packed_strides(shape)
        if assumption.strides is not None:
            strides = tuple(map(self._integer, assumption.strides))
        view = Strided.of(Buffer(kind.dtype, shape, strides, Role.FOREIGN, address=variable))
        self.arrays[param] = view
        # Nothing is visible until the call is sure to finish, so writes go to a copy.
        return build.copy(view) if param in build.lessons.written else view

    def lower_body(self) -> list[Any]:
        """Returns the lowered yields."""
        build = self.build
        yields = lower_block(build, self.function.body)
        settle_lifetimes(build)
        # Each callback would have to hand the generators back to Python, and take them again.
        if build.draws and build.calls_back_often:
            build.lessons.draws = False
            raise Retry
        changed = written_in(build.body)
        if missed := {param for param, view in self.arrays.items() if view.buffer in changed}:
            build.lessons.written |= missed
            raise Retry
        return yields

    def finish(self) -> Lowered:
        build, params = self.build, self.function.params
        self.lower_body()
        returned = self._results()
        written = [k for k, param in enumerate(params) if param in build.lessons.written]
        targets = [self.arrays[params[k]] for k in written]
        if not all(is_static(target.strides) or build.is_packed(target) for target in targets):
            raise Unsupported("it writes to an argument whose strides change from call to call")
        if written:
            build.emit(Commit())
        for k, target in zip(written, targets, strict=True):
            build.assign(target, build.values[params[k]])
        outputs = [*itertools.chain(*returned.values()), *(target.buffer for target in targets)]
        parameters = [*self.parameters, *self.unknowns.values()]
        program = Program(parameters, build.body, outputs, build.capacities)
        return Lowered(
            program,
            list(self.unknowns),
            written,
            returned,
            build.callsites,
            build.reasons,
            build.draws,
        )

    def _results(self) -> dict[ir.Value, list[Buffer]]:
        build = self.build
        returned: dict[ir.Value, list[Buffer]] = {}
        for value in dict.fromkeys(ir.values_in(self.function.body.yields)):
            if value in self.function.params:
                continue
            if not is_numeric(value.kind):
                raise Unsupported(f"it returns a {value.kind}")
            lowered = build.values[value]
            if not isinstance(lowered, Strided):
                parts = build.parts(lowered) if is_complex(value.kind) else [lowered]
                returned[value] = [build.cell(part).buffer for part in parts]
                continue
            buffer = lowered.buffer
            is_own = buffer.role is Role.TEMPORARY and build.births[buffer][0] is build.body
            # A small array stays in registers until the end.
            if not (is_own and lowered.is_whole) or largest_size(lowered.shape) <= _IN_REGISTERS:
                buffer = build.copy(lowered).buffer
            buffer.role, returned[value] = Role.RESULT, [buffer]
        return returned
