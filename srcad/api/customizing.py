"""Registering and overriding gradient rules."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from srcad.rules import user

F = TypeVar("F", bound=Callable[..., Any])


def register_gradient(function: Callable[..., Any]) -> Callable[[F], F]:
    """Decorates `rule(g, out, *args)`, which returns one gradient for each positional argument.

    A single gradient may be returned bare, and None is zero.
    """

    def register(rule: F) -> F:
        user.register(function, gradient=rule)
        return rule

    return register


def register_jvp(function: Callable[..., Any]) -> Callable[[F], F]:
    """Decorates `rule(tangents, out, *args)`, which returns the tangent of the result.

    `tangents` has one item for each positional argument: zeros for a constant, and None for an
    argument that holds no floats.
    """

    def register(rule: F) -> F:
        user.register(function, jvp=rule)
        return rule

    return register


def register_zero_gradient(function: F) -> F:
    """Declares that the result of `function` has no derivative. It can be used as a decorator."""
    user.register_zero(function)
    return function


def override_gradients(
    rules: Mapping[Any, Callable[..., Any]],
) -> contextlib.AbstractContextManager[None]:
    """Inside the block, in this thread or task, these functions have these gradient rules."""
    return user.overriding(user.as_overrides(rules))
