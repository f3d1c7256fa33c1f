"""Ufuncs, Python's operators and `math`."""

import math
import operator
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from srcad import runtime
from srcad.compiler.affine.bounds import at_most
from srcad.compiler.affine.forms import INDEX, DType
from srcad.compiler.backends.native.loops.indices import (
    DOUBLE,
    FLAG,
    TRUE,
    Atom,
    constant,
    dtype_of,
    known,
)
from srcad.compiler.backends.native.lowering import complex_scalars
from srcad.compiler.backends.native.lowering.builder import Numbers
from srcad.compiler.backends.native.lowering.context import Site, lowers, numeric_dtype
from srcad.compiler.backends.native.lowering.outcomes import NotLowered
from srcad.compiler.backends.native.lowering.scalars import as_index
from srcad.compiler.backends.native.lowering.views import Strided
from srcad.compiler.ir import nodes as ir
from srcad.kinds import Array, Scalar, is_complex
from srcad.runtime.scalars import largest, smallest

Formula = Callable[..., Atom]

_REAL_FUNCTIONS = (
    *(np.sqrt, np.cbrt, np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p),
    *(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2, np.hypot),
    *(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh, np.copysign, np.fmod),
)
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_LARGEST_UNROLLED_POWER = 16


def is_on_builtins(call: ir.Call) -> bool:
    """Whether this may be an operator on builtin numbers, which differ from NumPy's."""
    kinds = [ir.operand_kind(arg) for arg in call.args]
    builtin = all(isinstance(kind, Scalar) and kind.python is not False for kind in kinds)
    return builtin and not isinstance(call.function, np.ufunc)


def _is_python_arithmetic(call: ir.Call) -> bool:
    """Whether it has to raise where Python does."""
    return is_on_builtins(call) and not call.derived


def _fits_a_float(site: Site, integer: Atom) -> Atom:
    if dtype_of(integer) != INDEX:
        return TRUE
    apply = site.build.apply
    return site.build.both(
        apply("less_equal", -(2**53), integer), apply("less_equal", integer, 2**53)
    )


def has_mixed_rules(site: Site) -> bool:
    """Since 3.14, Python no longer makes a real operand complex, and zeros get other signs."""
    if sys.version_info < (3, 14) or site.dtype.kind != "c" or not is_on_builtins(site.call):
        return False
    return not all(is_complex(ir.operand_kind(arg)) for arg in site.call.args)


def arithmetic(*functions: Any, kinds: str = "fiu") -> Callable[[Formula], Formula]:
    """Declares `formula(site, *numbers)`, for numbers that have the result's dtype."""

    def register(formula: Formula) -> Formula:
        def lower(site: Site, *operands: Any) -> Numbers:
            if has_mixed_rules(site):
                raise NotLowered("a builtin complex number meets a real one")
            dtype, cast = site.dtype, site.build.cast
            if dtype.kind not in kinds:
                raise NotLowered(f"it has no machine code for {dtype}")

            def compute(*numbers: Atom) -> Atom:
                return formula(site, *[cast(number, dtype) for number in numbers])

            return site.map(compute, *operands)

        lowers(*functions)(lower)
        return formula

    return register


def direct(operation: str, site: Site, *numbers: Atom) -> Atom:
    return site.build.apply(operation, *numbers)


def _ring(operation: str, site: Site, a: Atom, b: Atom) -> Atom:
    """Integer arrays wrap round; a scalar that would is left to the fallback."""
    if site.dtype.kind == "f":
        return site.build.apply(operation, a, b)
    if site.dtype == FLAG:
        return site.build.apply("bitwise_or" if operation == "add" else "bitwise_and", a, b)
    if site.dtype == INDEX and isinstance(site.call.results[0].kind, Scalar):
        return site.build.exact(operation, as_index(a), as_index(b))
    return site.build.apply(operation, a, b)


for _ufunc in _REAL_FUNCTIONS:
    arithmetic(_ufunc, kinds="f")(partial(direct, _ufunc.__name__))
for _bitwise in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert):
    arithmetic(_bitwise, kinds="biu")(partial(direct, _bitwise.__name__))
arithmetic(np.add, kinds="bfiuc")(partial(_ring, "add"))
arithmetic(np.multiply, kinds="bfiuc")(partial(_ring, "multiply"))
arithmetic(np.subtract, kinds="fiuc")(partial(_ring, "subtract"))


def _number(site: Site, value: float) -> Atom:
    return constant(value, site.dtype)


