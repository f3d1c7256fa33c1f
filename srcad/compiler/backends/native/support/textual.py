"""Lets functions written as LLVM text use this package.

`add_text(frame, text)` adds them to the frame's module, and defines each `@rt.` name that they
mention; the text does not declare these. `call_text` calls one that has a subroutine's form,
`i1 @name(..., ptr %state)`, where false means that an error is set and the call must end.

Mathematics takes no state and cannot fail. T is f64, f32, or a vector such as v8f64:

    T @rt.exp.T(T), T @rt.pow.T(T, T), and so on for all of `MATH_FUNCTIONS`

All others have a subroutine's form, so `ptr %state` follows the parameters below. They store any
result through the first. F is f64 or f32. M is a matrix: `ptr data, i64 row_step, i64 column_step`,
counted in elements.

    @rt.allocate(ptr result, i64 bytes)      lives until freed, or the call ends
    @rt.free(ptr data)
    @rt.reserve(ptr block, i64 bytes)        `block` is `{ptr data, i64 capacity, ptr}`, zero at
                                             first; it grows geometrically and keeps its contents
    @rt.poll(i64 work)
    @rt.matmul.F(i64 m, i64 n, i64 k, F alpha, F beta, M a, M b, M out)
    @rt.matmul_in_tiles.F(...)               alike; it also needs the threads and longer to compile
    @rt.solve.F(ptr failed, i64 n, i64 columns, M a, M b, M out)          `failed` is an i1
    @rt.triangular.F(ptr failed, i64 n, i64 columns, M a, M b, M out, i1 lower, i1 unit)
    @rt.inverse.F(ptr failed, i64 n, M a, M out), and @rt.cholesky.F alike
    @rt.slogdet.F(ptr sign, ptr size, i64 n, M a)
    @rt.parallel(ptr body, i64 length, i64 chunk, ptr shared, i64 work)   see `parallel_for`

Code on a worker thread may use all but `reserve`; what it allocates ends with its chunk. For
anything else, such as calling Python, write a `frame.subroutine` and call it by its name.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from srcad.compiler.backends.native.support import linalg, memory
from srcad.compiler.backends.native.support.emit import (
    F32,
    F64,
    I1,
    I64,
    PTR,
    Strided,
    Term,
    Type,
    Value,
    call,
)
from srcad.compiler.backends.native.support.frame import Frame
from srcad.compiler.backends.native.support.mathematics import MATH_FUNCTIONS, math_function
from srcad.compiler.backends.native.support.matmul import PRODUCTS, emit_matmul, product_parameters
from srcad.compiler.backends.native.support.matrices import MATRIX
from srcad.compiler.backends.native.support.threads import parallel_for
from srcad.compiler.backends.native.support.tiles import TILED_PRODUCTS

_MENTION = re.compile(r"@\"?(rt\.(\w+)(?:\.(?:v(\d+))?(f32|f64))?)\b")
_ELEMENTS = {"f32": F32, "f64": F64}
_DTYPES: dict[Type, np.dtype[Any]] = {F32: np.dtype(np.float32), F64: np.dtype(np.float64)}


def add_text(frame: Frame, text: str) -> None:
    module = frame.function.module
    for symbol, name, lanes, suffix in dict.fromkeys(_MENTION.findall(text)):
        if symbol in module.globals:
            continue
        element = _ELEMENTS.get(suffix)
        if name in MATH_FUNCTIONS:
            _define_math(
                module, symbol, name, ir.VectorType(element, int(lanes)) if lanes else element
            )
        else:
            parameters, emit = _services(element)[name]
            service = frame.subroutine(symbol, parameters)
            service.function.attributes.add("alwaysinline")
            emit(service, *service.arguments)
            service.finish()
    module.texts.append(text)


def call_text(frame: Frame, name: str, arguments: Sequence[Value]) -> None:
    frame.fail_if(~call(frame.builder, name, I1, *arguments, frame.state.address))


def _define_math(module: Value, symbol: str, name: str, type: Type) -> None:
    target = math_function(module, name, type)
    function = ir.Function(module, target.function_type, symbol)
    function.linkage = "internal"
    function.attributes.add("alwaysinline")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(builder.call(target, function.args))


def _allocate(frame: Frame, result: Value, size: Value) -> None:
    frame.builder.store(memory.allocate(frame, size), result)


def _services(element: Type) -> dict[str, tuple[tuple[Type, ...], Callable[..., None]]]:
    def matrices(fields: Sequence[Value], *shapes: tuple[Value, Value]) -> list[Strided]:
        return [
            Strided(fields[3 * i], _DTYPES[element], shape, tuple(fields[3 * i + 1 : 3 * i + 3]))
            for i, shape in enumerate(shapes)
        ]

    def matmul(routines: Any, frame: Frame, m: Value, n: Value, k: Value, *rest: Value) -> None:
        a, b, out = matrices(rest[2:], (m, k), (k, n), (m, n))
        emit_matmul(frame, a, b, out, rest[0], rest[1], routines)

    def solve(frame: Frame, failed: Value, n: Value, width: Value, *rest: Value) -> None:
        operands = matrices(rest, (n, n), (n, width), (n, width))
        frame.builder.store(linalg.emit_solve(frame, *operands), failed)

    def triangular(frame: Frame, failed: Value, n: Value, width: Value, *rest: Value) -> None:
        a, b, out = matrices(rest, (n, n), (n, width), (n, width))
        outcome = linalg.emit_solve_triangular(frame, a, b, out, lower=rest[9], unit=rest[10])
        frame.builder.store(outcome, failed)

    def inverse(frame: Frame, failed: Value, n: Value, *rest: Value) -> None:
        frame.builder.store(linalg.emit_inverse(frame, *matrices(rest, (n, n), (n, n))), failed)

    def cholesky(frame: Frame, failed: Value, n: Value, *rest: Value) -> None:
        frame.builder.store(linalg.emit_cholesky(frame, *matrices(rest, (n, n), (n, n))), failed)

    def slogdet(frame: Frame, sign: Value, size: Value, n: Value, *rest: Value) -> None:
        results = linalg.emit_slogdet(frame, *matrices(rest, (n, n)))
        for address, result in zip((sign, size), results, strict=True):
            Term(frame.builder, address).store(result)

    product = product_parameters(element)
    return {
        "allocate": ((PTR, I64), _allocate),
        "free": ((PTR,), memory.free),
        "reserve": ((PTR, I64), memory.reserve),
        "poll": ((I64,), Frame.poll),
        "matmul": (product, partial(matmul, PRODUCTS)),
        "matmul_in_tiles": (product, partial(matmul, TILED_PRODUCTS)),
        "solve": ((PTR, I64, I64, *MATRIX * 3), solve),
        "triangular": ((PTR, I64, I64, *MATRIX * 3, I1, I1), triangular),
        "inverse": ((PTR, I64, *MATRIX * 2), inverse),
        "cholesky": ((PTR, I64, *MATRIX * 2), cholesky),
        "slogdet": ((PTR, PTR, I64, *MATRIX), slogdet),
        "parallel": ((PTR, I64, I64, PTR, I64), parallel_for),
    }
