"""A whole program as the function `@body`.

It takes the program's parameters, then `%run` for callbacks, `%results` with a word for each
output, and `%abandoned`. It calls `@result.k` to make the array that is output k.
"""

from __future__ import annotations

import math
from functools import partial

from srcad.compiler.affine.bounds import at_most
from srcad.compiler.affine.forms import INDEX, Index, Var
from srcad.compiler.backends.native.codegen.foreign import FOREIGN_CALLS
from srcad.compiler.backends.native.codegen.kernels import Nest
from srcad.compiler.backends.native.codegen.outlining import call_outlined, leave_if_abandoned
from srcad.compiler.backends.native.codegen.parallel import Split, run_in_chunks, split_of
from srcad.compiler.backends.native.codegen.places import Unit, stored_dtype
from srcad.compiler.backends.native.codegen.plans import Traffic, plan_of
from srcad.compiler.backends.native.codegen.shortcuts import Recurrence
from srcad.compiler.backends.native.codegen.storage import Storage
from srcad.compiler.backends.native.codegen.text import METADATA, Operand, literal, type_name
from srcad.compiler.backends.native.codegen.vectors import Vectors
from srcad.compiler.backends.native.loops.costs import (
    cost_of,
    is_elementary_function,
    repetitions,
    work_of,
)
from srcad.compiler.backends.native.loops.indices import ADDRESS, FLAG
from srcad.compiler.backends.native.loops.nodes import (
    Address,
    Allocate,
    Branch,
    Buffer,
    Check,
    Commit,
    For,
    Invoke,
    Kernel,
    Let,
    Load,
    Program,
    Reserve,
    Role,
    Statement,
    Store,
    Stride,
    While,
    bodies_of,
    defined_by,
    operands_of,
    programs_in,
    used_by,
    walk,
)
from srcad.compiler.backends.native.loops.rounding import exact_results
from srcad.compiler.backends.native.lowering.scalars import as_index
from srcad.compiler.backends.native.support.engine import host

# So much work is over in about a millisecond, and need not look up for signals on its way.
_UNINTERRUPTED = 2**23
# A kernel that does no more work than this in the whole call is kept short, not made fast.
_NEGLIGIBLE = 2**11
# With more calls of `exp` and its kin than this, LLVM would take long over inlining them.
_MOST_INLINED = 48
# What runs no more often than this can afford to ask at run time whether threads would pay.
_SELDOM = 256
# With more kernels and loops than this, each is a function of its own.
_MOST_KERNELS = 40
# With more than this, a loop's body is cut up too, and what lies between them is not optimised.
_HUGE = 250
# The same for so many statements. LLVM's time grows with the square of a block's length.
_LONGEST = 4_000
# At each branch LLVM merges every value that lives across it, so with more the loops go apart.
_MOST_BRANCHES = 200


def program_text(program: Program) -> str:
    programs = programs_in(program)
    unit = Unit(exact_results(programs))
    for each in programs:
        unit.storage = Storage(each)
        body = _Body(unit, each, _inlines_functions(each.body)).text(each is not program)
        if each is not program:
            unit.procedures[each] = unit.functions.setdefault(body, f"helper.{len(unit.functions)}")
    bits = 8 * host().vector_bytes
    attributes = f'attributes #0 = {{ "min-legal-vector-width"="{bits}" }}'
    parts = [body, *unit.definitions(), *unit.declarations.values(), attributes]
    return "\n".join([*parts, METADATA, *unit.metadata(), ""])


