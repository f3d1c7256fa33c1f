"""Functions of whole numbers. One whose result outgrows 64 bits is left to the fallback."""

from typing import Any

import numpy as np

from srcad.compiler.affine.forms import INDEX, Index
from srcad.compiler.backends.native.loops.indices import FLAG, Atom, known
from srcad.compiler.backends.native.loops.nodes import While
from srcad.compiler.backends.native.lowering.context import Context, Site, lowers
from srcad.compiler.backends.native.lowering.elementwise import arithmetic, is_on_builtins
from srcad.compiler.backends.native.lowering.outcomes import NotLowered
from srcad.compiler.backends.native.lowering.scalars import as_index
from srcad.kinds import Scalar


def _require_builtins(site: Site) -> None:
    if site.dtype != INDEX or not is_on_builtins(site.call):
        raise NotLowered("it has machine code only for builtin integers")


@arithmetic(np.left_shift, kinds="i")
def _left_shift(site: Site, x: Atom, count: Atom) -> Atom:
    _require_builtins(site)
    factor = site.build.apply("left_shift", 1, site.build.between(as_index(count), 0, 62))
    return site.build.exact("multiply", as_index(x), as_index(factor))


@arithmetic(np.right_shift, kinds="i")
def _right_shift(site: Site, x: Atom, count: Atom) -> Atom:
    _require_builtins(site)
    return site.build.apply("right_shift", x, site.build.between(as_index(count), 0, 63))


@lowers(np.power)
def _power(site: Site, x: Any, y: Any) -> Atom:
    build = site.build
    if site.dtype != INDEX or not isinstance(site.call.results[0].kind, Scalar):
        raise NotLowered("an integer is raised to a power known only at run time")
    base, exponent = build.integer(x), build.integer(y)
    build.check(build.apply("greater_equal", exponent, 0))
    if known(base) == -1:
        return build.select(_is_odd(build, exponent), -1, 1)
    result, square, left = build.cell(1), build.cell(base), build.cell(exponent)
    with build.loop(64):
        bits, factor = build.load(left), build.load(square)
        used = as_index(build.select(_is_odd(build, bits), factor, 1))
        build.store(result, (), build.exact("multiply", build.load(result), used))
        build.emit(While(build.apply("greater", bits, 1)))
        build.store(left, (), build.apply("right_shift", bits, 1))
        build.store(square, (), build.exact("multiply", factor, factor))
    return build.load(result)


def _is_odd(build: Context, number: Index) -> Atom:
    return build.cast(build.apply("bitwise_and", number, 1), FLAG)
