"""Run-time routines, written in LLVM IR and shared by all compiled code.

A group is compiled when code that calls it is first loaded, and is then kept on disk. So a gradient
pays neither to compile the allocator again, nor for a factorisation that it does not use.
"""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir

from srcad.compiler.backends.native.support import engine
from srcad.compiler.backends.native.support.emit import (
    VOID,
    Builder,
    Term,
    Type,
    Value,
    coerce,
    declare,
)
from srcad.compiler.backends.native.support.engine import Effort
from srcad.compiler.backends.native.support.symbols import symbol_family
from srcad.datatypes import dataclass

Body = Callable[..., Value]


@dataclass(frozen=True, slots=True)
class Routine:
    """Calling it with a builder and the arguments emits a call."""

    symbol: str
    result: Type
    parameters: tuple[Type, ...]
    body: Body
    cold: bool

    def declared_in(self, module: Value) -> Value:
        function = declare(module, self.symbol, self.result, self.parameters)
        function.attributes.add("nounwind")
        function.attributes.add("noinline")
        if self.cold:
            function.attributes.add("cold")
        return function

    def __call__(self, builder: Builder, *arguments: Value) -> Term:
        values = [coerce(*pair) for pair in zip(arguments, self.parameters, strict=True)]
        return Term(builder, builder.call(self.declared_in(builder.module), values))


class Group:
    """Routines that are compiled together. Two groups must not call each other.

    `variant()` names whatever else their code depends on, for the disk cache.
    """

    def __init__(self, name: str, effort: Effort, *, variant: Callable[[], str] = str) -> None:
        self._name, self._effort, self._variant = name, effort, variant
        self._prefix = ""
        self._routines: list[Routine] = []
        self._library: engine.Library | None = None

    def routine(
        self, result: Type, *parameters: Type, cold: bool = False
    ) -> Callable[[Body], Routine]:
        """Decorates `body(builder, *arguments)`, which emits the code and returns the result."""

        def define(body: Body) -> Routine:
            self._prefix = symbol_family(body.__module__, self._name, self.address)
            symbol = self._prefix + body.__name__.lstrip("_")
            self._routines.append(Routine(symbol, result, parameters, body, cold))
            return self._routines[-1]

        return define

    def address(self, name: str) -> int:
        with engine.lock:
            if self._library is None:
                key = self._prefix + self._variant()
                self._library = engine.load_library(key) or self._compile(key)
            return self._library.address(self._prefix + name)

    def _compile(self, key: str) -> engine.Library:
        module = engine.new_module(self._prefix)
        for routine in self._routines:
            function = routine.declared_in(module)
            builder = ir.IRBuilder(function.append_basic_block("entry"))
            result = routine.body(builder, *(Term(builder, value) for value in function.args))
            if routine.result == VOID:
                builder.ret_void()
            else:
                builder.ret(coerce(result, routine.result))
        library = engine.compile_module(module, effort=self._effort)
        library.store(key)
        return library
