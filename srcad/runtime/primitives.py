"""srcad's own primitives, such as `cofactors`, for the text that `srcad.source` gives.

Each is defined beside its rule, in a module whose name may change. Here they are found by name.
"""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    # The rules import this package, so they are asked only now.
    entries = [] if name.startswith("__") else importlib.import_module("srcad.registry").entries()
    found = [
        entry.function
        for entry in entries
        if getattr(entry.function, "__name__", None) == name
        if str(getattr(entry.function, "__module__", "")).startswith("srcad.")
    ]
    if len(found) != 1:
        raise AttributeError(f"srcad has no primitive named {name!r}")
    return found[0]
