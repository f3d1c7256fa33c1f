"""A subroutine as a program of its own, made once for all its calls with arguments of one shape.

The caller allocates the arrays that the procedure returns, so they can be its own results or be
freed as any others are. Their lengths must therefore follow from those of the arguments.
"""

from dataclasses import replace
from typing import Any

from srcad.compiler.affine.bounds import highest, lowest
from srcad.compiler.affine.forms import INDEX, Index, Var, substitute, variables_in
from srcad.compiler.backends.native.loops.indices import Atom, dtype_of
from srcad.compiler.backends.native.loops.nodes import Buffer, Invoke, Let, Program, Role
from srcad.compiler.backends.native.lowering.context import Site, lowers
from srcad.compiler.backends.native.lowering.function import Attempt, Lowered, lower_function
from srcad.compiler.backends.native.lowering.outcomes import Unsupported
from srcad.compiler.backends.native.lowering.views import Strided
from srcad.compiler.backends.native.signatures import LONGEST, Assumption, Layout, Unknown
from srcad.compiler.ir import nodes as ir
from srcad.compiler.ir.subroutines import Subroutine
from srcad.datatypes import dataclass
from srcad.kinds import Array, Scalar, is_complex

# A complex number is its two parts.
_Result = Strided | Atom | tuple[Any, ...]


@dataclass(frozen=True)
class _Procedure(Lowered):
    # In its own terms: the buffer of each array that it takes, and each result.
    given: list[Buffer]
    results: list[_Result]
    # The outputs that hold its numbers, and how it has computed lengths from other lengths.
    cells: dict[Var, Buffer]
    lengths: dict[Var, Let]


class _Attempt(Attempt):
    def finish(self) -> _Procedure:
        build = self.build
        (yields,) = self.lower_body()
        if build.callsites or build.draws or build.lessons.written:
            raise Unsupported("a helper calls Python")
        self.lengths: dict[Var, Let] = {}
        self.derivable = set(self.unknowns.values())
        for let in (each for each in build.body if type(each) is Let):
            if let.result.dtype == INDEX and self._is_derivable(*let.args):
                self.lengths[let.result] = let
                self.derivable.add(let.result)
        self.given = [view.buffer for view in self.arrays.values()]
        self.made: dict[Buffer, None] = {}
        self.cells: dict[Var, Buffer] = {}
        results = [*map(self._result, yields)]
        parameters = [*self.parameters, *self.unknowns.values()]
        outputs = [*self.made, *self.cells.values()]
        program = Program(parameters, build.body, outputs, build.capacities)
        facts = self.given, results, self.cells, self.lengths
        return _Procedure(program, list(self.unknowns), [], {}, [], {}, [], *facts)

    def _is_derivable(self, *atoms: Atom) -> bool:
        return self.derivable.issuperset(variables_in(atoms))

    def _result(self, lowered: Any) -> _Result:
        build = self.build
        if isinstance(lowered, Strided):
            return self._array(lowered)
        number = build.number(lowered)
        if dtype_of(number).kind == "c":
            return tuple(map(self._result, build.parts(number)))
        if self._is_derivable(number):
            return number
        variable = number if isinstance(number, Var) else build.let("copy", (number,), INDEX)
        if variable not in self.cells:
            self.cells[variable] = build.cell(variable).buffer
        return variable

    def _array(self, view: Strided) -> Strided:
        build, buffer = self.build, view.buffer
        if not self._is_derivable(*view.shape):
            raise Unsupported("the data decide the length of a helper's array")
        owner = buffer.base if buffer.base and buffer.base.dtype == buffer.dtype else buffer
        is_placed = self._is_derivable(*view.start, *buffer.shape, *owner.shape, buffer.offset)
        if is_placed and (buffer in self.given or owner in self.made):
            return view
        is_own = owner.role is Role.TEMPORARY and build.births[owner][0] is build.body
        if not (is_placed and is_own):
            view = build.copy(view)
            owner = view.buffer
        owner.role, self.made[owner] = Role.RESULT, None
        return view


