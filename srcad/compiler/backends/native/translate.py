"""The steps from a function and a signature to machine code."""

import json
from typing import Any

from srcad.compiler.backends.native.codegen.boundary import build_module
from srcad.compiler.backends.native.errstate import Watched
from srcad.compiler.backends.native.loops.nodes import For, Kernel, Program, walk
from srcad.compiler.backends.native.lowering.function import Lowered, lower_function
from srcad.compiler.backends.native.lowering.outcomes import Unsupported
from srcad.compiler.backends.native.passes import optimize
from srcad.compiler.backends.native.signatures import Signature
from srcad.compiler.backends.native.support import engine
from srcad.compiler.ir import nodes as ir

_MOST_STRAIGHT_STATEMENTS = 10_000


def _module(function: ir.Function, signature: Signature, watched: Watched) -> tuple[Any, Lowered]:
    lowered = lower_function(function, signature, watched)
    optimize(lowered.program)
    return build_module(function, signature, lowered), lowered


def translate(
    function: ir.Function, signature: Signature, watched: Watched
) -> engine.Library | str:
    """The code, or why there can be none. Its metadata names statements by their positions."""
    try:
        module, lowered = _module(function, signature, watched)
    except Unsupported as reason:
        return str(reason)
    positions = {statement: k for k, statement in enumerate(ir.walk(function.body))}
    callsites = [(positions[site.call], lowered.reasons[site.call]) for site in lowered.callsites]
    draws = [positions[call] for call in lowered.draws]
    facts = {"callsites": callsites, "written": lowered.written, "draws": draws}
    return engine.compile_module(module, json.dumps(facts).encode(), _effort(lowered.program))


def _effort(program: Program) -> engine.Effort:
    """A long program without loops runs each instruction once, so LLVM's care would not pay."""
    statements = list(walk(program.body))
    has_loops = any(isinstance(statement, For | Kernel) for statement in statements)
    is_long = len(statements) > _MOST_STRAIGHT_STATEMENTS
    return engine.Effort.LEAST if is_long and not has_loops else engine.Effort.FULL


def listing(function: ir.Function, signature: Signature) -> str:
    return engine.listing(_module(function, signature, frozenset())[0])
