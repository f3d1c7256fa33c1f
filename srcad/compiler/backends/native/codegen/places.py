"""Variables and buffers as registers and addresses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from srcad.compiler.affine.forms import INDEX, DType, Index, Var, offset_of, terms_of
from srcad.compiler.backends.native.codegen.arithmetic import Arithmetic
from srcad.compiler.backends.native.codegen.storage import Storage
from srcad.compiler.backends.native.codegen.text import Operand, literal, literals, type_name
from srcad.compiler.backends.native.loops.indices import ADDRESS, FLAG, Atom, Const
from srcad.compiler.backends.native.loops.nodes import Buffer, Program, Role
from srcad.datatypes import dataclass

BYTE: DType = np.dtype(np.uint8)


def stored_dtype(dtype: DType) -> DType:
    return BYTE if dtype == FLAG else dtype


@dataclass
class Unit:
    """What the functions of one module share. `storage` is that of the program being written."""

    exact: set[Var | Buffer]
    storage: Storage = field(init=False)
    declarations: dict[str, str] = field(default_factory=dict)
    # The name of each function but the main one, by its text without that name.
    functions: dict[str, str] = field(default_factory=dict)
    most_tags: int = 0
    procedures: dict[Program, str] = field(default_factory=dict)

    def definitions(self) -> list[str]:
        return [text.replace("@(", f"@{name}(", 1) for text, name in self.functions.items()]

    def metadata(self) -> list[str]:
        lines = ['!1 = !{!"buffers"}']
        for number in range(2, 2 * self.most_tags + 2, 2):
            lines.append(f"!{number} = !{{!{number + 1}, !{number + 1}, i64 0}}")
            lines.append(f'!{number + 1} = !{{!"buffer {number // 2}", !1, i64 0}}')
        return lines


class Places(Arithmetic):
    def __init__(self, unit: Unit) -> None:
        super().__init__(unit.declarations)
        self.unit = unit
        self.values: dict[Var, Operand] = {}
        # A buffer's memory, or else the slot that holds its address.
        self.memories: dict[Buffer, Operand] = {}
        self.pointers: dict[Buffer, str] = {}
        # Inside a vector loop: its variable, whose value is that of the first lane.
        self.axis: Var | None = None
        self.lanes = 1
        # The number of the metadata that says what each class of buffers cannot overlap.
        self._tags: dict[Buffer, int] = {}

    def _tag(self, buffer: Buffer) -> str:
        """Tags are this function's own, which is why no function may be inlined in another."""
        if buffer.role is Role.FOREIGN:
            return ""
        number = self._tags.setdefault(self.unit.storage.leader(buffer), 2 * len(self._tags) + 2)
        self.unit.most_tags = max(self.unit.most_tags, len(self._tags))
        return f", !tbaa !{number}"

    def define_function(self, stem: str, parameters: Sequence[str]) -> str:
        """Finishes a function that the main one calls, and returns its name."""
        functions = self.unit.functions
        return functions.setdefault(
            self.finish("", parameters, "noinline"), f"{stem}.{len(functions)}"
        )

    def words(self, values: Sequence[Operand]) -> Operand:
        """The address of an array that holds these, eight bytes apart."""
        array = Operand(self.slot(f"[{len(values)} x i64]"), ADDRESS)
        for position, value in enumerate(values):
            self.write(self.moved(array, literal(position), INDEX).text, value)
        return array

    def atom(self, atom: Atom, first_lane: bool = False) -> Operand:
        if isinstance(atom, Const):
            return literal(atom.value, atom.dtype)
        if isinstance(atom, Var) and atom is not self.axis:
            return self.values[atom]
        terms = terms_of(atom)
        parts = [self.scaled(self.values[variable], factor) for variable, factor in terms]
        result = self.total(parts, offset_of(atom))
        step = dict(terms).get(self.axis)  # type: ignore[arg-type]
        if step and self.lanes > 1 and not first_lane:
            return self.apply("add", result, literals([step * k for k in range(self.lanes)]))
        return result

    def scaled(self, value: Operand, factor: int) -> Operand:
        return value if factor == 1 else self.apply("multiply", value, literal(factor))

    def total(self, parts: list[Operand], offset: int) -> Operand:
        """Adds scalars before vectors, and the constant last, where an address absorbs it."""
        parts = sorted(parts, key=lambda part: part.lanes)
        result, *rest = [*parts, literal(offset)] if offset or not parts else parts
        for part in rest:
            result = self.apply("add", result, part)
        return result

    def distance(self, buffer: Buffer, index: Sequence[Index], first_lane: bool = False) -> Operand:
        """How many entries lie between the start of a buffer and these subscripts."""
        linear: Index = 0
        parts = []
        for subscript, stride in zip(index, buffer.strides, strict=True):
            if isinstance(stride, int):
                linear += subscript * stride
            elif isinstance(subscript, int):
                linear += stride * subscript
            else:
                factors = self.atom(subscript, first_lane), self.atom(stride, first_lane)
                parts.append(self.apply("multiply", *factors))
        offset = offset_of(linear)
        if linear != offset:
            parts.append(self.atom(linear - offset, first_lane))
        return self.total(parts, offset)

    def base(self, buffer: Buffer) -> Operand:
        if buffer in self.memories:
            return self.memories[buffer]
        if buffer.base is not None:
            return self.moved(self.base(buffer.base), self.atom(buffer.offset), buffer.dtype)
        if buffer.role is Role.FOREIGN or buffer.role is Role.POINTER:
            return self.atom(buffer.address)
        return self.read(self.pointer_slot(buffer), ADDRESS)

    def pointer_slot(self, buffer: Buffer) -> str:
        """It has room for a growing tape's capacity too."""
        if buffer not in self.pointers:
            type = "{ptr, i64, ptr}" if buffer.role is Role.TAPE else "ptr"
            self.pointers[buffer] = self.slot(type, zeroed=True)
        return self.pointers[buffer]

    def moved(self, address: Operand, entries: Operand, dtype: DType) -> Operand:
        if entries.text == "0":
            return address
        instruction = f"getelementptr {type_name(stored_dtype(dtype))}, {address}, {entries}"
        return self.define(ADDRESS, max(address.lanes, entries.lanes), instruction)

    def address(self, buffer: Buffer, index: Sequence[Index], first_lane: bool = False) -> Operand:
        return self.moved(self.base(buffer), self.distance(buffer, index, first_lane), buffer.dtype)

    def load(self, buffer: Buffer, address: Operand, lanes: int = 1) -> Operand:
        dtype = stored_dtype(buffer.dtype)
        options = f"align {dtype.itemsize}{self._tag(buffer)}"
        loaded = self.define(dtype, lanes, f"load {type_name(dtype, lanes)}, {address}, {options}")
        return self.unpacked(loaded, buffer.dtype)

    def unpacked(self, loaded: Operand, dtype: DType) -> Operand:
        return self.apply("not_equal", loaded, literal(0, BYTE)) if dtype == FLAG else loaded

    def packed(self, value: Operand) -> Operand:
        return self.cast(value, BYTE) if value.dtype == FLAG else value

    def store(
        self, buffer: Buffer, address: Operand, value: Operand, combine: str | None = None
    ) -> None:
        if combine is not None:
            value = self.combined(buffer, combine, self.load(buffer, address, value.lanes), value)
        options = f"align {buffer.dtype.itemsize}{self._tag(buffer)}"
        self.emit(f"store {self.packed(value)}, {address}, {options}")

    def combined(self, buffer: Buffer, operation: str, old: Operand, new: Operand) -> Operand:
        return self.apply(operation, old, new)

    def product(self, factors: Sequence[Index], scale: int = 1) -> Operand:
        result = literal(scale, INDEX)
        for factor in factors:
            result = self.apply("multiply", self.atom(factor), result)
        return result
