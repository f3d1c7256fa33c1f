"""Functions in the IR. A call of one is an ordinary `Call`, whose `function` is a `Subroutine`.

A subroutine reads only its parameters and writes only to arrays of its own, so to most passes a
call of one is like a call of any library function.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import field
from typing import Any

from srcad.compiler.ir.interpreter import Interpreter
from srcad.compiler.ir.nodes import Block, Call, Function, Operand, Origin, Value, calls_in
from srcad.datatypes import dataclass
from srcad.rules.entry import Complex, Effect, Entry, Form, View


@dataclass(eq=False)
class Subroutine:
    """Takes `body.params`, and has a result for each of `body.yields`."""

    name: str
    body: Block
    effect: Effect = Effect.NONE
    # With `MAYBE`, a result may share memory with an argument or with another result.
    view: View = View.NEVER
    # Of a forward half: its last result is a tape, which refers to arguments and other results.
    backward: Subroutine | None = None
    # Of a backward half: the values that its results are the gradients of. It takes the tape, then
    # `seeds` cotangents, and then `buffers` arrays that it adds other gradients to.
    gradients_of: list[Value] | None = None
    seeds: int = 0
    buffers: int = 0
    # Those made so far, by mode and by the positions of the arguments and results that have one.
    derivatives: dict[Hashable, Subroutine] = field(default_factory=dict)

    @property
    def __name__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<subroutine {self.name}>"

    def __call__(self, *args: Any) -> Any:
        results = Interpreter().run(self.body, list(args))
        return results[0] if len(results) == 1 else results

    def call(self, args: Sequence[Operand], results: list[Value], origin: Origin | None) -> Call:
        # No pass moves or drops a call that adds to buffers.
        entry = Entry(
            self,
            self.name,
            Form.EXPLICIT,
            operands=None,
            view=self.view,
            complex=Complex.HANDLED,
            effect=Effect.OBSERVABLE if self.buffers else self.effect,
        )
        return Call(self, entry, tuple(args), {}, results, origin, unpack=len(results) > 1)

    def as_function(self) -> Function:
        yields = self.body.yields
        result = yields[0] if len(yields) == 1 else tuple(yields) or None
        return Function(self.name, Block(self.body.body, [result], self.body.params))

    @property
    def is_recursive(self) -> bool:
        return any(call.function is self for call in calls_in(self.body))

    def unchanged_params(self) -> list[Value]:
        """The parameters that every call of itself passes on as they are."""
        calls = [call for call in calls_in(self.body) if call.function is self]
        params = enumerate(self.body.params)
        return [param for k, param in params if all(call.args[k] is param for call in calls)]


def redirect(call: Call, subroutine: Subroutine, args: list[Operand], results: list[Value]) -> None:
    """Makes it a call of a subroutine that has some more arguments and results."""
    new = subroutine.call([*call.args, *args], [*call.results, *results], call.origin)
    call.function, call.entry, call.args = new.function, new.entry, new.args
    call.results, call.unpack = new.results, new.unpack


def buffers_of(call: Call) -> list[Value]:
    """The arrays that a call of a backward half adds to."""
    count = call.function.buffers if type(call.function) is Subroutine else 0
    return [arg for arg in call.args[-count:] if type(arg) is Value] if count else []


def subroutines_in(block: Block) -> list[Subroutine]:
    """Those that the block calls, directly or not, each forward half before its backward half."""
    found: dict[Subroutine, None] = {}
    pending = [block]
    for body in pending:
        for call in calls_in(body):
            if type(callee := call.function) is Subroutine and callee not in found:
                for each in filter(None, (callee, callee.backward)):
                    found[each] = None
                    pending.append(each.body)
    return list(found)


def bodies_in(block: Block) -> list[Block]:
    """The block, and the body of each subroutine that it leads to."""
    return list(dict.fromkeys([block, *(each.body for each in subroutines_in(block))]))


def calls_within(block: Block) -> Iterator[Call]:
    """As `calls_in`, with the calls that its subroutines make."""
    return (call for body in bodies_in(block) for call in calls_in(body))


def as_tape(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Makes the tape of a forward half, or with `unpack` takes it apart in the backward half."""
    return values
