"""Finds the values that a loop carries only to add to them."""

from __future__ import annotations

import operator
from collections import Counter

from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
    Operand,
    Statement,
    Value,
    blocks_of,
    inputs_of,
    operand_kind,
    values_in,
    walk,
)
from srcad.kinds import is_boolean, is_inexact


class RunningSum:
    """The stages of a carried value in one pass, with the uses that lead from each to the next."""

    def __init__(self) -> None:
        self.uses: Counter[Value] = Counter()
        # A call in an inner loop is listed twice, as it adds more than once.
        self.calls: list[Call] = []
        self.is_whole = True

    @staticmethod
    def of(loop: Loop, slot: int) -> RunningSum:
        found = RunningSum()
        found._follow(loop.body, loop.body.params[slot], slot)
        return found

    def _follow(self, block: Block, total: Value, slot: int) -> None:
        for statement in block.body:
            total = self._after(statement, total)
        self.uses[total] += 1
        self.is_whole &= block.yields[slot] is total

    def _after(self, statement: Statement, total: Value) -> Value:
        if isinstance(statement, Call):
            sides = {operator.add: 2, operator.sub: 1}.get(statement.function, 0)
            if statement.entry.user or not any(arg is total for arg in statement.args[:sides]):
                return total
            self.uses[total] += 1
            self.calls.append(statement)
            return statement.results[0]
        for slot, result in enumerate(statement.results):
            if isinstance(statement, If):
                inner = RunningSum()
                for arm in blocks_of(statement):
                    inner._follow(arm, total, slot)
            elif statement.inits[slot] is total:
                inner = RunningSum.of(statement, slot)
                inner.uses[total] += 1
                inner.calls *= 2
            else:
                continue
            if inner.is_whole:
                self.uses.update(inner.uses)
                self.calls += inner.calls
                return result
        return total


def is_sum(loop: Loop, slot: int) -> bool:
    found = RunningSum.of(loop, slot)
    if operand_kind(loop.inits[slot]) is None or not found.is_whole:
        return False
    uses: Counter[Value] = Counter()
    for statement in walk(Block([loop])):
        uses.update(inputs_of(statement))
        uses.update(values_in([block.yields for block in blocks_of(statement)]))
    if any(uses[value] != count for value, count in found.uses.items()):
        return False
    # Python's integers cannot overflow, so only counts are safe in an array.
    terms = (term for call in found.calls for term in call.args if term not in found.uses)
    return is_inexact(loop.results[slot].kind) or all(map(_is_small, terms))


def _is_small(term: Operand) -> bool:
    return abs(term) < 2**20 if type(term) is int else is_boolean(operand_kind(term))
