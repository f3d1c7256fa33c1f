"""Builds IR by hand, and at random."""

import contextlib
import operator
import random

import numpy as np

from srcad import runtime as rt
from srcad.compiler.ir.nodes import UNDEFINED, Block, Call, Function, If, Loop, Origin, Value
from srcad.kinds import BOOL, FLOAT, INT, Array, Opaque, Stack
from srcad.rules import table
from srcad.rules.entry import Effect, Entry, Form

VECTOR = Array(np.dtype(float), 1)
MATRIX = Array(np.dtype(float), 2)


class Builder:
    def __init__(self, *params):
        self.blocks = [Block(params=list(params))]
        self.origin = None
        self.derived = False

    def add(self, statement):
        statement.origin, statement.derived = self.origin, self.derived
        self.blocks[-1].body.append(statement)
        return statement.results

    def call(self, function, *args, to=None, **kwargs):
        """`to` is the result, its kind, or a list of results to unpack."""
        entry = table.lookup(function)
        if entry is None or entry.form is Form.STRUCTURAL:
            entry = Entry(function, "", Form.ZERO, effect=Effect.OBSERVABLE)
        unpack = isinstance(to, list)
        results = to if unpack else [] if to is None else [to if type(to) is Value else Value(to)]
        self.add(Call(function, entry, args, kwargs, results, unpack=unpack))
        return results if unpack or not results else results[0]

    @contextlib.contextmanager
    def block(self, *params):
        self.blocks.append(Block(params=list(params)))
        yield self.blocks[-1]
        self.blocks.pop()

    def finish(self, result, name="f", doc=""):
        self.blocks[0].yields = [result]
        return Function(name, self.blocks[0], doc)


