"""One function of LLVM assembly while it is being written."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from srcad.compiler.affine.forms import INDEX, DType
from srcad.compiler.backends.native.loops.indices import FLAG

_UNLIKELY = "!prof !0"
METADATA = '!0 = !{!"branch_weights", i32 1048576, i32 1}'


@functools.cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    if dtype.kind == "f":
        name = "double" if dtype.itemsize == 8 else "float"
    else:
        name = {"b": "i1", "O": "ptr"}.get(dtype.kind) or f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def type_suffix(dtype: DType, lanes: int = 1) -> str:
    """How a type is spelled in the name of an intrinsic."""
    name = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_name(dtype)
    return name if lanes == 1 else f"v{lanes}{name}"


class Operand(NamedTuple):
    """A register or a constant. It prints with its type."""

    text: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.text}"

    def __format__(self, _: str) -> str:
        return self.__str__()


def literal(value: Any, dtype: DType = INDEX, lanes: int = 1) -> Operand:
    if dtype.kind == "f":
        text = "0x" + struct.pack(">d", float(dtype.type(value))).hex().upper()
    elif dtype.kind == "b":
        text = "true" if value else "false"
    elif dtype.kind == "O":
        text = "null"
    else:
        half = 1 << (8 * dtype.itemsize - 1)
        text = str((int(value) + half) % (2 * half) - half)
    return Operand(text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes)


def literals(values: Sequence[Any], dtype: DType = INDEX) -> Operand:
    items = ", ".join(str(literal(value, dtype)) for value in values)
    return Operand(f"<{items}>", dtype, len(values))


class Writer:
    """The function has a subroutine's form, and `%abandoned` points at a flag that it may set."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.declarations = declarations
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self._count = 0
        self.may_abandon = False
        self.inlines_services = True

    def name(self, stem: str = "%t") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def emit(self, line: str) -> None:
        self.lines.append(f"  {line}")

    def define(self, dtype: DType, lanes: int, instruction: str) -> Operand:
        result = Operand(self.name(), dtype, lanes)
        self.lines.append(f"  {result.text} = {instruction}")
        return result

    def slot(self, type: str, alignment: int = 8, zeroed: bool = False) -> str:
        name = self.name("%s")
        self.prologue.append(f"  {name} = alloca {type}, align {alignment}")
        if zeroed:
            self.prologue.append(f"  store {type} zeroinitializer, ptr {name}")
        return name

    def read(self, slot: str, dtype: DType, lanes: int = 1) -> Operand:
        return self.define(dtype, lanes, f"load {type_name(dtype, lanes)}, ptr {slot}")

    def write(self, slot: str, value: Operand) -> None:
        self.emit(f"store {value}, ptr {slot}")

    def intrinsic(self, name: str, result: str, *args: Operand) -> str:
        """The text of a call to `llvm.<name>`."""
        types = ", ".join(arg.type for arg in args)
        self.declarations[name] = f"declare {result} @llvm.{name}({types})"
        return f"call {result} @llvm.{name}({', '.join(map(str, args))})"

    def subroutine(self, name: str, *args: Operand | str) -> None:
        listed = ", ".join([*map(str, args), "ptr %state"])
        call = f"call i1 @{name}({listed}){'' if self.inlines_services else ' noinline'}"
        self.leave_unless(self.define(FLAG, 1, call), "failed")

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.emit(f"br label %{label}")

    def leave_unless(self, condition: Operand, label: str, rarely: bool = True) -> None:
        onward = self.name("on")
        self.may_abandon |= label == "abandon"
        weights = f", {_UNLIKELY}" if rarely else ""
        self.emit(f"br {condition}, label %{onward}, label %{label}{weights}")
        self.start(onward)

    @contextmanager
    def when(self, condition: Operand) -> Iterator[None]:
        end = self.name("end")
        self.leave_unless(condition, end, rarely=False)
        yield
        self.jump(end)
        self.start(end)

    @contextmanager
    def repeat(
        self, start: Operand, stop: Operand | None, step: int | Operand = 1
    ) -> Iterator[tuple[Operand, str]]:
        """Yields the counter, and the label that ends the loop."""
        slot, head, end = self.slot("i64"), self.name("loop"), self.name("end")
        self.write(slot, start)
        if stop is not None:
            self.leave_unless(self._is_below(start, stop), end, rarely=False)
        self.jump(head)
        self.start(head)
        counter = self.read(slot, INDEX)
        yield counter, end
        following = self.define(INDEX, 1, f"add nsw {counter}, {getattr(step, 'text', step)}")
        self.write(slot, following)
        again = literal(True, FLAG) if stop is None else self._is_below(following, stop)
        self.emit(f"br {again}, label %{head}, label %{end}")
        self.start(end)

    def _is_below(self, a: Operand, b: Operand) -> Operand:
        return self.define(FLAG, 1, f"icmp slt {a}, {b.text}")

    def finish(self, name: str, parameters: Sequence[str], attributes: str = "") -> str:
        listed = ", ".join([*parameters, "ptr %state"])
        lines = [
            f"define internal i1 @{name}({listed}) nounwind {attributes} #0 {{",
            *self.prologue,
            *self.lines,
            "  ret i1 true",
            "abandon:",
            "  store atomic i8 1, ptr %abandoned monotonic, align 1",
            "  ret i1 true",
            "failed:",
            "  ret i1 false",
            "}",
        ]
        return "\n".join(lines)
