"""From an LLVM module to code in memory, and to and from the disk cache."""

from __future__ import annotations

import contextlib
import enum
import functools
import json
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import llvmlite
from llvmlite import binding, ir

from srcad import diskcache
from srcad.compiler.backends.native.support import symbols
from srcad.datatypes import dataclass
from srcad.recursion import compiling

_FIRST_METADATA = 1 << 24  # Lower numbers are left to a module's texts.
_FUNCTION = re.compile(r'^(declare|define) [^@\n]*@"?([^"(]+).*', re.MULTILINE)

# LLVM's shared state is not safe to use from two threads, nor to fork in the middle of using.
# A lock of its own could deadlock with the compiler's, since a fork waits for both.
lock = compiling


class Effort(enum.Enum):
    """How hard LLVM works, which a user's first call waits for."""

    NONE = enum.auto()  # for long code that runs once in a call
    LEAST = enum.auto()  # for code that only hands work on, and whose own speed does not show
    SOME = enum.auto()  # for code that is already written as it should run
    VECTORS = enum.auto()  # for code that spends its time in kernels, and needs only tidying
    FULL = enum.auto()


# For LLVM's code generator.
_LEVELS = {Effort.NONE: 0, Effort.LEAST: 0, Effort.SOME: 1, Effort.VECTORS: 2, Effort.FULL: 2}


@dataclass(frozen=True, slots=True)
class Host:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    has_fma: bool
    registers: int  # for vectors

    @property
    def has_avx512(self) -> bool:
        return self.vector_bytes == 64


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
    fused = arm or "+fma" in present
    registers = 32 if arm or width == 64 else 16
    return Host(triple, binding.get_host_cpu_name(), features, width, fused, registers)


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


@contextlib.contextmanager
def _optimized(module: Any, effort: Effort) -> Iterator[tuple[Any, Any]]:
    """Yields the target machine and the optimised module, in a context that is then freed."""
    with (
        lock,
        _target_machine(_LEVELS[effort]) as machine,
        binding.create_context() as context,
        binding.parse_assembly(str(module), context) as parsed,
        binding.create_pipeline_tuning_options(speed_level=1) as tuning,
    ):
        parsed.verify()
        # Kernels arrive unrolled and in vectors. More passes would only delay the first call.
        tuning.loop_vectorization = tuning.loop_unrolling = tuning.loop_interleaving = False
        tuning.slp_vectorization = True
        with (
            binding.create_pass_builder(machine, tuning) as passes,
            passes.getModulePassManager() if effort is Effort.FULL else _quick(effort) as manager,
        ):
            manager.run(parsed, passes)
        yield machine, parsed


def _quick(effort: Effort) -> Any:
    manager = binding.create_new_module_pass_manager()
    manager.add_always_inliner_pass()
    if effort is Effort.NONE:
        return manager
    manager.add_sroa_pass()
    if effort is Effort.VECTORS:
        manager.add_global_dead_code_eliminate_pass()
        manager.add_instruction_combine_pass()
    else:  # It fails an assertion on some programs, so only the run-time routines get it.
        manager.add_new_gvn_pass()
    manager.add_simplify_cfg_pass()
    manager.add_loop_rotate_pass()
    return manager


def listing(module: Any, effort: Effort = Effort.FULL) -> str:
    """The module as LLVM assembly, after optimisation."""
    with _optimized(module, effort) as (_, parsed):
        return str(parsed)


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


def compile_module(module: Any, metadata: bytes = b"", effort: Effort = Effort.FULL) -> Library:
    """Optimises and loads a module."""
    with _optimized(module, effort) as (machine, parsed):
        imports = [
            value.name
            for value in (*parsed.functions, *parsed.global_variables)
            if value.is_declaration and value.name.startswith(symbols.PREFIX)
        ]
        return Library(machine.emit_object(parsed), imports, metadata)


def load_library(key: str) -> Library | None:
    entry = diskcache.load(_full_key(key))
    if entry is None:
        return None
    header, _, rest = entry.partition(b"\n")
    imports, size = json.loads(header)
    try:
        return Library(rest[size:], imports, rest[:size])
    except (LookupError, AttributeError):  # It calls what another version of SciPy had.
        return None


def _full_key(key: str) -> str:
    versions = llvmlite.__version__, binding.llvm_version_info, sys.version, object.__basicsize__
    return diskcache.digest("machine code", key, repr((host(), versions)))
