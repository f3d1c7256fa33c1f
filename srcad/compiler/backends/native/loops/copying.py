"""Copies of statements, with variables and buffers of their own."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from srcad.compiler.affine.forms import Var, substitute, variables_in
from srcad.compiler.backends.native.loops.dependence import accesses_in
from srcad.compiler.backends.native.loops.nodes import (
    Address,
    Allocate,
    Branch,
    Buffer,
    Check,
    For,
    Invoke,
    Kernel,
    Let,
    Load,
    Reserve,
    Role,
    Statement,
    Store,
    While,
    locals_of,
    walk,
)


class Copier:
    """`values` says what stands for each variable in the copy."""

    def __init__(self, values: Mapping[Var, Any] | None = None) -> None:
        self.values: dict[Var, Any] = dict(values or {})
        self.buffers: dict[Buffer, Buffer] = {}

    def atom(self, atom: Any) -> Any:
        return substitute(atom, self.values)

    def atoms(self, atoms: Iterable[Any]) -> tuple[Any, ...]:
        return tuple([substitute(atom, self.values) for atom in atoms])

    def fresh(self, variable: Var) -> Var:
        copy = Var(variable.dtype, self.atoms(variable.lows), self.atoms(variable.highs))
        self.values[variable] = copy
        return copy

    def buffer(self, buffer: Buffer) -> Buffer:
        return self.buffers.get(buffer, buffer)

    def born(self, buffer: Buffer) -> Buffer:
        self.buffers[buffer] = replace(buffer)
        return self.buffers[buffer]

    def body(self, body: Iterable[Statement]) -> list[Statement]:
        return [self.statement(statement) for statement in body]

    def statement(self, statement: Statement) -> Statement:
        atom, atoms = self.atom, self.atoms
        match statement:
            case Let(result, operation, args):
                return Let(self.fresh(result), operation, atoms(args))
            case Load(result, buffer, index, mask):
                return Load(self.fresh(result), self.buffer(buffer), atoms(index), atom(mask))
            case Store(buffer, index, value, combine, mask):
                return Store(self.buffer(buffer), atoms(index), atom(value), combine, atom(mask))
            case Address(result, buffer, index):
                return Address(self.fresh(result), self.buffer(buffer), atoms(index))
            case Allocate(buffer, size):
                return Allocate(self.born(buffer), atom(size))
            case Reserve(buffer, size):
                return Reserve(buffer, atom(size))
            case Check(condition, guards):
                return Check(atom(condition), guards)
            case While(condition):
                return While(atom(condition))
            case Invoke():
                results = list(map(self.fresh, statement.results))
                return replace(statement, args=atoms(statement.args), results=results)
            case Kernel(axes, extents, body):
                return Kernel(tuple(map(self.fresh, axes)), atoms(extents), self.body(body))
            case For(counter, count, body):
                return For(self.fresh(counter), atom(count), self.body(body))
            case Branch(condition, then, orelse):
                return Branch(atom(condition), self.body(then), self.body(orelse))
        return statement


def can_be_copied(loop: For | Kernel) -> bool:
    """Whether a `Copier` can repeat its body: it may not work out a buffer's place or shape."""
    own = locals_of([loop])
    if any(isinstance(s, Address | Invoke | While | Reserve) for s in walk(loop.body)):
        return False
    born = {s.buffer for s in walk(loop.body) if isinstance(s, Allocate)}
    for buffer in {access.buffer for access in accesses_in(loop.body)}:
        if not own.isdisjoint(variables_in([*buffer.placement(), *buffer.shape])):
            return False
        if buffer.role is not Role.TEMPORARY and not born.isdisjoint(buffer.owners()):
            return False
    return True