class _Body(Vectors):
    def __init__(self, unit: Unit, program: Program, inlines_functions: bool) -> None:
        super().__init__(unit)
        self.program, self.storage, self.inlines_functions = (
            program,
            unit.storage,
            inlines_functions,
        )
        self.is_worker = self.is_committed = self.outlines = self.is_procedure = False
        self.exits: list[str] = []
        # How often the current statement may run, and whether its work is yet to be counted.
        self.frequency = 1.0
        self.polls = True
        self.descends = False

    def text(self, is_procedure: bool) -> str:
        program, self.is_procedure = self.program, is_procedure
        for position, variable in enumerate(program.parameters):
            self.values[variable] = Operand(f"%p{position}", variable.dtype)
        parameters = [str(self.values[variable]) for variable in program.parameters]
        for tape, size in self.storage.fixed_tapes.items():
            self._allocate(tape, literal(size))
        kernels = _kernels_outside_loops(program.body)
        is_huge = kernels > _HUGE or _statements_outside_loops(program.body) > _LONGEST
        self.outlines = is_huge or kernels > _MOST_KERNELS or _is_tangled(program.body)
        self.inlines_services = not self.outlines
        self._block(program.body)
        for position, buffer in enumerate(program.outputs):
            if buffer.role is Role.TEMPORARY:
                self.write(self._result(position).text, self.load(buffer, self.base(buffer)))
        parameters += ["ptr %run", "ptr %results", "ptr %abandoned"]
        # What is left of so large a function is calls, with nothing to gain between them.
        attributes = "noinline optnone" if is_huge else "noinline" * is_procedure
        return self.finish("" if is_procedure else "body", parameters, attributes)

    def _result(self, position: int) -> Operand:
        return self.moved(Operand("%results", ADDRESS), literal(position), ADDRESS)

    def _block(self, body: list[Statement]) -> None:
        for statement in body:
            self._statement(statement)
            for buffer in self.storage.freed_after.get(statement, ()):
                self.subroutine("rt.free", self.base(buffer))
                self.write(self.pointer_slot(buffer), literal(0, ADDRESS))

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Let():
                self.let(statement)
            case Load(result, buffer, index):
                self.values[result] = self.load(buffer, self.address(buffer, index))
            case Store(buffer, index, value, combine):
                self.store(buffer, self.address(buffer, index), self.atom(value), combine)
            case Address(result, buffer, index):
                self.values[result] = self.address(buffer, index)
            case Allocate(buffer) if buffer in self.storage.on_stack:
                entries, element = self.storage.on_stack[buffer], stored_dtype(buffer.dtype)
                slot = self.slot(f"[{entries} x {type_name(element)}]", 64 if entries > 3 else 8)
                self.memories[buffer] = Operand(slot, ADDRESS)
            case Allocate(buffer, size):
                self._allocate(buffer, self.atom(size))
            case Reserve(buffer, size) if buffer not in self.storage.fixed_tapes:
                needed = self.product([size], buffer.dtype.itemsize)
                self.subroutine("rt.reserve", f"ptr {self.pointer_slot(buffer)}", needed)
            case Check(condition):
                self.leave_unless(self.atom(condition), "abandon")
            case While(condition):
                self.leave_unless(self.atom(condition), self.exits[-1], rarely=False)
            case Commit():
                self.polls, self.is_committed = False, True
            case Invoke():
                self._invoke(statement)
            case Branch():
                self._branch(statement)
            case For() | Kernel() if self.outlines and not _is_huge(statement):
                self._outline(statement)
            case For():
                self._for(statement)
            case Kernel():
                self._kernel(statement)

    def _allocate(self, buffer: Buffer, size: Operand) -> None:
        slot = f"ptr {self.pointer_slot(buffer)}"
        if buffer.role is Role.RESULT and self.is_procedure:
            given = self._result(self.program.outputs.index(buffer))
            self.write(self.pointer_slot(buffer), self.read(given.text, ADDRESS))
        elif buffer.role is Role.RESULT:
            position = self.program.outputs.index(buffer)
            shape = map(self.atom, buffer.shape)
            self.subroutine(f"result.{position}", self._result(position), slot, *shape)
        else:
            self.subroutine("rt.allocate", slot, self.scaled(size, buffer.dtype.itemsize))

    def _invoke(self, invoke: Invoke) -> None:
        sort, _, symbol = invoke.routine.partition(".")
        if sort in FOREIGN_CALLS:
            FOREIGN_CALLS[sort](self, symbol, invoke)
            return
        if invoke.procedure is not None:
            self._call_procedure(invoke, invoke.procedure)
            return
        slots = [self.slot("i64") for _ in invoke.results]
        args = [
            self.distance(arg.buffer, arg.step) if isinstance(arg, Stride) else self.atom(arg)
            for arg in invoke.args
        ]
        run = ["ptr %run"] if invoke.calls_python else []
        self.subroutine(invoke.routine, *(f"ptr {slot}" for slot in slots), *args, *run)
        for result, slot in zip(invoke.results, slots, strict=True):
            self.values[result] = self.read(slot, result.dtype)

    def _call_procedure(self, invoke: Invoke, procedure: Program) -> None:
        """It has a word for each output: the address of an array, or room for a number."""
        args, count = [*map(self.atom, invoke.args)], len(procedure.parameters)
        words = self.words([*args[count:], *[literal(0)] * len(invoke.results)])
        name = self.unit.procedures[procedure]
        self.subroutine(name, *args[:count], "ptr %run", words, "ptr %abandoned")
        leave_if_abandoned(self)
        for position, result in enumerate(invoke.results, len(invoke.writes)):
            word = self.moved(words, literal(position), INDEX)
            self.values[result] = self.read(word.text, result.dtype)

    def _branch(self, branch: Branch) -> None:
        otherwise, end = self.name("else"), self.name("end")
        self.leave_unless(self.atom(branch.condition), otherwise, rarely=False)
        self._block(branch.then)
        self.jump(end)
        self.start(otherwise)
        self._block(branch.orelse)
        self.jump(end)
        self.start(end)

    def _poll(self, work: Operand) -> None:
        self.subroutine("rt.poll", work)

    def _is_long(self, loop: For | Kernel) -> bool:
        """Whether a loop has to poll as it runs. If not, its work is counted here."""
        if not self.polls:
            return False
        work = work_of([loop])
        if work <= _UNINTERRUPTED and work * self.frequency > _NEGLIGIBLE * 32:
            # The bound on a length such as that of a sparse row may be far too high.
            lengths = [as_index(length) for length in operands_of(loop)]
            actual = self.product(lengths, int(work_of(loop.body)) + 1)
            self._poll(self.apply("maximum", actual, literal(0)))
        return work > _UNINTERRUPTED

    def _split(self, loop: For | Kernel, axis: Var, length: Index, unit: int) -> Split | None:
        if self.is_worker or self.is_committed:
            return None
        return split_of(self, loop, axis, length, unit, self.frequency > _SELDOM)

    def _outline(self, loop: For | Kernel) -> None:
        worker = _Body(self.unit, self.program, _inlines_functions([loop]))
        worker.polls, worker.frequency = self.polls, self.frequency
        worker.is_committed = self.is_committed
        call_outlined(self, worker, loop, partial(worker._statement, loop))

    def _worker(self) -> _Body:
        worker = _Body(self.unit, self.program, self.inlines_functions)
        worker.is_worker, worker.polls, worker.frequency = True, False, self.frequency
        return worker

    def _for(self, loop: For) -> None:
        if loop.count is not None and (split := self._split(loop, loop.counter, loop.count, 1)):
            worker = self._worker()
            run_in_chunks(self, split, worker, partial(worker._repeat, loop), self.polls)
        else:
            self._repeat(loop, (literal(0), None if loop.count is None else self.atom(loop.count)))

    def _repeat(self, loop: For, span: tuple[Operand, Operand | None]) -> None:
        outer = self.polls, self.frequency, self.recurrence
        steady, body = _steady_in(loop), []
        for statement in loop.body:
            if isinstance(statement, Let) and statement.result in steady:
                self.let(statement)
            else:
                body.append(statement)
        self.recurrence, start = Recurrence(steady), len(self.lines)
        self.polls = self._is_long(loop)
        self.frequency *= max(repetitions(loop), 1)
        with self.repeat(*span) as (self.values[loop.counter], end):
            if self.polls:
                self._poll(literal(_straight_work(loop.body)))
            self.exits.append(end)
            self._block(body)
            self.exits.pop()
        self.lines[start:start] = self.recurrence.preheader
        self.polls, self.frequency, self.recurrence = outer

    def _kernel(self, kernel: Kernel) -> None:
        traffic = Traffic(kernel)
        plan, work = plan_of(traffic), sum(map(cost_of, kernel.body))
        brief = self.frequency * repetitions(kernel) * work <= _NEGLIGIBLE * plan.lanes
        axis = plan.order[0]
        split = self._split(
            kernel, axis, traffic.extents[axis], plan.lanes if axis is plan.axis else 1
        )
        nest = Nest(self, traffic, plan, brief and repetitions(kernel) > 16)
        if self.frequency > 1 and traffic.strains_a_cache():
            # What the kernel before touched last is still in a cache, so this one starts there.
            nest.descends, self.descends = self.descends, not self.descends
        occupied = literal(True, FLAG)
        for extent in kernel.extents:
            if not at_most(1, extent):
                is_positive = self.apply("greater", self.atom(extent), literal(0))
                occupied = self.apply("bitwise_and", is_positive, occupied)
        with self.when(occupied):
            if split:
                worker = self._worker()
                run_in_chunks(
                    self, split, worker, Nest(worker, traffic, plan, False).run, self.polls
                )
                return
            if self._is_long(kernel):
                inner = [traffic.extents[axis] for axis in plan.order[1:]]
                # A walk along one array is over soon, however long the array is.
                if inner or not any(traffic.step(a, plan.axis) for a in traffic.accesses):
                    nest.poll = lambda: self._poll(self.product(inner, work))
                else:
                    self._poll(self.product(kernel.extents, work))
            nest.run()


