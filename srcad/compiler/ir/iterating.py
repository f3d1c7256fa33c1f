"""Rewrites a call of a recursive subroutine as one loop, for the passes that take no calls.

The body is cut into numbered *states* at each recursive call, and at the branches and loops around
one. What a state leaves for the next is carried by the loop. What must outlast a call waits on a
stack, as does the state to return to:

    def f(x):                      while state != DONE:
        if x < 1:                      if state == 0: state = 1 if x < 1 else 2
            return x                   if state == 1: result = x; state = returns.pop()
        return x * f(x - 1)            if state == 2: xs.append(x); returns.append(3); x -= 1; ...
                                       if state == 3: result *= xs.pop(); state = returns.pop()

Each stack of values has one push, which comes before its one pop. The analysis of shapes and the
native back end rely on that order.
"""

from __future__ import annotations

import dataclasses
import operator
from dataclasses import field
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    If,
    Loop,
    Operand,
    Statement,
    Value,
    calls_in,
    clone,
    free_values,
    map_values,
    substitute,
    values_in,
    walk,
)
from srcad.compiler.ir.subroutines import Subroutine
from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.kinds import BOOL, INT, Array, Kind, Opaque, Scalar, Stack
from srcad.recursion import MAX_CALL_DEPTH
from srcad.rules import table
from srcad.rules.entry import Entry, Form

_DONE = -1


@dataclass(eq=False)
class _State:
    """Runs `body`, makes the `moves` all at once, and goes on. With no successor, it returns."""

    number: int
    body: list[Statement] = field(default_factory=list)
    moves: dict[Value, Operand] = field(default_factory=dict)
    successors: list[_State] = field(default_factory=list)
    # Chooses between two successors.
    condition: Operand = None
    # The call that has just returned, and a stack for each value that outlasts it.
    resumes: Call | None = None
    stacks: dict[Value, Value] = field(default_factory=dict)
    # The values from earlier states that this one, or a later one, reads.
    needs: dict[Value, None] = field(default_factory=dict)


def as_loop(call: Call, copies: dict[Value, Operand]) -> list[Statement]:
    """Statements that define the call's results. `copies` gets each value's copy, in order."""
    return _Iteration(call, copies).statements


