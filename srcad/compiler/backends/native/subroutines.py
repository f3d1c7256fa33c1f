"""Prepares the subroutines of a function for machine code, which has no tuples.

    y, tape = f_forward(x)                 y, h = f_forward(x)
    d_x = f_backward(tape, d_y)     ->     d_x = f_backward(x, h, d_y)

Their calls stand outside all loops and branches.
"""

from dataclasses import replace

from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Function,
    Operand,
    Statement,
    Value,
    clone,
    map_values,
    replace_inputs,
    substitute,
    values_in,
)
from srcad.compiler.ir.subroutines import Subroutine, as_tape
from srcad.rules.entry import View


def callee_of(statement: Statement) -> Subroutine | None:
    callee = statement.function if type(statement) is Call else None
    return callee if type(callee) is Subroutine else None


def without_tapes(function: Function) -> Function:
    return replace(function, body=_Flattening().block(function.body))


class _Flattening:
    def __init__(self) -> None:
        self.made: dict[Subroutine, Subroutine] = {}
        # What each tape holds, in the terms of the code that has called the forward half.
        self.contents: dict[Value, list[Operand]] = {}
        self.saved: dict[Subroutine, list[Value]] = {}

    def block(self, block: Block) -> Block:
        kept = (each for each in block.body if getattr(each, "function", None) is not as_tape)
        body = [self._call(s) if type(s) is Call and callee_of(s) else s for s in kept]
        return replace(block, body=body)

    def _call(self, call: Call) -> Call:
        old: Subroutine = call.function
        if old not in self.made:
            self._flatten(old)
        new, args, results = self.made[old], call.args, call.results
        if old.gradients_of is not None:
            args = (*self.contents[call.subject], *args[1:])
        elif old.backward is not None:
            *results, tape = results
            results += [replace(value) for value in values_in(new.body.yields[len(results) :])]
            pairs = zip([*new.body.params, *new.body.yields], [*args, *results], strict=True)
            outside = {inner: outer for inner, outer in pairs if type(inner) is Value}
            self.contents[tape] = [outside[value] for value in self.saved[old]]
        return replace(new.call(args, results, call.origin), derived=call.derived)

    def _flatten(self, old: Subroutine) -> None:
        body = self.block(old.body)
        self.made[old] = new = Subroutine(old.name, body, old.effect, old.view)
        if old.backward is None:
            return
        packing = old.body.body[-1]
        assert type(packing) is Call and packing.function is as_tape
        held = map_values(packing.args, lambda value: self.contents.get(value, value))
        saved = self.saved[old] = [*dict.fromkeys(values_in(held))]
        known = {*body.params, *values_in(body.yields)}
        body.yields = [*body.yields[:-1], *(value for value in saved if value not in known)]
        new.view = View.MAYBE
        second = self.block(old.backward.body)
        second.params = [*saved, *second.params[1:]]
        self.made[old.backward] = Subroutine(old.backward.name, second)


def inlined(function: Function) -> Function:
    """A copy without subroutines, of a function that has no tapes."""
    return replace(function, body=_inlined(clone(function.body, {})))


def _inlined(block: Block) -> Block:
    body: list[Statement] = []
    found: dict[Value, Operand] = {}
    for statement in block.body:
        if type(statement) is Call and (callee := callee_of(statement)):
            replace_inputs(statement, lambda value: found.get(value, value))
            given = dict(zip(callee.body.params, statement.args, strict=True))
            copy = _inlined(clone(Block(callee.body.body, callee.body.yields), given))
            body += copy.body
            found.update(zip(statement.results, copy.yields, strict=True))
        else:
            body.append(statement)
    block.body = body
    substitute(block, found)
    return block
