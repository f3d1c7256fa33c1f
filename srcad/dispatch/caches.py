"""Keeps last-value caches out of compiled code, which would take a hit for a constant."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

import gast

from srcad.compiler.specialize import Machine
from srcad.compiler.specialize.abstract import Abstract, External
from srcad.compiler.specialize.builtins import DECLINED
from srcad.errors import NotStatic
from srcad.kinds import is_inexact, kind_of
from srcad.libraries import module_of
from srcad.sources.cache_guards import cache_guards
from srcad.sources.finding import NoSource, Source, find_source
from srcad.sources.places import Place, value_at

_MAX_DEPTH = 8


def recognize(callee: Any) -> Callable[..., Abstract] | None:
    if type(callee) is not FunctionType or module_of(callee).startswith("srcad."):
        return None
    try:
        keys = _keys_in(find_source(callee))
    except NoSource:
        return None
    return functools.partial(_require_no_cache, callee, keys) if keys else None


@functools.lru_cache(maxsize=4096)
def _keys_in(source: Source) -> tuple[Place, ...]:
    """Also of nested functions, which the specialiser inlines without asking."""
    trees = (node for node in gast.walk(source.tree) if isinstance(node, gast.FunctionDef))
    found = (guards for tree in trees for guards in cache_guards(tree, source).values())
    return tuple(guard.key for guards in found for guard in guards)


def _require_no_cache(
    function: FunctionType, keys: tuple[Place, ...], machine: Machine, /, *args: Any, **kwargs: Any
) -> Abstract:
    signature = inspect.signature(function, follow_wrapped=False)
    given: dict[str, Abstract] = {}
    with contextlib.suppress(TypeError):  # the specialiser reports a call that does not fit
        given = signature.bind(*args, **kwargs).arguments
    defaults = {name: each.default for name, each in signature.parameters.items()}
    if any(_may_hold_floats(function, key, given, defaults) for key in keys):
        raise NotStatic(f"{function.__name__} keeps a cache of its last value")
    return DECLINED


def _may_hold_floats(
    function: FunctionType, key: Place, given: dict[str, Abstract], defaults: dict[str, Any]
) -> bool:
    """Whether the key may be floats from before this call. Guards notice if its kind changes."""
    code, (name, *steps) = function.__code__, key
    if name in given:
        if not isinstance(root := given[name], External):
            return len(steps) > 1
        value = root.read.value
    elif name in defaults:
        value = defaults[name]
    elif name in code.co_freevars:
        value = (function.__closure__ or ())[code.co_freevars.index(name)]
        try:
            value = value.cell_contents
        except ValueError:
            return False
    elif name in function.__globals__ and name not in (*code.co_varnames, *code.co_cellvars):
        value = function.__globals__[name]
    else:
        return any(isinstance(step, str) for step in steps)
    return _holds_floats(value_at(value, steps))


def _holds_floats(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list | tuple | dict) or dataclasses.is_dataclass(type(value)):
        items = gc.get_referents(value) if depth < _MAX_DEPTH else ()
        return any(_holds_floats(item, depth + 1) for item in items)
    return is_inexact(kind_of(value))
