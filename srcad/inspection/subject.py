"""A gradient function and example arguments, compiled as a call with them would be."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from types import MethodType
from typing import Any

from srcad.api.derivative import Derivative
from srcad.api.options import ArgumentError, locate
from srcad.compiler.backends.native import NativeFunction, compile_function
from srcad.compiler.backends.python import generate
from srcad.compiler.ir.nodes import Value
from srcad.compiler.specialize import Inputs
from srcad.dispatch.units import Unit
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

    def unit(self, **settings: bool) -> Unit:
        function, compiled = self.derivative.function, self.derivative.compiled
        if compiled is None:
            is_checked = getattr(self.derivative, "check_finite", False)
            what = "check_finite" if is_checked else self.derivative.operator
            inputs = Inputs(function, self.args, self.kwargs)
            return Unit(inputs, reason=f"{what} follows each operation as it runs")
        pool = compiled.dispatcher().pool
        chosen = dataclasses.replace(pool.request.settings, **settings)
        return pool.unit(function, self.args, self.kwargs, chosen)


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
