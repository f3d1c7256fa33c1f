"""What the bridges share: a call as a function of a flat list of arrays, and its transpose."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad import tree
from srcad.api.options import ArgumentError, checked_backend, checked_function
from srcad.api.products import jvp, vjp
from srcad.tape.values import structures

Function = Callable[[list[Any]], Any]


class Bridge:
    """A user's function, and the options under which it is differentiated."""

    def __init__(self, f: Any, operator: str, options: dict[str, Any]) -> None:
        self.function, self.operator = checked_function(f, operator), operator
        accepted = inspect.signature(vjp).parameters.keys() - {"f", "args", "has_aux"}
        if unknown := options.keys() - accepted:
            raise ArgumentError(
                f"{operator} has no option {min(unknown)!r}; it has {', '.join(sorted(accepted))}"
            )
        checked_backend(options.get("backend", "python"))
        self.options = options

    def named(self, wrapper: Callable[..., Any]) -> Callable[..., Any]:
        for name in ("__name__", "__qualname__", "__doc__"):
            setattr(wrapper, name, getattr(self.function, name, None) or getattr(wrapper, name))
        return wrapper

    def split(
        self, args: Any, kwargs: Any, is_array: Callable[[Any], bool]
    ) -> tuple[FlatCall, list[Any]]:
        """The call as a function of the other library's arrays in it, and those arrays."""
        arrays: list[Any] = []
        function = self.function
        positional, named = (_builder(each, is_array, arrays) for each in (args, kwargs))

        def call(given: list[Any]) -> Any:
            return function(*positional(given), **named(given))

        return FlatCall(call, self), arrays


def _builder(value: Any, is_array: Callable[[Any], bool], arrays: list[Any]) -> Function:
    """A function that makes `value` again from a list of arrays; it adds its own to `arrays`.

    These are closures over plain displays, so that they compile together with the user's function.
    """
    position = len(arrays)
    if is_array(value):
        arrays.append(value)
        return lambda given: given[position]
    items = structures.children(value) or {}
    parts = {key: _builder(item, is_array, arrays) for key, item in items.items()}
    if len(arrays) == position:
        return lambda given: value
    if type(value) is tuple:
        return lambda given: tuple([part(given) for part in parts.values()])
    if type(value) is list:
        return lambda given: [part(given) for part in parts.values()]
    if type(value) is dict:
        return lambda given: {key: part(given) for key, part in parts.items()}
    return lambda given: structures.rebuilt(value, {k: part(given) for k, part in parts.items()})


class FlatCall:
    """A function of a list of arrays. Its outputs are the numbers and arrays in its result.

    Its derivatives are flat calls too, so the other library can differentiate them again.
    """

    def __init__(self, function: Function, bridge: Bridge) -> None:
        self.function, self.bridge = function, bridge
        # It gives what `function` gives, sooner, but cannot be differentiated.
        self.shortcut: Function | None = None
        self.result: Any = None  # the last one, whose structure the outputs are put back in

    def evaluate(self, arrays: Sequence[Any]) -> list[Any]:
        self.result = (self.shortcut or self.function)(_private(arrays))
        return _outputs(self.result)

    def record(self, arrays: Sequence[Any], wanted: Sequence[int]) -> tuple[list[Any], Function]:
        """The outputs, and a function from the cotangents of the float ones to gradients."""
        given = _private(arrays)
        varied, options = self._restricted(given, wanted), self.bridge.options
        result, pullback = vjp(varied, [given[k] for k in wanted], **options)
        self.result = result

        def pull(cotangents: list[Any]) -> Any:
            remaining = iter(cotangents)
            parts = [
                next(remaining) if structures.holds_floats(leaf) else None
                for leaf in structures.leaves(result)
            ]
            return pullback(structures.with_leaves(result, parts))[0]

        return _outputs(result), pull

    def _restricted(self, arrays: list[Any], wanted: Sequence[int]) -> Function:
        """The function of only the arrays at these positions."""
        function, places = self.function, tuple(wanted)

        def varied(varying: list[Any]) -> Any:
            merged = list(arrays)
            for k, place in enumerate(places):
                merged[place] = varying[k]
            return function(merged)

        # Compiled code is filed under the code of the function that is wrapped.
        varied.__wrapped__ = self.bridge.function  # type: ignore[attr-defined]
        return varied

    def tangent(self, count: int, wanted: Sequence[int]) -> FlatCall:
        """From `count` arrays, then tangents of the `wanted`, to those of the float outputs."""

        def push(given: list[Any]) -> Any:
            varied, primals = self._restricted(given[:count], wanted), [given[k] for k in wanted]
            pair = (primals,), (given[count:],)
            return jvp(lambda x: tree.leaves(varied(x)), *pair, **self.bridge.options)[1]

        return FlatCall(push, self.bridge)

    def transpose(self, count: int, wanted: Sequence[int], pull: Function | None) -> FlatCall:
        """From `count` arrays, then cotangents of the float outputs, to the `wanted` gradients.

        `pull` is what `record` returned for those arrays, which saves running the function again.
        """

        def again(given: list[Any]) -> Any:
            varied, primals = self._restricted(given[:count], wanted), [given[k] for k in wanted]
            _, pullback = vjp(lambda x: tree.leaves(varied(x)), primals, **self.bridge.options)
            return pullback(given[count:])[0]

        made = FlatCall(again, self.bridge)
        if pull is not None:
            made.shortcut = lambda given: pull(given[count:])
        return made

    def restored(self, outputs: Sequence[Any]) -> Any:
        """The result, with the other library's arrays for its outputs."""
        remaining = iter(outputs)
        return structures.map_leaves(
            lambda leaf: next(remaining) if structures.is_plain(leaf) else leaf, self.result
        )


def _private(arrays: Sequence[Any]) -> list[Any]:
    """Copies, which the function may write to. An array with no axes becomes a scalar."""
    return [np.array(array)[()] for array in arrays]


def _outputs(result: Any) -> list[Any]:
    """Copies, since the function may keep its result and change it later."""
    return [np.array(leaf) for leaf in structures.leaves(result) if structures.is_plain(leaf)]
