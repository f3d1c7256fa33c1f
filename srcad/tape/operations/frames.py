"""Functions that read the caller's frame, which in the general form also holds the sweep."""

from __future__ import annotations

import functools
import re
import sys
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from srcad.libraries import is_installed
from srcad.tape.levels import Level, Operator
from srcad.tape.operations.opaque import call_opaque
from srcad.tape.rewriting import is_general
from srcad.tape.values.reach import global_names, origins_within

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


def visible_names(sweep: Sweep, *owner: Any) -> list[str]:
    return dir(*owner) if owner else sorted(visible_locals(sweep))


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


class _FromUsersFrame(Operator):
    """Calls `function` from a frame that has the user's variables, and nothing else."""

    def __init__(self, sweep: Sweep, function: Any, texts: list[str]) -> None:
        self.function, self.outer = function, user_frame().f_globals
        self.inner = visible_locals(sweep)
        names = {name for text in texts for name in re.findall(r"\w+", text)}
        self.named = [each[n] for each in (self.outer, self.inner) for n in names if n in each]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(self.function, *args, **kwargs)  # it adds no frame
        return eval("__call__()", self.outer, self.inner | {"__call__": call})

    def at_level(self, level: Level, /, *args: Any, **kwargs: Any) -> Any:
        if not level.sweeps:
            return self(*args, **kwargs)
        cause = "it computes from text, where no derivative is followed"
        way_out, name = "Write that expression in Python.", self.function.__qualname__
        given = _data(args), kwargs, self.named
        return call_opaque(level.sweeps[0], self, args, kwargs, cause, name, way_out, lambda: given)


def _data(args: tuple[Any, ...]) -> list[Any]:
    """Without the library's own class, from which all of its code can be reached."""
    return [arg for arg in args if not (isinstance(arg, type) and is_installed(arg.__module__))]


def with_variables(sweep: Sweep, function: Any, usual: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For `DataFrame.query` and its kin. `usual` serves if the text needs no variable."""
    texts = [each for each in (*args, *kwargs.values()) if type(each) is str]
    if function.__name__ == "query":
        if "@" not in "".join(texts):
            return usual(*args, **kwargs)
        if len(args) == 2 and not kwargs:
            mask = _FromUsersFrame(sweep, type(args[0]).eval, texts)(*args)
            return sweep.item(sweep.attr(args[0], "loc"), mask)
    elif function.__name__ != "eval" and origins_within(sweep, (_data(args), kwargs)):
        return usual(*args, **kwargs)
    return _FromUsersFrame(sweep, function, texts).at_level(sweep, *args, **kwargs)
