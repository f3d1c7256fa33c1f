"""Writes random nests of long loops over vectors `x` and `y`, a matrix `w` and 3-vectors `p`.

Subscripts are shifted, reversed, wrapped or looked up, so passes may or may not be independent, and
an index may run off either end.
"""

HEADER = """\
import math

import numpy as np

import srcad

SHUFFLED = np.array([(7 * k + 3) % 28 for k in range(64)])
STARTS = np.array([(3 * k) // 4 for k in range(64)])


"""


class _Writer:
    def __init__(self, random):
        self.pick, self.chance = random.choice, lambda p: random.random() < p
        self.lines, self.names = [], 0

    def index(self, counters):
        i = self.pick(counters[-2:] or ["2"])
        if self.chance(0.62):
            return i
        other = self.pick([*counters, "1"])
        return self.pick(
            [f"{i} - 1", f"{i} + 1"] * 3
            + [f"n - 1 - {i}", f"({i} + 2) % n", f"SHUFFLED[{i}]", f"{i} // 2", f"-{i}", "0", "-1"]
            + [f"{i} - {other}", f"max({i} - 1, 0)", f"min({i} + 1, n - 1)", f"{i} * {i} % n"]
        )

    def cell(self, counters):
        if len(counters) > 1 and self.chance(0.7):
            row, column = (self.index([counter]) for counter in counters[-2:])
        else:
            row, column = self.index(counters), self.index(counters)
        return self.pick([f"{row}, {column}"] * 3 + [f"{column}, {row}", f"{row}][{column}"])

    def place(self, counters, names):
        name = self.pick(names)
        if name in "wt":
            return f"{name}[{self.cell(counters)}]"
        if name in "pq":
            return f"{name}[{self.index(counters)}, {self.pick('012')}]"
        return f"{name}[{self.index(counters)}]"

    def vector(self, scope, depth=1):
        if depth and self.chance(0.5):
            a, b, k = self.vector(scope, 0), self.vector(scope, 0), self.number(scope, 0)
            return self.pick(
                [f"({a} - {b})", f"({a} * {k})", f"np.sin({a})", f"np.cross({a}, {b})"] * 2
                + [f"np.array([{k}, 1.0, s])", f"(w[:3, :3] @ {a})", f"np.outer({a}, {b}) @ {b}"]
            )
        i = self.index(scope["counters"])
        return self.pick([f"p[{i}]", f"p[{i}]", f"q[{i}]", f"w[1:4, {i}]", *scope["vectors"] * 3])

    def number(self, scope, depth=2):
        counters = scope["counters"]
        if not depth or self.chance(0.2):
            places = [self.place(counters, "xxywwputq") for _ in range(4)]
            return self.pick([*places, "s", f"({counters[-1]} / n)", *scope["numbers"]])
        a, b = self.number(scope, depth - 1), self.number(scope, depth - 1)
        if self.chance(0.15):
            u, v = self.vector(scope), self.vector(scope, 0)
            return self.pick(
                [f"np.dot({u}, {v})", f"np.linalg.norm({u} + 0.1)", f"np.sum({u})", f"np.max({u})"]
            )
        return self.pick(
            [f"({a} + {b})", f"({a} - {b})", f"np.sin({a} * {b})", f"math.cos({a})"] * 2
            + [f"({a} / (2 + {b} ** 2))", f"max({a}, {b})", f"min({a}, {b}, 0.3)", f"abs({a})"]
            + [f"math.sqrt({a} + 3.2)", f"({a} if {b} > 0.1 else -0.5)", f"math.floor({a}) * s"]
            + [f"srcad.stop_gradient({a})", f"float({a})", f"x[int(abs({a})) % n]"]
        )

    def condition(self, scope):
        i, j = self.pick(scope["counters"]), self.pick(scope["counters"])
        a, b = self.number(scope, 1), self.number(scope, 0)
        return self.pick(
            [f"{a} > 0.0123"] * 3
            + [f"{i} % 3 == 0", f"{i} != {j}", f"0 < {i} < n - 1", "s > 0", "n < 0"]
            + [f"{a} < 0.51 and not {b} > 0.73", f"{a} > 9.7 or {i} == 3"]
        )

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def statement(self, scope, indent):
        def line(text):
            self.lines.append("    " * indent + text)

        counters, number = scope["counters"], self.number(scope)
        kinds = ["local", "sum", "sum", "write", "write", "add", "add", "vector", "row", "own sum"]
        kinds += ["if", "if", "skip", "loop", "loop"] * (indent < 4) + ["count"]
        match self.pick(kinds):
            case "local" if scope["numbers"] and self.chance(0.4):
                line(f"{self.pick(scope['numbers'])} = np.sin({number})")
            case "local" | "own sum" if not scope["numbers"] or self.chance(0.3):
                scope["numbers"].append(name := self.fresh("a"))
                line(f"{name} = {number}")
            case "local" | "own sum":
                line(f"{self.pick(scope['numbers'])} += 0.1 * np.sin({number})")
            case "sum":
                line(f"total {self.pick(['+=', '+=', '-='])} 0.1 * {number}")
            case "count":
                line("count += 1")
            case "write":
                line(f"{self.place(counters, 'uuuytttq')} = np.sin({number})")
            case "add":
                line(f"{self.place(counters, 'uuyttq')} {self.pick('+-')}= 0.1 * np.sin({number})")
            case "vector" if scope["vectors"] and self.chance(0.5):
                target = self.pick(scope["vectors"]) + self.pick(["", "[1]", "[:2]"])
                line(f"{target} {self.pick('+*')}= np.sin({number})")
            case "vector":
                made = self.pick(
                    [f"{self.vector(scope)} * 1.0", "np.zeros(3)", f"q[{counters[-1]}]"]
                )
                scope["vectors"].append(name := self.fresh("v"))
                line(f"{name} = {made}")
            case "row":
                target = self.pick([f"q[{self.index(counters)}]"] * 3 + ["drift"])
                line(f"{target} {self.pick(['+=', '-=', '='])} 0.1 * np.sin({self.vector(scope)})")
            case "skip":
                line(f"if {self.condition(scope)}:")
                line("    continue" if self.chance(0.9) else "    raise KeyError")
            case "if":
                line(f"if {self.condition(scope)}:")
                self.block(scope, indent + 1)
                if self.chance(0.4):
                    line("else:")
                    self.block(scope, indent + 1)
            case "loop":
                self.loop(scope, indent)

    def block(self, scope, indent, counter=None):
        scope = {key: list(names) for key, names in scope.items()}
        scope["counters"] += [counter] if counter else []
        if counter and indent < 3 and self.chance(0.3):
            self.loop(scope, indent)
            return
        for _ in range(self.pick([1, 1, 2, 2, 3])):
            self.statement(scope, indent)

    def loop(self, scope, indent):
        outer = scope["counters"]
        ranges = ["1, n - 1"] * 8 + ["n", "n - 2, 0, -1", "1, n - 1, 2", "3"]
        if outer:
            i = outer[-1]
            ranges += [i, f"{i} + 1, n - 1", f"STARTS[{i}], STARTS[{i} + 2]", "1, 3"] * 2
        ranges = ranges[-2:] if len(outer) > 1 else ranges
        counter = self.fresh("i")
        self.lines.append("    " * indent + f"for {counter} in range({self.pick(ranges)}):")
        self.block(scope, indent + 1, counter)

    def table(self):
        """A nest in which each cell is made of its neighbours."""

        def cell():
            return f"t[i{self.pick(['', ' - 1', ' + 1'])}, j{self.pick(['', '', ' - 1', ' + 1'])}]"

        other = self.number({"counters": ["i", "j"], "numbers": ["a"], "vectors": []})
        self.lines += [
            "    for i in range(1, n - 1):",
            f"        a = {self.pick(['x[i]', 'x[i - 1] * s', 't[i, 0]'])}",
            f"        for j in range({self.pick(['1, n - 1'] * 4 + ['n - 1', '1, i'])}):",
            f"            b = np.sin({cell()} + 0.5 * {cell()}) * np.cos({other})",
            f"            {self.pick(['t[i, j]'] * 3 + [cell()])} {self.pick(['=', '+='])} 0.3 * b",
        ]


def program(random):
    writer = _Writer(random)
    if random.random() < 0.2:
        writer.table()
    for _ in range(random.choice([1, 1, 2]) - bool(writer.lines)):
        writer.loop({"counters": [], "numbers": [], "vectors": []}, 1)
    lines = [
        "def f(x, y, w, p, s):",
        "    n, total, count, drift = len(x), 0.0, 0, np.zeros(3)",
        "    u, t, q = np.cos(x), np.cos(w), np.cos(p)",
        *writer.lines,
        *["    if total > 0.05:", "        total = total * 0.5"] * (random.random() < 0.2),
        "    total = total + count * s + np.sum(drift) + u @ y",
        "    return total + np.sum(t * w) + np.sum(q * p)",
    ]
    return HEADER + "\n".join(lines) + "\n"
