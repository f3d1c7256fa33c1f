"""What the outside symbols of compiled code mean in this process.

Object code holds no addresses, only names of the form `srcad.<module>.<family>.<member>`, so that
it can be kept on disk. The module is the one of this package that defines the family. Any other
name is left to the system's loader, which finds the C library.
"""

import importlib
from collections.abc import Callable

from llvmlite import binding

PREFIX = "srcad."

_families: dict[tuple[str, str], Callable[[str], int]] = {}
_bound: set[str] = set()


def symbol_family(module: str, family: str, find: Callable[[str], int]) -> str:
    """Lets `find(member)` give the addresses of a family, and returns the prefix of its names."""
    module = module.removeprefix(f"{__package__}.")
    _families[module, family] = find
    return f"{PREFIX}{module}.{family}."


def bind(name: str) -> None:
    if name not in _bound:
        module, family, member = name.removeprefix(PREFIX).split(".", 2)
        importlib.import_module(f"{__package__}.{module}")
        binding.add_symbol(name, _families[module, family](member))
        _bound.add(name)
