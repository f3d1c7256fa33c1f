"""The text of a gradient function, at each stage of the compiler."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from srcad.api.derivative import Derivative
from srcad.compiler.backends.python import generate
from srcad.compiler.ir.printer import format_function
from srcad.errors import SrcadError
from srcad.inspection.general import general_text
from srcad.inspection.subject import Subject, as_native
from srcad.recursion import deep_recursion

# The listing shows one backward sweep. These say how each operator builds on that.
_FORWARD_OVER_REVERSE = "records both sweeps below, rules included, on a second tape, and reads it"
_PASSES = {
    "jacobian": "reads the tape for each row from its end, or for each column from its start.",
    "hessian": f"{_FORWARD_OVER_REVERSE} for each column.",
    "hvp": f"{_FORWARD_OVER_REVERSE} from its start, along the vector.",
    "calc_gradient": "starts the backward sweep at its targets.",
}


def source(df: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """The Python that `df` runs for these arguments; without them, its general form.

    Nothing of the differentiated function runs. Callees' adjoints are part of the text.
    """
    return text_at("python", Subject.of("source", df, args, kwargs))


def text_at(stage: str, subject: Subject) -> str:
    derivative = subject.derivative
    if subject.has_examples:
        unit = subject.unit(**({"interpreted": False} if stage == "llvm" else {}))
        reason = unit.reason
    else:
        unit, reason = None, "no example arguments were given"
    if unit is None or unit.function is None:
        if stage != "python":
            raise SrcadError(f"{derivative.__name__} has no {stage} code here: {reason}")
        heading = f"{derivative.__name__} in its general form, since {reason}."
        heading = " ".join([heading, *_passes(derivative)])
        return general_text(derivative.function, subject.overrides, heading)
    with deep_recursion():
        if stage == "llvm":
            native, args = as_native(unit)
            return native.llvm_text(*args)
        return format_function(unit.function) if stage == "ir" else generate(unit.function).text


def _passes(derivative: Derivative[...]) -> Iterator[str]:
    """What sets each operator apart from a plain gradient, from the innermost out."""
    inner = derivative.function
    if isinstance(inner, Derivative):
        yield from _passes(inner)
        yield (
            f"{derivative.__name__} records all that {inner.__name__} does on a tape of its own, "
            "rules included, and differentiates that."
        )
    if derivative.operator in _PASSES:
        yield f"{derivative.__name__} {_PASSES[derivative.operator]}"
