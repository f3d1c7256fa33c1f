"""From IR to steps: operations become expressions, and yields become assignments."""

import ast
import itertools
import operator

from srcad import runtime as rt
from srcad.compiler.backends.python import folding
from srcad.compiler.backends.python.expressions import Expressions
from srcad.compiler.backends.python.folding import Sequence
from srcad.compiler.backends.python.names import Stems
from srcad.compiler.backends.python.rotation import common_test, substitute
from srcad.compiler.backends.python.steps import (
    Body,
    Branch,
    Break,
    Compute,
    Errstate,
    Moves,
    Repeat,
    Step,
)
from srcad.compiler.backends.python.symbols import Symbols
from srcad.compiler.backends.python.syntax import is_statement, negate, same
from srcad.compiler.backends.python.uses import Uses
from srcad.compiler.backends.python.variables import label_of
from srcad.compiler.backends.text import INDENT, LINE_LENGTH
from srcad.compiler.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    Function,
    If,
    Loop,
    Operand,
    Value,
    inputs_of,
    operand_kind,
    values_in,
)
from srcad.kinds import BOOL, Array, Scalar
from srcad.rules.entry import Effect, View

_LEAST_ROOM = 60
_SAVERS = frozenset(map(id, (rt.push, rt.new_stack, rt.snapshot, same)))


def lower(function: Function, symbols: Symbols, stems: Stems, readable: bool) -> Body:
    return _Lowering(function, symbols, stems, readable).function()


