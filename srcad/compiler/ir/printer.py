"""The IR as text, for people to read."""

from collections import Counter

from srcad.compiler.ir.nodes import Block, Call, Function, If, Operand, Statement, Value, map_values
from srcad.compiler.ir.subroutines import subroutines_in
from srcad.rules.declare import name_of


class _Name(str):
    """Prints bare inside the repr of an operand."""

    __repr__ = str.__str__


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, _Name] = {}
        self.counts: Counter[str] = Counter()
        self.lines: list[str] = []

    def name(self, value: Value) -> _Name:
        if value not in self.names:
            stem = _stem(value)
            self.counts[stem] += 1
            count = self.counts[stem]
            self.names[value] = _Name(f"%{stem}" if stem and count == 1 else f"%{stem}.{count}")
        return self.names[value]

    def operands(self, operands: list[Operand] | tuple[Operand, ...]) -> str:
        return ", ".join(repr(map_values(operand, self.name)) for operand in operands)

    def typed(self, values: list[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {value.kind}" for value in values)

    def block(self, block: Block, indent: str, word: str = "yield") -> None:
        for statement in block.body:
            self.statement(statement, indent)
        if block.yields:
            self.lines.append(f"{indent}{word} {self.operands(block.yields)}")

    def statement(self, statement: Statement, indent: str) -> None:
        head = indent + (f"{self.typed(statement.results)} = " if statement.results else "")
        if isinstance(statement, Call):
            named = [f"{key}={self.operands([item])}" for key, item in statement.kwargs.items()]
            arguments = ", ".join(filter(None, [self.operands(statement.args), *named]))
            self.lines.append(f"{head}{name_of(statement.function)}({arguments})")
        elif isinstance(statement, If):
            self.lines.append(f"{head}if {self.operands([statement.condition])}:")
            self.block(statement.then, indent + "    ")
            self.lines.append(f"{indent}else:")
            self.block(statement.orelse, indent + "    ")
        else:
            head += "loop"
            if statement.bounds is not None and statement.index is not None:
                order = "reversed " if statement.reverse else ""
                head += f" {self.name(statement.index)} in {order}"
                head += f"range({self.operands(statement.bounds)})"
            if statement.condition is not None:
                head += f" while {self.name(statement.body.params[statement.condition])}"
            carried = f"{self.typed(statement.body.params)} from {self.operands(statement.inits)}"
            self.lines.append(f"{head} with {carried}:" if statement.inits else f"{head}:")
            self.block(statement.body, indent + "    ")


def _stem(value: Value) -> str:
    if value.name is None and value.role and value.of is not None:
        return f"{value.role}_{_stem(value.of)}"
    return value.name or ""


def format_function(function: Function) -> str:
    called = (subroutine.as_function() for subroutine in subroutines_in(function.body))
    return "\n".join(map(_format_one, (function, *called)))


def _format_one(function: Function) -> str:
    printer = _Printer()
    printer.lines.append(f"function {function.name}({printer.typed(function.params)}):")
    printer.block(function.body, "    ", "return")
    return "\n".join(printer.lines) + "\n"
