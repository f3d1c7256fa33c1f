"""Quicker ways to a product or a quotient. Those that round otherwise spare the exact results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field

import numpy as np

from srcad.compiler.affine.forms import Var
from srcad.compiler.backends.native.codegen.arithmetic import LANE
from srcad.compiler.backends.native.codegen.places import Places, Unit
from srcad.compiler.backends.native.codegen.text import Operand, literal, type_name, type_suffix
from srcad.compiler.backends.native.loops.costs import cost_of, is_elementary_function
from srcad.compiler.backends.native.loops.indices import DOUBLE, FLAG, Atom, dtype_of, known
from srcad.compiler.backends.native.loops.nodes import Buffer, Let, Statement
from srcad.compiler.backends.native.support.engine import host
from srcad.datatypes import dataclass

# The bits of `llvm.is.fpclass`.
_ZERO, _SUBNORMAL, _NORMAL = 0x60, 0x90, 0x108
# The remainder of a division of numbers between this and its reciprocal cannot underflow.
_MODERATE = 2.0**400
# So many simple instructions can run beside one division of AVX-512. Narrower ones are too quick
# to be worth avoiding.
_DIVISION = 32


@dataclass
class Recurrence:
    """The innermost scalar loop."""

    # The variables that are the same in every pass, and have their values before the first.
    steady: set[Var]
    # For a product, the factor that changes and the one that is steady.
    factors: dict[Operand, tuple[Operand, Operand]] = field(default_factory=dict)
    # The instructions that go before the loop.
    preheader: list[str] = field(default_factory=list)


class Shortcuts(Places):
    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.recurrence = Recurrence(set())
        # What more than one division of the current kernel divides by.
        self.shared_divisors: set[Atom] = set()
        self.waits_for_divisions = False

    def survey(self, kernel: list[Statement]) -> None:
        """Is shown the body of a kernel before any of it is written."""
        divisions = [s for s in kernel if isinstance(s, Let) and s.operation == "divide"]
        uses = Counter(let.args[1] for let in divisions if let.result not in self.unit.exact)
        self.shared_divisors = {divisor for divisor, count in uses.items() if count > 1}
        is_bound = _DIVISION * len(divisions) > sum(map(cost_of, kernel))
        self.waits_for_divisions = is_bound and host().has_avx512

    def let(self, let: Let, wanted: Operand | None = None) -> None:
        """`wanted` tells the lanes that are in use, if some are not."""
        args = [*map(self.atom, let.args)]
        if wanted is not None and is_elementary_function(let):
            # What the other lanes hold might send the whole vector to the C library.
            args = [self.select(wanted, x, literal(1, x.dtype)) if x.lanes > 1 else x for x in args]
        loose = let.result not in self.unit.exact
        if let.operation in ("cast", "estimate"):
            value = self.cast(args[0], let.result.dtype)
        elif let.operation == "divide":
            value = self._quotient(let, args[0], args[1], loose)
        elif let.operation == "multiply" and loose and self._is_steady(let.args[0]):
            value = self._scaled_by(let.args[1], args[1], args[0])
        elif let.operation == "multiply" and loose and self._is_steady(let.args[1]):
            value = self._scaled_by(let.args[0], args[0], args[1])
        elif let.operation in ("add", "subtract") and loose:
            value = self._sum(let.operation, *args)
        else:
            value = self.apply(let.operation, *args, loose=loose)
            if let.operation == "negative" and args[0] in self.recurrence.factors:
                changing, factor = self.recurrence.factors[args[0]]
                self.recurrence.factors[value] = changing, self._negated(factor)
        self.values[let.result] = value

    def combined(self, buffer: Buffer, operation: str, old: Operand, new: Operand) -> Operand:
        loose = self.unit.exact.isdisjoint(buffer.owners())
        if loose and operation == "add":
            return self._sum(operation, old, new)
        return self.apply(operation, old, new, loose=loose)

    def _is_steady(self, atom: Atom) -> bool:
        is_real = bool(self.recurrence.steady) and dtype_of(atom).kind == "f"
        return is_real and (known(atom) is not None or atom in self.recurrence.steady)

    def _is_in_class(self, x: Operand, classes: int) -> Operand:
        name = f"is.fpclass.{type_suffix(x.dtype, x.lanes)}"
        call = self.intrinsic(name, type_name(FLAG, x.lanes), x, literal(classes, LANE))
        return self.define(FLAG, x.lanes, call)

    # Each pass of a recurrence waits for the one before, so its chain of operations is kept short.

    def _scaled_by(self, atom: Atom, value: Operand, factor: Operand) -> Operand:
        """`(x * a) * b` becomes `x * (a * b)`, whose second factor is computed before the loop."""
        if self.axis is not None or value.lanes > 1 or self._is_steady(atom):
            return self.apply("multiply", value, factor, loose=True)
        if value in self.recurrence.factors:
            value, first = self.recurrence.factors[value]
            factor = self._joined(first, factor)
        product = self.apply("multiply", value, factor, loose=True)
        self.recurrence.factors[product] = value, factor
        return product

    def _joined(self, first: Operand, second: Operand) -> Operand:
        with self._before_loop():
            product = self.apply("multiply", first, second)
            zeros = [self._is_in_class(each, _ZERO) for each in (first, second)]
            is_in_range = self._is_in_class(product, _NORMAL)
            is_safe = self.apply("bitwise_or", is_in_range, self.apply("bitwise_or", *zeros))
            self.leave_unless(is_safe, "abandon")
        return product

    def _negated(self, factor: Operand) -> Operand:
        with self._before_loop():
            return self.apply("negative", factor)

    @contextmanager
    def _before_loop(self) -> Iterator[None]:
        lines, self.lines = self.lines, self.recurrence.preheader
        yield
        self.lines = lines

    def _sum(self, operation: str, a: Operand, b: Operand) -> Operand:
        """LLVM itself fuses only a product that has no other use."""
        if b in self.recurrence.factors and a not in self.recurrence.factors and a.lanes == 1:
            value, factor = self.recurrence.factors[b]
            factor = factor if operation == "add" else self._negated(factor)
            return self.overloaded("fmuladd", value, factor, a)
        return self.apply(operation, a, b, loose=True)

    def _quotient(self, let: Let, a: Operand, b: Operand, loose: bool) -> Operand:
        divisor = let.args[1]
        if (inverse := _inverse(divisor, loose)) is not None:
            return self.apply("multiply", a, inverse, loose=loose)
        if loose and self._is_steady(divisor):
            with self._before_loop():
                inverse = self._reciprocal(b)
            return self._scaled_by(let.args[0], a, inverse)
        if loose and b.lanes < a.lanes:
            return self.apply("multiply", a, self._reciprocal(b), loose=True)
        if loose and b.lanes > 1 and divisor in self.shared_divisors:
            return self._by_shared_reciprocal(a, b)
        if self.waits_for_divisions and b.lanes < a.lanes and a.dtype == DOUBLE:
            return self._rounded_correctly(a, b)
        return self.apply("divide", a, b, loose=loose)

    def _reciprocal(self, divisor: Operand) -> Operand:
        """That of a subnormal number may overflow where the quotient would not."""
        self.leave_unless(self.apply("invert", self._is_in_class(divisor, _SUBNORMAL)), "abandon")
        return self.apply("divide", literal(1, divisor.dtype), divisor)

    def _by_shared_reciprocal(self, a: Operand, b: Operand) -> Operand:
        """Subnormal lanes are too common to give up at, so both sides are scaled up in them."""
        is_small = self._is_in_class(b, _SUBNORMAL)

        def lifted(x: Operand) -> Operand:
            return self.select(is_small, self.apply("multiply", x, literal(2.0**64, b.dtype)), x)

        inverse = self.apply("divide", literal(1, b.dtype), lifted(b))
        return self.apply("multiply", lifted(a), inverse, loose=True)

    def _rounded_correctly(self, a: Operand, b: Operand) -> Operand:
        """A product with the reciprocal, corrected by its exact remainder, is the true quotient.

        See Brisebarre, Muller and Raina, IEEE Transactions on Computers 53 (2004), 1069-1072.
        """
        inverse = self.spread(self.apply("divide", literal(1, DOUBLE), b), a.lanes)
        rough = self.apply("multiply", a, inverse)
        rest = self.overloaded("fma", rough, self.spread(self.apply("negative", b), a.lanes), a)
        slot = self.slot(a.type, 64)
        self.write(
            slot, self.apply("copysign", self.overloaded("fma", rest, inverse, rough), rough)
        )
        is_safe = self.apply("bitwise_or", self._is_moderate(a), self._is_in_class(a, _ZERO))
        done = self.name("end")
        is_safe = self.apply("bitwise_and", self.everywhere(is_safe), self._is_moderate(b))
        self.leave_unless(self.apply("invert", is_safe), done, rarely=False)
        self.write(slot, self.apply("divide", a, b))
        self.emit('call void asm sideeffect "", ""()')  # or LLVM would divide on both paths
        self.jump(done)
        self.start(done)
        return self.read(slot, DOUBLE, a.lanes)

    def _is_moderate(self, x: Operand) -> Operand:
        low, high = (literal(n, DOUBLE) for n in (1 / _MODERATE, _MODERATE))
        bounds = self.apply("outweighs", x, low), self.apply("outweighs", high, x)
        return self.apply("bitwise_and", *bounds)


def _inverse(divisor: Atom, loose: bool) -> Operand | None:
    value = known(divisor)
    if value is None or not 1e-30 < abs(value) < 1e30:
        return None
    is_power_of_two = abs(np.frexp(value)[0]) == 0.5
    return literal(1 / float(value), dtype_of(divisor)) if loose or is_power_of_two else None