@arithmetic(np.positive, kinds="fiuc")
@arithmetic(np.conjugate)
def _same(site: Site, x: Atom) -> Atom:
    return x


@arithmetic(np.negative, kinds="fiuc")
def _negative(site: Site, x: Atom) -> Atom:
    if site.dtype.kind in "fc":
        return site.build.apply("negative", x)
    return _ring("subtract", site, _number(site, 0), x)


@arithmetic(np.absolute, np.fabs, math.fabs)
def _absolute(site: Site, x: Atom) -> Atom:
    if site.dtype.kind == "f":
        return site.build.apply("absolute", x)
    return x if site.dtype.kind == "u" else _maximum(site, x, _negative(site, x))


@arithmetic(np.maximum, kinds="bfiu")
def _maximum(site: Site, a: Atom, b: Atom) -> Atom:
    if site.dtype == INDEX:
        return site.build.larger(as_index(a), as_index(b))
    return site.build.apply("maximum", a, b)


@arithmetic(np.minimum, kinds="bfiu")
def _minimum(site: Site, a: Atom, b: Atom) -> Atom:
    if site.dtype == INDEX:
        return site.build.smaller(as_index(a), as_index(b))
    return site.build.apply("minimum", a, b)


def _first_best(beats: str, of_integers: Formula, site: Site, *numbers: Atom) -> Atom:
    def better(best: Atom, other: Atom) -> Atom:
        if site.dtype.kind != "f":
            return of_integers(site, best, other)
        return site.build.select(site.build.apply(beats, other, best), other, best)

    return reduce(better, numbers)


arithmetic(largest, kinds="bfiu")(partial(_first_best, "greater", _maximum))
arithmetic(smallest, kinds="bfiu")(partial(_first_best, "less", _minimum))


@arithmetic(np.square, kinds="fiuc")
def _square(site: Site, x: Atom) -> Atom:
    return _ring("multiply", site, x, x)


def _check_divisor(site: Site, divisor: Atom) -> None:
    if site.dtype.kind != "f" or _is_python_arithmetic(site.call):
        site.build.check(site.build.cast(divisor, FLAG), guards=False)


def _divide(site: Site, a: Atom, b: Atom) -> Atom:
    _check_divisor(site, b)
    if site.dtype.kind == "c":
        return complex_scalars.divide(site.build, a, b, as_python=is_on_builtins(site.call))
    return site.build.apply("divide", a, b)


@lowers(np.divide)
def _true_divide(site: Site, a: Any, b: Any) -> Numbers:
    build = site.build
    if has_mixed_rules(site):
        raise NotLowered("a builtin complex number meets a real one")

    def compute(*numbers: Atom) -> Atom:
        # Python divides two integers exactly, and rounds only the quotient.
        if is_on_builtins(site.call) and all(dtype_of(n).kind != "f" for n in numbers):
            for number in numbers:
                build.check(_fits_a_float(site, number), guards=False)
        return _divide(site, *[build.cast(number, site.dtype) for number in numbers])

    return site.map(compute, a, b)


@arithmetic(np.reciprocal, kinds="fc")
def _reciprocal(site: Site, x: Atom) -> Atom:
    if site.dtype.kind == "c":
        _check_divisor(site, x)
    return site.build.apply("divide", _number(site, 1), x)


def _real_remainder(site: Site, a: Atom, b: Atom) -> Atom:
    apply, select, zero = site.build.apply, site.build.select, _number(site, 0)
    rest = apply("fmod", a, b)
    wrong_side = apply("not_equal", apply("less", rest, zero), apply("less", b, zero))
    moved = select(wrong_side, apply("add", rest, b), rest)
    return select(site.build.is_zero(rest), apply("copysign", zero, b), moved)


@arithmetic(np.remainder, kinds="fi")
def _remainder(site: Site, a: Atom, b: Atom) -> Atom:
    _check_divisor(site, b)
    if site.dtype.kind == "f":
        return _real_remainder(site, a, b)
    if site.dtype == INDEX and known(a) is None and at_most(1, as_index(b)):
        return site.build.let("remainder", (a, b), INDEX, (0,), (as_index(b) - 1,))
    return site.build.apply("remainder", a, b)


@arithmetic(np.floor_divide, kinds="fi")
def _floor_divide(site: Site, a: Atom, b: Atom) -> Atom:
    build = site.build
    _check_divisor(site, b)
    if site.dtype == INDEX:
        return build.quotient(as_index(a), as_index(b))
    if site.dtype.kind == "i":
        return build.apply("floor_divide", a, b)
    whole = build.apply("divide", build.apply("subtract", a, _real_remainder(site, a, b)), b)
    build.check(build.is_finite(whole))
    return build.apply("copysign", build.apply("rint", whole), build.apply("divide", a, b))


