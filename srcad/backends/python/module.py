"""Generates a module's text from IR functions, and compiles exactly that text."""

import ast
import hashlib
import linecache
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from srcad.backends.python.lowering import lower
from srcad.backends.python.names import Stems, name_parameters, name_variables
from srcad.backends.python.printer import print_module
from srcad.backends.python.release import release_dead_arrays
from srcad.backends.python.statements import build_definition
from srcad.backends.python.symbols import Symbols
from srcad.backends.python.text import identifier, unused_name
from srcad.backends.python.variables import coalesce
from srcad.ir.nodes import Function, Origin


@dataclass(frozen=True, eq=False)
class Module:
    """Generated source. It defines the functions `names`, and needs `constants` as globals."""

    text: str
    names: tuple[str, ...]
    # From line numbers of `text`, which start at 1.
    origins: dict[int, Origin]
    constants: dict[str, Any]

    @property
    def filename(self) -> str:
        """What tracebacks call this text. Different texts never share a name."""
        digest = hashlib.blake2b(self.text.encode(), digest_size=4).hexdigest()
        return f"<srcad {self.names[0]} {digest}>"

    def load(self) -> Callable[..., Any]:
        """The first function."""
        return self.load_all()[0]

    def load_all(self) -> tuple[Callable[..., Any], ...]:
        filename = self.filename
        # With no modification time, `linecache.checkcache` leaves the entry alone.
        linecache.cache[filename] = len(self.text), None, self.text.splitlines(True), filename
        namespace = {"__name__": "srcad.generated", **self.constants}
        exec(compile(self.text, filename, "exec", dont_inherit=True), namespace)
        return tuple(namespace[name] for name in self.names)


def generate(function: Function | Sequence[Function], *others: Function) -> Module:
    """One module that defines each of the functions. The IR is left as it was."""
    functions = [function, *others] if isinstance(function, Function) else [*function, *others]
    names: list[str] = []
    for each in functions:
        names.append(unused_name(identifier(each.name), names))

    symbols, stems = Symbols(), Stems(functions)
    bodies = [lower(each, symbols, stems) for each in functions]
    parameters = [name_parameters(each, stems) for each in functions]
    # Parameters keep their names, so globals give way to them, and other locals to globals.
    reserved = symbols.choose_names({*names, *(name for each in parameters for name in each)})

    definitions: list[ast.stmt] = []
    for name, body, spelled in zip(names, bodies, parameters, strict=True):
        variables = coalesce(body)
        occupied = name_variables(body, variables, spelled, stems, reserved)
        release_dead_arrays(body, variables, occupied)
        definitions.append(build_definition(name, body, symbols))
    text, origins = print_module(symbols.imports(), definitions)
    return Module(text, tuple(names), origins, symbols.constants())
