"""Builtins that read the caller's frame, which in the general form also holds the sweep."""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from srcad.tape.operations.opaque import call_opaque
from srcad.tape.rewriting import is_general
from srcad.tape.values.reach import global_names

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


def user_frame() -> FrameType:
    """The innermost frame that is in general form."""
    frame = sys._getframe(1)
    while not is_general(frame.f_code) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def visible_locals(sweep: Sweep, *owner: Any) -> Any:
    """`locals` and `vars`."""
    if owner:
        return vars(*owner)
    frame = user_frame()
    hidden = is_general(frame.f_code)
    found = frame.f_locals.items()
    return {name: value for name, value in found if not (hidden and name.startswith(hidden))}


def evaluate(sweep: Sweep, source: Any, /, *spaces: Any, **options: Any) -> Any:
    text = source.lstrip(" \t") if isinstance(source, str) else source
    return _run_text(sweep, eval, text, spaces, options)


def execute(sweep: Sweep, source: Any, /, *spaces: Any, **options: Any) -> Any:
    return _run_text(sweep, exec, source, spaces, options)


def _run_text(sweep: Sweep, run: Any, source: Any, spaces: Any, options: dict[str, Any]) -> Any:
    code = (
        source
        if isinstance(source, CodeType)
        else compile(source, "<string>", run.__name__, dont_inherit=True)
    )
    outer, inner = (*spaces, None, None)[:2]
    outer, inner = options.pop("globals", outer), options.pop("locals", inner)
    if outer is None:
        outer, inner = user_frame().f_globals, visible_locals(sweep) if inner is None else inner
    inner = outer if inner is None else inner
    cause = "it runs code from a string, which has no source file"
    way_out = "Write that code as a function."
    names = {*code.co_names, *global_names(code)[0]}

    def named() -> list[Any]:
        return [source, *(space[n] for space in (outer, inner) for n in names if n in space)]

    arguments = code, outer, inner
    return call_opaque(sweep, run, arguments, options, cause, run.__name__, way_out, named)