def whole_power(site: Site, x: Atom, exponent: int) -> Atom:
    if exponent < 2:
        return x if exponent else _number(site, 1)
    even = _square(site, whole_power(site, x, exponent // 2))
    return _ring("multiply", site, even, x) if exponent % 2 else even


def _real_power(site: Site, x: Atom, y: Atom) -> Atom:
    exponent = known(y)
    if exponent is not None and abs(exponent) <= _LARGEST_UNROLLED_POWER:
        # Inverting first keeps a result that is merely tiny from overflowing on the way.
        if exponent % 1 == 0:
            base = _reciprocal(site, x) if exponent < 0 else x
            return whole_power(site, base, abs(int(exponent)))
        if exponent % 1 == 0.5:
            return _half_power(site, x, exponent)
    return site.build.apply("power", x, y)


def _half_power(site: Site, x: Atom, exponent: float) -> Atom:
    build = site.build
    if exponent == 0.5 and isinstance(site.call.results[0].kind, Array):
        return build.apply("sqrt", x)
    # Unlike a square root, a power of -0 or of minus infinity is positive.
    x = build.select(build.apply("equal", x, _number(site, -np.inf)), _number(site, np.inf), x)
    root = build.apply("absolute", build.apply("sqrt", x))
    base = _reciprocal(site, root) if exponent < 0 else root
    return whole_power(site, base, int(abs(exponent) * 2))


@arithmetic(np.power, np.float_power, math.pow, kinds="fi")
def _power(site: Site, x: Atom, y: Atom) -> Atom:
    if site.dtype.kind == "i":
        if known(y) is None or not 0 <= known(y) < 64:
            raise NotLowered("an integer is raised to a power known only at run time")
        return whole_power(site, x, int(known(y)))
    result = _real_power(site, x, y)
    if _is_python_arithmetic(site.call) or site.call.function is math.pow:
        _check_domain(site, result)
    return result


def _check_domain(site: Site, result: Atom) -> None:
    """Python raises only where the result would not be finite; the fallback decides those."""
    if not site.call.derived:
        site.build.check(site.build.is_finite(result), guards=False)


def _from_math(operation: str, site: Site, *numbers: Atom) -> Atom:
    result = site.build.apply(operation, *numbers)
    _check_domain(site, result)
    return result


def _math_log(site: Site, x: Atom, base: Atom | None = None) -> Atom:
    result = _from_math("log", site, x)
    if base is None:
        return result
    return _from_math("divide", site, result, _from_math("log", site, base))


def _math_hypot(site: Site, *coordinates: Atom) -> Atom:
    return reduce(partial(_from_math, "hypot", site), coordinates, _number(site, 0))


for _name in (*(ufunc.__name__ for ufunc in _REAL_FUNCTIONS), "erf", "erfc", "lgamma"):
    if _name not in ("log", "hypot"):
        arithmetic(getattr(math, _name.replace("arc", "a")), kinds="f")(partial(_from_math, _name))
arithmetic(math.log, kinds="f")(_math_log)
arithmetic(math.hypot, kinds="f")(_math_hypot)


@arithmetic(np.deg2rad, math.radians, kinds="f")
def _radians(site: Site, x: Atom) -> Atom:
    return site.build.apply("multiply", x, _number(site, math.pi / 180))


@arithmetic(np.rad2deg, math.degrees, kinds="f")
def _degrees(site: Site, x: Atom) -> Atom:
    return site.build.apply("multiply", x, _number(site, 180 / math.pi))


@arithmetic(np.logaddexp, kinds="f")
def _logaddexp(site: Site, a: Atom, b: Atom) -> Atom:
    apply = site.build.apply
    # Equal infinities have no difference.
    gap = site.build.select(apply("equal", a, b), _number(site, 0), apply("subtract", a, b))
    smaller_share = apply("exp", apply("negative", apply("absolute", gap)))
    return apply("add", apply("maximum", a, b), apply("log1p", smaller_share))


@arithmetic(np.sign, kinds="fi")
def _sign(site: Site, x: Atom) -> Atom:
    build, zero = site.build, _number(site, 0)
    rest = build.select(build.is_zero(x), zero, x)
    rest = build.select(build.apply("less", x, zero), _number(site, -1), rest)
    return build.select(build.apply("greater", x, zero), _number(site, 1), rest)


@arithmetic(runtime.chain, kinds="fc")
def absorbing_product(site: Site, g: Atom, slope: Atom) -> Atom:
    product = site.build.apply("multiply", g, slope)
    if known(slope) is not None and np.isfinite(known(slope)):
        return product
    return site.build.select(site.build.is_zero(g), _number(site, 0), product)


def _rounded(operation: str, site: Site, x: Any) -> Numbers:
    def compute(number: Atom) -> Atom:
        return site.build.apply(operation, number) if dtype_of(number).kind in "fc" else number

    return site.map(compute, x)


for _operation, _functions in {
    "floor": (np.floor, math.floor),
    "ceil": (np.ceil, math.ceil),
    "trunc": (np.trunc, np.fix, math.trunc),
    "rint": (np.rint, np.round, round),
}.items():
    lowers(*_functions)(partial(_rounded, _operation))


def _common_dtype(site: Site, operands: list[Numbers]) -> DType:
    """The dtype that NumPy compares in: a builtin float gives way to the other operand's."""
    dtypes: list[Any] = []
    for arg, operand in zip(site.call.args, operands, strict=True):
        kind, dtype = ir.operand_kind(arg), numeric_dtype(operand)
        is_weak = isinstance(kind, Scalar) and kind.python and dtype != FLAG
        dtypes.append(dtype.type(0).item() if is_weak else dtype)
    common = np.result_type(*dtypes)
    if common.kind in "iu" or all(numeric_dtype(operand).kind not in "fc" for operand in operands):
        return INDEX if common != FLAG else FLAG
    return common


def _comparison(operation: str, site: Site, a: Any, b: Any) -> Numbers:
    build = site.build
    operands = [build.numbers(a), build.numbers(b)]
    dtype = _common_dtype(site, operands)

    def compare(x: Atom, y: Atom) -> Atom:
        left, right = build.cast(x, dtype), build.cast(y, dtype)
        # Python compares an integer with a float exactly. Rounding it can only make a false tie.
        if dtype.kind in "fc" and is_on_builtins(site.call):
            fit = build.both(_fits_a_float(site, x), _fits_a_float(site, y))
            build.check(build.either(fit, build.apply("not_equal", left, right)), guards=False)
        return build.apply(operation, left, right)

    return site.map(compare, *operands)


def _logical(operation: str, site: Site, *operands: Any) -> Numbers:
    def compute(*numbers: Atom) -> Atom:
        return site.build.apply(operation, *[site.build.cast(n, FLAG) for n in numbers])

    if not isinstance(site.call.function, np.ufunc):
        operands = tuple(map(site.build.number, operands))
    return site.map(compute, *operands)


for _compare in _COMPARISONS:
    lowers(_compare)(partial(_comparison, _compare.__name__))
for _name in ("and", "or", "xor"):
    lowers(getattr(np, f"logical_{_name}"))(partial(_logical, f"bitwise_{_name}"))
lowers(np.logical_not, operator.not_)(partial(_logical, "invert"))


def _classified(question: str, site: Site, x: Any) -> Numbers:
    build = site.build

    def compute(number: Atom) -> Atom:
        if dtype_of(number).kind != "f":
            number = build.cast(number, DOUBLE)
        if question == "isinf":
            infinity = constant(np.inf, dtype_of(number))
            return build.apply("equal", build.apply("absolute", number), infinity)
        return build.is_finite(number) if question == "isfinite" else build.apply(question, number)

    return site.map(compute, x)


for _name in ("isnan", "isinf", "isfinite"):
    lowers(getattr(np, _name), getattr(math, _name))(partial(_classified, _name))
lowers(np.signbit)(partial(_classified, "signbit"))


@lowers(np.where)
def _where(site: Site, condition: Any, x: Any, y: Any) -> Numbers:
    build = site.build

    def choose(test: Atom, a: Atom, b: Atom) -> Atom:
        test = build.cast(test, FLAG)
        return build.select(test, build.cast(a, site.dtype), build.cast(b, site.dtype))

    return site.map(choose, condition, x, y)


@lowers(float, int, bool, operator.truth, operator.index)
def _builtin_number(site: Site, x: Any) -> Atom:
    return site.build.cast(site.build.number(x), site.dtype)


@lowers(np.float64, np.float32, np.complex128, np.complex64, np.bool_, np.real)
@lowers(np.int64, np.int32, np.int16, np.int8, np.uint64, np.uint32, np.uint16, np.uint8)
def _converted(site: Site, x: Any) -> Numbers:
    if isinstance(x, Strided) and x.dtype == site.dtype:
        return x
    return site.map(lambda number: number, x)