def _inlines_functions(body: list[Statement]) -> bool:
    lets = (each for each in walk(body) if isinstance(each, Let))
    return sum(map(is_elementary_function, lets)) <= _MOST_INLINED


def _is_huge(loop: For | Kernel) -> bool:
    is_long = isinstance(loop, For) and _statements_outside_loops(loop.body) > _LONGEST
    if is_long or (isinstance(loop, For) and _is_tangled(loop.body)):
        return True
    return sum(isinstance(statement, Kernel) for statement in walk([loop])) > _HUGE


def _is_tangled(body: list[Statement]) -> bool:
    kinds = [type(statement) for statement in walk(body)]
    return len(kinds) > _LONGEST and kinds.count(Branch) > _MOST_BRANCHES


def _statements_outside_loops(body: list[Statement]) -> int:
    """With those of the loops that are long themselves."""
    total = len(body)
    for statement in body:
        if type(statement) is Branch:
            total += sum(map(_statements_outside_loops, bodies_of(statement)))
        elif (
            type(statement) is For and (own := _statements_outside_loops(statement.body)) > _LONGEST
        ):
            total += own
    return total


def _kernels_outside_loops(body: list[Statement]) -> int:
    """A loop counts as one, unless it is huge."""
    return sum(
        1
        if isinstance(statement, For | Kernel) and not _is_huge(statement)
        else sum(map(_kernels_outside_loops, bodies_of(statement)))
        for statement in body
    )


def _straight_work(body: list[Statement]) -> int:
    """The work of one pass, leaving out inner loops."""
    inner = [b for s in body if isinstance(s, Branch) for b in bodies_of(s)]
    return math.ceil(1 + sum(map(cost_of, body)) + sum(map(_straight_work, inner)) / 2)


def _steady_in(loop: For) -> set[Var]:
    """The variables that its body reads, and that are the same in every pass."""
    statements = list(walk([loop]))
    made = {variable for statement in statements for variable in defined_by(statement)}
    steady = {variable for statement in statements for variable in used_by(statement)} - made
    steady.discard(loop.counter)
    for statement in loop.body:
        if isinstance(statement, Let) and steady.issuperset(used_by(statement)):
            steady.add(statement.result)
    return steady
