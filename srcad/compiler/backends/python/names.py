"""Names variables: the user's own names first, then names that say what a value is."""

import builtins
import operator
from collections import defaultdict
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.backends.python.liveness import Lifetime
from srcad.compiler.backends.python.steps import Body
from srcad.compiler.backends.python.syntax import BINARY, COMPARISONS, attribute_name
from srcad.compiler.backends.python.variables import Variable
from srcad.compiler.backends.text import identifier, unused_name
from srcad.compiler.ir.nodes import (
    Call,
    Function,
    If,
    Loop,
    Operand,
    Value,
    as_value,
    blocks_of,
    index_items,
    values_in,
)
from srcad.compiler.ir.subroutines import as_tape
from srcad.kinds import Array, Stack, is_integer
from srcad.rules.table import key_of

_NOUNS = {
    **dict.fromkeys(["add", "sum"], "total"),
    **dict.fromkeys(["sub", "subtract"], "difference"),
    **dict.fromkeys(["mul", "multiply", "matmul", "dot", "chain", "chain_matmul"], "product"),
    **dict.fromkeys(["truediv", "divide", "floordiv"], "ratio"),
    **dict.fromkeys(["neg", "negative"], "negated"),
    **dict.fromkeys(["and_", "or_", "not_", "invert", "truth", "bool", "any", "all"], "condition"),
    **dict.fromkeys(["abs", "absolute"], "magnitude"),
    **dict.fromkeys(["float", "int", "complex", "cast", "astype", "conform"], "converted"),
    "pow": "power",
    "mod": "remainder",
    "max": "largest",
    "min": "smallest",
    "len": "length",
    "where": "selected",
    "reshape": "reshaped",
    "broadcast_to": "spread",
    "unbroadcast": "summed",
    "new_stack": "saved",
    "pop": "restored",
    "refuse_if": "checked",
}
# Results that are best named after their first operand, as `x_copy`.
_SUFFIXES = {"snapshot": "copy", "copy": "copy", "T": "T", "transpose": "T", "shape": "shape"}
# The word between the operands' names.
_JOINTS = {operator.add: "plus", operator.sub: "minus", operator.truediv: "over"}
_JOINTS |= {operator.mul: "", operator.matmul: ""}
_LONGEST_FORMULA = 20
_INDICES = "ijk"
_LONGEST_STEM = 24
# How many of a name's numbered variants are tried again before a new one is made.
_RETRIES = 8


