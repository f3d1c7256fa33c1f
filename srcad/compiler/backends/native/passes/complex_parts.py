"""Takes complex numbers apart, so that later passes and the code generator see only real ones.

    z = a[i]                x = a_real[i];  y = a_imag[i]
    w = complex(u, v)  ->
    b[i] = w                b[i, 0] = u;  b[i, 1] = v

An array that only this program sees becomes two real ones, which fill vectors best. One that
NumPy or a pointer sees keeps its layout, and gets a last axis of length 2.
"""

from dataclasses import replace
from typing import Any

from srcad.compiler.affine.forms import Var
from srcad.compiler.backends.native.loops.dependence import accesses_in, accesses_of
from srcad.compiler.backends.native.loops.indices import Atom, Const, constant, real_dtype
from srcad.compiler.backends.native.loops.nodes import (
    Address,
    Allocate,
    Buffer,
    Invoke,
    Let,
    Load,
    Program,
    Reserve,
    Role,
    Statement,
    Store,
    Stride,
    Subscripts,
    bodies_of,
    walk,
)

_SEEN_OUTSIDE = (Role.RESULT, Role.FOREIGN)


def split_complex(program: Program) -> None:
    if not any(map(_touches_complex, walk(program.body))):
        return
    splitter = _Splitter(program)
    splitter.split(program.body)
    for buffer, planes in splitter.planes.items():
        if buffer in program.capacities:
            program.capacities.update(dict.fromkeys(planes, program.capacities.pop(buffer)))
    for buffer in splitter.paired:
        buffer.dtype, buffer.shape = real_dtype(buffer.dtype), (*buffer.shape, 2)
        buffer.strides = (*(stride * 2 for stride in buffer.strides), 1)
        buffer.offset *= 2
        if buffer in program.capacities:
            program.capacities[buffer] *= 2


def _is_complex(item: Any) -> bool:
    return isinstance(item, Var | Const | Buffer) and item.dtype.kind == "c"


def _touches_complex(statement: Statement) -> bool:
    match statement:
        case Let(result):
            return _is_complex(result)
        case Load() | Store() | Address() | Allocate():
            return _is_complex(statement.buffer) or _is_complex(statement.buffer.base)
        case Invoke():
            return any(map(_is_complex, (*statement.args, *statement.results)))
    return False


class _Splitter:
    def __init__(self, program: Program) -> None:
        self.halves: dict[Var, tuple[Atom, ...]] = {}
        self.planes: dict[Buffer, list[Buffer]] = {}
        self.paired: set[Buffer] = set()
        addressed = {
            owner
            for statement in walk(program.body)
            if isinstance(statement, Address | Invoke)
            for access in accesses_of(statement)
            for owner in access.buffer.owners()
        }
        for buffer in {*(a.buffer for a in accesses_in(program.body)), *program.outputs}:
            self._choose_layout(buffer, addressed)

    def _choose_layout(self, buffer: Buffer, addressed: set[Buffer]) -> None:
        base = buffer.base
        if base is not None:
            self._choose_layout(base, addressed)
        if not _is_complex(buffer) or buffer in self.planes:
            return
        is_seen = buffer in addressed or buffer.role in (*_SEEN_OUTSIDE, Role.POINTER)
        if is_seen or base in self.paired:
            self.paired.add(buffer)
            return
        bases = [None, None] if base is None else self.planes[base]
        dtype = real_dtype(buffer.dtype)
        self.planes[buffer] = [replace(buffer, dtype=dtype, base=each) for each in bases]

    def _places(self, buffer: Buffer, index: Subscripts) -> list[tuple[Buffer, Subscripts]]:
        """Where the real numbers lie that make up an entry."""
        if buffer in self.planes:
            return [(plane, index) for plane in self.planes[buffer]]
        if buffer in self.paired:
            return [(buffer, (*index, part)) for part in (0, 1)]
        if buffer.base is not None and _is_complex(buffer.base):
            assert isinstance(buffer.offset, int)
            return [self._places(buffer.base, index)[buffer.offset]]
        return [(buffer, index)]

    def _parts(self, atom: Any) -> tuple[Any, ...]:
        """The real numbers that stand for an atom. A complex variable gets them when first seen."""
        if not _is_complex(atom):
            return (atom,)
        dtype = real_dtype(atom.dtype)
        if isinstance(atom, Const):
            return constant(atom.value.real, dtype), constant(atom.value.imag, dtype)
        if atom not in self.halves:
            self.halves[atom] = Var(dtype), Var(dtype)
        return self.halves[atom]

    def split(self, body: list[Statement]) -> None:
        body[:] = [new for statement in body for new in self._statement(statement)]

    def _statement(self, statement: Statement) -> list[Statement]:
        match statement:
            case Let(result, "complex", args):
                self.halves[result] = args
                return []
            case Let(result, "real" | "imag" as part, (number,)):
                return [Let(result, "copy", (self._parts(number)[part == "imag"],))]
            case Load(result, buffer, index):
                pairs = zip(self._parts(result), self._places(buffer, index), strict=True)
                return [Load(variable, *place) for variable, place in pairs]
            case Store(buffer, index, value, combine):
                pairs = zip(self._parts(value), self._places(buffer, index), strict=True)
                return [Store(*place, number, combine) for number, place in pairs]
            case Address(result, buffer, index):
                return [Address(result, *self._places(buffer, index)[0])]
            case Allocate(buffer, size) | Reserve(buffer, size) if _is_complex(buffer):
                if buffer in self.paired:
                    return [type(statement)(buffer, size * 2)]
                return [type(statement)(plane, size) for plane in self.planes[buffer]]
            case Invoke():
                return [self._invoke(statement)]
        for inner in bodies_of(statement):
            self.split(inner)
        return [statement]

    def _invoke(self, invoke: Invoke) -> Invoke:
        def fields(arg: Any) -> tuple[Any, ...]:
            if isinstance(arg, Stride) and arg.buffer in self.paired:
                return (Stride(arg.buffer, (*arg.step, 0)),)
            return self._parts(arg)

        args = tuple(field for arg in invoke.args for field in fields(arg))
        results = [part for result in invoke.results for part in self._parts(result)]
        return replace(invoke, args=args, results=results)
