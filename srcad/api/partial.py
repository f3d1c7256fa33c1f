"""`calc_gradient`: from any of a function's variables to any others."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field
from types import FunctionType
from typing import Any

import numpy as np

from srcad.api import running
from srcad.api.derivative import Derivative
from srcad.api.options import ArgumentError, OptionError, locate
from srcad.datatypes import dataclass
from srcad.errors import SrcadError
from srcad.sources.finding import NoSource, find_source
from srcad.structures import contains_floats
from srcad.tape import derived
from srcad.tape.arguments import Leaf
from srcad.tape.levels import Level
from srcad.tape.partial_graphs import Found, Observing, Variables, copied, snapshot
from srcad.tape.pieces.executions import PieceStep
from srcad.tape.recording import Recording, gathered, is_zero
from srcad.tape.steps.basic import Holder
from srcad.tape.steps.user_steps import Mapped
from srcad.tape.taps import RESULT, Tap, variables_of
from srcad.tape.values import structures

Names = str | Iterable[str]


class PartialGradient(Derivative[...]):
    operator, suffix, summary = "calc_gradient", "gradients", "Gradients between the variables of"

    def __init__(
        self,
        function: Any,
        targets: Names,
        inputs: Names,
        target_gradients: Any,
        no_grad_set: Names | None,
        with_values: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(function, (), **options)
        self.targets, self.inputs = self._known(targets), self._known(inputs)
        self.no_grad_set = self._known(no_grad_set or ())
        self.with_values = with_values
        seeds = target_gradients
        if seeds is None:
            seeds = [None] * len(self.targets)
        elif isinstance(seeds, Mapping) and seeds.keys() <= set(self.targets):
            seeds = [seeds.get(name) for name in self.targets]
        elif not isinstance(seeds, list | tuple) or (isinstance(targets, str) and len(seeds) != 1):
            seeds = [seeds]
        if len(seeds) != len(self.targets):
            raise OptionError(
                f"there are {len(self.targets)} targets, but {len(seeds)} target_gradients"
            )
        self.target_gradients = tuple(seeds)

    @property
    def options(self) -> dict[str, Any]:
        names = {"targets": self.targets, "inputs": self.inputs, "no_grad_set": self.no_grad_set}
        seeds = {"target_gradients": self.target_gradients}
        return names | seeds | {"with_values": self.with_values, "backend": self.backend}

    @property
    def body(self) -> Any:
        """The function whose variables are meant."""
        found: Any = self.function
        if not isinstance(found, FunctionType) and inspect.isfunction(type(found).__call__):
            found = type(found).__call__
        found = inspect.unwrap(getattr(found, "__func__", getattr(found, "func", found)))
        if not isinstance(found, FunctionType):
            raise ArgumentError(f"calc_gradient takes a Python function, not {self.function!r}")
        return found

    def _known(self, names: Names) -> tuple[str, ...]:
        """A callee's variables can be checked only once it has been called."""
        code = self.body.__code__
        given = (names,) if isinstance(names, str) else tuple(names)
        for name in given:
            tap = Tap.parse(name) if isinstance(name, str) else None
            if tap is None or not (tap.callee or name in variables_of(code)):
                raise OptionError(
                    f"{code.co_name} has no variable {name!r}; it has "
                    f"{', '.join(variables_of(code))}. One of a function that it calls is written "
                    'as "block.h", "block.h[0]" or "Class.method.return".'
                )
        return given

    def evaluate(self, level: Level, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given, named = list(args), dict(kwargs)
        parameters = self.parameters.parameters if self.parameters else {}
        names = list(dict.fromkeys((*self.inputs, *self.targets, *self.no_grad_set)))
        slots = locate(self.parameters, [n for n in names if n in parameters], given, named)
        on_entry = {
            s.name: snapshot(given[s.key] if isinstance(s.key, int) else named[s.key])
            for s in slots
        }
        slots = [s for s in slots if s.name in self.inputs or _has_floats(on_entry[s.name])]
        values = copied(level, on_entry) if self.with_values else {}
        recording = running.prepare(level, slots, given, named)
        layouts = zip(slots, recording.arguments.layouts, strict=True)
        seen = _Seen(on_entry, {slot.name: leaves for slot, (_, leaves) in layouts})
        taps = [tap for n in names if n not in (*parameters, RESULT) and (tap := Tap.parse(n))]
        tracked = self._track(recording, taps, {slot.key for slot in slots}, given, named)
        variables = recording.sweep.variables = Variables(
            recording, self.body, taps, self.inputs, self.no_grad_set, tracked, self.with_values
        )

        is_thorough = False
        recording.sweep.doubts = lambda gradient: is_thorough and is_zero(gradient)

        def select(returned: Any) -> Any:
            sweep = recording.sweep
            seen.found = {tap.text: found for tap in taps if (found := variables.find(tap))}
            refs = [sweep.ref(leaf) for leaf in structures.leaves(returned)]
            holders = [ref.holder for ref in refs if ref]
            seen.found[RESULT] = Found(returned, refs, len(sweep.tape), holders)
            seen.values |= {name: found.value for name, found in seen.found.items()}
            if not any(found.is_late for found in seen.found.values()):
                recording.origins &= ~tracked
            return [seen.found[name].value for name in self.targets if name in seen.found]

        recording.run(self.function, given, named, select)
        if missing := [name for name in self.targets if name not in seen.values]:
            raise SrcadError(
                f"target {missing[0]!r} was not assigned in this call of {self.body.__name__}"
            )
        # Only the tape tells a gradient of zero from None, so a piece is looked into just for that.
        # The function of a `map_gradient` may have effects, and then there can be no second pass.
        is_thorough = any(type(step) is Mapped for step in recording.sweep.tape)
        gradients = self._pull(level, recording, seen)
        found = [part for part in structures.leaves(gradients) if part is not None]
        has_pieces = any(type(step) is PieceStep for step in recording.sweep.tape)
        if has_pieces and not is_thorough and any(map(is_zero, found)):
            is_thorough = True
            gradients = self._pull(level, recording, seen)
        if not self.with_values:
            return gradients
        values |= {name: found.kept for name, found in seen.found.items()}
        values[RESULT] = seen.values[RESULT]
        return [values.get(name) for name in self.inputs], gradients

    def _track(
        self, recording: Recording, taps: list[Tap], taken: set[Any], args: list[Any], kwargs: Any
    ) -> int:
        """Makes the other arguments active, if an input may get its name after it has been used.

        What is computed from them is then recorded from the start. Returns their origins.
        """
        try:
            find_source(self.body)
        except NoSource as error:
            raise SrcadError(
                f"cannot follow the variables of {self.body.__name__}: {error}"
            ) from None
        inputs = [tap for tap in taps if tap.text in self.inputs]
        if all(tap.is_always_new(self.body) for tap in inputs):
            return 0
        arguments, tracked = recording.arguments, 0
        for slot in locate(self.parameters, [*range(len(args)), *kwargs], args, kwargs):
            holder: Any = args if isinstance(slot.key, int) else kwargs
            floats = filter(contains_floats, structures.leaves(holder[slot.key]))
            if slot.key not in taken and all(map(structures.holds_floats, floats)):
                holder[slot.key] = arguments.adopt(slot.name, holder[slot.key], integers=False)
                tracked |= 1 << len(arguments.names)
        return tracked

    def _pull(self, level: Level, recording: Recording, seen: _Seen) -> list[Any]:
        blocked = {holder for name in self.no_grad_set for holder in seen.holders(name)}
        shadows = Observing(level, recording.origins, blocked)
        seeds = [
            (name, _seeds(level, name, seen.values[name], seed))
            for name, seed in zip(self.targets, self.target_gradients, strict=True)
        ]
        with recording.passing():
            shadows.read(
                recording,
                [(seen.found[name], parts) for name, parts in seeds if name in seen.found],
                [seen.found[name] for name in dict.fromkeys(self.inputs) if name in seen.found],
                to_start=not seen.leaves.keys().isdisjoint(self.inputs),
            )
            # A parameter means its value on entry, so its seed comes last.
            for name, parts in seeds:
                for leaf, g in zip(seen.leaves.get(name, ()), parts, strict=False):
                    if leaf.holder is not None and g is not None:
                        shadows.contribute(leaf.holder, g)
            return [
                None if name in self.no_grad_set else seen.gradient(shadows, name)
                for name in self.inputs
            ]


@dataclass
class _Seen:
    """The named variables in one call. A parameter has `leaves`, and any other is `found`."""

    values: dict[str, Any]
    leaves: dict[str, list[Leaf]]
    found: dict[str, Found] = field(default_factory=dict)

    def holders(self, name: str) -> list[Holder]:
        if name in self.found:
            return self.found[name].holders
        return [leaf.holder for leaf in self.leaves.get(name, ()) if leaf.holder]

    def gradient(self, shadows: Observing, name: str) -> Any:
        value = self.values.get(name)
        if name in self.leaves:
            leaves = self.leaves[name]
            found = [None if x.holder in shadows.blocked else gathered(shadows, x) for x in leaves]
            likes = [leaf.adopted for leaf in leaves]
        else:
            variable = self.found.get(name, Found())
            found = [ref and shadows.found[variable, ref] for ref in variable.refs]
            likes = list(structures.leaves(value))
        if all(g is None for g in found):
            return None
        parts = [
            running.owned(shadows.level, g, like) if structures.holds_floats(like) else None
            for g, like in zip(found, likes, strict=True)
        ]
        return structures.with_leaves(derived.layout_of(value), parts)


def _has_floats(value: Any) -> bool:
    return any(map(structures.holds_floats, structures.leaves(value)))


def _seeds(level: Level, name: str, target: Any, seed: Any) -> list[Any]:
    if seed is None:
        return [
            np.ones(np.shape(leaf))[()] if structures.is_plain(leaf) else None
            for leaf in structures.leaves(target)
        ]
    if structures.is_plain(target) and isinstance(seed, int | float):
        seed = level.call(np.broadcast_to, seed, np.shape(target))
    return running.shadows_for(level, target, seed, f"the target gradient of `{name}`")


def calc_gradient(
    f: Callable[..., Any],
    targets: Names,
    inputs: Names,
    target_gradients: Any = None,
    no_grad_set: Names | None = None,
    *,
    with_values: bool = False,
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    memory: float | None = None,
) -> Derivative[...]:
    """A function of the arguments of `f` that returns a list with one gradient for each input.

    `targets`, `inputs` and `no_grad_set` name parameters or local variables of `f`, or "return".
    "block.h" is `h` in the last call of a function or method `block`, "block.h[2]" in its third,
    and "block.return" its result. A parameter means its value on entry, and a local its last value,
    under whichever names that is used. `target_gradients` seeds each target, with ones by default.
    An input that no target depends on gets None. `with_values` makes the result a pair of lists:
    the inputs' values, then their gradients.
    """
    names = targets, inputs, target_gradients, no_grad_set
    return PartialGradient(
        f, *names, with_values, backend=backend, overrides=overrides, memory=memory
    )