class Stems:
    """The name that each value would have if no other wanted it."""

    def __init__(self, functions: list[Function]) -> None:
        self._stems: dict[Value, str] = {}
        self._calls: dict[Value, Call] = {}
        # For a result of a branch that only one arm gives to a tape, that arm's value.
        self._exported: dict[Value, Value] = {}
        self._hints: dict[Value, str] = {}
        self._pushed: dict[Value, Value] = {}
        self.users: set[str] = set()
        # The names given so far. Both halves of a helper mention the values on its tape.
        self.chosen: dict[Value, str] = {}
        for function in functions:
            self._survey(function)

    def _survey(self, function: Function) -> None:
        pending = [(function.body, 0)]
        while pending:
            block, depth = pending.pop()
            defined = list(block.params)
            for statement in block.body:
                defined += statement.results
                if isinstance(statement, If):
                    self._note_exports(statement)
                elif isinstance(statement, Call) and statement.function is not as_tape:
                    self._calls.update(dict.fromkeys(statement.results, statement))
                    if statement.function is rt.push and _is_saved(*statement.args):
                        self._pushed[statement.subject] = as_value(statement.args[1])
                elif isinstance(statement, Loop):
                    self._hint_loop(statement, depth)
                    defined += values_in(statement.index)
                is_loop = not isinstance(statement, If)
                pending += [(inner, depth + is_loop) for inner in blocks_of(statement)]
            self.users.update(value.name for value in defined if value.name)
        for value in values_in(function.body.yields):
            self._hints.setdefault(value, "result")

    def _note_exports(self, branch: If) -> None:
        for result, *pair in zip(
            branch.results, branch.then.yields, branch.orelse.yields, strict=True
        ):
            if any(each is None for each in pair):
                self._exported.update((result, value) for value in values_in(pair))

    def _hint_loop(self, loop: Loop, depth: int) -> None:
        if loop.index is not None:
            self._hints[loop.index] = _INDICES[depth % len(_INDICES)]
        for values in zip(loop.body.params, loop.results, strict=True):
            if is_integer(values[0].kind):
                self._hints.update(dict.fromkeys(values, "count"))

    def of(self, value: Value) -> str:
        if value not in self._stems:
            self._stems[value] = identifier(self._choose(value))
        return self._stems[value]

    def _choose(self, value: Value) -> str:
        if value.name is not None:
            return value.name
        if value.role is not None:
            return value.role if value.of is None else f"{value.role}_{self.of(value.of)}"
        if value in self._exported:
            return self.of(self._exported[value])
        call = self._calls.get(value)
        if value.of is not None and (stem := self._borrowed(value.of, call)):
            return stem
        if call is not None:
            stem = self._describe(value, call)
            return f"{stem}_value" if hasattr(builtins, stem) else stem
        if isinstance(value.kind, Stack):
            return "saved"
        return "condition" if _is_boolean(value) else self._hints.get(value, "value")

    def _borrowed(self, like: Value, call: Call | None) -> str:
        """The name that a temporary has been lent, unless its own formula says more."""
        if call is None:
            return self.of(like)
        function = key_of(call.function)
        formula = self._formula(function, str(getattr(function, "__name__", "")), call.args)
        if like.of is None:
            return "" if formula else self.of(like)
        if function is operator.getitem and formula:
            return formula
        # What is no longer computed has no name to lend.
        return self.of(like) if call.derived and self.of(like.of) != "value" else ""

    def _describe(self, value: Value, call: Call) -> str:
        function: Any = key_of(call.function)
        name = attribute_name(function) or str(getattr(function, "__name__", "result"))
        if function in COMPARISONS or _is_boolean(value):
            return "mask" if isinstance(value.kind, Array) else "condition"
        if function is rt.pop and call.subject in self._pushed:
            return self.of(self._pushed[call.subject])
        if stem := self._formula(function, name, call.args):
            return stem
        if function is operator.getitem:
            return self._after(call.args[0], "slice" if isinstance(value.kind, Array) else "item")
        if function is rt.dim:
            return self._after(call.args[0], _axis_name(*call.args))
        if name == "transpose" and len(call.args) > 1:
            return "transposed"
        if name in _SUFFIXES and call.args:
            return self._after(call.args[0], _SUFFIXES[name])
        if is_integer(value.kind) and function in (operator.add, operator.sub, operator.mul):
            return "index"
        if function in (operator.pow, np.power) and type(call.args[1]) is int and call.args[1] == 2:
            return "square"
        if function is operator.sub and self._is_unnamed_sum(call.args[0]):
            return "total"
        return _NOUNS.get(name, name.strip("_"))

    def _formula(self, function: Any, name: str, args: tuple[Operand, ...]) -> str:
        """A short operation in the user's words, as `F_P`, `exp_up` or `i_minus_1`; else empty."""
        if function is operator.getitem:
            stem = self._subscript(*args)
        elif function in _JOINTS and len(args) == 2:
            stem = self._binary(function, *args)
        elif function is operator.neg:
            stem = _joined("minus", self._word(args[0], is_derived=True))
        elif name in _SUFFIXES or function is rt.dim or function in BINARY or not args:
            stem = ""
        else:
            operand = self._calls.get(args[0]) if type(args[0]) is Value else None
            word = self._word(args[0]) if type(args[0]) is Value else ""
            if not word and operand is not None and operand.function is operator.neg:
                word = self._formula(operator.neg, "", operand.args)
            stem = _joined(name if name.isalnum() else "", word)
        return stem if len(stem) <= _LONGEST_FORMULA else ""

    def _subscript(self, array: Operand, index: Operand) -> str:
        """`p0` for `p[0]`, and `table_ij` for `table[i, j]`."""
        word, items = self._word(array, is_derived=True), [*map(self._word, index_items(index))]
        if not word or not all(items):
            return ""
        if type(index) is int and not word[-1].isdigit():
            return f"{word}{index}"
        return _joined(word, ("" if all(len(item) == 1 for item in items) else "_").join(items))

    def _binary(self, function: Any, a: Operand, b: Operand) -> str:
        if function is operator.mul:
            if a is b:
                return _joined(self._word(a), "squared")
            if type(a) is float and a == 0.5:
                return _joined("half", self._word(b))
            if type(a) is int or type(b) is int:
                value, number = (b, a) if type(a) is int else (a, b)
                return _joined(self._word(value), "times", self._word(number))
        left = self._word(a) if type(a) is Value else ""
        return _joined(left, *_JOINTS[function].split(), self._word(b))

    def _word(self, operand: Operand, is_derived: bool = False) -> str:
        """The user's name for a value or its transpose, or a small whole number; else empty."""
        if type(operand) is not Value:
            return str(operand) if type(operand) is int and 0 <= operand < 100 else ""
        if operand.name or (is_derived and operand.role):
            return self.of(operand)
        call = self._calls.get(operand)
        if call and attribute_name(call.function) == "T" and call.subject.name:
            return f"{self.of(call.subject)}T"
        return ""

    def _is_unnamed_sum(self, operand: Any) -> bool:
        """Such terms are written out in front, as in `a + b - c`."""
        if type(operand) is not Value or operand.name or operand not in self._calls:
            return False
        return key_of(self._calls[operand].function) in (operator.add, operator.sub)

    def _after(self, operand: Any, suffix: str) -> str:
        # Going no further back than values with a name keeps long chains from recursing.
        if type(operand) is Value and (operand.name or operand.role or operand in self._stems):
            stem = f"{self.of(operand)}_{suffix}"
            if len(stem) <= _LONGEST_STEM:
                return stem
        return {"T": "transposed", "slice": "part"}.get(suffix, suffix)


