"""A gradient function and example arguments, compiled as a call with them would be."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from srcad.api.derivative import Derivative
from srcad.api.options import ArgumentError, locate
from srcad.compiler.backends.native import NativeFunction, compile_function
from srcad.compiler.backends.python import generate
from srcad.compiler.ir.nodes import Value
from srcad.compiler.optimize.settings import Settings
from srcad.compiler.specialize import Inputs
from srcad.dispatch.units import Unit
from srcad.kinds import is_integer, kind_of
from srcad.rules import user


@dataclass(frozen=True)
class Subject:
    derivative: Derivative[...]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    has_examples: bool

    @staticmethod
    def of(asker: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Subject:
        has_examples = bool(args or kwargs)
        if isinstance(function, MethodType):
            function, args = function.__func__, (function.__self__, *args)
        if not isinstance(function, Derivative):
            raise ArgumentError(
                f"{asker} takes a function made by srcad.grad or its kin, not {function!r}"
            )
        if has_examples and function.parameters is not None:
            try:
                function.__signature__.bind(*args, **kwargs)
            except TypeError as error:
                raise ArgumentError(
                    f"the arguments do not fit {function.__name__}: {error}"
                ) from None
        if has_examples:
            locate(function.parameters, function.wrt, list(args), dict(kwargs))
        return Subject(function, args, kwargs, has_examples)

    @property
    def overrides(self) -> user.Overrides:
        return (user.overrides.get() or {}) | self.derivative.overrides

    @property
    def has_needed_care(self) -> bool:
        """Whether some call so far has had to start again, in its careful variant."""
        compiled = self.derivative.compiled
        return compiled is not None and any(v.careful for v in compiled.dispatcher().variants)

    def as_last_called(self) -> Subject | None:
        compiled = self.derivative.compiled
        last = compiled and compiled.counts.last
        example = last.example if last else self.derivative.caller.example
        call = example and example.arguments()
        return Subject(self.derivative, call[0], call[1], True) if call else None

    def with_floats(self) -> Subject | None:
        """With floats for the integers that it is differentiated by; None if there are none."""
        args, kwargs = list(self.args), dict(self.kwargs)
        is_changed = False
        for slot in locate(self.derivative.parameters, self.derivative.wrt, args, kwargs):
            given: Any = args if isinstance(slot.key, int) else kwargs
            if is_integer(kind_of(value := given[slot.key])) or _holds_integers(value):
                given[slot.key], is_changed = value * 1.0, True
        return dataclasses.replace(self, args=tuple(args), kwargs=kwargs) if is_changed else None

    def unit(self, **settings: Any) -> Unit:
        return self._unit(lambda usual: dataclasses.replace(usual, **settings))

    def shown(self, optimized: bool, is_careful: bool) -> Unit:
        """The unit for a reader. `check_finite` takes the steps of a plain gradient."""
        subject, derivative = self._with_defaults(), self.derivative
        if getattr(derivative, "check_finite", False):
            options: dict[str, Any] = derivative.options | {"check_finite": False}
            plain = type(derivative)(derivative.function, **options)
            plain.overrides = derivative.overrides
            subject = dataclasses.replace(subject, derivative=plain)
        return subject._unit(lambda usual: usual.to_show(optimized, is_careful))

    def _with_defaults(self) -> Subject:
        """So that the text has all the function's parameters, in their places."""
        derivative = self.derivative
        counts_from_end = any(isinstance(each, int) and each < 0 for each in derivative.wrt)
        if (
            counts_from_end
            or derivative.operator == "vmap"
            or not isinstance(derivative.function, FunctionType | MethodType)
        ):
            return self
        bound = derivative.__signature__.bind_partial(*self.args, **self.kwargs)
        bound.apply_defaults()
        return dataclasses.replace(self, args=bound.args, kwargs=bound.kwargs)

    def _unit(self, chosen: Callable[[Settings], Settings]) -> Unit:
        function, compiled = self.derivative.function, self.derivative.compiled
        if compiled is None:
            is_checked = getattr(self.derivative, "check_finite", False)
            what = "check_finite" if is_checked else self.derivative.operator
            inputs = Inputs(function, self.args, self.kwargs)
            return Unit(inputs, reason=f"{what} follows each operation as it runs")
        pool = compiled.dispatcher().pool
        seen = pool.variants[0].settings.seen if pool.variants else ()
        usual = dataclasses.replace(pool.request.settings, seen=seen, replans=False)
        return pool.unit(function, self.args, self.kwargs, chosen(usual))


def _holds_integers(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "iu"


def as_native(unit: Unit) -> tuple[NativeFunction, list[Any]]:
    """The unit on the native back end, and the arguments that its guard would pass."""
    function = unit.function
    assert function is not None
    native = compile_function(function, lambda: generate(function).load())
    return native, [_passed(unit, param) for param in function.params]


def _passed(unit: Unit, operand: Any) -> Any:
    if type(operand) is not Value:
        return operand
    if column := unit.columns.get(operand):
        return column.join([_passed(unit, item) for item in column.items])
    read = unit.read_of(operand)
    assert read is not None
    return read.value
