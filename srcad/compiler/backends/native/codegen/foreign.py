"""Calls of other libraries' C functions, which need no GIL."""

from collections.abc import Callable

from srcad.compiler.affine.forms import INDEX
from srcad.compiler.backends.native.codegen.places import Places
from srcad.compiler.backends.native.codegen.text import Operand, literal, type_name
from srcad.compiler.backends.native.loops.indices import ADDRESS, dtype_of
from srcad.compiler.backends.native.loops.nodes import Invoke, Stride
from srcad.compiler.backends.native.support.distributions import legacy_normal
from srcad.compiler.backends.native.support.frame import STATE

# About what an inner loop spends on one entry, in simple instructions.
_WORK_PER_ENTRY = 30


def _call_inner_loop(out: Places, symbol: str, invoke: Invoke) -> None:
    atoms = [arg for arg in invoke.args if not isinstance(arg, Stride)]
    lengths = [atom for atom in atoms if dtype_of(atom) != ADDRESS]
    steps = [
        out.scaled(out.distance(arg.buffer, arg.step), arg.buffer.dtype.itemsize)
        for arg in invoke.args
        if isinstance(arg, Stride)
    ]
    if lengths != [1]:
        out.subroutine("rt.poll", out.product(lengths[:2], _WORK_PER_ENTRY))
    groups = [*map(out.atom, atoms[: -len(lengths)])], [*map(out.atom, lengths)], steps
    arrays = map(out.words, groups)
    out.declarations[symbol] = f'@"{symbol}" = external global [2 x ptr]'
    pair = Operand(f'@"{symbol}"', ADDRESS)
    function, data = (out.read(out.moved(pair, literal(k), INDEX).text, ADDRESS) for k in (0, 1))
    out.emit(f"call void {function.text}({', '.join(map(str, [*arrays, data]))})")


def _draw(out: Places, name: str, invoke: Invoke) -> None:
    number, _, symbol = name.partition(".")
    address = Operand("%state", ADDRESS)
    # From the state to the table, to the stream, and to the bit generator that NumPy takes.
    for position in [*STATE].index("streams"), int(number), *[0] * (symbol != legacy_normal.symbol):
        address = out.read(out.moved(address, literal(position), INDEX).text, ADDRESS)
    _call_function(out, symbol, invoke, address)


def _call_function(out: Places, symbol: str, invoke: Invoke, *first: Operand) -> None:
    args = [*first, *map(out.atom, invoke.args)]
    result = type_name(invoke.results[0].dtype) if invoke.results else "void"
    out.declarations[symbol] = f'declare {result} @"{symbol}"({", ".join(a.type for a in args)})'
    call = f'call {result} @"{symbol}"({", ".join(map(str, args))})'
    if invoke.results:
        out.values[invoke.results[0]] = out.define(invoke.results[0].dtype, 1, call)
    else:
        out.emit(call)


FOREIGN_CALLS: dict[str, Callable[[Places, str, Invoke], None]] = {
    "ufunc": _call_inner_loop,
    "c": _call_function,
    "draw": _draw,
}
