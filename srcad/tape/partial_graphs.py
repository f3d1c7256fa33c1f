"""Gradients between a function's variables, for `calc_gradient`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from srcad.tape.levels import Level
from srcad.tape.recording import Recording, observer
from srcad.tape.steps.basic import Holder, Rename, Write
from srcad.tape.steps.shadows import Shadows
from srcad.tape.values import structures
from srcad.tape.values.buffers import Buffer, Cell, Ref


class Variables:
    """Gives each value that is assigned to an input or a blocked name an identity of its own."""

    def __init__(
        self, recording: Recording, inputs: Collection[str], blocked: Collection[str]
    ) -> None:
        self.sweep = recording.sweep
        self.origins = {name: recording.arguments.next_origin(name) for name in inputs}
        self.blocked_names = blocked
        self.blocked: set[Holder] = set()
        self.last: dict[str, Any] = {}

    def assigned(self, name: str, value: Any) -> Any:
        if name in self.origins or name in self.blocked_names:
            value = self._renamed(name, value, 0)
        self.last[name] = value
        return value

    def _renamed(self, name: str, value: Any, depth: int) -> Any:
        if (items := structures.children(value)) is not None:
            structures.check_depth(depth)
            items = {key: self._renamed(name, item, depth + 1) for key, item in items.items()}
            return (structures.rebuilt if isinstance(value, tuple) else structures.refilled)(
                value, items
            )
        if not structures.holds_floats(value):
            return value
        source = self.sweep.ref(value)
        origins = self.origins.get(name, 0) | (source.holder.origins if source else 0)
        value, holder = self.sweep.adopt(value, origins, private=False)
        if name in self.blocked_names:
            self.blocked.add(holder)
        elif source is not None:
            self.sweep.tape.append(Rename(holder, source))
        return value

    def refs(self, value: Any) -> list[Ref | None]:
        return [self.sweep.ref(leaf) for leaf in structures.leaves(value)]


class Observing(Shadows):
    """A backward pass that notes the cotangents of some values, and drops those of others."""

    def __init__(
        self, level: Level, origins: int, wanted: Sequence[Ref], blocked: set[Holder]
    ) -> None:
        super().__init__(level, None, origins)
        self.is_plain = False
        self.blocked = blocked
        self.found: dict[Ref, Any] = {}
        self.pending: dict[Holder, list[Ref]] = {}
        for ref in wanted:
            self.pending.setdefault(ref.holder, []).append(ref)

    def has(self, ref: Ref) -> bool:
        return ref.holder not in self.blocked and super().has(ref)

    def take(self, holder: Cell | Buffer) -> Any:
        self._note(holder)
        g = super().take(holder)
        return None if holder in self.blocked else g

    def _note(self, holder: Holder) -> None:
        for ref in self.pending.pop(holder, ()):
            self.found[ref] = self.get(ref) if self.has(ref) else None

    def read(self, recording: Recording) -> None:
        """An array's cotangent is complete at the last write to it."""
        for step in reversed(recording.sweep.tape):
            if type(step) is Write:
                for target in step.targets:
                    self._note(target.holder)
            (observer.get() or type(step).backward)(step, self)
        for holder in list(self.pending):
            self._note(holder)
