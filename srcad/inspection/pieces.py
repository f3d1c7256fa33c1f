"""The adjoints of the pieces of a program that does not compile whole."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from srcad.compiler.backends.python import generate
from srcad.compiler.backends.text import identifier
from srcad.compiler.ir.nodes import Function, Value, walk
from srcad.compiler.sites import SiteCall
from srcad.dispatch import jobs
from srcad.dispatch.crossings import crossings
from srcad.dispatch.jobs import Mode, Transform
from srcad.dispatch.kernels import Kernel
from srcad.dispatch.pieces import Entered, Variants
from srcad.dispatch.requests import Request
from srcad.dispatch.variants import Pool, Variant
from srcad.inspection.linking import Linker
from srcad.kinds import is_inexact
from srcad.libraries import is_installed_file
from srcad.rules.user import Overrides
from srcad.tape.values import structures

_SUFFIXES = {Mode.PULL: "backward", Mode.PUSH: "tangent", Mode.FUSED: "value_and_grad"}
_RETURNS = {
    Mode.PULL: "takes the gradients of the results, and returns those of {}",
    Mode.PUSH: "takes the tangents of {}, and returns those of the results",
    Mode.FUSED: "returns the results, and then the gradients of {}",
}


@dataclass(frozen=True)
class Adjoint:
    """The derivative of a piece, and the user's lines that it covers."""

    function: Function
    lines: frozenset[tuple[str, int]]
    readable: bool


def of_last_call(variants: Iterable[Variant], optimized: bool) -> list[Adjoint]:
    """A piece that ran without a derivative has none."""
    found: dict[Any, Adjoint | None] = {}
    for variant in variants:
        job, call = variant.request.job, variant.example.arguments()
        if isinstance(job, jobs.Derived) and job.transforms and call and job not in found:
            is_careful = variant.settings.careful
            found[job] = _compiled(variant.request, call[0], optimized, is_careful)
    return sorted(filter(None, found.values()), key=lambda adjoint: sorted(adjoint.lines))


def of_function(
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    varied: Any,
    overrides: Overrides,
    optimized: bool,
) -> Adjoint | None:
    """The backward sweep of a whole call as one piece, for the floats among `varied`."""
    name = identifier(getattr(function, "__name__", "function"))
    entered = Variants(None, name, overrides or None).enter(function, args, kwargs)
    if not isinstance(entered, Entered):
        return None
    kernel, leaves = entered.piece.kernel, {*map(id, structures.leaves(varied))}
    floats = [k for k, value in enumerate(kernel.inputs) if is_inexact(value.kind)]
    active = tuple(k for k in floats if id(entered.inputs[k]) in leaves) or tuple(floats)
    reach = crossings(kernel, active, frozenset())
    # What it only leaves behind, in a log for instance, comes after the result.
    results = entered.piece.result_outputs or len(kernel.block.yields)
    outputs = tuple(k for k in reach.outputs if k < results) or reach.outputs
    if reach.unsafe or reach.without_rule or not outputs:
        return None
    kinds: list[Any] = [kernel.block.yields[k].kind for k in outputs]  # type: ignore[union-attr]
    shadows = [np.zeros((2,) * kind.ndim, kind.dtype)[()] for kind in kinds]
    sites = [SiteCall() for _ in kernel.sites]
    job = jobs.Derived(kernel, (Transform(Mode.PULL, active, outputs),))
    request = Request(job, "python", overrides or None, name)
    return _compiled(request, (*entered.inputs, *shadows, *sites), optimized, False)


def _compiled(
    request: Request, args: tuple[Any, ...], optimized: bool, is_careful: bool
) -> Adjoint | None:
    job = request.job
    assert isinstance(job, jobs.Derived)
    settings = request.settings.to_show(optimized, is_careful)
    unit = Pool(request).unit(lambda: None, args, {}, settings)
    if unit.function is None:
        return None
    kernel, inputs = job.kernel, unit.inputs
    for position, name in enumerate(_parameter_names(kernel, job.transforms)):
        if param := inputs.item(inputs.args, position).param:
            param.name = name
            role, _, of = name.partition("_")
            if position >= len(kernel.inputs) and role in ("d", "t"):
                param.name, param.role, param.of = None, role, Value(param.kind, of)
    origins = (statement.origin for statement in walk(kernel.block) if statement.origin)
    lines = {(o.filename, o.line) for o in origins if not is_installed_file(o.filename)}
    name = "_".join([kernel.name, *(_SUFFIXES[each.mode] for each in job.transforms)])
    function = dataclasses.replace(unit.function, name=name, doc=_about(job, lines))
    return Adjoint(function, frozenset(lines), not optimized)


def _name_of(operand: Any, default: str) -> str:
    return (operand.name if type(operand) is Value else None) or default


def _parameter_names(kernel: Kernel, transforms: tuple[Transform, ...]) -> Iterator[str]:
    inputs = [_name_of(value, "value") for value in kernel.inputs]
    outputs = [_name_of(operand, "result") for operand in kernel.block.yields]
    for transform in transforms:
        gradients = [f"d_{inputs[k]}" for k in transform.inputs]
        if transform.mode is Mode.PULL:
            inputs, outputs = inputs + [f"d_{outputs[k]}" for k in transform.outputs], gradients
        elif transform.mode is Mode.PUSH:
            inputs += [f"t_{inputs[k]}" for k in transform.inputs]
            outputs = [f"t_{outputs[k]}" for k in transform.outputs]
        else:
            outputs += gradients
    yield from inputs
    yield from ("plain_call" for _ in kernel.sites)


def _about(job: jobs.Derived, lines: set[tuple[str, int]]) -> str:
    spans = []
    for filename in sorted({filename for filename, _ in lines}):
        numbers = sorted(line for name, line in lines if name == filename)
        firsts = [n for n in numbers if n - 1 not in numbers]
        lasts = [n for n in numbers if n + 1 not in numbers]
        runs = [f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True)]
        listed = ", ".join(runs) if len(runs) <= 5 else f"{numbers[0]}-{numbers[-1]}"
        spans.append(f"{os.path.basename(filename)}:{listed}")
    names, final = list(_parameter_names(job.kernel, job.transforms)), job.transforms[-1]
    varied = [f"`{names[k]}`" for k in final.inputs]
    listed = ", ".join(varied) if len(varied) <= 4 else f"{len(varied)} inputs"
    place = " and ".join(spans) or "a library's code"
    return f"For {place}.\n\nIt {_RETURNS[final.mode].format(listed)}."


def text_of(adjoints: list[Adjoint]) -> tuple[str, str, tuple[str, ...]]:
    """The imports, the definitions, and the name that each adjoint has in them."""
    module = generate([adjoint.function for adjoint in adjoints], readable=adjoints[0].readable)
    linker = Linker(module)
    return linker.heading(), linker.body(), module.names
