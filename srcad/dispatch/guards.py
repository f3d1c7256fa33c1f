"""Writes the function that checks a unit's assumptions, fetches its inputs and runs it.

No text of the user's goes into this code: names and keys are passed as constants.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from srcad.budgets import LARGE
from srcad.compiler.analysis.lengths import spell
from srcad.compiler.ir.errstate import without_warnings
from srcad.compiler.ir.nodes import Value
from srcad.compiler.specialize.inputs import Check, Inputs, Read
from srcad.dispatch import memory, trees
from srcad.dispatch.flattening import spelled
from srcad.dispatch.outcomes import Declined
from srcad.dispatch.programs import Guard, sharing
from srcad.dispatch.units import Unit
from srcad.kinds import Array, Stack, is_inexact


def write_guard(unit: Unit, reports_nan: bool) -> Guard:
    """Code that `reports_nan` also returns a number, which is NaN if a checked entry is."""
    writer = _Writer(unit, reports_nan)
    declined = Declined(unit.reason, is_fault=unit.is_fault)
    checks = writer.checks()
    run = writer.run() if unit.function else [f"return general({writer.constant(declined)})"]
    return writer.guard([*checks, *run])


def write_piece_guard(
    inputs: Inputs, params: list[Value], written: list[int], rivals: list[list[Read]]
) -> Guard:
    """It ends in `run(the parameters, the given objects, all that it read)`."""
    unit = Unit(inputs, read_of=inputs.read_of.get, written=[params[k] for k in written])
    writer = _Writer(unit, False)
    lines = [*writer.checks(rivals), *writer.overlaps("OVERLAPS")]
    groups = [inputs.read_of[param] for param in params], inputs.given, inputs.needed()
    tuples = ("".join(f"{writer.names[read]}, " for read in group) for group in groups)
    return writer.guard([*lines, "return run(({}), ({}), ({}))".format(*tuples)])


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
        if column := self.unit.columns.get(value):
            items = (self.name(x) if type(x) is Value else self.constant(x) for x in column.items)
            return f"{self.constant(column.join)}([{', '.join(items)}])"
        read = self.unit.read_of(value)
        assert read is not None
        return self.names[read]

    def guard(self, body: list[str]) -> Guard:
        text = "\n".join(["def enter(function, args, kwargs):", *_indented(body), ""])
        return Guard(text, self.constants)

    def checks(self, rivals: Sequence[list[Read]] = ()) -> list[str]:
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
        for compared, is_same in inputs.compared.items():
            test = " is not " if is_same else " is "
            self.lines.append(f"if {test.join(map(self.names.__getitem__, compared))}: return MISS")
        for reads in rivals:
            names = ", ".join(self.names[read] for read in reads)
            pattern = self.constant(sharing(*(read.value for read in reads)))
            self.lines.append(f"if sharing({names}) != {pattern}: return MISS")
        return ["try:", *_indented(self.lines), "except Exception:", "    return MISS"]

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

    def overlaps(self, answer: str) -> list[str]:
        """An array that is written must have memory of its own."""
        lines, inputs = [], self.unit.inputs
        arrays = [self.name(v) for v in inputs.params if isinstance(v.kind, Array)]
        for name in map(self.name, self.unit.written):
            arrays.remove(name)
            tests = [f"not is_plain_memory({name})", *(f"overlap({name}, {a})" for a in arrays)]
            lines.append(f"if {' or '.join(tests)}: return {answer}")
        return lines

    def run(self) -> list[str]:
        unit, lines = self.unit, self.overlaps("general(OVERLAPS)")
        assert unit.function is not None
        given = ", ".join(map(self.name, unit.function.params))
        call = f"strictly(run, {given})" if unit.vectorized else f"run({given})"
        if unit.may_be_discarded and not (unit.vectorized or self.reports_nan):
            call = f"{self.constant(without_warnings)}(run, {given})"
        written = [self.name(value) for value in unit.written]
        lines += self.check_routes()
        lines += ["function()"] * unit.rewinds
        room, out_of_memory = self.memory_checks()
        lines += room
        finished = "result"
        if not trees.is_plain(unit.result):
            finished = f"restored({self.constant(trees.map_leaves(unit.result, _nothing))}, result)"
        if unit.is_observable:
            noted = ["except Exception as error:", "    note_origin(error)", "    raise"]
            attempt = ["try:", f"    result = {call}", *out_of_memory, *noted]
            return [*lines, *attempt, f"return {finished}"]
        lines += [f"{name}_before = {name}.copy()" for name in written]
        undefined = " or ".join(self.has_nan(path, value) for path, value in unit.to_check)
        attempt = [f"result = {call}", f"if not ({undefined or False}): return {finished}"]
        if undefined and self.reports_nan:
            attempt = [f"result, total = {call}", f"if total == total: return {finished}"]
        lines += ["try:", *_indented([*attempt, "outcome = UNSURE"])]
        lines += [
            *out_of_memory,
            "except (Unspecialized, Interrupted) as error:",
            "    outcome = stopped(error, GENERAL)",
        ]
        raised = "UNSURE" if unit.may_raise_in_vain else "RAISED"
        lines += ["except Exception as error:", f"    outcome = stopped(error, {raised})"]
        return [*lines, *(f"{name}[...] = {name}_before" for name in written), "return outcome"]

    def memory_checks(self) -> tuple[list[str], list[str]]:
        """What comes before the call, and the handler for a failed allocation in it."""
        tape, before = self.unit.tape, []
        if tape is None:
            return [], ["except MemoryError:", "    raise"]
        about = f"{self.constant(tape.place)}, {'None' if tape.size is None else 'saved'}"
        if tape.size is not None:
            check = f"{self.constant(memory.require_room)}({about})"
            before = [f"if (saved := {spell(tape.size, self.name)}) > {LARGE}: {check}"]
        blame = f"    {self.constant(memory.blame_loop)}(error, {about})"
        return before, ["except MemoryError as error:", blame, "    raise"]

    def check_routes(self) -> list[str]:
        """An array that gets no gradient may be one that the code reads under another name."""
        unit, inputs = self.unit, self.unit.inputs
        arrays = {v: r for v, r in inputs.read_of.items() if type(v.kind) is Array}
        unused = [arrays[value] for value in unit.unconnected if value in arrays]
        others = [
            read
            for value, read in arrays.items()
            if is_inexact(value.kind) and value not in unit.differentiated
            if read.parent not in (inputs.args, inputs.kwargs)
        ]
        if not unused or not others:
            return []
        first, second = (", ".join(self.names[read] for read in each) for each in (unused, others))
        paths = self.constant(tuple(map(spelled, unused)))
        return [f"check_routes({paths}, ({first},), ({second},))"]

    def has_nan(self, path: tuple[Any, ...], value: Value) -> str:
        leaf = "result" + "".join(f"[{self.constant(key)}]" for key in path)
        # `argmax` finds a NaN in one quick pass, and does no arithmetic that NumPy could warn of.
        if isinstance(value.kind, Stack):
            return f"any([(total := g.size and g.item(g.argmax())) != total for g in {leaf}])"
        is_array = getattr(value.kind, "ndim", 0)
        total = f"(g := {leaf}).size and g.item(g.argmax())" if is_array else leaf
        return f"(total := {total}) != total"


def _nothing(leaf: Any) -> None:
    return None


def _indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]