def _joined(*words: str) -> str:
    return "_".join(words) if all(words) else ""


def _is_saved(stack: Operand, item: Operand) -> bool:
    """Whether what is popped is this very value again."""
    return type(item) is Value and as_value(stack).role == "saved"


def _is_boolean(value: Value) -> bool:
    return getattr(value.kind, "dtype", None) is np.dtype(bool)


def _axis_name(array: Any, axis: Any) -> str:
    ndim = getattr(getattr(array, "kind", None), "ndim", 0)
    if type(axis) is not int or ndim == 1:
        return "length"
    return ("rows", "columns")[axis] if ndim == 2 else f"dim{axis % max(ndim, 1)}"


def name_parameters(function: Function, stems: Stems) -> list[str]:
    names: dict[Value, str] = {}
    taken: set[str] = set()
    for parameter in sorted(function.params, key=lambda value: stems.of(value) != value.name):
        names[parameter] = unused_name(stems.of(parameter), taken)
        taken.add(names[parameter])
    return [names[parameter] for parameter in function.params]


def name_variables(
    body: Body, variables: list[Variable], parameters: list[str], stems: Stems, reserved: set[str]
) -> dict[str, Lifetime]:
    """Spells `body.names`, and returns when each name is in use. Variables take turns at a name."""
    namer = _Namer(stems, reserved)
    fixed = dict(zip(body.function.params, parameters, strict=True))
    known = set(stems.chosen).intersection(variable.leader for variable in variables)
    for variable in sorted(variables, key=lambda each: _priority(each, known)):
        twin = body.twins.get(variable.leader, variable.leader)
        saved_as = namer.chosen.get(body.variable(twin)) if type(twin) is Value else None
        name = fixed[variable.leader] if variable.is_parameter else namer.choose(variable, saved_as)
        namer.occupied[name].add(variable.lifetime)
        for value in variable.values:
            body.name(value).id = namer.chosen[value] = name
    return namer.occupied


def _priority(variable: Variable, known: set[Value]) -> tuple[bool, bool, bool, int]:
    """Parameters, values that have a name already, the user's, and then those derived from them."""
    value, distance = variable.leader, 0
    while value.name is None and value.of is not None:
        value, distance = value.of, distance + 1
    leader = variable.leader
    return not variable.is_parameter, leader not in known, leader.name is None, distance


class _Namer:
    def __init__(self, stems: Stems, reserved: set[str]) -> None:
        self.stems = stems
        self.reserved = reserved
        self.occupied: defaultdict[str, Lifetime] = defaultdict(Lifetime)
        self.chosen = stems.chosen
        self.counts: dict[str, int] = {}

    def choose(self, variable: Variable, saved_as: str | None) -> str:
        if saved_as and self._is_free(saved_as, variable):
            return saved_as
        leader = variable.leader
        stem = "value" if leader.name == "_" else self.stems.of(leader)
        if leader.name is None and leader.of is not None and leader.of.name is None:
            primal = self.chosen.get(leader.of)
            stem = identifier(f"{leader.role}_{primal}") if primal and leader.role else stem
        count = self.counts.get(stem, 1)
        recent = range(max(2, count - _RETRIES), count + 1)
        for name in (stem, *(f"{stem}_{number}" for number in recent)):
            if self._is_free(name, variable):
                return name
        while not self._is_free(name := f"{stem}_{count + 1}", variable):
            count += 1
        self.counts[stem] = count + 1
        return name

    def _is_free(self, name: str, variable: Variable) -> bool:
        if name in self.reserved:
            return False
        if name in self.stems.users and name != variable.leader.name:
            return False
        return name not in self.occupied or not self.occupied[name].overlaps(variable.lifetime)
