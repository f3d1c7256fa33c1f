"""General forms, made once for each code object."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

import gast

from srcad.datatypes import dataclass
from srcad.libraries import module_of
from srcad.recursion import deep_recursion
from srcad.sources.finding import TOO_DEEP, NoSource, Source, find_source
from srcad.tape.rewriting.joining import Host, Joiner
from srcad.tape.rewriting.recompile import definition, nested_code, recompile
from srcad.tape.rewriting.rewrite import copied, placed, rewrite

_WHOLE_LINE = 10_000
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# Equal code objects may come from different files, so these are keyed by id. Each value keeps
# its code alive.
_forms: dict[tuple[int, frozenset[str]], tuple[CodeType, GeneralForm | str]] = {}
_derived_trees: dict[int, tuple[CodeType, Any]] = {}
_sweep_names: dict[int, tuple[CodeType, str]] = {}
_originals: dict[int, tuple[Source, CodeType]] = {}


@dataclass(frozen=True, eq=False)
class GeneralForm:
    """Compiled code that finds its sweep in the free variable `sweep_name`."""

    code: CodeType
    sweep_name: str
    arguments: Any
    # The statements as they are shown, which is without the hooks for pieces.
    body: Callable[[], list[Any]]

    def bind(self, function: FunctionType, sweep: CellType) -> FunctionType:
        """This form, with the globals, closure and defaults of `function`."""
        if function.__closure__ is None and len(self.code.co_freevars) == 1:
            return _in_scope_of(function, self.code, (sweep,))
        cells = _cells_of(function) | {self.sweep_name: sweep}
        return _in_scope_of(function, self.code, tuple(cells[n] for n in self.code.co_freevars))

    @property
    def text(self) -> str:
        name = self.code.co_name if self.code.co_name.isidentifier() else "function"
        with deep_recursion():
            function = definition(name, self.arguments, self.body())
            return ast.unparse(ast.fix_missing_locations(function)) + "\n"


def general_form(function: FunctionType, watched: frozenset[str] = frozenset()) -> GeneralForm:
    """The general form of `function`; raises `NoSource`, with the reason, if it has none."""
    key = id(function.__code__), watched
    if key not in _forms:
        _forms.setdefault(key, (function.__code__, _form_or_reason(function, watched)))
    form = _forms[key][1]
    if isinstance(form, str):
        raise NoSource(form)
    return form


def is_general(code: CodeType) -> str | None:
    """The name of the sweep in this code, if it is part of a general form."""
    found = _sweep_names.get(id(code))
    return found[1] if found else None


def original_of(code: CodeType) -> tuple[Source, CodeType] | None:
    """What this is the general form of, unless that is one of srcad's rules."""
    return _originals.get(id(code))


@functools.lru_cache(maxsize=4096)
def caller_at(
    filename: str, lines: tuple[int | None, ...], name: str, is_general: bool = False
) -> CodeType:
    """The code of `lambda function, args, kwargs: function(*args, **kwargs)`, on a user's line."""
    tree = ast.parse("lambda function, args, kwargs: function(*args, **kwargs)", mode="eval")
    for node in ast.walk(tree):
        position = dict.fromkeys(("lineno", "end_lineno"), (lines and lines[0]) or 1)
        vars(node).update(position, col_offset=0, end_col_offset=_WHOLE_LINE)
    code = next(nested_code(compile(tree, filename, "eval"))).replace(co_name=name)
    if is_general:
        _sweep_names[id(code)] = code, "sweep"
    return code


def tree_of(function: FunctionType) -> Any:
    derived = _derived_trees.get(id(function.__code__))
    return derived[1] if derived else find_source(function).tree


def derived_function(function: FunctionType, tree: Any) -> FunctionType:
    """`function` with the body of `tree`. It has a general form like any other function."""
    with deep_recursion():
        code = recompile(function.__code__, tree.args, _body_of(tree))
    _derived_trees[id(code)] = code, tree
    cells = _cells_of(function)
    return _in_scope_of(function, code, tuple(cells[name] for name in code.co_freevars))


def _form_or_reason(function: FunctionType, watched: frozenset[str]) -> GeneralForm | str:
    if function.__code__.co_flags & _ASYNC:
        return "it is asynchronous"
    try:
        with deep_recursion():
            return _make_form(function, watched)
    except NoSource as error:
        return str(error)
    except (RecursionError, MemoryError):
        return TOO_DEEP


def _make_form(function: FunctionType, watched: frozenset[str]) -> GeneralForm:
    original, tree = function.__code__, tree_of(function)
    is_rule = module_of(function).startswith("srcad.") or id(original) in _derived_trees
    taken = {
        name
        for code in (original, *nested_code(original))
        for name in (*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars)
    }
    sweep_name = "sweep"
    while any(name.startswith(sweep_name) for name in taken):
        sweep_name += "_"
    shown = functools.partial(rewrite, _body_of(tree), sweep_name, watched)
    if id(original) in _derived_trees:
        body = shown()
    else:
        host = Host(tree, find_source(function), module_of(function))
        body = Joiner(sweep_name, watched, host).block(_body_of(tree))
    code = recompile(original, tree.args, body, sweep_name)
    untouched = {id(inner) for inner in nested_code(original)}
    for inner in (code, *nested_code(code)):
        is_expression = inner.co_name == "<genexpr>" and id(inner) not in untouched
        if inner is code or is_expression or sweep_name in inner.co_freevars:
            _sweep_names[id(inner)] = inner, sweep_name
    if not is_rule:
        _originals[id(code)] = find_source(function), original
    return GeneralForm(code, sweep_name, copied(tree.args), shown)


def _body_of(tree: Any) -> list[Any]:
    if isinstance(tree, gast.Lambda):
        return [placed(gast.Return(tree.body), tree.body)]
    return list(tree.body)


def _cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _in_scope_of(
    function: FunctionType, code: CodeType, closure: tuple[CellType, ...]
) -> FunctionType:
    made = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    made.__kwdefaults__ = function.__kwdefaults__
    return made