class RandomProgram(Builder):
    """Small integers and floats, vectors of length 3, writes, views, a stack and a log."""

    NAMES = (None,) * 9 + ("x", "y", "x", "x_2", "np", "range", "len", "d_x", "total", "i", "_")

    def __init__(self, seed):
        self.rng = random.Random(seed)
        params = [self.fresh(kind) for kind in (FLOAT, FLOAT, INT, VECTOR, VECTOR, BOOL)]
        self.log = Value(Opaque(list), "log")
        super().__init__(*params, self.log)
        self.scope = list(params)
        self.stack = self.call(rt.new_stack, to=Stack(FLOAT))
        for _ in range(self.rng.randint(2, 10)):
            self.statements(1)
            if seed % 3 == 0:  # enough arrays die for some to be deleted
                self.scope += [self.compute(VECTOR), self.compute(VECTOR)]
        results = [self.pick(self.kind()) for _ in range(3)]
        self.function = self.finish((*results, self.stack))

    def fresh(self, kind):
        value = Value(kind, self.rng.choice(self.NAMES))
        if value.name is None and self.rng.random() < 0.3 and hasattr(self, "scope"):
            value.role, value.of = self.rng.choice(["d", "saved"]), self.rng.choice(self.scope)
        return value

    def kind(self):
        return self.rng.choice([FLOAT, FLOAT, INT, VECTOR, BOOL])

    def pick(self, kind):
        if kind != VECTOR and self.rng.random() < 0.15:
            return self.rng.choice({FLOAT: [-1.5, 0.0], INT: [0, -1], BOOL: [True, False]}[kind])
        values = [value for value in self.scope if value.kind == kind]
        return self.rng.choice(values[-2:] if self.rng.random() < 0.6 else values)

    def compute(self, kind, depth=0):
        """Operands are often temporaries, computed in any order, with statements in between."""
        function, *kinds = self.rng.choice(_OPERATIONS[kind])
        args = list(kinds)
        for position in self.rng.sample(range(len(kinds)), len(kinds)):
            if kinds[position] in (FLOAT, INT, VECTOR, BOOL):
                is_nested = depth < 2 and self.rng.random() < 0.5
                wanted = kinds[position]
                args[position] = self.compute(wanted, depth + 1) if is_nested else self.pick(wanted)
                if self.rng.random() < 0.1:
                    self.write()
        return self.call(function, *args, to=Value(kind) if depth else self.fresh(kind))

    def statements(self, count):
        for _ in range(count):
            line = self.rng.randint(1, 3)
            if self.rng.random() < 0.4:
                self.origin = Origin("f.py", line, "text", (("all", "ignore"),) * (line == 1))
            nested = [self.branch, self.loop, self.tape] if len(self.blocks) < 4 else []
            self.rng.choice([self.assign, self.assign, self.write, *nested])()

    def assign(self):
        self.scope.append(self.compute(self.kind()))

    def write(self):
        if self.rng.random() < 0.3:
            self.call(list.append, self.log, self.pick(FLOAT))
            return
        function = self.rng.choice([operator.setitem, rt.add_to, rt.subtract_from, rt.scatter_add])
        index = self.rng.choice([0, ..., slice(1, None), self.pick(INT)])
        self.call(function, self.pick(VECTOR), index, self.compute(FLOAT, 2))

    def tape(self):
        for _ in range(2):
            self.call(rt.push, self.stack, self.pick(FLOAT))
        popped = [self.call(rt.pop, self.stack, to=FLOAT) for _ in range(2)]
        self.rng.shuffle(popped)
        self.scope.append(self.call(operator.sub, *popped, to=self.fresh(FLOAT)))

    @contextlib.contextmanager
    def scoped(self, *params):
        size = len(self.scope)
        with self.block(*params) as block:
            yield block
        del self.scope[size:]

    def operand(self, kind):
        return self.compute(kind, 1) if self.rng.random() < 0.4 else self.pick(kind)

    def branch(self):
        kinds = [self.kind() for _ in range(self.rng.choice([0, 1, 1, 2, 3]))]
        condition = self.operand(BOOL)
        arms = []
        for _ in range(2):
            with self.scoped() as block:
                self.statements(self.rng.choice([0, 0, 1, 2]))
                block.yields = [self.operand(kind) for kind in kinds]
                if kinds == [BOOL] and self.rng.random() < 0.3:
                    block.yields = [condition]
            arms.append(block)
        results = [self.fresh(kind) for kind in kinds]
        self.scope += results
        if self.rng.random() < 0.2:
            self.maybe_undefined(condition, arms, results)
        else:
            self.add(If(condition, *arms, results))

    def maybe_undefined(self, condition, arms, results):
        """A value that only one arm defines is saved, and used under the same condition."""
        arms[0].yields.append(1.25)
        arms[1].yields.append(UNDEFINED)
        *_, value = self.add(If(condition, *arms, [*results, self.fresh(FLOAT)]))
        if self.rng.random() < 0.5:
            self.call(rt.push, self.stack, value)
            value = self.call(rt.pop, self.stack, to=FLOAT)
        with self.block() as then:
            self.call(list.append, self.log, value)
        self.add(If(condition, then, Block(), []))

    def flag(self):
        """What `break` leaves behind: a branch whose arms say whether the loop goes on."""
        condition, arms = self.operand(BOOL), []
        for _ in range(2):
            with self.scoped() as block:
                self.statements(self.rng.randint(0, 1))
                is_nested = self.rng.random() < 0.2
                goes_on = self.flag() if is_nested else self.operand(BOOL)
                block.yields = [self.rng.choice([True, False, goes_on])]
            arms.append(block)
        return self.add(If(condition, *arms, [self.fresh(BOOL)]))[0]

    def loop(self):
        kinds = [self.kind() for _ in range(self.rng.randint(0, 3))]
        inits = [self.operand(kind) for kind in kinds]
        params = [self.fresh(kind) for kind in kinds]
        style = self.rng.choice(["for", "break", "while"])
        index = self.fresh(INT) if style != "while" or self.rng.random() < 0.2 else None
        bounds = (self.rng.choice([0, 1]), 3, self.rng.choice([1, 2]))
        if style == "while":
            bounds, counter, start = None, self.fresh(INT), self.rng.choice([0, self.pick(INT)])
            is_certain = self.rng.random() < 0.3
            first = True if is_certain else self.call(operator.lt, start, 2, to=BOOL)
        elif self.rng.random() < 0.4:
            bounds = 0, self.operand(INT), 1
        with self.scoped(*params) as body:
            self.scope += params + ([index] if index else [])
            self.statements(self.rng.randint(0, 3))
            body.yields = [self.operand(kind) for kind in kinds]
            if style == "while":
                following = self.call(operator.add, counter, 1, to=self.fresh(INT))
                tested = self.rng.choice([following, following, counter])
                body.params += [counter, self.fresh(BOOL)]
                body.yields += [following, self.call(operator.lt, tested, 2, to=BOOL)]
            elif style == "break":
                body.params.append(self.fresh(BOOL))
                is_flag = self.rng.random() < 0.5
                body.yields.append(self.flag() if is_flag else self.operand(BOOL))
        if style == "while":
            inits += [start, first]
        elif style == "break":
            inits.append(self.rng.choice([True, self.pick(BOOL)]))
        results = [Value(param.kind, param.name) for param in body.params]
        condition = None if style == "for" else len(inits) - 1
        is_reversed = bounds is not None and self.rng.random() < 0.3
        self.scope += self.add(Loop(bounds, index, inits, body, results, condition, is_reversed))


_OPERATIONS = {
    FLOAT: [
        (operator.add, FLOAT, FLOAT),
        (operator.sub, FLOAT, FLOAT),
        (operator.mul, FLOAT, FLOAT),
        (operator.neg, FLOAT),
        (operator.getitem, VECTOR, INT),
        (np.sum, VECTOR),
        (np.tanh, FLOAT),
    ],
    INT: [(operator.sub, INT, INT), (operator.mod, INT, 3), (operator.mod, 5, INT)],
    VECTOR: [
        (operator.add, VECTOR, VECTOR),
        (operator.mul, FLOAT, VECTOR),
        (operator.getitem, VECTOR, slice(None, None, -1)),
        (rt.snapshot, VECTOR),
    ],
    BOOL: [(operator.lt, FLOAT, FLOAT), (operator.eq, INT, INT), (operator.not_, BOOL)],
}
