"""`check_grad`: derivatives against finite differences."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from srcad.api.gradients import Gradient, Wrt
from srcad.api.options import OptionError, either, locate
from srcad.api.products import jvp
from srcad.datatypes import dataclass
from srcad.tape.arguments import holds_integers
from srcad.tape.values import structures

# Of a larger array, only this many entries are moved, chosen at random.
_MOST_ENTRIES = 200
_STEPS = (2.0**-10, 2.0**-14, 2.0**-19)


def check_grad(
    f: Callable[..., Any],
    /,
    *args: Any,
    wrt: Wrt = 0,
    order: int = 1,
    rtol: float = 1e-5,
    atol: float = 1e-7,
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    argnums: Wrt | None = None,
) -> None:
    """Compares the derivatives of `f` at `args`, in both modes, with finite differences.

    Raises `AssertionError`, naming the worst entry, if they differ. `f` is called many times, on
    copies of the arguments in double precision. A result that is not a scalar is summed with random
    weights, and so is each gradient up to `order`.
    """
    if order < 1:
        raise OptionError(f"order must be at least 1, not {order}")
    options: dict[str, Any] = {"backend": backend, "overrides": overrides}
    selected = Gradient(f, either(wrt, argnums), **options)
    given: list[Any] = list(args)
    if selected.parameters is not None:
        bound = selected.parameters.bind(*args)
        bound.apply_defaults()
        given = list(bound.args)
    slots = locate(selected.parameters, selected.wrt, given, {})
    names = {slot.key: slot.name for slot in slots if isinstance(slot.key, int)}
    if len(names) < len(set(slots)):
        raise OptionError("check_grad can move only positional arguments")
    for position in names:
        given[position] = _in_double_precision(given[position], holds_integers(given[position]))
    generator = np.random.default_rng(0)
    for current in range(1, order + 1):
        f = _summed(f, f(*_copied(given)), generator)
        gradient = Gradient(f, tuple(names), **options)
        check = _Check(
            f,
            given,
            names,
            rtol,
            atol,
            "gradient" if current == 1 else f"derivative of order {current}",
        )
        check.both_modes(gradient(*_copied(given)), generator, options)
        f = gradient


def _in_double_precision(value: Any, integers: bool) -> Any:
    def widened(leaf: Any) -> Any:
        is_number = structures.holds_floats(leaf) or (integers and holds_integers(leaf))
        if not is_number or type(leaf) in (float, complex):
            return leaf
        wide = np.array(leaf, np.result_type(leaf, np.float64))
        return wide if isinstance(leaf, np.ndarray) else wide[()]

    return structures.map_leaves(widened, value)


def _copied(args: list[Any]) -> list[Any]:
    def own(leaf: Any) -> Any:
        return (
            copy.deepcopy(leaf)
            if isinstance(leaf, np.ndarray | np.random.Generator | np.random.RandomState)
            else leaf
        )

    return [structures.map_leaves(own, arg) for arg in args]


def _random_like(leaf: Any, generator: np.random.Generator) -> Any:
    if not structures.holds_floats(leaf):
        return None
    real, imaginary = generator.normal(size=(2, *np.shape(leaf)))
    return real + 1j * imaginary if np.iscomplexobj(leaf) else real


def _inner(values: Any, weights: list[Any]) -> Any:
    total = 0.0
    for leaf, weight in zip(structures.leaves(values), weights, strict=True):
        if weight is not None:
            total = total + np.real(np.sum(leaf * np.conj(weight)))
    return total


def _summed(
    f: Callable[..., Any], result: Any, generator: np.random.Generator
) -> Callable[..., Any]:
    if structures.is_plain(result) and np.ndim(result) == 0 and not np.iscomplexobj(result):
        return f
    weights = [_random_like(leaf, generator) for leaf in structures.leaves(result)]
    return lambda *args: _inner(f(*args), weights)


@dataclass
class _Check:
    f: Callable[..., Any]
    args: list[Any]
    names: dict[int, str]
    rtol: float
    atol: float
    what: str

    def both_modes(
        self, gradients: tuple[Any, ...], generator: np.random.Generator, options: dict[str, Any]
    ) -> None:
        moved = [self.args[position] for position in self.names]
        found = [self.compared(*entry) for entry in self.entries(moved, gradients, generator)]
        failed = [each for each in found if not each[0] <= 1]
        if failed:
            _, message = max(failed, key=lambda each: np.nan_to_num(each[0], nan=np.inf))
            raise AssertionError(f"{message} ({len(failed)} of {len(found)} entries differ)")
        direction = [_random_like(leaf, generator) for leaf in structures.leaves(moved)]
        tangents = dict(zip(self.names, structures.with_leaves(moved, direction), strict=True))
        along = tuple(tangents.get(position) for position in range(len(self.args)))
        tangent = jvp(self.f, tuple(_copied(self.args)), along, **options)[1]
        excess, message = self.compared("a random direction, in forward mode,", tangent, direction)
        if not excess <= 1:
            raise AssertionError(message)

    def entries(
        self, moved: list[Any], gradients: Any, generator: np.random.Generator
    ) -> Iterator[tuple[str, Any, list[Any]]]:
        """Each entry's name and slope, and the direction that moves it alone."""
        labels = [
            name + path
            for name, arg in zip(self.names.values(), moved, strict=True)
            for path in structures.paths(arg)
        ]
        leaves = list(structures.leaves(moved))
        found = structures.matching_leaves(moved, gradients, "the gradient", AssertionError)
        for k, (leaf, gradient) in enumerate(zip(leaves, found, strict=True)):
            if not structures.holds_floats(leaf) or gradient is None:
                continue
            for flat in np.sort(generator.permutation(np.size(leaf))[:_MOST_ENTRIES]):
                index = tuple(map(int, np.unravel_index(flat, np.shape(leaf))))
                for unit, part in ((1, ""), (1j, ".imag"))[: 1 + np.iscomplexobj(leaf)]:
                    direction: list[Any] = [None] * len(leaves)
                    direction[k] = np.zeros_like(leaf)
                    direction[k][index] = unit
                    slope = np.real(np.asarray(gradient)[index] * np.conj(unit))
                    yield f"{labels[k]}{list(index) or ''}{part}", slope, direction

    def compared(self, label: str, slope: Any, direction: list[Any]) -> tuple[float, str]:
        """The error as a multiple of what is allowed, at the step that agrees best."""
        tried = []
        for step in _STEPS:
            a, b, c, d = (self.value_at(direction, k * step) for k in (-2, -1, 1, 2))
            estimate = (8 * (c - b) - (d - a)) / (12 * step)
            rounding = 4 * np.finfo(float).eps * abs(b) / _STEPS[0]
            excess = abs(slope - estimate) / (self.atol + self.rtol * abs(estimate) + rounding)
            tried.append((np.inf if np.isnan(excess) else excess, estimate))
            if excess <= 1:
                break
        excess, estimate = min(tried)
        found = f"the {self.what} for {label} is {slope:.8g}"
        return excess, f"{found}, but finite differences give {estimate:.8g}"

    def value_at(self, direction: list[Any], step: float) -> float:
        args, remaining = _copied(self.args), iter(direction)

        def shifted(leaf: Any) -> Any:
            offset = next(remaining)
            if offset is None:
                return leaf
            return (
                np.asarray(leaf + step * offset)
                if isinstance(leaf, np.ndarray)
                else type(leaf)(leaf + step * offset)
            )

        for position in self.names:
            args[position] = structures.map_leaves(shifted, args[position])
        with np.errstate(all="ignore"):
            return float(self.f(*args))
