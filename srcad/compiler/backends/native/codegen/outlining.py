"""A loop or a kernel as a function of its own.

LLVM's time grows much faster than a function's size, so a large program is cut up this way. Its
repeated layers then give functions with the same text, which are compiled only once.
"""

from collections.abc import Callable

from srcad.compiler.affine.forms import Var, variables_in
from srcad.compiler.backends.native.codegen.places import BYTE, Places
from srcad.compiler.backends.native.codegen.text import Operand
from srcad.compiler.backends.native.loops.dependence import accesses_in
from srcad.compiler.backends.native.loops.indices import ADDRESS, FLAG
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    For,
    Kernel,
    Reserve,
    locals_of,
    used_by,
    walk,
)


def variables_read(loop: For | Kernel) -> list[Var]:
    """Those that come from outside it."""
    made = locals_of([loop])
    used = dict.fromkeys(variable for statement in walk([loop]) for variable in used_by(statement))
    return [variable for variable in used if variable not in made]


def share_surroundings(
    out: Places, worker: Places, loop: For | Kernel, send: Callable[[Operand], Operand]
) -> None:
    """Gives the worker what a loop uses from outside. `send` turns our operand into one of its."""
    statements, made = list(walk(loop.body)), locals_of([loop])
    born = {statement.buffer for statement in statements if isinstance(statement, Allocate)}
    growing = {statement.buffer for statement in statements if isinstance(statement, Reserve)}
    growing -= out.unit.storage.fixed_tapes.keys()
    worker.values.update((v, send(out.atom(v))) for v in variables_read(loop) if v in out.values)
    for access in accesses_in(loop.body):
        # A part whose offset the loop works out is found from the memory that it lies in.
        buffer = access.buffer
        while buffer.base is not None:
            buffer = buffer.base
        if buffer in born or buffer in worker.memories or buffer in worker.pointers:
            continue
        if buffer in growing:
            worker.pointers[buffer] = send(Operand(out.pointer_slot(buffer), ADDRESS)).text
        elif made.isdisjoint(variables_in(buffer.placement())):
            worker.memories[buffer] = send(out.base(buffer))


def call_outlined(out: Places, worker: Places, loop: For | Kernel, run: Callable[[], None]) -> None:
    """`run()` has `worker` emit the loop."""
    args: list[Operand] = []
    parameters: list[str] = []

    def send(operand: Operand) -> Operand:
        if not operand.text.startswith("%"):
            return operand
        received = Operand(f"%p{len(args)}", operand.dtype)
        args.append(operand)
        parameters.append(str(received))
        return received

    share_surroundings(out, worker, loop, send)
    run()
    common = ["ptr %run", "ptr %abandoned"]
    out.subroutine(worker.define_function("part", [*parameters, *common]), *args, *common)
    if worker.may_abandon:
        leave_if_abandoned(out)


def leave_if_abandoned(out: Places) -> None:
    flag = out.read("%abandoned", BYTE)
    out.leave_unless(out.define(FLAG, 1, f"icmp eq i8 {flag.text}, 0"), "abandon")
