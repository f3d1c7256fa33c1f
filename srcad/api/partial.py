"""`calc_gradient`: from any of a function's variables to any others."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from srcad.api import running
from srcad.api.derivative import Derivative
from srcad.api.options import ArgumentError, OptionError, locate
from srcad.errors import SrcadError
from srcad.sources.finding import NoSource
from srcad.tape.arguments import Leaf
from srcad.tape.levels import Level
from srcad.tape.partial_graphs import Observing, Variables
from srcad.tape.recording import Recording, gathered, is_zero
from srcad.tape.steps.basic import Holder
from srcad.tape.values import structures
from srcad.tape.values.buffers import Ref

Names = str | Iterable[str]
RESULT = "return"


class PartialGradient(Derivative[...]):
    operator, suffix, summary = "calc_gradient", "gradients", "Gradients between the variables of"

    def __init__(
        self,
        function: Any,
        targets: Names,
        inputs: Names,
        target_gradients: Any,
        no_grad_set: Names | None,
        **options: Any,
    ) -> None:
        super().__init__(function, (), **options)
        self.targets, self.inputs = self._known(targets), self._known(inputs)
        self.no_grad_set = self._known(no_grad_set or ())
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
        return names | {"target_gradients": self.target_gradients, "backend": self.backend}

    @property
    def body(self) -> FunctionType:
        """The function whose variables are meant."""
        found: Any = self.function
        if not isinstance(found, FunctionType) and inspect.isfunction(type(found).__call__):
            found = type(found).__call__
        found = inspect.unwrap(getattr(found, "__func__", getattr(found, "func", found)))
        if not isinstance(found, FunctionType):
            raise ArgumentError(f"calc_gradient takes a Python function, not {self.function!r}")
        return found

    def _known(self, names: Names) -> tuple[str, ...]:
        code = self.body.__code__
        known = list(dict.fromkeys((*code.co_varnames, *code.co_cellvars, RESULT)))
        given = (names,) if isinstance(names, str) else tuple(names)
        for name in given:
            if name not in known:
                raise OptionError(
                    f"{code.co_name} has no variable {name!r}; it has {', '.join(known)}"
                )
        return given

    def evaluate(self, level: Level, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        given, named = list(args), dict(kwargs)
        parameters = self.parameters.parameters if self.parameters else {}
        names = list(dict.fromkeys((*self.inputs, *self.targets, *self.no_grad_set)))
        slots = locate(self.parameters, [n for n in names if n in parameters], given, named)
        on_entry = {s.name: given[s.key] if isinstance(s.key, int) else named[s.key] for s in slots}
        slots = [s for s in slots if s.name in self.inputs or _has_floats(on_entry[s.name])]
        recording = running.prepare(level, slots, given, named)
        layouts = zip(slots, recording.arguments.layouts, strict=True)
        seen = _Seen(on_entry, {slot.name: leaves for slot, (_, leaves) in layouts})
        local = [name for name in names if name not in parameters and name != RESULT]
        variables = self._watch(recording, local)

        def select(returned: Any) -> Any:
            last = {name: variables.last[name] for name in local if name in variables.last}
            last[RESULT] = returned
            seen.values |= last
            seen.refs = {name: variables.refs(value) for name, value in last.items()}
            return [last.get(name) for name in self.targets]

        recording.run(self.function, given, named, select)
        if missing := [name for name in self.targets if name not in seen.values]:
            raise SrcadError(
                f"target {missing[0]!r} was not assigned in this call of {self.body.__name__}"
            )
        for name in self.no_grad_set:
            variables.blocked.update(seen.holders(name))
        return self._pull(level, recording, variables, seen)

    def _watch(self, recording: Recording, local: list[str]) -> Variables:
        variables = Variables(recording, [n for n in local if n in self.inputs], self.no_grad_set)
        recording.sweep.assigned, recording.sweep.doubts = variables.assigned, is_zero
        recording.sweep.renamed = frozenset([*variables.origins, *self.no_grad_set])
        try:
            recording.sweep.watch(self.body, frozenset([*local, *self.no_grad_set]))
        except NoSource as error:
            raise SrcadError(
                f"cannot follow the variables of {self.body.__name__}: {error}"
            ) from None
        return variables

    def _pull(
        self, level: Level, recording: Recording, variables: Variables, seen: _Seen
    ) -> list[Any]:
        wanted = [ref for name in self.inputs for ref in seen.refs.get(name, ()) if ref]
        shadows = Observing(level, recording.origins, wanted, variables.blocked)
        seeds = [
            (name, _seeds(level, name, seen.values[name], seed))
            for name, seed in zip(self.targets, self.target_gradients, strict=True)
        ]
        with recording.passing():
            for name, parts in seeds:
                for ref, g in zip(seen.refs.get(name, ()), parts, strict=False):
                    if ref is not None and g is not None:
                        shadows.contribute(ref, g)
            shadows.read(recording)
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
    """The named variables in one call. A parameter has `leaves`, and any other has `refs`."""

    values: dict[str, Any]
    leaves: dict[str, list[Leaf]]
    refs: dict[str, list[Ref | None]] = field(default_factory=dict)

    def holders(self, name: str) -> list[Holder]:
        parts: list[Any] = [*self.refs.get(name, ()), *self.leaves.get(name, ())]
        return [part.holder for part in parts if part and part.holder]

    def gradient(self, shadows: Observing, name: str) -> Any:
        value = self.values.get(name)
        if name in self.leaves:
            found = [gathered(shadows, leaf) for leaf in self.leaves[name]]
            likes = [leaf.adopted for leaf in self.leaves[name]]
        else:
            found = [ref and shadows.found[ref] for ref in self.refs.get(name, ())]
            likes = list(structures.leaves(value))
        if all(g is None for g in found):
            return None
        parts = [
            running.owned(shadows.level, g, like) if structures.holds_floats(like) else None
            for g, like in zip(found, likes, strict=True)
        ]
        return structures.with_leaves(value, parts)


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
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
) -> Derivative[...]:
    """A function of the arguments of `f` that returns a list with one gradient for each input.

    `targets`, `inputs` and `no_grad_set` name parameters or local variables of `f`, or "return".
    A parameter means its value on entry, and a local its last value. `target_gradients` seeds each
    target, with ones by default. An input that no target depends on gets None.
    """
    return PartialGradient(
        f, targets, inputs, target_gradients, no_grad_set, backend=backend, overrides=overrides
    )
