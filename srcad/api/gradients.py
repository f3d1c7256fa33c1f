"""`grad` and `value_and_grad`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, Protocol, TypedDict, Unpack, overload

import numpy as np

from srcad.api.derivative import Derivative
from srcad.api.options import Selector, either, locate
from srcad.dispatch import jobs
from srcad.errors import SrcadError
from srcad.tape.levels import Level

Wrt = Selector | tuple[Selector, ...]
P = ParamSpec("P")


class Options(TypedDict, total=False):
    has_aux: bool
    unconnected: str
    backend: str
    overrides: Mapping[Any, Any] | None
    argnums: Wrt | None
    check_finite: bool
    memory: float | None


class Decorator(Protocol):
    def __call__(self, f: Callable[P, Any], /) -> Derivative[P]: ...


class ValueAndGradient(Derivative[...]):
    operator, suffix, summary = "value_and_grad", "value_and_grad", "The value and the gradient of"
    with_value = True
    sums = False  # whether a result of any shape is summed

    def __init__(self, *args: Any, check_finite: bool = False, **options: Any) -> None:
        super().__init__(*args, **options)
        self.check_finite = check_finite

    @property
    def options(self) -> dict[str, Any]:
        own = {"has_aux": self.has_aux, "unconnected": self.unconnected}
        return super().options | own | {"check_finite": self.check_finite}

    @functools.cached_property
    def job(self) -> jobs.Job | None:
        if self.check_finite:
            return None
        return jobs.Gradient(
            self.wrt, self.is_tuple, self.has_aux, self.with_value, self.unconnected, self.sums
        )

    def evaluate(self, level: Level, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A call of cached code needs none of the general form, which is slow to import.
        from srcad.api import debugging

        with debugging.checking_finite() if self.check_finite else contextlib.nullcontext():
            return self._record_and_pull(level, args, kwargs)

    def _record_and_pull(self, level: Level, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from srcad.api import running
        from srcad.tape.recording import is_zero

        given, named = list(args), dict(kwargs)
        slots = locate(self.parameters, self.wrt, given, named)
        recording = running.prepare(level, slots, given, named)
        if self.unconnected == "error":
            recording.sweep.cuts, recording.sweep.is_simple = [], False
        elif self.unconnected == "none":
            recording.sweep.doubts = recording.sweep.doubts or is_zero
        returned = recording.run(self.function, given, named, self._scalar_result)
        found = recording.pull(level, [np.ones(np.shape(recording.result))[()]])
        each = running.per_slot(slots, running.gradients(level, recording, found, self.unconnected))
        return returned, tuple(each) if self.is_tuple else each[0]

    def _scalar_result(self, returned: Any) -> Any:
        value = without_aux(self.function, returned) if self.has_aux else returned
        is_number = isinstance(value, float | int | complex | np.number | np.bool_ | np.ndarray)
        if not is_number or np.iscomplexobj(value) or not (self.sums or np.size(value) == 1):
            pair = ", or has_aux=True" if isinstance(value, tuple) and not self.has_aux else ""
            each = " For a function of each entry, use srcad.elementwise_grad." * (
                is_number and not np.iscomplexobj(value)
            )
            wanted = "number or array as its" if self.sums else "scalar"
            where, name = _place_and_name(self.function)
            raise SrcadError(
                f"{where}{self.operator} needs a real {wanted} result, but {name} returned "
                f"{_described(value)}. Use srcad.jacobian or srcad.vjp{pair}.{each}"
            )
        return value


def without_aux(function: Any, returned: Any) -> Any:
    """The value in what a function returns under `has_aux`."""
    if not (isinstance(returned, tuple | list) and len(returned) == 2):
        where, name = _place_and_name(function)
        raise SrcadError(
            f"{where}with has_aux=True, {name} must return a pair (value, aux), but it "
            f"returned {_described(returned)}"
        )
    return returned[0]


def _place_and_name(function: Any) -> tuple[str, str]:
    code = getattr(function, "__code__", None)
    where = f"{code.co_filename}:{code.co_firstlineno}: " if code else ""
    return where, getattr(function, "__name__", "the function")


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"a {value.dtype} array of shape {value.shape}"
    return "None" if value is None else f"a {type(value).__name__}"


class Gradient(ValueAndGradient):
    operator, suffix, summary = "grad", "grad", "The gradient of"
    with_value = False

    def evaluate(self, level: Level, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        returned, gradient = super().evaluate(level, args, kwargs)
        return (gradient, returned[1]) if self.has_aux else gradient


class ElementwiseGradient(Gradient):
    operator, summary = "elementwise_grad", "The gradient of the sum of"
    sums = True


def _made(kind: Any, f: Any, wrt: Wrt, argnums: Wrt | None, **options: Any) -> Any:
    make = functools.partial(kind, wrt=either(wrt, argnums), **options)
    return make if f is ... else make(f)


@overload
def grad(f: Callable[P, Any], wrt: Wrt = 0, **options: Unpack[Options]) -> Derivative[P]: ...
@overload
def grad(*, wrt: Wrt = 0, **options: Unpack[Options]) -> Decorator: ...
def grad(
    f: Any = ...,
    wrt: Wrt = 0,
    *,
    has_aux: bool = False,
    unconnected: str = "zero",
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    argnums: Wrt | None = None,
    check_finite: bool = False,
    memory: float | None = None,
) -> Any:
    """A function with the signature of `f` that returns the gradient of its real result of size 1.

    `wrt` (or `argnums`) is a position, a parameter name, or a tuple of them. With `has_aux`, `f`
    returns `(value, aux)` and the new function `(gradient, aux)`. For an argument that no path
    reaches, `unconnected` chooses "zero", "none" or "error". `backend` is "python" or "native",
    and `overrides` maps functions to gradient rules. `check_finite` stops at the first NaN or
    infinity in the backward sweep. `memory` is a budget in bytes for the saved values, which
    checkpoints are placed to meet. Without `f` this is a decorator.
    """
    return _made(Gradient, **locals())


@overload
def value_and_grad(
    f: Callable[P, Any], wrt: Wrt = 0, **options: Unpack[Options]
) -> Derivative[P]: ...
@overload
def value_and_grad(*, wrt: Wrt = 0, **options: Unpack[Options]) -> Decorator: ...
def value_and_grad(
    f: Any = ...,
    wrt: Wrt = 0,
    *,
    has_aux: bool = False,
    unconnected: str = "zero",
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    argnums: Wrt | None = None,
    check_finite: bool = False,
    memory: float | None = None,
) -> Any:
    """As `grad`, but returns `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`."""
    return _made(ValueAndGradient, **locals())


@overload
def elementwise_grad(
    f: Callable[P, Any], wrt: Wrt = 0, **options: Unpack[Options]
) -> Derivative[P]: ...
@overload
def elementwise_grad(*, wrt: Wrt = 0, **options: Unpack[Options]) -> Decorator: ...
def elementwise_grad(
    f: Any = ...,
    wrt: Wrt = 0,
    *,
    has_aux: bool = False,
    unconnected: str = "zero",
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    argnums: Wrt | None = None,
    check_finite: bool = False,
    memory: float | None = None,
) -> Any:
    """As `grad`, of the sum of the result: the slope at each entry, if `f` treats them apart."""
    return _made(ElementwiseGradient, **locals())