class _Lowering:
    def __init__(self, function: Function, symbols: Symbols, stems: Stems, readable: bool) -> None:
        self.body = Body(function)
        self.symbols = symbols
        self.uses = Uses(function, readable)
        self.body.twins = self.uses.twins
        self.expressions = Expressions(self.body, symbols, stems)
        self.spell = self.expressions.spell
        self.depth = 0

    @property
    def room(self) -> int:
        return max(LINE_LENGTH - len(INDENT) * self.depth, _LEAST_ROOM)

    def function(self) -> Body:
        block = self.body.function.body
        sequence = self.block(block)
        (result,) = block.yields
        step = Compute(None, [])
        room = self.room - len(f"{INDENT}return ") - self.expressions.width(result)
        self.expressions.take(step, values_in(result), sequence, room)
        step.node = ast.Return(self.spell.operand(result))
        self.body.passed_on += values_in(result)
        self.body.steps = [*sequence.remaining(), step]
        return self.body

    def block(self, block: Block, is_else: bool = False) -> Sequence:
        sequence = Sequence(self.uses.counts)
        statements = self.uses.statements[block]
        self.depth += 1
        for statement in statements:
            if isinstance(statement, Call):
                self.call(statement, sequence)
            elif isinstance(statement, If):
                is_elif = is_else and statement is statements[-1]
                self.depth -= is_elif
                self.branch(statement, sequence, is_elif)
                self.depth += is_elif
            else:
                self.loop(statement, sequence)
        self.depth -= 1
        return sequence

    def call(self, call: Call, sequence: Sequence) -> None:
        inputs = inputs_of(call)
        if call.function is operator.setitem:
            inputs = values_in((call.args[2], call.args[:2]))
        elif call.function is rt.push:
            self.body.passed_on += inputs
        is_used = any(self.uses.counts[result] for result in call.results)
        step = Compute(None, call.results if is_used else [], unpack=call.unpack and is_used)
        step.origin, step.derived = call.origin, call.derived
        step.saves = id(call.function) in _SAVERS
        step.allocates = call.entry.view is View.NEVER and any(
            isinstance(result.kind, Array) for result in step.targets
        )
        step.hazards = folding.hazards_of(call, inputs)
        step.only_checks = not is_used and _can_only_raise(call)
        if not folding.ignores_errstate(call) and (call.origin or not call.derived):
            step.errstate = call.origin.errstate if call.origin else ()
        if step.errstate:
            self.symbols.numpy("errstate")  # every global must be known before locals are named

        width = self.expressions.call_width(call)
        room = self.room - self.expressions.width(step.targets) - 1 - width
        step.width = width + room - self.expressions.take(step, inputs, sequence, room)
        step.node = (self.spell.statement if is_statement(call) else self.spell.expression)(call)
        sequence.append(step)

    def moves(self, targets: list[Value], sources: list[Operand]) -> Moves:
        step = Moves(targets, sources, [self.spell.operand(source) for source in sources])
        step.reads = [self.body.variable(value) for value in values_in(sources)]
        self.body.moves.append(step)
        return step

    def branch(self, statement: If, sequence: Sequence, is_elif: bool) -> None:
        then = self.block(statement.then).remaining()
        orelse = self.block(statement.orelse, is_else=True).remaining()
        if self.conditional(statement, then, orelse, sequence, is_elif):
            return
        used = [k for k, result in enumerate(statement.results) if self.uses.counts[result]]
        results = [statement.results[k] for k in used]
        for steps, block in ((then, statement.then), (orelse, statement.orelse)):
            steps.append(self.moves(results, [block.yields[k] for k in used]))
        step = Branch(ast.Constant(None), then, orelse, results)
        step.origin, step.derived = statement.origin, statement.derived
        _summarize(step, then + orelse)
        self.expressions.take(step, values_in(statement.condition), sequence, self.room - 8)
        step.test = self.spell.operand(statement.condition)
        sequence.append(step)

    def conditional(
        self, statement: If, then: list[Step], orelse: list[Step], sequence: Sequence, is_elif: bool
    ) -> bool:
        """Emits `a if c else b`, `c and a` or `c or b`, if that says it all on one line."""
        if len(statement.results) != 1 or not self.uses.counts[statement.results[0]]:
            return False
        (result,), condition = statement.results, statement.condition
        (chosen,), (other,) = statement.then.yields, statement.orelse.yields
        first, second = self.arm(then, chosen), self.arm(orelse, other)
        if first is None or second is None:
            return False
        width = first.width + second.width + self.expressions.width(condition) + len(" if  else ")
        room = self.room - self.expressions.width(result) - len(" = ") - width
        step = Compute(None, [result], origin=statement.origin, derived=statement.derived)
        if room < 0 or not _summarize(step, [first, second]) or step.hazards & folding.WRITES:
            return False
        is_and = _stands_for(other, False, condition, result)
        is_or = not is_and and _stands_for(chosen, True, condition, result)
        if not (is_and or is_or) and (is_elif or _is_update(result, chosen, other)):
            return False

        arms = [first] if is_and else [second] if is_or else [first, second]
        if is_and or is_or:
            self.uses.counts.subtract(values_in(other if is_and else chosen))
        for arm in arms:
            step.reads += arm.reads
        self.body.passed_on += values_in((chosen, other))
        room_left = self.expressions.take(step, values_in(condition), sequence, room)
        step.width = width + room - room_left
        test = self.spell.operand(condition)
        if is_and or is_or:
            step.node = _boolean(ast.And() if is_and else ast.Or(), test, arms[0].node)
        elif chosen is False and other is True:
            step.node = ast.UnaryOp(ast.Not(), test)
        else:
            step.node = ast.IfExp(test, first.node, second.node)
        sequence.append(step)
        return True

    def arm(self, steps: list[Step], operand: Operand) -> Compute | None:
        """One side of a branch as a single expression, if it is one."""
        if not steps and operand is not UNDEFINED:
            reads = [self.body.variable(value) for value in values_in(operand)]
            width = self.expressions.width(operand)
            return Compute(self.spell.operand(operand), [], width, reads=reads)
        step = steps[0] if len(steps) == 1 else None
        if not isinstance(step, Compute) or step.unpack or type(operand) is not Value:
            return None
        return step if step.targets == [operand] and operand.name is None else None

    def loop(self, loop: Loop, sequence: Sequence) -> None:
        inner = self.block(loop.body)
        step = Repeat(ast.Constant(True), loop.bounds is None, values_in(loop.index), [], [])
        step.origin, step.derived = loop.origin, loop.derived
        _summarize(step, inner.remaining())
        kept = [k for k, param in enumerate(loop.body.params) if param not in self.uses.idle]
        before: list[Step] = []
        after: list[Step] = []
        if loop.condition is not None:
            if self.recover_while(loop, step, sequence, inner) or self.break_last(
                loop, inner, after
            ):
                kept.remove(loop.condition)
            else:
                self.test_flag(loop, step, before, after)

        step.carried = [loop.body.params[k] for k in kept]
        entry = self.moves(step.carried, [loop.inits[k] for k in kept])
        entry.enters_loop = True
        again = self.moves(step.carried, [loop.body.yields[k] for k in kept])
        step.body = [*before, *inner.remaining(), again, *after]
        self.body.carriers.update(zip(loop.results, loop.body.params, strict=True))
        if items := self.uses.iterations.get(loop):
            step.targets, step.reads = items.results, [self.body.variable(items.subject)]
            step.header = self.body.name(items.subject)
            if loop.reverse or items.function is rt.pop:
                step.header = ast.Call(self.symbols.builtin("reversed"), [step.header], [])
        else:
            if loop.bounds is not None:
                self.expressions.take(step, values_in(loop.bounds), sequence, self.room - 40)
                step.header = self.span(loop.bounds, loop.reverse)
            step.targets = [index for index in step.targets if self.uses.counts[index]]
        sequence.append(entry)
        if step.is_while and step.targets:
            self.count_passes(step)
        sequence.append(step)

    def span(self, bounds: tuple[Operand, Operand, Operand], reverse: bool) -> ast.expr:
        start, stop, stride = bounds
        needed = list(bounds)
        if type(stride) is int and stride == 1:
            needed = [stop] if type(start) is int and start == 0 else [start, stop]
        node = ast.Call(self.symbols.builtin("range"), list(map(self.spell.operand, needed)), [])
        return ast.Call(self.symbols.builtin("reversed"), [node], []) if reverse else node

    def count_passes(self, step: Repeat) -> None:
        """Makes a `while` loop that needs its index into `for index in itertools.count()`."""
        if not isinstance(step.header, ast.Constant):
            step.body.insert(0, Break(negate(step.header), reads=step.reads, origin=step.origin))
        step.header = ast.Call(self.symbols.reference(itertools.count), [], [])
        step.is_while, step.reads = False, []

    def flag_is_private(self, loop: Loop) -> bool:
        assert loop.condition is not None
        flags = loop.body.params[loop.condition], loop.results[loop.condition]
        return not any(self.uses.counts[flag] for flag in flags)

    def last_test(self, operand: Operand, sequence: Sequence) -> Compute | None:
        """The step that computes a loop's test, if it can wait until the end of `sequence`."""
        return sequence.foldable(operand) if type(operand) is Value else None

    def recover_while(self, loop: Loop, step: Repeat, outer: Sequence, inner: Sequence) -> bool:
        if loop.bounds is not None or loop.condition is None or not self.flag_is_private(loop):
            return False
        initial = loop.inits[loop.condition]
        first = self.last_test(initial, outer)
        again = self.last_test(loop.body.yields[loop.condition], inner)
        if again is None or (first is None and initial is not True):
            return False
        if again.errstate not in (None, step.errstate) or (
            first and first.errstate != again.errstate
        ):
            return False
        flows = zip(loop.inits, loop.body.yields, loop.body.params, strict=True)
        tested = set(again.reads)
        relevant = [
            (start, following, param)
            for start, following, param in flows
            if type(following) is Value and self.body.variable(following) in tested
        ]
        carried = [
            (self.spell.operand(start), self.spell.operand(following), self.body.name(param))
            for start, following, param in relevant
        ]
        test = common_test(first.node if first else ast.Constant(True), again.node, carried)
        if test is None:
            return False
        mentioned = set(ast.walk(test))
        candidates = [*again.reads, *(param for _, _, param in relevant)]
        step.reads = [value for value in candidates if self.body.name(value) in mentioned]
        step.header = test
        again.folded = True
        if first:
            first.folded = True
        return True

    def break_last(self, loop: Loop, inner: Sequence, after: list[Step]) -> bool:
        """Ends the body in `if ...: break`, where the first pass is certain and needs no flag."""
        assert loop.condition is not None
        if loop.inits[loop.condition] is not True or not self.flag_is_private(loop):
            return False
        operand = loop.body.yields[loop.condition]
        # The test runs after the loop's variables have moved on to their next values.
        moved = {
            self.body.variable(following): param
            for k, (following, param) in enumerate(
                zip(loop.body.yields, loop.body.params, strict=True)
            )
            if type(following) is Value and k != loop.condition
        }
        overwritten = set(loop.body.params) - set(moved)
        step = Break(ast.Constant(None))
        test = self.last_test(operand, inner)
        if test and overwritten.isdisjoint(test.reads):
            self.expressions.fold(test, step)
        elif overwritten.isdisjoint(values_in(operand)):
            step.reads = [self.body.variable(value) for value in values_in(operand)]
        else:
            return False
        names: dict[ast.expr, ast.Name] = {
            self.body.name(value): self.body.name(moved[value])
            for value in step.reads
            if value in moved
        }
        step.test = negate(substitute(self.spell.operand(operand), names))
        step.reads = [moved.get(value, value) for value in step.reads]
        step.is_only_reader = type(operand) is Value and self.uses.counts[operand] == 1
        after.append(step)
        return True

    def test_flag(self, loop: Loop, step: Repeat, before: list[Step], after: list[Step]) -> None:
        assert loop.condition is not None
        flag = loop.body.params[loop.condition]
        if loop.bounds is None:
            step.header, step.reads = self.body.name(flag), [flag]
        else:
            place = after if loop.inits[loop.condition] is True else before
            place.append(Break(negate(self.body.name(flag)), reads=[flag]))


