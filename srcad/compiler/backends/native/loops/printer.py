"""The loop IR as text, for people."""

from typing import Any

from srcad.compiler.affine.forms import Affine
from srcad.compiler.backends.native.loops import nodes
from srcad.compiler.backends.native.loops.indices import TRUE, Const


def _atom(atom: Any) -> str:
    if isinstance(atom, Affine):
        terms = [{1: "", -1: "-"}.get(n, f"{n}*") + repr(variable) for variable, n in atom.terms]
        return "+".join(terms + [str(atom.offset)] * bool(atom.offset)).replace("+-", "-")
    return str(atom.value if isinstance(atom, Const) else getattr(atom, "step", atom))


def _atoms(atoms: Any) -> str:
    return ", ".join(map(_atom, atoms))


def _line(statement: nodes.Statement) -> str:
    mask = getattr(statement, "mask", TRUE)
    masked = "" if mask == TRUE else f" if {_atom(mask)}"
    match statement:
        case nodes.Let(result, operation, args):
            return f"{result} = {operation}({_atoms(args)})"
        case nodes.Load(result, buffer, index):
            return f"{result} = {buffer}[{_atoms(index)}]{masked}"
        case nodes.Store(buffer, index, value, combine):
            return f"{buffer}[{_atoms(index)}] {combine or ''}= {_atom(value)}{masked}"
        case nodes.Address(result, buffer, index):
            return f"{result} = address of {buffer}[{_atoms(index)}]"
        case nodes.Allocate(buffer):
            return f"allocate {buffer}[{_atoms(buffer.shape)}] by ({_atoms(buffer.strides)})"
        case nodes.Invoke(routine, args, results):
            return f"({_atoms(results)}) = {routine}({_atoms(args)})"
    variables = _atoms(nodes.bound_by(statement))
    operands = _atoms(nodes.operands_of(statement))
    return f"{type(statement).__name__.lower()} {variables and variables + ' in '}{operands}"


def format_body(body: list[nodes.Statement], indent: str = "") -> str:
    lines = []
    for statement in body:
        lines.append(f"{indent}{_line(statement)}\n")
        inner = [format_body(part, indent + "    ") for part in nodes.bodies_of(statement)]
        lines.append(f"{indent}else\n".join(inner))
    return "".join(lines)
