"""Writes random functions of a vector `x`, a matrix `w` and a number `s`.

Every vector has four entries and every matrix is 3 by 4, so any expression fits anywhere.
"""

HEADER = """\
import math

import numpy as np

import srcad

DATA = np.array([0.3, -0.7, 1.1, 0.4])


class Box:
    def __init__(self, item):
        self.item = item

    def scaled(self, k):
        return self.item * np.cos(k)


def mix(u, v, k=0.5):
    return np.sin(u) + k * v


def nudge(u, k):
    u[1:] += np.sin(u[:-1] * k)
    return u


def larger(u, v):
    if u[0] > v[1] + 0.0123:
        return u
    return v


def decay(k, n):
    return k if n == 0 else math.cos(decay(k, n - 1))


"""


class Writer:
    def __init__(self, random):
        self.random = random
        self.numbers, self.vectors, self.matrices = ["s", "a"], ["x", "u", "v"], ["w"]
        self.indices = []
        self.lines = ["a = 0.5", "u = x * s", "v = np.cos(w[0])"]
        self.depth = self.loops = self.count = 0

    def pick(self, *options):
        return self.random.choice(options)

    def fill(self, template, budget=2):
        """`{n}`, `{v}` and `{m}` are expressions; their capitals are variables; `{i}` an index."""
        makers = {
            "n": lambda: self.number(budget - 1),
            "v": lambda: self.vector(budget - 1),
            "m": lambda: self.matrix(budget - 1),
            "N": lambda: self.pick(*self.numbers),
            "V": lambda: self.pick(*self.vectors),
            "M": lambda: self.pick(*self.matrices),
            "i": lambda: self.pick("0", "1", "2", "-1", *self.indices, *self.indices),
        }
        first, *rest = template.split("{")
        return first + "".join(makers[part[0]]() + part[2:] for part in rest)

    def number(self, budget):
        simple = ["{N}", "{N}", "{V}[{i}]", "{M}[{i}, {i}]", "0.7"]
        compound = [
            *("({n} + {n})", "({n} - {n})", "({n} * {n})", "({n} / (2 + math.sin({n})))"),
            *("math.tanh({n})", "np.cos({n})", "np.mean({v})", "np.sin({v} @ {v})"),
            *("np.mean({m})", "max({n}, 0.2345)", "decay({n}, 2)", "np.max({v} + DATA)"),
            *("({n} if {n} > 0.1234 else {n})", "sum(0.3 * e for e in {v})"),
        ]
        return self.fill(self.pick(*simple, *(compound if budget > 0 else ())), budget)

    def vector(self, budget):
        simple = ["{V}", "{V}", "{V}", "{V}[::-1]", "{M}[{i}]"]
        compound = [
            *("({v} + {v})", "({v} - DATA)", "({v} * np.sin({v}))", "({v} * math.cos({n}))"),
            *("np.tanh({v})", "np.roll({v}, 1)", "{v}[[2, 0, 0, 3]]", "mix({v}, {v}, k=0.3)"),
            *("np.where({v} > 0.1234, {v}, {n})", "np.sin({v}[:3] @ {m})", "{m}.mean(axis=0)"),
            *("np.concatenate([{v}[1:], [{n}]])", "np.array([{n}, {n}, 0.1, {n}])"),
            *("Box({v}).scaled({n})", "larger({V}, {V})", "{v}.copy()", "np.cumsum({v} / 4)"),
            "np.array([math.sin(e) for e in {v}])",
        ]
        return self.fill(self.pick(*simple, *(compound if budget > 0 else ())), budget)

    def matrix(self, budget):
        compound = [
            "np.sin({m} + {v})",
            "np.outer(np.cos({v}[1:]), {v})",
            "np.stack([{v}, {v}, x])",
        ]
        simple = ["{M}", "{M}", "{M}[::-1]"]
        return self.fill(self.pick(*simple, *(compound if budget > 0 else ())), budget)

    def write(self, *templates):
        self.lines += ["    " * self.depth + self.fill(template, 3) for template in templates]

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def block(self, length):
        """Variables made inside are not used after it, as it may not run."""
        known = [list(names) for names in (self.numbers, self.vectors, self.matrices)]
        self.depth += 1
        for _ in range(self.random.randint(1, length)):
            self.statement()
        self.depth -= 1
        self.numbers, self.vectors, self.matrices = known

    def statement(self):
        nested = [self.branch, self.loop, self.loop] if self.depth < 2 else []
        leaving = [self.leave] if self.depth else []
        kinds = [self.define, self.rebind, self.change, self.change, self.container]
        self.pick(*kinds, *nested, *leaving)()

    def define(self):
        names, value = self.pick(
            (self.numbers, "{n}"), (self.vectors, "{v}"), (self.matrices, "{m}")
        )
        name = self.fresh(value[1])
        self.write(f"{name} = {value}")
        names.append(name)

    def rebind(self):
        one, other = self.random.sample(self.vectors, 2)
        swap = f"{one}, {other} = {other}, {one}"
        self.write(self.pick("{N} = np.sin({n})", "{N} += math.cos({n})", "{V} = {v}", swap))

    def change(self):
        options = [
            *("{V}[{i}] = np.sin({n})", "{V}[{i}] += math.cos({n})", "{V}[{i}] *= np.cos({n})"),
            *("{V} += np.sin({v})", "{V} *= np.cos({v})", "{V}[1:] = {V}[:-1]", "{V}[:] = {v}"),
            *("{V}[:2] -= {V}[1:3]", "{V}[[0, 3, 0]] = {v}[:3]", "{V}[DATA > 0] *= np.cos({n})"),
            *("np.add.at({V}, [1, 1, 2], np.sin({v})[1:])", "np.tanh({v}, out={V})"),
            *("{M}[{i}] = {v}", "{M}[:, {i}] += np.sin({v}[:3])", "{M}[{i}, {i}] = np.cos({n})"),
            *("{M}.T[{i}] *= np.cos({n})", "nudge({V}, {n})", "{V} = nudge({V}, {n})"),
            "srcad.checkpoint(nudge)({V}, {n})",
        ]
        self.write(self.pick(*options))

    def container(self):
        name = self.fresh("c")
        lines = self.pick(
            ["C = [{V}, {v}]", "C[0][{i}] = np.sin({n})", "{V} = C.pop()"],
            ["C = dict(p={n}, q={V})", "C['p'] += C['q'][{i}]", "{N} = np.sin(C['p'])"],
            ["C = Box({V})", "C.item[{i}] *= np.cos({n})", "{V} = C.scaled({n})"],
            ["C = lambda k: np.sin(k * {N})", "{N} = C({n})"],
            ["C = []", "for e in range(40):", "    C.append({V}[e % 4] * {N})", "{N} = np.mean(C)"],
        )
        self.write(*(line.replace("C", name) for line in lines))

    def branch(self):
        self.write("if {n} > 0.1234:")
        self.block(2)
        if self.pick(True, False):
            self.write("else:")
            self.block(2)

    def loop(self):
        index = self.fresh("i")
        ranges = [
            "range(3)",
            "range(len(x) - 2)",
            "range(2, 0, -1)",
            "srcad.checkpointed(range(3))",
        ]
        if (passes := self.pick(*ranges, None)) is None:
            self.write(f"{index} = -1", f"while {index} < 2:", f"    {index} += 1")
        else:
            self.write(f"for {index} in {passes}:")
        self.indices.append(index)
        self.loops += 1
        self.block(3)
        self.loops -= 1
        self.indices.pop()

    def leave(self):
        exits = ["break", "continue"] * 2 if self.loops else []
        self.write("if {n} > 0.5678:", "    " + self.pick("return {n} + np.sum({v})", *exits))


def program(random):
    return HEADER + function(Writer(random))


def function(writer):
    for _ in range(writer.random.randint(2, 6)):
        writer.statement()
    vectors = [f"np.sin({name}) @ DATA" for name in writer.vectors]
    matrices = [f"np.mean(np.cos({name}))" for name in writer.matrices]
    writer.write("return " + " + ".join([*writer.numbers, *vectors, *matrices]))
    return "def f(x, w, s):\n" + "".join(f"    {line}\n" for line in writer.lines)
