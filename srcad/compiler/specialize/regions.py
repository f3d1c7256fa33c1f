"""Branches and loops that are decided at run time."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from srcad.compiler.ir.nodes import Block, If, Loop, Operand, Value
from srcad.compiler.specialize import growing
from srcad.compiler.specialize.abstract import (
    DEAD,
    DICTS,
    UNBOUND,
    Abstract,
    Conflict,
    Either,
    External,
    Frame,
    Growing,
    Handle,
    Location,
    MaybeBound,
    Owner,
    Ref,
    Stored,
    clock,
    is_leaf,
)
from srcad.compiler.specialize.machine import (
    MAX_NESTING,
    Machine,
    NeverStatic,
    RareCase,
    Terminated,
)
from srcad.compiler.specialize.merging import (
    Clash,
    Group,
    Path,
    Same,
    Slot,
    Template,
    instantiate,
    variable_name,
)
from srcad.errors import NotStatic
from srcad.kinds import INT

Action = Callable[[], Abstract]

_MAX_PASSES = 12
_STARTERS = (type(None), int, float, External)


class ListsGrow(NotStatic):
    def __init__(self, refs: list[Ref]) -> None:
        super().__init__("a list changes its length at run time")
        self.refs = refs


class _KeptListsGrow(ListsGrow):
    """In one arm of a branch. A list that outlives the piece is always read in the end."""


class _KeysDiffer(NotStatic):
    """Between the arms of a branch, in a dict that outlives the piece."""


class FirstPassDiffers(NotStatic):
    """A variable starts as None, a number or an outside object, and then holds another thing."""


def nothing() -> None:
    return None


@contextlib.contextmanager
def region(machine: Machine, block: Block) -> Iterator[None]:
    if machine.regions >= MAX_NESTING:
        raise NeverStatic(f"branches and loops nest more than {MAX_NESTING} deep")
    machine.regions += 1
    try:
        with machine.inside(block):
            yield
    finally:
        machine.regions -= 1


def branch(machine: Machine, condition: Abstract, then: Action, orelse: Action) -> Abstract:
    """Carries out one action or the other, and returns what it returns."""
    if not isinstance(condition, Value):
        return then() if condition else orelse()
    while machine.outside is not None:
        try:
            with machine.attempt():
                return _branch(machine, condition, then, orelse)
        except _KeptListsGrow as error:
            machine.has_long_lists = True
            for ref in error.refs:
                growing.start(machine, ref)
        except _KeysDiffer:
            continue
    return _branch(machine, condition, then, orelse)


def _branch(machine: Machine, condition: Value, then: Action, orelse: Action) -> Abstract:
    statement = If(condition, Block(), Block(), [], machine.origin, machine.derived)
    outcome: Location = (Owner(), "$outcome")
    first = _run_arm(machine, statement.then, then, outcome)
    second = _run_arm(machine, statement.orelse, orelse, outcome)
    machine.block.body.append(statement)
    if first and second:
        _merge_arms(machine, statement, first, second, outcome)
    else:
        _continue_after(machine, statement, first, second)
    result: Abstract = machine.store[outcome]
    if isinstance(result, Conflict):
        raise NotStatic(f"the expression {result.reason}")
    return result


def require(machine: Machine, condition: Abstract, otherwise: str) -> None:
    """Where `condition` is false, the call runs in its general form."""

    def fail() -> None:
        raise RareCase(otherwise)

    branch(machine, condition, nothing, fail)


def _run_arm(machine: Machine, block: Block, action: Action, outcome: Location) -> Path | None:
    """Returns the state that the arm leaves, or None if control never comes out of it."""
    start, mark, origin = next(clock), machine.store.mark(), machine.origin
    try:
        with region(machine, block):
            try:
                with machine.attempt():
                    machine.store[outcome] = action()
            except NeverStatic:
                raise
            except NotStatic as failure:
                if machine.derived:
                    raise
                raise machine.leave(failure) from None
    except Terminated:
        return None
    finally:
        machine.origin = origin
        changes = machine.store.roll_back(mark)
    return Path(machine, changes, start)


def _continue_after(
    machine: Machine, statement: If, then: Path | None, orelse: Path | None
) -> None:
    """One arm at most goes on, so its statements follow the branch instead of nesting in it."""
    path, block = (then, statement.then) if then else (orelse, statement.orelse)
    if path is None:
        raise Terminated
    machine.block.body.extend(block.body)
    block.body = []
    for (owner, key), value in path.changes.items():
        machine.store[owner, key] = value
        # The lists that the arm made have moved out of it too.
        if isinstance(owner, Ref):
            owner.regions = min(owner.regions, machine.regions)
        if isinstance(value, Growing):
            value.pile.regions = min(value.pile.regions, machine.regions)


def _merge_arms(
    machine: Machine, statement: If, then: Path, orelse: Path, outcome: Location
) -> None:
    merged: dict[Location, Stored] = {}
    for location in then.changes | orelse.changes:
        if location[0].birth > then.start:
            continue
        if location not in then.changes or location not in orelse.changes:
            machine.store[location]  # one arm hands on the earlier value, which is a use of it
        a, b = _live_value(then, location), _live_value(orelse, location)
        template = then.widen(Same(DEAD), a, then)
        if (location not in then.changes or a is b) and a is not DEAD:
            template = Same(a)
        template = orelse.widen(template, b, then)
        if a is DEAD and location not in orelse.changes:
            template = Same(b)
        owner = location[0]
        if isinstance(template, Clash) and isinstance(owner, Ref) and _can_grow(machine, owner):
            raise _KeptListsGrow([owner])
        if isinstance(owner, Ref) and type(a) is dict and type(b) is dict and [*a] != [*b]:
            _keep_keys(owner, then.start)
        statement.then.yields += then.operands(template, a)
        statement.orelse.yields += orelse.operands(template, b)
        name = None if location == outcome else variable_name(location)
        merged[location] = instantiate(machine, template, name, statement.results.append)
    for location, value in merged.items():
        machine.store[location] = value


def _keep_keys(ref: Ref, began: int) -> None:
    """Has the branch start again, unless the keys were kept already when it `began`."""
    if ref.is_kept and ref.cls in DICTS:
        ref.keeps_keys_from = ref.keeps_keys_from or next(clock)
        if ref.keeps_keys_from > began:
            raise _KeysDiffer("the keys of a dict differ from path to path")


def _can_grow(machine: Machine, ref: Ref) -> bool:
    is_short = type(machine.store[ref.location]) is tuple
    return ref.is_kept and is_short and ref.row is not None and not ref.frozen


def _live_value(path: Path, location: Location) -> Stored:
    owner, key = location
    if not isinstance(owner, Frame) or key.startswith("$") or owner.captured:
        return path[location]
    return DEAD if path[owner.returned] is True else path[location]


def loop(
    machine: Machine,
    key: Any,
    bounds: tuple[Operand, Operand, Operand] | None,
    body: Callable[[Value | None], None],
    condition: Location | None = None,
    reverse: bool = False,
    may_peel: bool = False,
) -> Loop:
    """Emits a loop, specialising `body` again until the kinds that it carries settle.

    It ends early once `condition` holds a false value. `key` names it from one trial to the next.
    """
    before = Path(machine, {}, next(clock))
    key = key, _kinds_on_entry(machine)
    templates = _first_guess(machine, key, before)
    if condition is not None and isinstance(before[condition], Value):
        templates.setdefault(condition, Slot(before[condition].kind))
    for _ in range(_MAX_PASSES):
        index = None if bounds is None else Value(INT)
        statement = Loop(bounds, index, [], Block(), [], None, reverse, machine.origin)
        statement.derived = machine.derived
        after, exposed, params = _trial(machine, statement, templates, body, condition)
        settled = True
        for location, value in after.changes.items():
            if location[0].birth < before.start:
                old = templates.get(location, Same(before[location]))
                new = after.widen(old, value, before)
                if new != old:
                    templates[location] = new
                    params.pop(location, None)
                    settled = settled and location not in exposed
        _report_clashes(templates, before, may_peel)
        if settled:
            machine.loop_guesses[key] = machine.frame, templates
            _finish(machine, statement, templates, params, before, after, condition)
            return statement
    raise NotStatic("the kinds that the loop carries never settle")


def _report_clashes(templates: dict[Location, Template], before: Path, may_peel: bool) -> None:
    """Raises for the clashes that the caller can mend. Any other fails only if it is read."""
    clashes = [location for location, template in templates.items() if isinstance(template, Clash)]
    grown = [
        owner
        for owner, key in clashes
        if isinstance(owner, Ref) and owner.cls is list and type(before[owner, key]) is tuple
    ]
    if grown:
        raise ListsGrow(grown)
    clashes += [location for location, each in templates.items() if _starts_as_none(each)]
    if may_peel and any(type(before[each]) in _STARTERS for each in clashes):
        raise FirstPassDiffers("a variable changes its kind in the first pass of a loop")


def _starts_as_none(template: Template) -> bool:
    """After a first pass that stands apart, such a variable most often needs no tag."""
    return isinstance(template, Group) and template.cls is Either and template.keys == (None,)


def _first_guess(machine: Machine, key: Any, before: Path) -> dict[Location, Template]:
    """What an earlier trial of an outer loop found, so that nests do not take exponential time."""
    frame, earlier = machine.loop_guesses.get(key, (None, {}))
    guesses = {}
    for (owner, name), template in earlier.items():
        location = machine.frame if owner is frame else owner, name
        is_alive = owner is frame or before[location] is not UNBOUND
        if is_alive and _still_fits(template, before[location]):
            guesses[location] = before.widen(template, before[location], before)
    return guesses


def _kinds_on_entry(machine: Machine) -> tuple[Any, ...]:
    """Tells apart the calls of one helper that may carry different kinds."""
    frame = machine.frame
    if not machine.regions or frame.regions == 0:
        return (frame,)
    values = (machine.store.peek((frame, name)) for name in frame.scope.locals)
    return machine.active_frames[0][1], *(getattr(value, "kind", type(value)) for value in values)


def _still_fits(template: Template, value: Stored) -> bool:
    """Whether a template holds nothing that belonged to the trial that it came from."""
    value = value.value if isinstance(value, MaybeBound) else value
    is_unset = value is UNBOUND or value is DEAD
    if isinstance(template, Slot):
        return is_unset or is_leaf(value)
    if isinstance(template, Same):
        return template.value is DEAD or template == Same(value)
    if isinstance(template, Clash) or template.cls in (Ref, Either):
        return False
    if template.cls is MaybeBound:
        return _still_fits(template.parts[0], value)
    if is_unset:
        return all(_still_fits(part, value) for part in template.parts)
    keys, parts = (tuple(value), [*value.values()]) if isinstance(value, dict) else (None, value)
    parts = [value.number] if isinstance(value, Handle) else parts
    if not isinstance(value, template.cls) or keys != template.keys:
        return False
    return len(parts) == len(template.parts) and all(map(_still_fits, template.parts, parts))


def _trial(
    machine: Machine,
    statement: Loop,
    templates: dict[Location, Template],
    body: Callable[[Value | None], None],
    condition: Location | None,
) -> tuple[Path, set[Location], dict[Location, list[Value]]]:
    """Specialises the body once. Also returns the locations it read before writing them."""
    store, start, mark = machine.store, next(clock), machine.store.mark()
    params: dict[Location, list[Value]] = {location: [] for location in templates}
    for location, template in templates.items():
        name = variable_name(location)
        store[location] = instantiate(machine, template, name, params[location].append)
    if condition is not None:
        store[condition] = True
    entered, outer_reads, origin = next(clock), store.oldest_reads, machine.origin
    store.oldest_reads = {}
    try:
        with region(machine, statement.body):
            body(statement.index)
            for location in _read_before(store.oldest_reads, entered):
                growing.pack_for_next_pass(machine, store.peek(location), start)
    except Terminated:
        raise NotStatic("the loop cannot finish its first pass") from None
    finally:
        changes, reads = store.roll_back(mark), store.oldest_reads
        store.oldest_reads, machine.origin = outer_reads, origin
    exposed = _read_before(reads, entered)
    for location in exposed:
        store[location]
    return Path(machine, changes, start), set(exposed) - {condition}, params


def _read_before(reads: dict[Location, int], time: int) -> list[Location]:
    return [location for location, written in reads.items() if written < time]


def _finish(
    machine: Machine,
    statement: Loop,
    templates: dict[Location, Template],
    params: dict[Location, list[Value]],
    before: Path,
    after: Path,
    condition: Location | None,
) -> None:
    results: dict[Location, Stored] = {}
    for location, template in templates.items():
        name = variable_name(location)
        if location not in params:
            instantiate(machine, template, name, params.setdefault(location, []).append)
        if location == condition and params[location]:
            statement.condition = len(statement.inits)
        statement.body.params += params[location]
        statement.inits += before.operands(template, machine.store[location])
        statement.body.yields += after.operands(template, after[location])
        results[location] = instantiate(machine, template, name, statement.results.append)
    machine.block.body.append(statement)
    for location, value in results.items():
        machine.store[location] = value
    if statement.bounds is None and statement.condition is None:
        raise NotStatic("the loop never ends")
