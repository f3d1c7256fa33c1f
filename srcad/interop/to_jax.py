"""A flat call as a JAX primitive. Its tangent and its transpose are the same primitive again."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from srcad.errors import SrcadError
from srcad.interop.calls import Bridge, FlatCall
from srcad.tape.values import structures

# By name, so that checking types needs no JAX.
jax, ad, batching, mlir = (
    importlib.import_module(f"jax{name}")
    for name in ("", ".interpreters.ad", ".interpreters.batching", ".interpreters.mlir")
)

_primitive = importlib.import_module("jax.extend.core").Primitive("srcad_call")
_primitive.multiple_results = True


def wrapped(bridge: Bridge, result_shape: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        flat, arrays = bridge.split(args, kwargs, lambda value: isinstance(value, jax.Array))
        known = None
        if result_shape is not None:
            flat.result = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), result_shape)
            known = _kinds(structures.leaves(flat.result))
        return flat.restored(_primitive.bind(*arrays, call=_Application(flat, known)))

    return call


@dataclass(eq=False)
class _Application:
    flat: FlatCall
    # The shape and dtype of each output, once they are known.
    kinds: list[Any] | None = None
    # For a tangent: how many arrays come before the tangents, and the call that transposes it.
    count: int = 0
    transposed: _Application | None = None

    def fitted(self, outputs: Sequence[Any]) -> list[Any]:
        if self.kinds is None:
            self.kinds = _kinds(outputs)
        came, wanted = [x.shape for x in outputs], [kind.shape for kind in self.kinds]
        if came != wanted:
            raise SrcadError(
                f"as_jax: the result has shapes {came}, but JAX was told to expect {wanted}. They "
                "must follow from the shapes of the arguments, or be those of result_shape."
            )
        return [np.asarray(x, kind.dtype) for x, kind in zip(outputs, self.kinds, strict=True)]

    def run(self, *arrays: Any) -> list[Any]:
        return self.fitted(self.flat.evaluate(arrays))


def _kinds(arrays: Any) -> list[Any]:
    """JAX has no float64 unless it is enabled."""
    return [jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in arrays]


def _is_float(array: Any) -> bool:
    return bool(np.issubdtype(array.dtype, np.inexact))


def _evaluate(*arrays: Any, call: _Application) -> list[Any]:
    return [jax.numpy.asarray(output) for output in call.run(*arrays)]


def _abstract(*arrays: Any, call: _Application) -> list[Any]:
    if call.kinds is None:
        try:
            with np.errstate(all="ignore"):
                call.run(*(np.ones(x.shape, x.dtype) for x in arrays))
        except Exception as error:
            raise SrcadError(
                f"as_jax: to learn the shapes of its result, the function was tried on ones, and "
                f"raised {error!r}. Pass result_shape=jax.ShapeDtypeStruct(shape, dtype)."
            ) from error
    return [jax.core.ShapedArray(kind.shape, kind.dtype) for kind in call.kinds or ()]


def _call_back(*arrays: Any, call: _Application) -> Any:
    return jax.pure_callback(call.run, call.kinds, *arrays)


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, call: _Application) -> Any:
    count, pull = len(arrays), None
    wanted = [k for k in range(count) if type(tangents[k]) is not ad.Zero and _is_float(arrays[k])]
    if any(isinstance(array, jax.core.Tracer) for array in arrays) or not wanted:
        outputs = _primitive.bind(*arrays, call=call)
    else:  # outside `jit`, one run of the function serves the value and the gradient
        found, pull = call.flat.record(arrays, wanted)
        outputs = [jax.numpy.asarray(output) for output in call.fitted(found)]
    back = call.flat.transpose(count, wanted, pull)
    transposed = _Application(back, _kinds(arrays[k] for k in wanted))
    kinds = _kinds(filter(_is_float, outputs))
    forward = _Application(call.flat.tangent(count, wanted), kinds, count, transposed)
    given = [tangents[k] for k in wanted]
    pushed = iter(_primitive.bind(*arrays, *given, call=forward) if wanted else ())
    return outputs, [
        next(pushed) if wanted and _is_float(x) else ad.Zero(jax.typeof(x).to_tangent_aval())
        for x in outputs
    ]


def _transpose(cotangents: Sequence[Any], *given: Any, call: _Application) -> list[Any]:
    """JAX's cotangent of a complex number is the conjugate of srcad's."""
    arrays, tangents = given[: call.count], given[call.count :]
    filled = [ad.instantiate_zeros(g).conj() for g in cotangents]
    found = _primitive.bind(*arrays, *filled, call=call.transposed)
    pairs = zip(tangents, found, strict=True)
    return [None] * call.count + [g.conj() if ad.is_undefined_primal(t) else None for t, g in pairs]


def _batch(arrays: Sequence[Any], axes: Sequence[Any], *, call: _Application) -> Any:
    mapped = {
        k: jax.numpy.moveaxis(arrays[k], axis, 0) for k, axis in enumerate(axes) if axis is not None
    }

    def one(items: dict[int, Any]) -> Any:
        return _primitive.bind(*(items.get(k, x) for k, x in enumerate(arrays)), call=call)

    outputs = jax.lax.map(one, mapped)
    return outputs, [0] * len(outputs)


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_abstract)
mlir.register_lowering(_primitive, mlir.lower_fun(_call_back, multiple_results=True))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
