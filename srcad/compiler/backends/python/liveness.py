"""Where each variable holds a value that may still be read, as spans of the printed text."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable

from srcad.compiler.backends.python.steps import Body, Branch, Compute, Moves, Repeat, Step
from srcad.compiler.ir.nodes import Value


class Lifetime:
    """Sorted, disjoint, half-open spans of positions."""

    def __init__(self) -> None:
        self.spans: list[tuple[int, int]] = []

    def covers(self, position: int) -> bool:
        return _meets(self.spans, position, position + 1)

    def overlaps(self, other: "Lifetime") -> bool:
        few, many = self.spans, other.spans
        if len(few) > len(many):
            few, many = many, few
        if len(few) == 1:
            return _meets(many, *few[0])
        return any(_meets(many, start, end) for start, end in few)

    def add(self, other: "Lifetime") -> None:
        for span in other.spans:
            insort(self.spans, span)


def _meets(spans: list[tuple[int, int]], start: int, end: int) -> bool:
    after = bisect_left(spans, (end,))
    return after > 0 and spans[after - 1][1] > start


def lifetimes(body: Body) -> dict[Value, Lifetime]:
    scan = _Scan()
    scan.steps(body.steps)
    scan.define(body.function.params)
    for lifetime in scan.lifetimes.values():
        lifetime.spans.reverse()
    return scan.lifetimes


class _Scan:
    """Goes from the last step to the first, so positions count down from zero."""

    def __init__(self) -> None:
        self.lifetimes: defaultdict[Value, Lifetime] = defaultdict(Lifetime)
        self.position = 0
        self.live_until: dict[Value, int] = {}
        # The variables whose last read, of those seen so far, is in the current block.
        self.revived: list[Value] = []

    def read(self, values: Iterable[Value]) -> None:
        for value in values:
            if value not in self.live_until:
                self.live_until[value] = self.position
                self.revived.append(value)
        self.position -= 1

    def define(self, values: Iterable[Value]) -> None:
        self.position -= 1
        for value in values:
            end = self.live_until.pop(value, self.position + 1)
            spans = self.lifetimes[value].spans
            while spans and spans[-1][0] < end:  # a whole loop takes in the arms inside it
                end = max(end, spans.pop()[1])
            spans.append((self.position, end))

    def steps(self, steps: list[Step]) -> None:
        for step in reversed(steps):
            step.position = self.position
            if isinstance(step, Branch):
                self.branch(step)
            elif isinstance(step, Repeat):
                self.repeat(step)
            else:
                if isinstance(step, Compute | Moves):
                    self.define(step.targets)
                self.read(step.reads)

    def branch(self, step: Branch) -> None:
        outer, needed = self.revived, list(step.reads)
        for arm in (step.orelse, step.then):
            self.revived = []
            self.steps(arm)
            # What only this arm reads is dead in the other.
            only_here = [value for value in dict.fromkeys(self.revived) if value in self.live_until]
            self.define(only_here)
            needed += only_here
        self.revived = outer
        self.read(needed)

    def repeat(self, step: Repeat) -> None:
        outer, end = self.revived, self.position
        self.revived = []
        self.read(step.carried)
        self.steps(step.body)
        self.read(step.carried)
        if step.targets:
            self.define(step.targets)
        if step.is_while:
            self.read(step.reads)
        carried = set(step.carried)
        for value in self.revived:
            if value in self.live_until:
                outer.append(value)
                if value not in carried:
                    self.live_until[value] = end  # the next pass reads it again
        self.revived = outer
        self.read(step.reads)
