"""Tells the specialiser what the operators do, where differentiated code calls them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from srcad import markers
from srcad.budgets import Budget
from srcad.compiler.specialize import Machine, containers
from srcad.compiler.specialize.abstract import Abstract, External, is_constant
from srcad.dispatch import callbacks, jobs
from srcad.dispatch.flattening import TREE_FUNCTIONS, attributes_of, stopped
from srcad.dispatch.operators import Derived, Operators
from srcad.errors import NotStatic, SrcadError
from srcad.libraries import module_of
from srcad.rules.nesting import call_back, is_compiled

_MAKERS = frozenset(
    {"grad", "value_and_grad", "elementwise_grad", "jacobian", "hessian", "hvp", "vmap"}
)


def recognize(operators: Operators, callee: Any) -> Callable[..., Abstract] | None:
    """The operators are built on this package, so they are known by name."""
    if type(callee) is FunctionType and module_of(callee) == "srcad.tree":
        return TREE_FUNCTIONS.get(callee.__name__)
    if callee is markers.stop_gradient:
        return stopped
    if callee is vars:
        return attributes_of
    if callee is is_compiled:
        return lambda machine: True
    if callee is call_back:
        return functools.partial(callbacks.carry_out, operators)
    if type(callee) is not FunctionType or not module_of(callee).startswith("srcad.api."):
        return None
    if callee.__qualname__ == "Derivative.__call__":
        return functools.partial(_call, operators)
    if callee.__qualname__ == "jvp":
        return functools.partial(_jvp, operators, callee)
    return functools.partial(_make, operators, callee) if callee.__qualname__ in _MAKERS else None


def _call(
    operators: Operators, machine: Machine, derivative: Abstract, /, *args: Any, **kwargs: Any
) -> Abstract:
    if not isinstance(derivative, External):
        raise NotStatic("it makes a derivative by hand")
    inputs, read = machine.inputs, derivative.read
    job = inputs.fact(read, "{0}.job", None, read.value.job)
    if job is None:
        raise NotStatic(f"{read.value.operator} runs in the general form")
    overrides = inputs.fact(read, "{0}.overrides", None, read.value.overrides)
    function = inputs.load(inputs.attribute(read, "function"))
    budget = inputs.fact(read, "{0}.budget", None, read.value.budget)
    outer = machine.overrides
    machine.overrides = (outer or {}) | overrides or None
    try:
        return _keeping_to(operators, budget, job, function, machine, *args, **kwargs)
    finally:
        machine.overrides = outer


def _keeping_to(
    operators: Operators,
    budget: Budget | None,
    job: jobs.Job,
    function: Abstract,
    machine: Machine,
    /,
    *args: Any,
    **kwargs: Any,
) -> Abstract:
    """Without a budget of its own, an operator keeps that of the one around it."""
    with operators.builder.keeping_to(budget or operators.builder.settings.budget):
        return operators.carry_out(job, function, args, kwargs)


def _make(
    operators: Operators, maker: Any, machine: Machine, /, *args: Any, **kwargs: Any
) -> Abstract:
    """`grad(f, ...)` and its kin. The real operator, given a stand-in, checks the options."""
    if not args or not is_constant((*args[1:], *kwargs.values())):
        raise NotStatic(f"the options of {maker.__name__} are not constants")
    try:
        made = maker(_stand_in, *args[1:], **kwargs)
    except (SrcadError, TypeError) as error:
        raise NotStatic(str(error)) from None
    run = functools.partial(_keeping_to, operators, made.budget, made.job, args[0])
    return Derived(run, args[0])


def _stand_in() -> None:
    pass


def _jvp(
    operators: Operators, jvp: Any, machine: Machine, /, *args: Any, **kwargs: Any
) -> Abstract:
    try:
        given = inspect.signature(jvp).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise NotStatic(str(error)) from None
    pair = given["primals"], given["tangents"]
    is_plain = given.get("backend", "python") in ("python", "native") and not given.get("overrides")
    if not is_plain or not all(map(containers.is_sequence, pair)):
        raise NotStatic("jvp has unusual arguments")
    primals, tangents = (containers.items_of(machine, each) for each in pair)
    if len(primals) != len(tangents):
        raise NotStatic("jvp needs a tangent for each primal")
    has_aux = given.get("has_aux", False)
    if type(has_aux) is not bool:
        raise NotStatic("has_aux is not a constant")
    return operators.carry_out(jobs.Tangent(has_aux), given["f"], (*primals, *tangents), {})
