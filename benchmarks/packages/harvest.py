"""Finds realistic calls of a package's functions, without anyone choosing among them."""

import ast
import contextlib
import copy
import doctest
import importlib
import inspect
import io
import linecache
import pkgutil
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any

_SKIPPED_MODULES = ("test", "numba", "units", "vectorized", "plot", "example", "conftest", "setup")
# Examples that draw, or that use files or the network, are not run.
_SIDE_EFFECTS = ("plot", "plt", "fetch", "download", "http", "open(", "write", "save", "dataset")


@dataclass
class Call:
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class TimeUp(BaseException):
    pass


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Counts this process's own CPU time, so that a busy machine changes no verdict."""

    def expire(*_: Any) -> None:
        raise TimeUp(f"no answer within {seconds:g} s")

    signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


def modules_of(name: str) -> Iterator[ModuleType]:
    try:
        module = importlib.import_module(name)
    except Exception:  # as where it needs an optional package
        return
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not found.name.startswith("__") and not any(w in found.name for w in _SKIPPED_MODULES):
            yield from modules_of(f"{name}.{found.name}")


class _Recorded(ast.NodeTransformer):
    def visit_FunctionDef(self, node: Any) -> Any:
        return node

    visit_Lambda = visit_ClassDef = visit_FunctionDef

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        return ast.Call(ast.Name("_record", ast.Load()), [node.func, *node.args], node.keywords)


def _name_of(function: Any) -> str:
    if inspect.ismethod(function) and not inspect.isclass(function.__self__):
        owner = type(function.__self__)
        return f"{owner.__module__}.{owner.__name__}.{function.__name__}"
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}.{named.__qualname__}"


def _compiled(tree: ast.Module, text: str) -> CodeType:
    """Definitions are compiled as they are written, and their text is kept, as doctest does."""
    name = f"<example {len(linecache.cache)}>"
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    return compile(ast.fix_missing_locations(tree), name, "exec")


def from_examples(module: ModuleType, package: str) -> Iterator[Call]:
    """Every call of the package's own functions that the module's docstring examples make."""
    calls: list[Call] = []

    def record(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        name = _name_of(function)
        if name.partition(".")[0] == package and not inspect.isclass(function):
            with contextlib.suppress(Exception):
                calls.append(Call(name, *copy.deepcopy((function, args, kwargs))))
        return function(*args, **kwargs)

    try:
        tests = doctest.DocTestFinder().find(module)
    except (ValueError, TypeError):
        return
    for test in tests:
        scope = test.globs | {"_record": record, "np": importlib.import_module("numpy")}
        with quiet(), contextlib.suppress(TimeUp), time_limit(1):
            for example in test.examples:
                if not any(word in example.source for word in _SIDE_EFFECTS):
                    with contextlib.suppress(Exception):
                        tree = _Recorded().visit(ast.parse(example.source))
                        exec(_compiled(tree, example.source), scope)
        yield from calls
        calls.clear()


def from_names(module: ModuleType, values: dict[str, Any]) -> Iterator[Call]:
    """A call of each public function for all of whose required parameters there is a value."""
    for name, function in list(vars(module).items()):
        if inspect.isfunction(function) and function.__module__ == module.__name__:
            parameters = inspect.signature(function).parameters.values()
            required = [p.name for p in parameters if p.default is p.empty and p.kind <= 1]
            if required and not name.startswith("_") and all(each in values for each in required):
                args = copy.deepcopy(tuple(values[each] for each in required))
                yield Call(_name_of(function), function, args, {})
