"""From an LLVM module to code in memory, and to and from the disk cache."""

from __future__ import annotations

import functools
import json
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding, ir

from srcad import diskcache
from srcad.backends.native.support import symbols

_FIRST_METADATA = 1 << 24  # Lower numbers are left to a module's texts.
_FUNCTION = re.compile(r'^(declare|define) [^@\n]*@"?([^"(]+).*', re.MULTILINE)

# LLVM's shared state is not safe to use from two threads, nor to fork in the middle of using.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


@dataclass(frozen=True, slots=True)
class Host:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    has_fma: bool


@functools.cache
def host() -> Host:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple = binding.get_process_triple()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # The system does not say; the CPU's name then implies them.
        features = ""
    present, arm = features.split(","), triple.startswith(("aarch64", "arm64"))
    width = 64 if "+avx512f" in present else 32 if "+avx" in present else 16
    registers = 32 if arm or width == 64 else 16
    fused = arm or "+fma" in present
    return Host(triple, binding.get_host_cpu_name(), features, width, registers, fused)


def _target_machine(level: int = 2) -> Any:
    cpu = host()
    target = binding.Target.from_triple(cpu.triple)
    relocation = "static" if cpu.triple.startswith("x86") else "default"
    return target.create_target_machine(cpu.cpu, cpu.features, level, relocation, jit=True)


@functools.cache
def _data_layout() -> str:
    with lock:
        return str(_target_machine().target_data)


class _Module(ir.Module):  # type: ignore[misc]
    """A module that may also hold `texts`: definitions that are already LLVM assembly."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.texts: list[str] = []

    def add_metadata(self, operands: Any) -> Any:
        node = super().add_metadata(operands)
        if int(node.name) < _FIRST_METADATA:
            node.name = str(int(node.name) + _FIRST_METADATA)
        return node

    def __str__(self) -> str:
        written = "\n".join(self.texts)
        taken = {name for _, name in _FUNCTION.findall(written)}

        def unless_taken(line: re.Match[str]) -> str:
            return "" if line[1] == "declare" and line[2] in taken else line[0]

        return f"{_FUNCTION.sub(unless_taken, repr(self))}\n{written}"


def new_module(name: str = "srcad") -> Any:
    module = _Module(name)
    module.triple, module.data_layout = host().triple, _data_layout()
    return module


def _optimized(module: Any, machine: Any, context: Any, level: int) -> Any:
    parsed = binding.parse_assembly(str(module), context)
    parsed.verify()
    if level:
        tuning = binding.create_pipeline_tuning_options(speed_level=level)
        tuning.loop_vectorization = tuning.slp_vectorization = level > 1
        tuning.loop_interleaving = tuning.loop_unrolling = level > 1
        with (
            binding.create_pass_builder(machine, tuning) as passes,
            passes.getModulePassManager() as manager,
        ):
            manager.run(parsed, passes)
    return parsed


def listing(module: Any, *, assembly: bool = False) -> str:
    """The module as text after optimisation: LLVM IR, or the host's assembly language."""
    with lock, _target_machine() as machine, binding.create_context() as context:  # noqa: SIM117
        with _optimized(module, machine, context, 2) as parsed:
            return str(machine.emit_assembly(parsed) if assembly else parsed)


class Library:
    """Loaded machine code, which lives as long as this object. `metadata` is its maker's own."""

    def __init__(self, code: bytes, imports: Sequence[str], metadata: bytes) -> None:
        self.code, self.imports, self.metadata = code, imports, metadata
        with lock:
            for name in imports:
                symbols.bind(name)
            machine = _target_machine()
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        with lock:
            address: int = self._engine.get_function_address(name)
        if not address:
            raise KeyError(name)
        return address

    def store(self, key: str) -> None:
        """Keeps the code on disk, for `load_library(key)` in any process on a like machine."""
        header = json.dumps([self.imports, len(self.metadata)]).encode()
        diskcache.store(_full_key(key), b"".join([header, b"\n", self.metadata, self.code]))


def compile_module(module: Any, metadata: bytes = b"", *, level: int = 2) -> Library:
    """Optimises and loads a module. Levels under 2 compile faster, and do not vectorise."""
    with lock, _target_machine(level) as machine, binding.create_context() as context:
        with _optimized(module, machine, context, level) as parsed:
            imports = [
                value.name
                for value in (*parsed.functions, *parsed.global_variables)
                if value.is_declaration and value.name.startswith(symbols.PREFIX)
            ]
            code = machine.emit_object(parsed)
        return Library(code, imports, metadata)


def load_library(key: str) -> Library | None:
    entry = diskcache.load(_full_key(key))
    if entry is None:
        return None
    header, _, rest = entry.partition(b"\n")
    imports, size = json.loads(header)
    return Library(rest[size:], imports, rest[:size])


def _full_key(key: str) -> str:
    return diskcache.digest("machine code", key, _environment())


@functools.cache
def _environment() -> str:
    """All that machine code depends on besides its own source: this package, and the ABIs."""
    files = [(path.name, path.stat()) for path in sorted(Path(__file__).parent.glob("*.py"))]
    stamps = [(name, status.st_size, status.st_mtime_ns) for name, status in files]
    versions = binding.llvm_version_info, np.__version__, sys.version, sysconfig.get_platform()
    return repr((host(), versions, object.__basicsize__, stamps))