class _Call:
    """One call, which finds the caller's name for each of the procedure's lengths and buffers."""

    def __init__(self, site: Site, args: tuple[Any, ...]) -> None:
        self.build = build = site.build
        callee: Subroutine = site.call.function
        self.unknowns: dict[Index, Unknown] = {}
        self.passed: list[Atom] = []
        self.views: list[Strided] = []
        signature = tuple(map(self._pass, callee.body.params, args))
        key = callee, signature
        if key not in build.lessons.procedures:
            body = ir.Block(callee.body.body, [tuple(callee.body.yields)], callee.body.params)
            build.lessons.procedures[key] = lower_function(
                ir.Function(callee.name, body), signature, build.watched_by_caller, _Attempt
            )
        self.procedure: _Procedure = build.lessons.procedures[key]
        indices = {unknown: index for index, unknown in self.unknowns.items()}
        self.passed += [indices[unknown] for unknown in self.procedure.unknowns]
        self.values = dict(zip(self.procedure.program.parameters, self.passed, strict=True))

    def _pass(self, param: ir.Value, arg: Any) -> Assumption:
        build, kind = self.build, param.kind
        if isinstance(kind, Array):
            view = build.array(arg)
            self.views.append(view)
            self.passed.append(build.address(view))
            strides = None if build.is_packed(view) else tuple(map(self._assumed, view.strides))
            return Layout(tuple(map(self._assumed, view.shape)), strides)
        assert isinstance(kind, Scalar)
        number: Any = build.cast(build.number(arg), kind.dtype)
        if kind.dtype == INDEX and -LONGEST <= lowest(number) <= highest(number) <= LONGEST:
            return self._assumed(number)
        self.passed += build.parts(number) if is_complex(kind) else [number]
        return None

    def _assumed(self, index: Index) -> int | Unknown:
        if isinstance(index, int):
            return index
        low = int(min(max(lowest(index), -LONGEST), 2))
        return self.unknowns.setdefault(index, Unknown(len(self.unknowns), low))

    def _ours(self, atom: Any) -> Any:
        for variable in variables_in([atom]):
            if variable not in self.values:
                let = self.procedure.lengths[variable]
                parts = let.args, variable.lows, variable.highs
                args, lows, highs = (tuple(map(self._ours, part)) for part in parts)
                self.values[variable] = self.build.let(let.operation, args, INDEX, lows, highs)
        return substitute(atom, self.values)

    def emit(self) -> list[Any]:
        build, procedure = self.build, self.procedure
        arrays = {
            buffer: build.allocate(tuple(map(self._ours, buffer.shape)), buffer.dtype)
            for buffer in procedure.program.outputs
            if buffer.role is Role.RESULT
        }
        numbers = {variable: Var(variable.dtype) for variable in procedure.cells}
        args = *self.passed, *map(build.address, arrays.values())
        reads, writes = ([view.buffer for view in views] for views in (self.views, arrays.values()))
        build.emit(
            Invoke("procedure.", args, [*numbers.values()], reads, writes, procedure.program)
        )
        arrays.update(zip(procedure.given, self.views, strict=True))
        self.values.update(numbers)
        return [self._received(result, arrays) for result in procedure.results]

    def _received(self, result: _Result, arrays: dict[Buffer, Strided]) -> Any:
        if isinstance(result, tuple):
            return self.build.compose(*map(self._ours, result))
        return self._view(result, arrays) if isinstance(result, Strided) else self._ours(result)

    def _view(self, theirs: Strided, arrays: dict[Buffer, Strided]) -> Strided:
        buffer = theirs.buffer
        if buffer.base is None:
            whole = arrays[buffer]
        else:
            shape = tuple(map(self._ours, buffer.shape))
            whole = self.build.part(arrays[buffer.base].buffer, self._ours(buffer.offset), shape)
        moved = replace(whole, start=(0,) * len(whole.start))
        steps: Any = tuple(map(moved.locate, theirs.steps))
        start = whole.locate([*map(self._ours, theirs.start)])
        return Strided(whole.buffer, tuple(map(self._ours, theirs.shape)), start, steps)


@lowers(Subroutine)
def _call(site: Site, *args: Any) -> Any:
    build, call = site.build, site.call
    for value in (*call.function.body.params, *call.results):
        if not isinstance(value.kind, Scalar | Array):
            raise Unsupported(f"a helper takes or returns a {value.kind}")
    pairs = zip(call.results, _Call(site, args).emit(), strict=True)
    # A result may be a view of an argument, or of another result.
    found = [build.copy(x) if build.ownership.is_written(value) else x for value, x in pairs]
    return found if call.unpack else found[0] if found else None
