"""What runs as machine code, line by line."""

from collections.abc import Mapping

from srcad import runtime
from srcad.compiler.ir import nodes as ir
from srcad.compiler.ir.subroutines import bodies_in
from srcad.datatypes import dataclass


@dataclass(frozen=True)
class Line:
    """One of the user's statements, with its adjoint. It is machine code if it has no `reasons`."""

    origin: ir.Origin | None
    reasons: tuple[str, ...]

    def __str__(self) -> str:
        origin = self.origin
        place = f"line {origin.line}: {origin.text}" if origin else "generated code"
        return "\n".join([place, *(f"    {reason}" for reason in self.reasons)])


@dataclass(frozen=True)
class Report:
    """`obstacle` says why the whole function runs in Python, and is None if it does not."""

    lines: tuple[Line, ...]
    obstacle: str | None

    def __str__(self) -> str:
        if self.obstacle is not None:
            return f"Nothing runs as machine code: {self.obstacle}."
        native = [str(line) for line in self.lines if line.origin and not line.reasons]
        mixed = [str(line) for line in self.lines if line.reasons]
        sections = ("Runs as machine code:", native), ("Calls back into Python:", mixed)
        return "\n".join(
            "\n".join([title, *lines]).replace("\n", "\n  ") for title, lines in sections if lines
        )


def make_report(
    function: ir.Function, reasons: Mapping[ir.Call, str], obstacle: str | None
) -> Report:
    found: dict[ir.Origin | None, dict[str, None]] = {}
    for statement in (each for body in bodies_in(function.body) for each in ir.walk(body)):
        own = found.setdefault(statement.origin, {})
        is_exit = getattr(statement, "function", None) is runtime.leave
        if reason := obstacle or (not is_exit and reasons.get(statement)):  # type: ignore[arg-type]
            own[reason] = None
    return Report(tuple(Line(origin, tuple(own)) for origin, own in found.items()), obstacle)
