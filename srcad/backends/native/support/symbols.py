"""What the outside symbols of compiled code mean in this process.

Object code holds no addresses, only names of the form `srcad.<family>.<member>`, so that it can be
kept on disk. Any other name is left to the system's loader, which finds the C library.
"""

from collections.abc import Callable

from llvmlite import binding

PREFIX = "srcad."

_families: dict[str, Callable[[str], int]] = {}
_bound: set[str] = set()


def symbol_family(family: str, find: Callable[[str], int]) -> str:
    """Lets `find(member)` give the addresses of a family, and returns the prefix of its names."""
    _families[family] = find
    return f"{PREFIX}{family}."


def bind(name: str) -> None:
    if name not in _bound:
        family, _, member = name.removeprefix(PREFIX).partition(".")
        binding.add_symbol(name, _families[family](member))
        _bound.add(name)
