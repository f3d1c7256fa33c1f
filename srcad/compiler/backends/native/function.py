"""A function of the IR as a callable, with a version of machine code for each signature seen."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from srcad import context
from srcad.compiler.backends.native.callsites import (
    ABANDONED,
    ENTRY,
    MISMATCH,
    Abandoned,
    CallSite,
    Run,
    is_plain_tuple,
)
from srcad.compiler.backends.native.errstate import Watched, current_state, watched_errors
from srcad.compiler.backends.native.signatures import (
    Signature,
    can_be_written,
    covers,
    exact_signature,
    generalized,
)
from srcad.compiler.ir import nodes as ir
from srcad.compiler.ir.verifier import describe_fault, is_strict
from srcad.errors import PerformanceWarning
from srcad.recursion import deep_recursion

if TYPE_CHECKING:
    from srcad.compiler.backends.native.report import Report
    from srcad.compiler.backends.native.support.engine import Library

_MOST_VERSIONS = 16
_GAVE_UP = "the call met an error, or a number that machine code leaves to Python"


class CompilerFault(BaseException):
    """Raised under SRCAD_STRICT=1. An `Exception` would pass for one of the user's code."""


class _Version:
    """`call` answers as the builtin does; `obstacle` says why there is no builtin."""

    def __init__(self, function: ir.Function, signature: Signature, made: Library | str) -> None:
        self.function, self.signature = function, signature
        self.obstacle = made if isinstance(made, str) else None
        self.written: list[int] = []
        self.reasons: dict[ir.Call, str] = {}
        self.call: Callable[..., Any] = _mismatch
        if isinstance(made, str):
            return
        from srcad.compiler.backends.native.support.cpython import as_builtin

        facts = json.loads(made.metadata)
        statements: list[Any] = list(ir.walk(function.body))
        self.draws: list[ir.Call] = [statements[position] for position in facts["draws"]]
        make = CallSite.callback_between_draws if self.draws else CallSite.callback
        sites = [make(CallSite.of(statements[position])) for position, _ in facts["callsites"]]
        self.written = facts["written"]
        self.reasons = {statements[position]: why for position, why in facts["callsites"]}
        self._builtin = as_builtin(made, ENTRY, sites)
        is_complete = not sites and not self.draws and is_plain_tuple(function.body.yields[0])
        self.call = self._builtin if is_complete else self._call_with_help

    def _call_with_help(self, *args: Any) -> Any:
        if self.reasons or self.draws:
            run = Run(self.function.params, args, self.draws)
            try:
                result = self._draw(run, args) if self.draws else self._builtin(*args, run)
            except Abandoned:
                result = ABANDONED
            if result is ABANDONED and run.streams:
                run.streams.rewind()
            if result is ABANDONED and run.effects:
                return run.replay(self.function, args)
        else:
            result = self._builtin(*args)
        (returned,) = self.function.body.yields
        if result is MISMATCH or result is ABANDONED or is_plain_tuple(returned):
            return result
        items = iter(result)
        return ir.map_values(returned, lambda _: next(items))

    def _draw(self, run: Run, args: Sequence[Any]) -> Any:
        streams = run.streams
        assert streams is not None
        try:
            streams.open(is_noted=True)
            return self._builtin(*args, streams.table, *[run] * bool(self.reasons))
        finally:
            streams.close()


def _mismatch(*args: Any) -> Any:
    return MISMATCH


