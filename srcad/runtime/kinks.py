"""The warning for a higher derivative that is taken at a kink."""

import sys
import traceback
import warnings
from typing import Any

import numpy as np

from srcad.errors import SrcadWarning

AT_KINK = (
    "a higher derivative is taken exactly at a kink of {}, and may be wrong even if your function "
    "is smooth there. Write the function without the kink, as in terms of a square, or move the "
    "point off it."
)

_shown: dict[Any, Any] = {}


def warn_of_kink(is_met: Any, name: str, filename: str, line: int) -> None:
    """Warns at the user's line, once for each gradient function."""
    if not np.any(is_met):
        return
    # To keep calls cheap, nothing tells compiled code which gradient function runs it.
    warned = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "__call__" and frame.f_globals.get("__package__") == "srcad.api":
            caller = getattr(frame.f_locals.get("self"), "caller", None)
            warned = getattr(caller, "warned", warned)
    message, key = AT_KINK.format(name), (SrcadWarning, filename, line)
    if warned is None:
        warnings.warn_explicit(message, SrcadWarning, filename, line, registry=_shown)
    elif key not in warned:
        warnings.warn_explicit(message, SrcadWarning, filename, line)
        warned.add(key)
