"""The steps from a function and a signature to machine code."""

import json
from typing import Any

from srcad.compiler.backends.native.codegen.boundary import build_module
from srcad.compiler.backends.native.errstate import Watched
from srcad.compiler.backends.native.loops.nodes import For, Kernel, Program, programs_in, walk
from srcad.compiler.backends.native.lowering.function import Attempt, Lowered, lower_function
from srcad.compiler.backends.native.lowering.outcomes import Unsupported
from srcad.compiler.backends.native.passes import optimize
from srcad.compiler.backends.native.passes.complex_parts import split_complex
from srcad.compiler.backends.native.signatures import Signature
from srcad.compiler.backends.native.support import engine
from srcad.compiler.ir import nodes as ir

_MOST_STRAIGHT_STATEMENTS = 10_000


def _module(
    function: ir.Function, signature: Signature, watched: Watched
) -> tuple[Any, Lowered, engine.Effort]:
    lowered = lower_function(function, signature, watched, Attempt)
    programs = programs_in(lowered.program)
    for program in programs:
        (split_complex if _is_long_and_straight(program) else optimize)(program)
    is_straight = len(programs) == 1 and _is_long_and_straight(lowered.program)
    effort = engine.Effort.NONE if is_straight else engine.Effort.FULL
    return build_module(function, signature, lowered), lowered, effort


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
    return engine.listing(_module(function, signature, frozenset())[0])