class NativeFunction:
    """Runs as machine code where it can, and else as the Python that `fallback()` gives."""

    def __init__(
        self,
        function: ir.Function,
        fallback: Callable[[], Callable[..., Any]],
        fingerprint: str,
        watched: Watched = frozenset(),
    ) -> None:
        self._function, self._make_fallback, self._fingerprint = function, fallback, fingerprint
        self._versions: list[_Version] = []
        self._seen: list[Signature] = []
        self._latest: _Version | None = None
        # What served the latest call, or why Python did.
        self._last_call: _Version | NativeFunction | str | None = None
        self._python: Callable[..., Any] | None = None
        # The latest error state found to ask for what is `watched`, and the twins for other ones.
        self._watched = watched
        self._state: object = None
        self._twins: dict[Watched, NativeFunction] = {}

    def __call__(self, *args: Any) -> Any:
        if current_state() is not self._state and (twin := self._twin()) is not self:
            self._last_call = twin
            return twin(*args)
        self._last_call = version = self._latest
        result = MISMATCH if version is None else version.call(*args)
        if result is MISMATCH:
            result = self._dispatch(args)
        if result is not ABANDONED:
            return result
        if not isinstance(self._last_call, str):
            self._last_call = _GAVE_UP
        return self._fallback()(*args)

    def llvm_text(self, *args: Any) -> str:
        """The optimised LLVM assembly that a call with these arguments runs."""
        from srcad.compiler.backends.native.translate import listing

        version = self._version_for(args)
        if isinstance(version, str):
            return f"; This runs in Python: {version}.\n"
        return listing(version.function, version.signature)

    def report(self, *args: Any) -> Report:
        """Which of the user's lines run as machine code, and why the others do not."""
        return self._report_on(self._version_for(args))

    def last_report(self) -> Report | None:
        """As `report`, on the latest call; None before the first."""
        served = self._last_call
        if isinstance(served, NativeFunction):
            return served.last_report()
        return None if served is None else self._report_on(served)

    def _report_on(self, version: _Version | str) -> Report:
        from srcad.compiler.backends.native.report import make_report

        if isinstance(version, str):
            return make_report(self._function, {}, version)
        return make_report(version.function, version.reasons, None)

    def _twin(self) -> NativeFunction:
        """The function that serves under the current error state."""
        watched = watched_errors()
        if watched == self._watched:
            self._state = current_state()
            return self
        if watched not in self._twins:
            twin = NativeFunction(self._function, self._fallback, self._fingerprint, watched)
            self._twins[watched] = twin
        return self._twins[watched]

    def _fallback(self) -> Callable[..., Any]:
        if self._python is None:
            self._python = self._make_fallback()
        return self._python

    def _dispatch(self, args: Sequence[Any]) -> Any:
        for known in self._versions:
            if (result := known.call(*args)) is not MISMATCH:
                self._latest = self._last_call = known
                return result
        version = self._last_call = self._version_for(args)
        if isinstance(version, str):
            return ABANDONED
        self._latest = version
        result = version.call(*args)
        return ABANDONED if result is MISMATCH else result

    def _version_for(self, args: Sequence[Any]) -> _Version | str:
        """The version that takes these arguments, or why none can."""
        exact = exact_signature(self._function.params, args)
        if exact is None:
            return "an argument is unaligned or too large"
        with deep_recursion():  # It lets in one thread at a time.
            version = next((v for v in self._versions if covers(v.signature, exact)), None)
            if version is None:
                if len(self._versions) == _MOST_VERSIONS:
                    return "it has been called with too many different shapes"
                self._seen.append(exact)
                version = self._new_version(generalized(self._seen))
                self._versions.append(version)
        if not all(can_be_written(args[position]) for position in version.written):
            return "it writes to an argument that is read-only or overlaps itself"
        return version.obstacle or version

    def _new_version(self, signature: Signature) -> _Version:
        if importlib.util.find_spec("llvmlite") is None:
            self._warn(
                'backend="native" needs llvmlite, which is not installed, so this runs as Python. '
                'Install it with `pip install "srcad[native]"`, or pass backend="python".'
            )
            return _Version(self._function, signature, "llvmlite is not installed")
        try:
            return self._load_or_compile(signature)
        except MemoryError:
            raise
        except Exception as error:
            if is_strict():
                raise CompilerFault from error
            obstacle = describe_fault(error)
        self._warn(f"{obstacle}. This code runs as Python instead, with the same result.")
        return _Version(self._function, signature, obstacle)

    def _load_or_compile(self, signature: Signature) -> _Version:
        from srcad.compiler.backends.native.subroutines import callee_of, inlined
        from srcad.compiler.backends.native.support.engine import load_library

        function, key = self._function, f"{self._fingerprint}{signature}{sorted(self._watched)}"
        if found := load_library(key):
            return _Version(function, signature, found)
        has_calls = any(map(callee_of, function.body.body))
        if has_calls and (found := load_library(f"{key}inlined")):
            return _Version(inlined(function), signature, found)
        from srcad.compiler.backends.native.translate import translate

        made = translate(function, signature, self._watched)
        if has_calls and isinstance(made, str):  # Some helper cannot be a procedure.
            function, key = inlined(function), f"{key}inlined"
            made = translate(function, signature, self._watched)
        if not isinstance(made, str):
            made.store(key)
        return _Version(function, signature, made)

    def _warn(self, message: str) -> None:
        origins = (each.origin for each in ir.walk(self._function.body) if each.origin)
        place = next(((origin.filename, origin.line) for origin in origins), ("srcad", 0))
        context.warn(PerformanceWarning, message, *place)
