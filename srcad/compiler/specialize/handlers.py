"""`try` statements. In a loop, the errors that a statement can be seen to raise become branches.

    try:                                  if x < 0:
        total += math.sqrt(x)                 misses += 1
    except ValueError:              ->    else:
        misses += 1                           total += math.sqrt(x)

Any other exception ends the compiled code, and the tape then finds its handler.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import gast

from srcad import runtime as rt
from srcad.compiler.ir.nodes import Block, Call, If, Statement, calls_in, operand_kind
from srcad.compiler.specialize import (
    calls,
    expressions,
    names,
    operators,
    primitives,
    regions,
    statements,
)
from srcad.compiler.specialize.abstract import Abstract, Conflict, clock, is_constant
from srcad.compiler.specialize.machine import Machine, NeverStatic, Terminated
from srcad.compiler.specialize.scopes import jumps
from srcad.errors import NotStatic
from srcad.kinds import Opaque, Scalar, is_complex, is_integer
from srcad.rules.entry import Effect
from srcad.rules.python.domains import FAILURES

# Each statement and each test nests the rest more deeply.
_MOST_STATEMENTS = _MOST_FAILURES = 6
_SPELLING = (gast.Name, gast.Attribute, gast.Tuple, gast.Load)
_CAUGHT = Conflict("is an exception that was caught")


class _Failure(NamedTuple):
    """A statement of the IR that raises this class of error where `test()` is true."""

    error: type
    test: Callable[[], Abstract]


def execute_try(machine: Machine, node: Any) -> None:
    if node.finalbody and (machine.outside is None or not machine.regions or jumps([node])):
        raise NotStatic("it holds a `finally` clause")
    machine.ignored_handlers = True
    is_in_loop = machine.regions and not machine.derived and not machine.frame.trusted
    if is_in_loop and 0 < len(node.body) <= _MOST_STATEMENTS and not node.finalbody:
        return _with_handlers(machine, node)
    return statements.execute(machine, [*node.body, *node.orelse, *node.finalbody])


def _with_handlers(machine: Machine, node: Any) -> None:
    first = node.body[0]
    rest = gast.copy_location(gast.Try(node.body[1:], node.handlers, node.orelse, []), first)
    statements.locate(machine, first)
    chosen: list[Any] = []
    number = _probe(machine, node.handlers, _evaluated(machine, first), chosen)

    def go_to(position: int) -> None:
        if position == len(chosen):
            return statements.execute(machine, [first, rest])
        is_due = operators.binary(machine, operator.eq, number, position)
        handle = functools.partial(_handle, machine, chosen[position])
        regions.branch(machine, is_due, handle, lambda: go_to(position + 1))
        return None

    go_to(0)


def _handle(machine: Machine, handler: Any) -> None:
    if handler.name is not None:
        names.store(machine, handler.name.id, _CAUGHT)
    for inner in gast.walk(handler):
        if {getattr(inner, field, None) for field in ("arg", "attr")} & {"exc_info", "exception"}:
            raise NotStatic("a handler looks at its exception")
    statements.execute(machine, handler.body)


def _evaluated(machine: Machine, node: Any) -> list[Statement]:
    """What the statement computes before it changes anything; nothing if that cannot be told."""
    parts = [node.target] if isinstance(node, gast.AugAssign) else []
    value = node.test if isinstance(node, gast.If) else getattr(node, "value", None)
    if not isinstance(value, gast.expr) or isinstance(value, gast.Yield | gast.YieldFrom):
        return []
    start, mark, origin = next(clock), machine.store.mark(), machine.origin
    machine.ignored_handlers = False
    try:
        with machine.inside(Block()) as block, machine.attempt():
            for part in (*parts, value):
                expressions.evaluate(machine, part)
    except (NotStatic, Terminated) as failure:
        if isinstance(failure, NeverStatic):
            raise
        return []
    finally:
        has_own_handlers, machine.ignored_handlers = machine.ignored_handlers, True
        changed, machine.origin = machine.store.roll_back(mark), origin
    if has_own_handlers or any(owner.birth < start for owner, _ in changed):
        return []
    for position, statement in enumerate(block.body):
        acts = (c for c in calls_in(Block([statement])) if c.function not in (rt.throw, rt.leave))
        if any(call.entry.effect is not Effect.NONE for call in acts):
            return block.body[:position]
    return block.body


def _probe(machine: Machine, handlers: Any, code: list[Statement], chosen: list[Any]) -> Abstract:
    """Emits as much of `code` as tells which handler is due: its position in `chosen`, or -1."""
    caught = [
        (position, failure, handler)
        for position, statement in enumerate(code)
        if (failure := _failure_of(machine, statement))
        and (handler := _handler_for(machine, handlers, failure.error))
    ][:_MOST_FAILURES]
    chosen += dict.fromkeys(handler for _, _, handler in caught)

    def test(count: int, start: int) -> Abstract:
        if count == len(caught):
            return -1
        position, failure, handler = caught[count]
        machine.block.body += code[start:position]
        number = chosen.index(handler)
        return regions.branch(
            machine, failure.test(), lambda: number, lambda: test(count + 1, position)
        )

    return test(0, 0)


def _handler_for(machine: Machine, handlers: Any, error: type) -> Any:
    for handler in handlers:
        if handler.type is None:
            return handler
        if not all(isinstance(n, _SPELLING) for n in gast.walk(handler.type)):
            return None
        classes = expressions.evaluate(machine, handler.type)
        if not is_constant(classes):
            return None
        if primitives.evaluate_now("except", issubclass, (error, classes), {}):
            return handler
    return None


def _failure_of(machine: Machine, statement: Statement) -> _Failure | None:
    if isinstance(statement, If):
        return _explicit_raise(machine, statement)
    if not isinstance(statement, Call) or statement.function not in FAILURES or statement.kwargs:
        return None
    (error, test), kinds = FAILURES[statement.function], [*map(operand_kind, statement.args)]
    if len(kinds) != test.__code__.co_argcount or statement.derived:
        return None
    if error is IndexError:
        applies = is_integer(kinds[1]) and bool(getattr(kinds[0], "ndim", 0))
    else:
        numbers = [k for k in kinds if isinstance(k, Scalar) and not is_complex(k)]
        applies = numbers == kinds and (len(kinds) == 1 or all(k.python for k in numbers))

    def fails() -> Abstract:
        return calls.call(machine, machine.trust(test), statement.args, {})

    return _Failure(error, fails) if applies else None


def _explicit_raise(machine: Machine, branch: If) -> _Failure | None:
    """`if test: raise Error(...)`, as a helper checks its arguments."""
    for arm, is_then in ((branch.then, True), (branch.orelse, False)):
        before, last = arm.body[:-1], arm.body[-1] if arm.body else None
        is_plain = all(isinstance(v.kind, Opaque) for s in before for v in s.results)
        if isinstance(last, Call) and last.function is rt.throw and is_plain:
            kind: Any = last.subject.kind
            negated = functools.partial(operators.negate, machine, branch.condition)
            return _Failure(kind.type, (lambda: branch.condition) if is_then else negated)
    return None
