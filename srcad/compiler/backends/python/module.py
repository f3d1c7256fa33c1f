"""Generates a module's text from IR functions."""

import ast
from collections.abc import Sequence

from srcad.compiler.backends.generated import Module
from srcad.compiler.backends.python.lowering import lower
from srcad.compiler.backends.python.names import Stems, name_parameters, name_variables
from srcad.compiler.backends.python.printer import print_module
from srcad.compiler.backends.python.release import release_dead_arrays
from srcad.compiler.backends.python.statements import build_definition
from srcad.compiler.backends.python.symbols import Symbols
from srcad.compiler.backends.python.variables import coalesce
from srcad.compiler.backends.text import identifier, unused_name
from srcad.compiler.ir.nodes import Function
from srcad.compiler.ir.subroutines import subroutines_in
from srcad.compiler.ir.verifier import is_strict, verify


def generate(
    function: Function | Sequence[Function], *others: Function, readable: bool = False
) -> Module:
    """One module that defines each of the functions. The IR is left as it was.

    `readable` leaves out the lines that only save time or memory.
    """
    functions = [function, *others] if isinstance(function, Function) else [*function, *others]
    subroutines = [*dict.fromkeys(s for each in functions for s in subroutines_in(each.body))]
    functions += [subroutine.as_function() for subroutine in subroutines]
    names: list[str] = []
    for each in functions:
        if is_strict():
            verify(each)
        names.append(unused_name(identifier(each.name), names))

    symbols, stems = Symbols(), Stems(functions)
    for subroutine, name in zip(reversed(subroutines), reversed(names), strict=False):
        symbols.declare_local(subroutine, name)
    bodies = [lower(each, symbols, stems, readable) for each in functions]
    parameters = [name_parameters(each, stems) for each in functions]
    # Parameters keep their names, so globals give way to them, and other locals to globals.
    reserved = symbols.choose_names({*names, *(name for each in parameters for name in each)})
    reserved |= set(names[len(names) - len(subroutines) :])

    definitions: list[ast.stmt] = []
    for name, body, spelled in zip(names, bodies, parameters, strict=True):
        variables = coalesce(body)
        occupied = name_variables(body, variables, spelled, stems, reserved)
        if not readable:
            release_dead_arrays(body, variables, occupied)
        definitions.append(build_definition(name, body, symbols))
    text, origins = print_module(symbols.imports(), definitions)
    return Module(text, tuple(names), origins, symbols.constants())
