"""The steps from a function and a signature to machine code."""

import json
import math
from typing import Any

from srcad.compiler.backends.native.codegen.boundary import build_module
from srcad.compiler.backends.native.codegen.plans import typical
from srcad.compiler.backends.native.errstate import Watched
from srcad.compiler.backends.native.loops.nodes import (
    For,
    Kernel,
    Let,
    Program,
    Statement,
    bodies_of,
    operands_of,
    programs_in,
    walk,
)
from srcad.compiler.backends.native.lowering.function import Attempt, Lowered, lower_function
from srcad.compiler.backends.native.lowering.outcomes import Unsupported
from srcad.compiler.backends.native.lowering.scalars import as_index
from srcad.compiler.backends.native.passes import optimize
from srcad.compiler.backends.native.passes.complex_parts import split_complex
from srcad.compiler.backends.native.signatures import Signature
from srcad.compiler.backends.native.support import engine
from srcad.compiler.ir import nodes as ir

_MOST_STRAIGHT_STATEMENTS = 10_000
# LLVM's full passes pay if scalar code, with the starts of kernels, has this share of the work.
_SCALAR_SHARE, _START = 0.005, 10


def _module(
    function: ir.Function, signature: Signature, watched: Watched
) -> tuple[Any, Lowered, engine.Effort]:
    lowered = lower_function(function, signature, watched, Attempt)
    programs = programs_in(lowered.program)
    for program in programs:
        if _is_long_and_straight(program):
            split_complex(program)
        else:
            optimize(program, program is not lowered.program)
    return build_module(function, signature, lowered), lowered, _effort(programs)


def _effort(programs: list[Program]) -> engine.Effort:
    if len(programs) > 1:
        return engine.Effort.FULL
    if _is_long_and_straight(programs[0]):
        return engine.Effort.NONE
    scalars, kernels = _work(programs[0].body)
    operations = {s.operation for s in walk(programs[0].body) if isinstance(s, Let)}
    # A sine and a cosine have most of their steps in common, which only the full passes find.
    is_plain = scalars < _SCALAR_SHARE * kernels and not {"sin", "cos"} <= operations
    return engine.Effort.VECTORS if is_plain else engine.Effort.FULL


def _work(body: list[Statement]) -> tuple[float, float]:
    """That of scalar code, with the start of each kernel, and that of the kernels' points."""
    scalars = kernels = 0.0
    for statement in body:
        lengths = operands_of(statement) if isinstance(statement, For | Kernel) else ()
        times = math.prod(typical(as_index(length)) for length in lengths)
        scalars += _START if isinstance(statement, Kernel) else 1
        for inner in bodies_of(statement):
            own, others = _work(inner)
            scalars += 0 if isinstance(statement, Kernel) else times * own
            kernels += times * (own if isinstance(statement, Kernel) else others)
    return scalars, kernels


def translate(
    function: ir.Function, signature: Signature, watched: Watched
) -> engine.Library | str:
    """The code, or why there can be none. Its metadata names statements by their positions."""
    try:
        module, lowered, effort = _module(function, signature, watched)
    except Unsupported as reason:
        return str(reason)
    positions = {statement: k for k, statement in enumerate(ir.walk(function.body))}
    callsites = [(positions[site.call], lowered.reasons[site.call]) for site in lowered.callsites]
    draws = [positions[call] for call in lowered.draws]
    facts = {"callsites": callsites, "written": lowered.written, "draws": draws}
    return engine.compile_module(module, json.dumps(facts).encode(), effort)


def _is_long_and_straight(program: Program) -> bool:
    """It runs each instruction once, so optimising it would take longer than that saves."""
    statements = list(walk(program.body))
    has_loops = any(isinstance(statement, For | Kernel) for statement in statements)
    return len(statements) > _MOST_STRAIGHT_STATEMENTS and not has_loops


def listing(function: ir.Function, signature: Signature) -> str:
    module, _, effort = _module(function, signature, frozenset())
    return engine.listing(module, effort)