def _can_only_raise(call: Call) -> bool:
    """Whether a call that is not made for its result does nothing but check its arguments."""
    steers = any(call.function is each for each in (rt.push, rt.pop, rt.leave, rt.throw))
    return call.entry.effect is Effect.NONE and not steers


def _summarize(step: Step, parts: list[Step]) -> bool:
    """Gives a compound step the hazards of its parts. Returns whether they share an error state."""
    states: set[Errstate] = set()
    for part in parts:
        step.hazards |= part.hazards
        states.add(part.errstate)
    states.discard(None)
    step.errstate = () if len(states) > 1 else next(iter(states), None)
    return len(states) <= 1


def _stands_for(operand: Operand, truth: bool, condition: Operand, result: Value) -> bool:
    """Whether the condition itself can be the value of the arm that runs when it is `truth`."""
    if operand is condition:
        return True
    kind = operand_kind(condition)
    is_boolean = isinstance(kind, Scalar) and kind.dtype.kind == "b"
    may_be_numpy = isinstance(result.kind, Scalar) and not result.kind.python
    return operand is truth and (kind == BOOL or (is_boolean and may_be_numpy))


def _is_update(result: Value, *yields: Operand) -> bool:
    """Whether one arm leaves the variable as it was, so that a plain `if` says it best."""
    label = label_of(result)
    return label is not None and any(
        type(operand) is Value and label_of(operand) == label for operand in yields
    )


def _boolean(op: ast.boolop, *operands: ast.expr) -> ast.expr:
    values: list[ast.expr] = []
    for operand in operands:
        if isinstance(operand, ast.BoolOp) and type(operand.op) is type(op):
            values += operand.values
        else:
            values.append(operand)
    return ast.BoolOp(op, values)
