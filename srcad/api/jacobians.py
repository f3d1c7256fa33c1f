"""`jacobian`, `hessian` and `hvp`. Each runs the function once."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

from srcad.api.derivative import Derivative
from srcad.api.gradients import Gradient, Wrt
from srcad.api.options import ArgumentError, either, locate, one_of
from srcad.dispatch import jobs
from srcad.tape.levels import Level

P = ParamSpec("P")


class Jacobian(Derivative[P]):
    operator, suffix, summary = "jacobian", "jacobian", "The Jacobian of"

    def __init__(self, function: Any, wrt: Wrt = 0, *, mode: str = "auto", **options: Any) -> None:
        super().__init__(function, wrt, **options)
        self.mode = one_of("mode", mode, "auto", "forward", "reverse")

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"mode": self.mode}

    @functools.cached_property
    def job(self) -> jobs.Job:
        return jobs.Jacobian(self.wrt, self.is_tuple, self.mode, isinstance(self, Hessian))

    @property
    def differentiated(self) -> Callable[..., Any]:
        return self.function

    def evaluate(self, level: Level, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from srcad.api import directions, running
        from srcad.tape.values import structures

        given, named = list(args), dict(kwargs)
        slots = locate(self.parameters, self.wrt, given, named)
        recording = running.prepare(level, slots, given, named)
        recording.run(self.differentiated, given, named)
        rows = []
        for output, blocks in zip(
            recording.outputs, directions.jacobian_blocks(level, recording, self.mode), strict=True
        ):
            each = running.per_slot(
                slots, running.arranged(recording, blocks, lambda _, block: block)
            )
            rows.append(
                (tuple(each) if self.is_tuple else each[0]) if structures.is_plain(output) else None
            )
        return structures.with_leaves(recording.result, rows)


class Hessian(Jacobian[P]):
    operator, suffix, summary = "hessian", "hessian", "The Hessian of"

    @property
    def options(self) -> dict[str, Any]:
        return {key: value for key, value in super().options.items() if key != "mode"}

    @property
    def differentiated(self) -> Callable[..., Any]:
        return Gradient(self.function, self.wrt if self.is_tuple else self.wrt[0])


class HessianProduct(Derivative[...]):
    operator, suffix, summary = "hvp", "hvp", "The product of a vector with the Hessian of"
    job = jobs.HessianProduct()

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
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    argnums: Wrt | None = None,
) -> Derivative[P]:
    """A function that returns the Jacobian of `f`, with shape `result.shape + argument.shape`.

    For structures, each leaf of the result is replaced by the structure of the argument. `mode` is
    "forward", "reverse", or "auto" for whichever needs fewer directions.
    """
    return Jacobian(f, either(wrt, argnums), mode=mode, backend=backend, overrides=overrides)


def hessian(
    f: Callable[P, Any],
    wrt: Wrt = 0,
    *,
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    argnums: Wrt | None = None,
) -> Derivative[P]:
    """A function that returns the Hessian of `f`: the Jacobian of its gradient."""
    return Hessian(f, either(wrt, argnums), backend=backend, overrides=overrides)


def hvp(
    f: Callable[..., Any], *, backend: str = "python", overrides: Mapping[Any, Any] | None = None
) -> Derivative[...]:
    """A function of `(x, v, *rest)` that returns the Hessian of `f` at `x` times `v`."""
    return HessianProduct(f, backend=backend, overrides=overrides)
