"""`jacobian`, `hessian` and `hvp`. Each runs the function once."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np

from srcad import context
from srcad.api.derivative import Derivative
from srcad.api.gradients import Gradient, Wrt
from srcad.api.options import ArgumentError, either, locate, one_of
from srcad.dispatch import jobs
from srcad.dispatch.outcomes import GENERAL, latest
from srcad.errors import PerformanceWarning, SrcadError
from srcad.tape.levels import PLAIN, Level

if TYPE_CHECKING:
    from srcad.tape.recording import Recording

P = ParamSpec("P")

_LARGE_MATRIX = 2000


class Jacobian(Derivative[P]):
    operator, suffix, summary = "jacobian", "jacobian", "The Jacobian of"

    def __init__(self, function: Any, wrt: Wrt = 0, *, mode: str = "auto", **options: Any) -> None:
        super().__init__(function, wrt, **options)
        self.mode = one_of("mode", mode, "auto", "forward", "reverse")

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"mode": self.mode, "has_aux": self.has_aux}

    @functools.cached_property
    def job(self) -> jobs.Job:
        kind = isinstance(self, Hessian), self.has_aux, isinstance(self, SparseJacobian)
        return jobs.Jacobian(self.wrt, self.is_tuple, self.mode, *kind)

    @property
    def differentiated(self) -> Callable[..., Any]:
        return self.function

    def evaluate(self, level: Level, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from srcad.api import running
        from srcad.tape.values import structures

        given, named = list(args), dict(kwargs)
        slots = locate(self.parameters, self.wrt, given, named)
        recording = running.prepare(level, slots, given, named)
        select = self._without_aux if self.has_aux else None
        returned = recording.run(self.differentiated, given, named, select)
        rows = []
        for output, blocks in zip(recording.outputs, self.blocks(level, recording), strict=True):
            each = running.per_slot(
                slots, running.arranged(recording, blocks, lambda _, block: block)
            )
            rows.append(
                (tuple(each) if self.is_tuple else each[0]) if structures.is_plain(output) else None
            )
        found = structures.with_leaves(recording.result, rows)
        return (found, returned[1]) if self.has_aux else found

    def blocks(self, level: Level, recording: Recording) -> list[list[Any]]:
        from srcad.api.directions import jacobian_blocks

        return jacobian_blocks(level, recording, self.mode)

    def _without_aux(self, returned: Any) -> Any:
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            filename, line = self._place
            name = getattr(self.function, "__name__", "the function")
            raise SrcadError(
                f"{filename}:{line}: with has_aux=True, {name} must return a pair (value, aux), "
                f"but it returned a {type(returned).__name__}"
            )
        return returned[0]

    @property
    def _place(self) -> tuple[str, int]:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        return (code.co_filename, code.co_firstlineno) if code else (repr(self.function), 0)


class Hessian(Jacobian[P]):
    operator, suffix, summary = "hessian", "hessian", "The Hessian of"
    share = 0.5

    @property
    def options(self) -> dict[str, Any]:
        return {key: value for key, value in super().options.items() if key != "mode"}

    @property
    def differentiated(self) -> Callable[..., Any]:
        return Gradient(
            self.function, self.wrt if self.is_tuple else self.wrt[0], has_aux=self.has_aux
        )


class SparseJacobian(Jacobian[P]):
    """Compiled code gives the arrays of the matrix, which shares its pattern with later calls."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if importlib.util.find_spec("scipy") is None:
            raise SrcadError("sparse=True returns a SciPy matrix; run `pip install scipy`")

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"sparse": True}

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        from scipy.sparse import csr_array

        assert self.compiled is not None
        result = self.compiled.dispatcher().call(self.function, args, kwargs)
        if result is GENERAL:
            self.compiled.counts.last = None
            with context.called_by(self.caller, self.function, latest.declined):
                return self.at_level(PLAIN, *args, **kwargs)
        data, indices, indptr, width = result[0] if self.has_aux else result
        # SuperLU takes only 32-bit indices.
        dtype = np.int32 if max(len(data), width) < 2**31 else np.int64
        parts = data, indices.astype(dtype), indptr.astype(dtype)
        matrix = csr_array(parts, (len(indptr) - 1, width))
        return (matrix, result[1]) if self.has_aux else matrix

    def blocks(self, level: Level, recording: Recording) -> list[list[Any]]:
        from srcad.api.sparse import sparse_blocks

        found = sparse_blocks(level, recording, self.mode)
        if any(min(block.shape) >= _LARGE_MATRIX for row in found for block in row):
            message = (
                f"{self.__name__} searches for its pattern on every call, which takes hundreds of "
                "products. The pattern is kept if the function compiles (see srcad.explain), takes "
                "and returns one array, and uses no index or loop bound that depends on that array."
            )
            context.warn(PerformanceWarning, message, *self._place)
        return found


