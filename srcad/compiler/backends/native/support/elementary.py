"""exp, log and their kin as straight-line arithmetic, on a float or a vector of floats.

Results are within 3 units in the last place, and right for infinities, NaN and subnormal numbers.
"""

import math
from decimal import Decimal

from llvmlite import ir

from srcad.compiler.backends.native.support.emit import (
    F32,
    F64,
    I32,
    I64,
    Term,
    Type,
    call,
    intrinsic,
    muladd,
)
from srcad.compiler.backends.native.support.engine import host
from srcad.compiler.backends.native.support.polynomials import evaluate, fit
from srcad.datatypes import dataclass


@dataclass(frozen=True, slots=True)
class _Format:
    integer: Type
    fraction_bits: int
    bias: int
    # log(2) in two parts. The first is short, so that its product with any exponent is exact.
    ln2: tuple[float, float]
    exp_degree: int
    log_degree: int
    sine_degree: int

    @property
    def rounder(self) -> float:
        """Adding this leaves the nearest integer in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits


_DOUBLE = _Format(I64, 52, 1023, (0.6931471803691238, 1.9082149292705877e-10), 10, 6, 5)
_SINGLE = _Format(I32, 23, 127, (0.693145751953125, 1.4286068203094173e-06), 5, 2, 2)
_LN2 = math.log(2)
# pi / 2 in parts of 33 bits, whose products with a quadrant number under 2**20 are exact.
_HALF_PI = (
    1.5707963267341256,
    6.077100506303966e-11,
    2.0222662487111665e-21,
    8.4784276603689e-32,
)
# pi / 4 in two parts. The first is short, so that its multiples are exact in single precision too.
_QUARTER_PI = 0.78515625, 0.00024191339744830962
_TAN_SIXTEENTH = math.sqrt(2) - 1  # of a turn
SINE_LIMIT = 1e6
_LARGEST_RISE = 1e38
# Beyond this size of `y * log(x)`, the logarithm's own error would show in `power`.
_POWER_LIMIT = 32.0


def like(type: Type, element: Type) -> Type:
    """A type with as many lanes as `type`."""
    return ir.VectorType(element, type.count) if isinstance(type, ir.VectorType) else element


def _format(x: Term) -> _Format:
    return _DOUBLE if x.type == like(x.type, F64) else _SINGLE


def _bits(x: Term) -> Term:
    return x.cast("bitcast", like(x.type, _format(x).integer))


def _exp_series(k: int) -> Decimal:
    """(exp(r) - 1 - r) / r**2"""
    return 1 / Decimal(math.factorial(k + 2))


def _log_series(k: int) -> Decimal:
    """(2 atanh(s) - 2 s) / s**3, in powers of s**2"""
    return 2 / Decimal(2 * k + 3)


def _sine_series(k: int) -> Decimal:
    """(sin(r) - r) / r**3, in powers of r**2"""
    return Decimal(-1) ** (k + 1) / Decimal(math.factorial(2 * k + 3))


def _cosine_series(k: int) -> Decimal:
    """(cos(r) - 1 + r**2 / 2) / r**4, in powers of r**2"""
    return Decimal(-1) ** k / Decimal(math.factorial(2 * k + 4))


def _arctangent_series(k: int) -> Decimal:
    """(atan(r) - r) / r**3, in powers of r**2"""
    return Decimal(-1) ** (k + 1) / Decimal(2 * k + 3)


def _split_exponential(x: Term, tail: Term | None = None) -> tuple[Term, Term]:
    """`n + rounder` and `p`, such that `exp(x + tail) = 2**n * (1 + p)`."""
    form = _format(x)
    rounded = muladd(x, 1 / _LN2, form.rounder)
    n = rounded - form.rounder
    r = muladd(n, -form.ln2[1], muladd(n, -form.ln2[0], x))
    if tail is not None:
        r += tail
    curve = evaluate(fit(_exp_series, -0.347, 0.347, form.exp_degree), r)
    return rounded, muladd(r * r, curve, r)


def _power_of_two(exponent: Term, real: Term) -> Term:
    """Only the low bits of `exponent` count."""
    form = _format(real)
    return ((exponent + form.bias) << form.fraction_bits).cast("bitcast", real.type)


def _picked(first: Term, second: Term, lanes: range) -> Term:
    mask = ir.VectorType(I32, len(lanes))([*lanes])
    return Term(first.builder, first.builder.shuffle_vector(first, second, mask))


def _halves(x: Term) -> tuple[Term, Term]:
    half = x.type.count // 2
    return _picked(x, x, range(half)), _picked(x, x, range(half, 2 * half))


def _scale(x: Term, rounded: Term) -> Term:
    """`x * 2**n`, rounded once even where that overflows or is subnormal."""
    form, lanes = _format(x), getattr(x.type, "count", 1)
    if host().has_avx512 and lanes * form.integer.width == 1024:
        low, high = map(_scale, _halves(x), _halves(rounded))
        return _picked(low, high, range(lanes))
    if host().has_avx512 and lanes * form.integer.width == 512:
        name = f"llvm.x86.avx512.mask.scalef.{'pd' if form is _DOUBLE else 'ps'}.512"
        every_lane, current_rounding = ir.IntType(lanes)(-1), I32(4)
        n = rounded - form.rounder
        return call(x.builder, name, x.type, x, n, x, every_lane, current_rounding)
    exponent = _bits(rounded) - _bits(Term(x.builder, form.rounder, x.type))
    half = exponent >> 1
    return x * _power_of_two(half, x) * _power_of_two(exponent - half, x)


def exp(x: Term) -> Term:
    form = _format(x)
    limit = (form.bias + form.fraction_bits + 2) * _LN2
    rounded, p = _split_exponential(x.at_most(limit).at_least(-limit))
    return _scale(p + 1.0, rounded)


def expm1(x: Term) -> Term:
    form = _format(x)
    bounded = x.at_most((form.bias + 1.25) * _LN2).at_least(-40.0)
    rounded, p = _split_exponential(bounded)
    half = _power_of_two(_bits(rounded) - 1, x)  # 2**n itself may overflow
    return (abs(x) < 2.0**-60).select(x, muladd(half, p, half - 0.5) * 2.0)


def tanh(x: Term) -> Term:
    rounded, p = _split_exponential(abs(x).at_most(20.0) * 2.0)
    scale = _power_of_two(_bits(rounded), x)
    ratio = muladd(scale, p, scale - 1.0) / muladd(scale, p, scale + 1.0)
    return intrinsic(x.builder, "copysign", ratio, x)


def sinh(x: Term) -> tuple[Term, Term]:
    """The result, and whether `exp` overflows on the way, although the result may not."""
    rise = expm1(abs(x))
    size = (rise + rise / (rise + 1.0)) * 0.5
    return intrinsic(x.builder, "copysign", size, x), rise > _LARGEST_RISE


def cosh(x: Term) -> tuple[Term, Term]:
    """As `sinh`, with which it shares its exponential."""
    rise = expm1(abs(x))
    return muladd(rise * 0.5, rise / (rise + 1.0), 1.0), rise > _LARGEST_RISE


def _split_logarithm(x: Term) -> tuple[Term, Term]:
    """`k` and `f`, such that a positive, normal `x = 2**k * (1 + f)` with `1 + f` near 1."""
    form = _format(x)
    shifted = _bits(x) - _bits(Term(x.builder, math.sqrt(0.5), x.type))
    exponent = shifted >> form.fraction_bits
    fraction = (_bits(x) - (exponent << form.fraction_bits)).cast("bitcast", x.type)
    return exponent.cast("trunc", like(x.type, I32)).cast("sitofp", x.type), fraction - 1.0


def _logarithm(x: Term, k: Term, f: Term, correction: Term | None = None) -> Term:
    form = _format(x)
    s = f / (f + 2.0)
    square, half_square = s * s, f * f * 0.5
    series = muladd(
        square, evaluate(fit(_log_series, 0.0, 0.0295, form.log_degree), square), half_square
    )
    small = k * form.ln2[1] if correction is None else muladd(k, form.ln2[1], correction)
    result = muladd(k, form.ln2[0], f - (half_square - muladd(s, series, small)))
    special = x.eq(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(result, special)


def log(x: Term) -> Term:
    form = _format(x)
    subnormal = x < 2.0 ** (1 - form.bias)
    k, f = _split_logarithm(subnormal.select(x * 2.0**form.fraction_bits, x))
    return _logarithm(x, subnormal.select(k - form.fraction_bits, k), f)


def log1p(x: Term) -> Term:
    total = x + 1.0
    lost = (x - (total - 1.0)) / total
    return total.eq(1.0).select(x, _logarithm(total, *_split_logarithm(total), lost))


def _sine_in_quadrant(x: Term, ahead: int) -> Term:
    form = _format(x)
    r = x.cast("fpext", like(x.type, F64))
    rounded = muladd(r, 2 / math.pi, _DOUBLE.rounder)
    n = rounded - _DOUBLE.rounder
    for part in _HALF_PI if form is _DOUBLE else _HALF_PI[:3]:
        r = muladd(n, -part, r)
    r = r.cast("fptrunc", x.type)
    quadrant = _bits(rounded).cast("trunc", like(x.type, form.integer)) + ahead
    square = r * r
    odd = evaluate(fit(_sine_series, 0.0, 0.617, form.sine_degree), square)
    even = evaluate(fit(_cosine_series, 0.0, 0.617, form.sine_degree), square)
    sine = muladd(r * square, odd, r)
    cosine = muladd(square * square, even, muladd(square, -0.5, 1.0))
    sign = (quadrant & 2) << (form.integer.width - 2)
    signed: Term = _bits((quadrant & 1).eq(0).select(sine, cosine)) ^ sign
    return signed.cast("bitcast", x.type)


def sin(x: Term) -> tuple[Term, Term]:
    """The result, and the lanes in which it cannot be trusted."""
    return x.eq(0.0).select(x, _sine_in_quadrant(x, 0)), abs(x) > SINE_LIMIT


def cos(x: Term) -> tuple[Term, Term]:
    """The result, and the lanes in which it cannot be trusted."""
    return _sine_in_quadrant(x, 1), abs(x) > SINE_LIMIT


def atan2(y: Term, x: Term) -> tuple[Term, Term]:
    """The result, and the lanes in which it cannot be trusted."""
    rise, run = abs(y), abs(x)
    # The angle is a whole number of eighths of a turn, plus one whose tangent is `r`.
    is_steep, is_flat = rise * _TAN_SIXTEENTH > run, rise <= run * _TAN_SIXTEENTH
    top = is_steep.select(-run, is_flat.select(rise, rise - run))
    r = top / is_steep.select(rise, is_flat.select(run, rise + run))
    eighths = is_steep.select(2.0, is_flat.select(0.0, Term(x.builder, 1.0, x.type)))
    r, eighths = (x < 0.0).select(-r, r), (x < 0.0).select(4.0 - eighths, eighths)
    square = r * r
    curve = evaluate(fit(_arctangent_series, 0.0, 0.1716, _format(x).exp_degree), square)
    high, low = _QUARTER_PI
    angle = muladd(eighths, high, r + muladd(r * square, curve, eighths * low))
    is_moderate = (rise + run > 1e-30) & (rise + run < 1e30)
    return intrinsic(x.builder, "copysign", angle, y), ~is_moderate


def atan(x: Term) -> tuple[Term, Term]:
    return atan2(x, Term(x.builder, 1.0, x.type))


def asin(x: Term) -> tuple[Term, Term]:
    return atan2(x, _other_side(x))


def acos(x: Term) -> tuple[Term, Term]:
    return atan2(_other_side(x), x)


def _other_side(x: Term) -> Term:
    return intrinsic(x.builder, "sqrt", (1.0 - x) * (x + 1.0))


def _long_logarithm(x: Term) -> tuple[Term, Term]:
    """log(x) as an unevaluated sum, good to about 59 bits. It needs a fused multiply-add."""
    k, f = _split_logarithm(x)
    divisor = f + 2.0
    inverse = 1.0 / divisor
    s = f * inverse
    s_error = muladd(-s, f, muladd(s, -2.0, f)) * inverse
    square = s * s
    rest = s * square * evaluate(fit(_log_series, 0.0, 0.0295, 7), square)
    rest += muladd(k, _DOUBLE.ln2[1], muladd(square, 2.0, 2.0) * s_error)
    whole = k * _DOUBLE.ln2[0]
    rough = muladd(s, 2.0, whole)
    rest += muladd(s, 2.0, whole - rough)
    high = rough + rest
    return high, (rough - high) + rest


def power(x: Term, y: Term) -> tuple[Term, Term]:
    """The result, and the lanes in which it cannot be trusted. It needs a fused multiply-add."""
    if _format(x) is _SINGLE:
        wide = like(x.type, F64)
        result, doubtful = power(x.cast("fpext", wide), y.cast("fpext", wide))
        return result.cast("fptrunc", like(x.type, F32)), doubtful
    high, low = _long_logarithm(x)
    exponent = high * y
    rounded, p = _split_exponential(exponent, muladd(low, y, muladd(high, y, -exponent)))
    ordinary = (x >= 2.0**-1022) & (x < math.inf) & (abs(exponent) < _POWER_LIMIT)
    return (p + 1.0) * _power_of_two(_bits(rounded), x), ~ordinary
