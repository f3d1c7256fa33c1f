"""Compares srcad's derivative of one call with finite differences."""

import copy
import dataclasses
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from packages.harvest import Call, TimeUp, quiet, time_limit

import srcad

_STEPS = (1e-4, 1e-6, 1e-3)
_TOLERANCE = 1e-4
_LARGEST = 20_000


@dataclass
class Verdict:
    word: str  # right, refused, wrong or crashed
    detail: str = ""


def _holds_floats(value: Any) -> bool:
    if type(value) in (list, tuple):
        return bool(value) and all(map(_holds_floats, value))
    if type(value) is np.ndarray:
        return value.dtype == float and 0 < value.size <= _LARGEST and np.isfinite(value).all()
    return isinstance(value, float) and bool(np.isfinite(value))


def _mapped(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_mapped(function, *parts) for parts in zip(value, *others, strict=True))
    found = function(value, *others)
    return np.asarray(found) if type(value) is np.ndarray else type(value)(found)


def _numbers(result: Any) -> Iterator[Any]:
    if isinstance(result, dict):
        result = list(result.values())
    elif dataclasses.is_dataclass(result):
        result = [getattr(result, field.name) for field in dataclasses.fields(result)]
    if isinstance(result, list | tuple):
        for item in result:
            yield from _numbers(item)
    elif isinstance(result, float | complex | np.ndarray) and np.asarray(result).dtype.kind in "fc":
        yield result


def _weighted(function: Callable[..., Any], result: Any, rng: Any) -> Callable[..., Any]:
    """A scalar function: the finite numbers in the result, summed with random weights."""
    if isinstance(result, float):
        return function
    masks = [np.isfinite(part) for part in _numbers(result)]
    weights = [
        rng.uniform(0.5, 1.5, np.shape(part)) / (np.max(np.abs(part), where=mask, initial=0) + 1e-3)
        for part, mask in zip(_numbers(result), masks, strict=True)
    ]
    if type(result) is np.ndarray and result.dtype == float and masks[0].all():
        return lambda *args, **kwargs: np.sum(function(*args, **kwargs) * weights[0])

    def summed(*args: Any, **kwargs: Any) -> Any:
        total = 0.0
        parts = _numbers(function(*args, **kwargs))
        for part, mask, weight in zip(parts, masks, weights, strict=True):
            total += np.sum(np.where(mask, np.real(part) + 0.7 * np.imag(part), 0.0) * weight)
        return total

    return summed


class Problem:
    """One call as a scalar function of its float arguments, with a measured slope for each."""

    def __init__(self, call: Call, jitter: float) -> None:
        rng = np.random.default_rng(0)
        self.given: dict[Any, Any] = dict(enumerate(call.args)) | call.kwargs
        moved = [key for key, value in self.given.items() if _holds_floats(value)]
        if not moved:
            raise ValueError("no argument holds floats")

        def random_like(value: Any) -> Any:
            return _mapped(lambda x: rng.uniform(0.3, 1, np.shape(x)) * _scale(x), value)

        # Examples like round numbers, which is where the kinks and special cases are.
        for key in moved:
            self.given[key] = self.shifted(key, random_like(self.given[key]), jitter)[key]
        self.directions = {key: random_like(self.given[key]) for key in moved}
        result = self.apply(call.function, self.given)
        if not any(np.isfinite(part).any() for part in _numbers(result)):
            raise ValueError("the result holds no floats")
        self.function = _weighted(call.function, result, rng)
        self.value = self.apply(self.function, self.given)
        if not np.isclose(self.value, self.apply(self.function, self.given), 1e-13, 0):
            raise ValueError("it is not repeatable")
        self.slopes = {key: found for key in moved if (found := next(self.measured(key), None))}
        if not any(slope for slope, _ in self.slopes.values()):
            raise ValueError("no slope can be measured")

    @staticmethod
    def apply(function: Callable[..., Any], given: dict[Any, Any]) -> Any:
        own = copy.deepcopy(given)
        args = [own.pop(key) for key in list(own) if isinstance(key, int)]
        return function(*args, **own)

    def shifted(self, key: Any, direction: Any, step: float) -> dict[Any, Any]:
        return self.given | {key: _mapped(lambda x, d: x + step * d, self.given[key], direction)}

    def measured(self, key: Any) -> Iterator[tuple[float, float]]:
        """The slope and its rounding error, at each step where both sides agree on it."""
        for step in _STEPS:
            try:
                a, b, c, d = (
                    self.apply(self.function, self.shifted(key, self.directions[key], k * step))
                    for k in (-2, -1, 1, 2)
                )
            except Exception:
                continue
            left = (3 * self.value - 4 * b + a) / (2 * step)
            right = (4 * c - d - 3 * self.value) / (2 * step)
            slope = (8 * (c - b) - (d - a)) / (12 * step)
            if abs(left - right) <= 0.1 * _TOLERANCE * abs(slope):
                yield slope, 1e-13 * max(abs(self.value), 1e-3) / step

    def judge(self, backend: str, general: bool) -> Verdict:
        derivative = srcad.value_and_grad(self.function, wrt=tuple(self.slopes), backend=backend)
        try:
            with quiet(), time_limit(30):
                run = derivative.general if general else derivative
                value, gradients = self.apply(run, self.given)
        except srcad.SrcadError as error:
            return Verdict("refused", str(error))
        except (Exception, TimeUp):
            return Verdict("crashed", traceback.format_exc(-6))
        if not np.isclose(value, self.value, 1e-7, 1e-12):
            return Verdict("wrong", f"the value is {value}, not {self.value}")
        for (key, (slope, _)), gradient in zip(self.slopes.items(), gradients, strict=True):
            pairs = zip(_numbers(gradient), _numbers(self.directions[key]), strict=True)
            found = sum(np.sum(part * direction) for part, direction in pairs)
            # One step alone can be misled, as by a sawtooth.
            if not any(abs(found - s) <= _TOLERANCE * abs(s) + e for s, e in self.measured(key)):
                return Verdict("wrong", f"the slope in argument {key!r} is {found}, not {slope}")
        return Verdict("right")


def _scale(x: Any) -> Any:
    return np.where(x == 0, 1e-3, np.abs(x))


def problem_for(call: Call) -> Problem | None:
    """None if the call has no derivative that finite differences can measure."""
    for jitter in (1e-2, -1e-2, 0):
        try:
            with quiet(), time_limit(1):
                return Problem(call, jitter)
        except TimeUp:
            break
        except Exception:
            continue
    return None
