"""Writes the function that checks a unit's assumptions, fetches its inputs and runs it.

No text of the user's goes into this code: names and keys are passed as constants.
"""

from __future__ import annotations

from typing import Any

from srcad.compiler.analysis.lengths import spell
from srcad.compiler.ir.nodes import Value
from srcad.compiler.specialize.inputs import Check, Read
from srcad.dispatch import trees
from srcad.dispatch.programs import Guard
from srcad.dispatch.units import Unit
from srcad.kinds import Array


def write_guard(unit: Unit, reports_nan: bool) -> Guard:
    """Code that `reports_nan` also returns a number, which is NaN if a checked entry is."""
    return _Writer(unit, reports_nan).guard()


class _Writer:
    def __init__(self, unit: Unit, reports_nan: bool) -> None:
        self.unit, inputs, self.reports_nan = unit, unit.inputs, reports_nan
        self.constants: dict[str, Any] = {}
        self.names = {inputs.function: "function", inputs.args: "args", inputs.kwargs: "kwargs"}
        self.lines: list[str] = []
        self._constant_names: dict[int, str] = {}

    def constant(self, value: Any) -> str:
        if value is None or type(value) in (bool, int):
            return repr(value)
        name = self._constant_names.setdefault(id(value), f"c{len(self.constants)}")
        self.constants[name] = value
        return name

    def name(self, value: Value) -> str:
        read = self.unit.read_of(value)
        assert read is not None
        return self.names[read]

    def guard(self) -> Guard:
        inputs = self.unit.inputs
        keys = tuple(inputs.kwargs.value)
        named = f"tuple(kwargs) != {self.constant(keys)}" if keys else "kwargs"
        self.lines.append(f"if len(args) != {len(inputs.args.value)} or {named}: return MISS")
        self.check(inputs.function)
        for read in inputs.needed():
            self.fetch(read)
            self.check(read)
        for pair in self.unit.assumed:
            left, right = (spell(length, self.name) for length in pair)
            self.lines.append(f"if {left} != {right}: return RESHAPED")
        for length in self.unit.limits:
            self.lines.append(f"if {spell(length, self.name)} < 0: return RESIZED")
        checks = ["try:", *_indented(self.lines), "except Exception:", "    return MISS"]
        body = [*checks, *(self.run() if self.unit.function else ["return GENERAL"])]
        text = "\n".join(["def enter(function, args, kwargs):", *_indented(body), ""])
        return Guard(text, self.constants)

    def fetch(self, read: Read) -> None:
        if read.parent is None:
            self.names[read] = self.constant(read.value)
            return
        key = self.constant(read.key) if "{1}" in read.path else ""
        self.names[read] = f"v{len(self.names)}"
        self.lines.append(f"{self.names[read]} = {read.path.format(self.names[read.parent], key)}")

    def check(self, read: Read) -> None:
        if read.parent is None and read is not self.unit.inputs.function:
            return
        name, value, tests = self.names[read], read.value, []
        if Check.IDENTITY in read.checks or (read.checks and type(value) is bool):
            tests = [f"{name} is not {self.constant(value)}"]
        elif read.checks:
            tests = [f"type({name}) is not {self.constant(type(value))}"]
            if Check.EQUAL in read.checks:
                tests.append(f"{name} != {self.constant(value)}")
        if read.param is not None and isinstance(kind := read.param.kind, Array):
            dtype = self.constant(kind.dtype)
            tests += [f"({name}.dtype is not {dtype} and {name}.dtype != {dtype})"]
            tests += [f"{name}.ndim != {kind.ndim}"]
            tests += [f"not {name}.flags.c_contiguous"] * kind.contiguous
        if tests:
            self.lines.append(f"if {' or '.join(tests)}: return MISS")

    def run(self) -> list[str]:
        unit, lines = self.unit, []
        assert unit.function is not None
        given = ", ".join(map(self.name, unit.function.params))
        call = f"strictly(run, {given})" if unit.vectorized else f"run({given})"
        written = [self.name(value) for value in unit.written]
        arrays = [self.name(v) for v in unit.inputs.params if isinstance(v.kind, Array)]
        for name in written:
            arrays.remove(name)
            tests = [f"not is_plain_memory({name})", *(f"overlap({name}, {a})" for a in arrays)]
            lines.append(f"if {' or '.join(tests)}: return GENERAL")
        finished = "result"
        if not trees.is_plain(unit.result):
            finished = f"restored({self.constant(trees.map_leaves(unit.result, _nothing))}, result)"
        if unit.is_observable:
            noted = ["except Exception as error:", "    note_origin(error)", "    raise"]
            return [*lines, "try:", f"    result = {call}", *noted, f"return {finished}"]
        lines += [f"{name}_before = {name}.copy()" for name in written]
        undefined = " or ".join(self.has_nan(path, value) for path, value in unit.to_check)
        attempt = [f"result = {call}", f"if not ({undefined or False}): return {finished}"]
        if undefined and self.reports_nan:
            attempt = [f"result, total = {call}", f"if total == total: return {finished}"]
        lines += ["try:", *_indented([*attempt, "outcome = UNSURE"])]
        lines += [
            "except MemoryError:",
            "    raise",
            "except Unspecialized:",
            "    outcome = GENERAL",
        ]
        lines += ["except Exception:", "    outcome = RAISED"]
        return [*lines, *(f"{name}[...] = {name}_before" for name in written), "return outcome"]

    def has_nan(self, path: tuple[Any, ...], value: Value) -> str:
        leaf = "result" + "".join(f"[{self.constant(key)}]" for key in path)
        # `argmax` finds a NaN in one quick pass, and does no arithmetic that NumPy could warn of.
        is_array = getattr(value.kind, "ndim", 0)
        total = f"(g := {leaf}).size and g.item(g.argmax())" if is_array else leaf
        return f"(total := {total}) != total"


def _nothing(leaf: Any) -> None:
    return None


def _indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]