class SparseHessian(SparseJacobian[P], Hessian[P]):
    pass


class HessianProduct(Derivative[...]):
    operator, suffix, summary = "hvp", "hvp", "The product of a vector with the Hessian of"
    job = jobs.HessianProduct()
    share = 0.5

    @property
    def options(self) -> dict[str, Any]:
        return {"backend": self.backend}

    def evaluate(self, level: Level, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from srcad.api import general_products
        from srcad.tape.values import structures

        if len(args) < 2:
            raise ArgumentError(f"{self.__name__} takes a point and a vector, then other arguments")
        x, v, *rest = args
        if structures.is_plain(x) and not structures.holds_floats(x):
            x = x * 1.0
        tangents = [v, *(None for _ in rest)]
        recording, seeds = general_products.record_along(
            level, Gradient(self.function), [x, *rest], tangents, kwargs
        )
        return general_products.result_tangent(level, recording, recording.push(level, seeds))

    @property
    def __signature__(self) -> inspect.Signature:
        given = list(super().__signature__.parameters.values())
        if not given or given[0].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
            return inspect.signature(lambda x, v, /, *args, **kwargs: None)
        first, *rest = given
        taken = {first.name, *(parameter.name for parameter in rest)}
        vector = next(name for n in itertools.count() if (name := "v" + "_" * n) not in taken)
        leading = [inspect.Parameter(name, first.POSITIONAL_ONLY) for name in (first.name, vector)]
        return inspect.Signature([*leading, *rest])


def jacobian(
    f: Callable[P, Any],
    wrt: Wrt = 0,
    *,
    mode: str = "auto",
    sparse: bool = False,
    has_aux: bool = False,
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    argnums: Wrt | None = None,
    memory: float | None = None,
) -> Derivative[P]:
    """A function that returns the Jacobian of `f`, with shape `result.shape + argument.shape`.

    For structures, each leaf of the result is replaced by the structure of the argument. `mode` is
    "forward", "reverse", or "auto" for whichever needs fewer directions. With `sparse`, it is a
    `scipy.sparse.csr_array` of shape `(result.size, argument.size)`. With `has_aux`, `f` returns
    `(value, aux)` and the new function `(jacobian, aux)`. `memory` is as for `grad`.
    """
    kind = SparseJacobian if sparse else Jacobian
    return kind(
        f,
        either(wrt, argnums),
        mode=mode,
        has_aux=has_aux,
        backend=backend,
        overrides=overrides,
        memory=memory,
    )


def hessian(
    f: Callable[P, Any],
    wrt: Wrt = 0,
    *,
    sparse: bool = False,
    has_aux: bool = False,
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    argnums: Wrt | None = None,
    memory: float | None = None,
) -> Derivative[P]:
    """A function that returns the Hessian of `f`: the Jacobian of its gradient.

    `sparse`, `has_aux` and `memory` are as for `jacobian`.
    """
    kind = SparseHessian if sparse else Hessian
    return kind(
        f,
        either(wrt, argnums),
        has_aux=has_aux,
        backend=backend,
        overrides=overrides,
        memory=memory,
    )


def hvp(
    f: Callable[..., Any],
    *,
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    memory: float | None = None,
) -> Derivative[...]:
    """A function of `(x, v, *rest)` that returns the Hessian of `f` at `x` times `v`."""
    return HessianProduct(f, backend=backend, overrides=overrides, memory=memory)
