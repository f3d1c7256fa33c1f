"""The operations of the loop IR as instructions, on numbers and on vectors alike."""

import numpy as np

from srcad.compiler.affine.forms import DType
from srcad.compiler.backends.native.codegen.text import (
    Operand,
    Writer,
    literal,
    literals,
    type_name,
    type_suffix,
)
from srcad.compiler.backends.native.loops.indices import FLAG

LANE: DType = np.dtype(np.int32)

_REAL = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_WHOLE = {
    **{"add": "add", "subtract": "sub", "multiply": "mul"},
    **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"},
    **{"left_shift": "shl", "right_shift": "ashr"},
}
_RELATIONS = {
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"equal": "eq", "not_equal": "ne"},
}
_INTRINSICS = {
    "absolute": "fabs",
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
}


class Arithmetic(Writer):
    inlines_functions = True

    def spread(self, value: Operand, lanes: int) -> Operand:
        if value.lanes == lanes:
            return value
        if not value.text.startswith("%"):
            return Operand(f"splat ({value})", value.dtype, lanes)
        vector = type_name(value.dtype, lanes)
        first = self.define(value.dtype, lanes, f"insertelement {vector} poison, {value}, i32 0")
        return self.shuffle(first, [0] * lanes)

    def shuffle(self, vector: Operand, picks: list[int]) -> Operand:
        if len(picks) == 1:
            return self.lane(vector, picks[0])
        order = literals(picks, LANE)
        instruction = f"shufflevector {vector}, {vector.type} poison, {order}"
        return self.define(vector.dtype, len(picks), instruction)

    def lane(self, vector: Operand, position: int) -> Operand:
        if vector.lanes == 1:
            return vector
        return self.define(vector.dtype, 1, f"extractelement {vector}, i32 {position}")

    def fold(self, operation: str, vector: Operand) -> Operand:
        """Combines the lanes, half with half."""
        while (half := vector.lanes // 2) > 0:
            halves = [self.shuffle(vector, list(range(k, k + half))) for k in (0, half)]
            vector = self.apply(operation, *halves)
        return vector

    def everywhere(self, flags: Operand) -> Operand:
        if flags.lanes == 1:
            return flags
        name = f"vector.reduce.and.{type_suffix(FLAG, flags.lanes)}"
        return self.define(FLAG, 1, self.intrinsic(name, "i1", flags))

    def select(self, condition: Operand, chosen: Operand, other: Operand) -> Operand:
        lanes = max(condition.lanes, chosen.lanes, other.lanes)
        chosen, other = self.spread(chosen, lanes), self.spread(other, lanes)
        return self.define(chosen.dtype, lanes, f"select {condition}, {chosen}, {other}")

    def cast(self, value: Operand, dtype: DType) -> Operand:
        source, target = value.dtype, type_name(dtype, value.lanes)
        if source.kind == "f":
            how = {"i": "fptosi", "u": "fptoui"}.get(dtype.kind)
            how = how or ("fpext" if dtype.itemsize > source.itemsize else "fptrunc")
        elif dtype.kind == "f":
            how = "sitofp" if source.kind == "i" else "uitofp"
        elif value.type == target:
            return value._replace(dtype=dtype)
        elif dtype.itemsize < source.itemsize:
            how = "trunc"
        else:
            how = "sext" if source.kind == "i" else "zext"
        result = self.define(dtype, value.lanes, f"{how} {value} to {target}")
        # An idle lane may hold a number that does not fit.
        return self.define(dtype, value.lanes, f"freeze {result}") if "fpto" in how else result

    def apply(self, operation: str, *args: Operand, loose: bool = False) -> Operand:
        """If `loose`, a product and a sum may be rounded as one."""
        if operation == "select":
            return self.select(*args)
        if (lanes := max([arg.lanes for arg in args])) > 1:
            args = tuple(self.spread(arg, lanes) for arg in args)
        if operation == "copy":
            return args[0]
        if operation in _RELATIONS:
            return self._compare(_RELATIONS[operation], *args)
        if args[0].dtype.kind == "f":
            return self._real(operation, args, loose)
        return self._whole(operation, args)

    def _binary(self, instruction: str, a: Operand, b: Operand) -> Operand:
        return self.define(a.dtype, a.lanes, f"{instruction} {a}, {b.text}")

    def overloaded(self, name: str, *args: Operand) -> Operand:
        x = args[0]
        call = self.intrinsic(f"{name}.{type_suffix(x.dtype, x.lanes)}", x.type, *args)
        return self.define(x.dtype, x.lanes, call)

    def _compare(self, relation: str, a: Operand, b: Operand) -> Operand:
        if a.dtype.kind == "f":
            test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        elif relation in ("eq", "ne"):
            test = f"icmp {relation}"
        else:
            test = f"icmp {'s' if a.dtype.kind == 'i' else 'u'}{relation}"
        return self.define(FLAG, a.lanes, f"{test} {a}, {b.text}")

    def _real(self, operation: str, args: tuple[Operand, ...], loose: bool) -> Operand:
        x = args[0]
        if operation in _REAL:
            return self._binary(_REAL[operation] + " contract" * loose, *args)
        if operation == "negative":
            return self.define(x.dtype, x.lanes, f"fneg {x}")
        if operation in _INTRINSICS:
            return self.overloaded(_INTRINSICS[operation], *args)
        if operation == "outweighs":
            if x == literal(np.inf, x.dtype):  # the usual test, of whether a result is finite
                return self._compare("gt", x, self.overloaded("fabs", args[1]))
            return self._compare("gt", *(self.overloaded("fabs", arg) for arg in args))
        if operation == "isnan":
            return self._compare("ne", x, x)
        if operation == "signbit":
            whole = np.dtype(f"i{x.dtype.itemsize}")
            bits = self.define(whole, x.lanes, f"bitcast {x} to {type_name(whole, x.lanes)}")
            return self._compare("lt", bits, literal(0, whole, x.lanes))
        if operation in ("maximum", "minimum"):
            # The inner choice is one instruction, which keeps a NaN in its second operand.
            better = self._compare("gt" if operation == "maximum" else "lt", args[1], x)
            best = self.select(better, args[1], x)
            return self.select(self._compare("ne", args[1], args[1]), args[1], best)
        name = "pow" if operation == "power" else operation.replace("arc", "a")
        routine = f"@rt.{name}.{type_suffix(x.dtype, x.lanes)}"
        call = f"call {x.type} {routine}({', '.join(map(str, args))})"
        return self.define(x.dtype, x.lanes, call if self.inlines_functions else f"{call} noinline")

    def _whole(self, operation: str, args: tuple[Operand, ...]) -> Operand:
        x = args[0]
        if operation in _WHOLE:
            return self._binary(_WHOLE[operation], *args)
        if operation == "invert":
            return self._binary("xor", x, literal(-1, x.dtype, x.lanes))
        if operation == "negative":
            return self._binary("sub", literal(0, x.dtype, x.lanes), x)
        if operation in ("maximum", "minimum"):
            return self.overloaded(("s" if x.dtype.kind == "i" else "u") + operation[:3], *args)
        if operation.endswith("_overflows"):
            name = f"s{operation[:3]}.with.overflow.{type_suffix(x.dtype, x.lanes)}"
            pair, both = f"{{{x.type}, {type_name(FLAG, x.lanes)}}}", self.name()
            self.emit(f"{both} = {self.intrinsic(name, pair, *args)}")
            return self.define(FLAG, x.lanes, f"extractvalue {pair} {both}, 1")
        quotient, rest = self._divide(*args)
        return {"floor_divide": quotient, "remainder": rest}[operation]

    def _divide(self, a: Operand, b: Operand) -> tuple[Operand, Operand]:
        """Python's `divmod`. The processor would trap on a divisor of 0, and can on -1."""
        zero, one, minus_one = (literal(n, a.dtype, a.lanes) for n in (0, 1, -1))
        negates = self._compare("eq", b, minus_one)
        traps = self._binary("or", negates, self._compare("eq", b, zero))
        b = self.select(traps, one, b)
        quotient, rest = self._binary("sdiv", a, b), self._binary("srem", a, b)
        opposed = self._compare("lt", self._binary("xor", rest, b), zero)
        too_high = self._binary("and", opposed, self._compare("ne", rest, zero))
        quotient = self.select(too_high, self._binary("sub", quotient, one), quotient)
        quotient = self.select(negates, self._binary("sub", zero, a), quotient)
        return quotient, self.select(too_high, self._binary("add", rest, b), rest)