class _Iteration:
    def __init__(self, call: Call, copies: dict[Value, Operand]) -> None:
        self.subroutine: Subroutine = call.function
        self.origin, self.copies, whole = call.origin, copies, self.subroutine.body
        source = clone(Block(whole.body, whole.yields), copies)
        source.params = whole.params
        given = dict(zip(source.params, call.args, strict=True))
        fixed = {param: given.pop(param) for param in self.subroutine.unchanged_params()}
        self.params = list(given)
        self.results = [dataclasses.replace(result) for result in call.results]
        substitute(source, fixed | self._loop_results(source))
        self.outside = set(values_in(list(fixed.values())))

        self.states: list[_State] = []
        last = self._cut(source, self._new_state())
        last.moves = dict(zip(self.results, source.yields, strict=True))
        self._find_needs()

        self.statements: list[Statement] = []
        self.body = self.statements
        self.state, self.depth = Value(INT, role="state"), Value(INT, role="depth")
        self.returns = self._new_stack(Value(INT, role="states"))
        self._emit(rt.push, (self.returns, _DONE))
        carried = dict.fromkeys(self.results)
        for state in self.states:
            if state.resumes is None:
                carried |= state.needs
            else:
                kept = [value for value in state.needs if value not in state.resumes.results]
                state.stacks = {value: self._new_stack(value) for value in kept}
        inits = {value: given[value] if value in given else self._blank(value) for value in carried}
        self._loop(inits | {self.state: 0, self.depth: 1}, call.results)

    def _recurses(self, statement: Statement) -> bool:
        return any(call.function is self.subroutine for call in calls_in(Block([statement])))

    def _loop_results(self, block: Block) -> dict[Value, Operand]:
        """Once a loop is cut into states, its results are where its parameters are."""
        found: dict[Value, Operand] = {}
        for statement in filter(self._recurses, block.body):
            if isinstance(statement, Loop):
                found.update(zip(statement.results, statement.body.params, strict=True))
                found |= self._loop_results(statement.body)
            elif isinstance(statement, If):
                found |= self._loop_results(statement.then) | self._loop_results(statement.orelse)
        return found

    def _new_state(self, *predecessors: _State) -> _State:
        self.states.append(state := _State(len(self.states)))
        for predecessor in predecessors:
            predecessor.successors.append(state)
        return state

    def _cut(self, block: Block, state: _State) -> _State:
        """Adds the block's statements from `state` on, and returns the state that they end in."""
        for statement in block.body:
            if not self._recurses(statement):
                state.body.append(statement)
            elif isinstance(statement, Call):
                given = dict(zip(self.subroutine.body.params, statement.args, strict=True))
                state.moves = {param: given[param] for param in self.params}
                state = self._new_state(state)
                state.resumes = statement
            elif isinstance(statement, If):
                state.condition, ends = statement.condition, []
                for arm in (statement.then, statement.orelse):
                    ends.append(self._cut(arm, self._new_state(state)))
                    ends[-1].moves = dict(zip(statement.results, arm.yields, strict=True))
                state = self._new_state(*ends)
            else:
                state = self._cut_loop(statement, state)
        return state

    def _cut_loop(self, loop: Loop, before: _State) -> _State:
        params, head = loop.body.params, self._new_state(before)
        before.moves = dict(zip(params, loop.inits, strict=True))
        head.condition = True if loop.condition is None else params[loop.condition]
        last = self._cut(loop.body, self._new_state(head))
        last.moves = dict(zip(params, loop.body.yields, strict=True))
        last.successors.append(head)
        if loop.bounds is not None and loop.index is not None:
            start, stop, step = loop.bounds
            if type(step) is not int or (loop.reverse and step != 1):
                raise NotStatic("a recursive call is in a loop with an unusual step")
            if loop.reverse:
                self.body, step = before.body, -1
                start, stop = (self._emit(operator.sub, (end, 1), INT) for end in (stop, start))
            self.body = head.body
            has_more = self._emit(
                operator.lt if step > 0 else operator.gt, (loop.index, stop), BOOL
            )
            if head.condition is not True:
                goes_on = self._emit(operator.truth, (head.condition,), BOOL)
                has_more = self._emit(operator.and_, (has_more, goes_on), BOOL)
            head.condition, self.body = has_more, last.body
            before.moves[loop.index] = start
            last.moves[loop.index] = self._emit(operator.add, (loop.index, step), INT)
        return self._new_state(head)

    def _find_needs(self) -> None:
        defined = {}
        for state in self.states:
            block = Block(state.body, [state.condition, *state.moves.values()])
            read = free_values(If(True, block, Block(), []))
            state.needs = dict.fromkeys(value for value in read if value not in self.outside)
            defined[state] = {value for statement in state.body for value in statement.results}
        total = -1
        while total < (total := sum(len(state.needs) for state in self.states)):
            for state in reversed(self.states):
                for following in state.successors:
                    given = following.resumes.results if following.resumes else state.moves
                    passed = (v for v in following.needs if v not in given)
                    state.needs |= dict.fromkeys(v for v in passed if v not in defined[state])

    def _emit(self, function: Any, args: tuple[Operand, ...], kind: Kind | None = None) -> Any:
        entry = table.builtin(function) or Entry(function, function.__name__, Form.ZERO)
        results = [] if kind is None else [Value(kind)]
        self.body.append(Call(function, entry, args, {}, results, self.origin, derived=True))
        return results[0] if results else None

    def _new_stack(self, value: Value) -> Value:
        stack: Value = self._emit(rt.new_stack, (), Stack(_numeric(value)))
        stack.role, stack.of = "waiting", value
        return stack

    def _blank(self, value: Value) -> Operand:
        """What the loop carries for a value that no state has made yet."""
        kind = _numeric(value)
        if isinstance(kind, Scalar):
            zero: Any = kind.dtype.type(0)
            return zero.item() if kind.python else zero  # type: ignore[no-any-return]
        fresh = Array(kind.dtype, kind.ndim, True)
        empty: Value = self._emit(np.zeros, ((0,) * kind.ndim, kind.dtype), fresh)
        return empty

    def _loop(self, inits: dict[Value, Operand], results: list[Value]) -> None:
        params = [*map(dataclasses.replace, inits), Value(BOOL, role="running")]
        current: dict[Value, Operand] = dict(zip(inits, params, strict=False))
        body = Block(params=params)
        for state in self.states:
            self.body = body.body
            is_due = self._emit(operator.eq, (current[self.state], state.number), BOOL)
            taken = Block()
            self.body = taken.body
            changes = self._step(state, current)
            taken.yields = list(changes.values())
            skipped = Block(yields=[current[value] for value in changes])
            merged = [*map(dataclasses.replace, changes)]
            body.body.append(If(is_due, taken, skipped, merged, self.origin))
            current.update(zip(changes, merged, strict=True))
        self.body = body.body
        running = self._emit(operator.ne, (current[self.state], _DONE), BOOL)
        body.yields = [*current.values(), running]
        finals = [*results, *map(dataclasses.replace, params[len(results) :])]
        loop = Loop(None, None, [*inits.values(), True], body, finals, len(inits))
        loop.origin = self.origin
        self.statements.append(loop)

    def _step(self, state: _State, current: dict[Value, Operand]) -> dict[Value, Operand]:
        """Emits the state, and returns the carried values that it changes."""
        known = dict(current)
        if state.resumes is not None:
            for value, stack in state.stacks.items():
                known[value] = self._emit(rt.pop, (stack,), value.kind)
            returned = (current[result] for result in self.results)
            known.update(zip(state.resumes.results, returned, strict=True))
        block = clone(Block(state.body, [state.condition, *state.moves.values()]), known)
        self.body += block.body
        self.copies.update({v: known[v] for each in walk(Block(state.body)) for v in each.results})
        condition, *moved = block.yields
        changes, depth = dict(zip(state.moves, moved, strict=True)), current[self.depth]
        if not state.successors:
            changes[self.state] = self._emit(rt.pop, (self.returns,), INT)
            changes[self.depth] = self._emit(operator.sub, (depth, 1), INT)
        elif (following := state.successors[0]).resumes is not None:
            for value, stack in following.stacks.items():
                self._emit(rt.push, (stack, map_values(value, known.__getitem__)))
            self._emit(rt.push, (self.returns, following.number))
            changes[self.state], changes[self.depth] = 0, self._deeper(depth)
        else:
            needed = (value for each in state.successors for value in each.needs)
            changes = {value: known[value] for value in needed if value not in changes} | changes
            changes[self.state] = following.number
            if len(state.successors) == 2:
                then, orelse = (Block(yields=[each.number]) for each in state.successors)
                changes[self.state] = chosen = dataclasses.replace(self.state)
                self.body.append(If(condition, then, orelse, [chosen], self.origin))
        return {
            value: new
            for value, new in changes.items()
            if value in current and new is not current[value] and new is not UNDEFINED
        }

    def _deeper(self, depth: Operand) -> Operand:
        is_full = self._emit(operator.ge, (depth, MAX_CALL_DEPTH), BOOL)
        outer, failing = self.body, Block()
        self.body = failing.body
        message = f"calls nest more than {MAX_CALL_DEPTH:,} deep"
        self._emit(rt.throw, (self._emit(RecursionError, (message,), Opaque(RecursionError)),))
        self.body = outer
        outer.append(If(is_full, failing, Block(), [], self.origin))
        deeper: Value = self._emit(operator.add, (depth, 1), INT)
        return deeper


def _numeric(value: Value) -> Scalar | Array:
    if not isinstance(value.kind, Scalar | Array):
        raise NotStatic(f"a {value.kind} has to outlast a recursive call")
    return value.kind
