"""Proves that a definition is the source of a code object, by compiling it again."""

import __future__

import ast
import copy
import inspect
import itertools
from collections.abc import Hashable, Iterable
from types import CodeType
from typing import Any

from srcad.sources.files import Definition

_MEANINGFUL_FLAGS = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)
_PYTEST = "@pytest_ar"  # the global by which rewritten asserts reach pytest


def enclosing_scopes(code: CodeType) -> list[tuple[str, bool]]:
    """The name of each scope around the code, outermost first, and whether it is a class."""
    return [
        (name, not name.startswith("<") and following != "<locals>")
        for name, following in itertools.pairwise(code.co_qualname.split("."))
        if name != "<locals>"
    ]


def compile_like(
    code: CodeType, definition: Definition, imports: Iterable[str], namespace: dict[str, Any]
) -> CodeType | None:
    """What `definition` compiles to in the scope of `code`; None if it cannot be there.

    `imports` are the module's imported names: a method call on one has other instructions.
    """
    statement, depth = _enclose(_stripped(definition), code)
    aliases = [ast.alias(name, None, **_NOWHERE) for name in imports]
    module = ast.Module(
        [ast.Import(aliases, **_NOWHERE), statement] if aliases else [statement], []
    )
    if _PYTEST in namespace and _mentions(code, _PYTEST):
        module = _rewrite_asserts(module, code, namespace)
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        compiled: CodeType = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    except SyntaxError:
        return None
    for _ in range(depth + 1):
        compiled = _children(compiled)[0]
    return compiled


def behaviour(constant: Any) -> Hashable:
    """Equal for code that does the same, wherever it was written. Tells 1 from 1.0."""
    if isinstance(constant, CodeType):
        code = constant
        return (
            (code.co_code, code.co_exceptiontable, behaviour(code.co_consts)),
            (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
            (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
            code.co_flags & _MEANINGFUL_FLAGS,
        )
    if isinstance(constant, tuple | frozenset):
        return type(constant)(map(behaviour, constant))
    cls: type = type(constant)
    return cls, constant if isinstance(constant, int | str | bytes) else repr(constant)


def last_line(code: CodeType) -> int:
    return max((end or 0 for _, end, _, _ in code.co_positions()), default=0)


_NOWHERE: dict[str, Any] = {"lineno": 1, "col_offset": 0}


def _children(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _mentions(code: CodeType, name: str) -> bool:
    return name in code.co_names or any(_mentions(child, name) for child in _children(code))


def _stripped(definition: Definition) -> ast.stmt:
    """Without what runs when the function is defined, so that its body is the only code."""
    bare: Any = copy.copy(definition)
    old = definition.args

    def plain(parameter: ast.arg | None) -> Any:
        return parameter and ast.copy_location(ast.arg(parameter.arg), parameter)

    bare.args = ast.arguments(
        posonlyargs=list(map(plain, old.posonlyargs)),
        args=list(map(plain, old.args)),
        vararg=plain(old.vararg),
        kwonlyargs=list(map(plain, old.kwonlyargs)),
        kw_defaults=[None] * len(old.kwonlyargs),
        kwarg=plain(old.kwarg),
        defaults=[],
    )
    if isinstance(definition, ast.Lambda):
        return ast.Assign([ast.Name("@lambda", ast.Store(), **_NOWHERE)], bare, **_NOWHERE)
    bare.decorator_list, bare.returns, bare.type_params = [], None, []
    statement: ast.stmt = bare
    return statement


def _enclose(statement: ast.stmt, code: CodeType) -> tuple[ast.stmt, int]:
    """Rebuilds the scopes around `code`, so that names resolve and are mangled as they were."""
    scopes = enclosing_scopes(code)
    # The free variables are parameters of the outermost function, of which there must be one.
    outermost = next((k for k, (_, is_class) in enumerate(scopes) if not is_class), None)
    if outermost is None and set(code.co_freevars) - {"__class__"}:
        scopes, outermost = [("<type parameters>", False), *scopes], 0
    for position, (name, is_class) in reversed(list(enumerate(scopes))):
        scope: Any = ast.parse("class C: pass" if is_class else "def f(): pass").body[0]
        scope.name, scope.body = name, [statement]
        if position == outermost:
            scope.args.args = [ast.arg(free, **_NOWHERE) for free in code.co_freevars]
        statement = scope
    return statement, len(scopes)


def _rewrite_asserts(module: ast.Module, code: CodeType, namespace: dict[str, Any]) -> ast.Module:
    """Does to the asserts what pytest did when it imported the module."""
    module = copy.deepcopy(module)
    loader = namespace.get("__loader__")
    config = getattr(loader, "config", None)
    text = b""
    if config is not None and config.getini("enable_assertion_pass_hook"):
        text = loader.get_data(code.co_filename)  # type: ignore[union-attr]
    namespace[_PYTEST].rewrite_asserts(module, text, code.co_filename, config)
    return module
