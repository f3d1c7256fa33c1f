"""Stops the backward sweep at its first NaN or infinity."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad.errors import SrcadError
from srcad.tape import recording
from srcad.tape.refusals import Refusal
from srcad.tape.steps.basic import Step
from srcad.tape.steps.rule_steps import Applied
from srcad.tape.steps.shadows import Refused, Shadows
from srcad.tape.values import structures


class NotFiniteError(SrcadError, FloatingPointError):
    """A gradient is NaN or infinite."""


@contextlib.contextmanager
def checking_finite() -> Iterator[None]:
    token = recording.observer.set(_take_checked)
    try:
        yield
    finally:
        recording.observer.reset(token)


def _take_checked(step: Step, shadows: Shadows) -> None:
    if not isinstance(step, Applied):
        return step.backward(shadows)
    incoming = [shadows.peek(result) for result in step.results if result is not None]
    step.backward(shadows)
    for ref in step.inputs:
        gradient = shadows.peek(ref)
        if gradient is not None and not np.all(np.isfinite(gradient)):
            raise Refused(_refusal(step, incoming, gradient, ref.holder.origins))


def _refusal(step: Applied, incoming: list[Any], gradient: Any, origins: int) -> Refusal:
    index = tuple(int(k) for k in np.argwhere(~np.isfinite(np.asarray(gradient)))[0])
    result, operands, _ = step.restore()

    def shown(value: Any) -> str:
        if index and structures.is_plain(value) and np.shape(value) == np.shape(gradient):
            return f"{value[index]} at that index"
        with np.printoptions(threshold=8, edgeitems=2):
            return " ".join(str(value).split())

    lines = [f"operand {k}: {shown(operand)}" for k, operand in enumerate(operands, 1)]
    lines += [f"result: {shown(result)}"]
    lines += [f"gradient of the result: {shown(g)}" for g in incoming if g is not None]
    where = f" at index {list(index)}" if index else ""
    cause = f"the gradient of an operand is {np.asarray(gradient)[index]}{where}"
    way_out = "\n  ".join(["Keep the operands away from this point:", *lines])
    return Refusal(step.plan.entry.name, cause, way_out, step.where, origins, NotFiniteError)
