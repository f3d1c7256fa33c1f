"""`quad` and `quad_vec`: the integral of the slope, adapted afresh.

An integral is an ODE whose rate does not depend on its state, so limits and jumps that move add
the same terms as they do there. SciPy builds `dblquad`, `tplquad` and `nquad` from `quad`.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate

from srcad.solvers import derivatives, shifts, steps
from srcad.solvers.calls import Call, or_by_steps, run_as_given
from srcad.solvers.closures import Closed, as_complex, as_real, closing
from srcad.solvers.derivatives import Field
from srcad.solvers.outputs import follow_last_call
from srcad.solvers.problems import (
    KEPT,
    Problem,
    Unrepeatable,
    Unsolved,
    constant,
    is_active,
    joined,
    solved,
    with_value,
)
from srcad.solvers.roots import as_arguments
from srcad.solvers.switches import Scanner, Switch
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array

# Up to this many components, each has a `quad` of its own, which copes with singular ends.
_FEW = 32
_MOST_SAMPLES = 200
_DIVERGES = Unsolved(
    "the integral of its integrand's slope does not converge",
    "Change the variable so that no singularity moves, or split the range at it.",
)


@dataclass(frozen=True)
class Range:
    """`edges` ascend, and the integrand is smooth between them. `weight` has keywords of `quad`."""

    closed: Closed
    edges: list[float]
    epsabs: float
    epsrel: float
    limit: int
    weight: dict[str, Any]

    def integral(self, function: Callable[[float], Array], size: int, scale: float) -> Array:
        """`scale` is about the size of the result, against which `epsabs` may be far too large."""
        aims = {"epsrel": min(max(self.epsrel, 1e-13), 1e-6), "limit": self.limit}
        aims["epsabs"] = min(self.epsabs, aims["epsrel"] * scale or np.inf) or 1e-200
        total = np.zeros(size)
        with self.closed.installed():
            for ends in itertools.pairwise(self.edges):
                each = self._one_by_one if size <= _FEW or self.weight else self._together
                found, error = each(function, size, ends, aims)
                allowed = max(self.epsabs, aims["epsrel"] * max(scale, np.max(np.abs(found))))
                if not (error <= 100 * allowed and np.isfinite(found).all()):
                    raise _DIVERGES
                total += found
        return total

    def _one_by_one(self, function: Any, size: int, ends: Any, aims: Any) -> tuple[Array, float]:
        kept = functools.cache(function)
        results = [
            integrate.quad(lambda t, k: kept(t)[k], *ends, (k,), True, **aims, **self.weight)
            for k in range(size)
        ]
        if any("divergent" in result[3] for result in results if len(result) > 3):
            raise _DIVERGES
        return np.array([result[0] for result in results]), max(result[1] for result in results)

    def _together(self, function: Any, size: int, ends: Any, aims: Any) -> Any:
        return integrate.quad_vec(lambda t: function(float(t)), *ends, norm="max", **aims)


class Integral(Problem):
    """From the integrand's parameters to its integral; each has `blocks` equal parts."""

    def __init__(self, over: Range, field: Field, x: Array, moves: Array, blocks: int) -> None:
        self.over, self.field, self.x, self.moves, self.blocks = over, field, x, moves, blocks

    def extended(self, directions: Array, are_active: bool) -> Integral:
        count, size = len(directions), self.value.size
        field = derivatives.with_tangents(self.field, count, size)
        x, moves = self.extended_inputs(directions, are_active)
        extended = Integral(self.over, field, x, moves, self.blocks * (count + 1))
        run = derivatives.compiled(field, self.over.closed)
        state, scale = np.zeros(extended.blocks), self._scale() * np.nanmax(np.abs(directions))
        tangents = self.over.integral(lambda t: run(t, state, x)[size:], count * size, scale)
        extended.value = np.concatenate([self.value, tangents])
        return extended

    def _scale(self) -> float:
        return float(np.max(np.abs(self.value)) / max(np.max(np.abs(self.x)), 1))

    def prefers_forward(self, count: int) -> bool:
        return bool(np.count_nonzero(self.moves) <= 4 * count)

    def adjoint(self, cotangent: Array) -> Array:
        run = derivatives.compiled(derivatives.pullback_of(self.field), self.over.closed)
        state, g, gradient = np.zeros(self.blocks), cotangent.copy(), np.zeros(self.x.size)
        wanted = self.blocks + np.flatnonzero(self.moves)
        gradient[self.moves] = self.over.integral(
            lambda t: run(t, state, self.x, g)[wanted], wanted.size, self._scale() * np.max(abs(g))
        )
        return gradient


def _integrand_of(call: Call) -> Any:
    return call.given.func if hasattr(call.given, "func") else call.given.f


def run(call: Call) -> Any:
    """Notes where the solver looks, which is where switches are looked for."""
    function, call.report = _integrand_of(call), []
    if not callable(function) or getattr(call.given, "workers", 1) != 1:
        return run_as_given(call)

    def noted(t: Any, *args: Any) -> Any:
        call.report.append(t)
        return function(t, *args)

    return call.run_with(**{"func" if hasattr(call.given, "func") else "f": noted})


def _real_integrand(function: Any, args: Any, is_complex: bool) -> Any:
    def integrand(t: Any, state: Any) -> Any:
        flat = np.asarray(function(t, *args)).reshape(-1) * 1.0
        return as_real(flat) if is_complex else flat

    return integrand


def _has_moving_singularity(call: Call, ends: list[Any]) -> bool:
    """Whether the solver's nodes crowd against a limit that moves, as at a turning point."""
    width, given = ends[1] - ends[0], call.given
    if not 0 < width < np.inf or given.points is not None or getattr(given, "weight", None):
        return False
    moving = [end for end in ends if is_active(call.level, end)]
    return any(abs(t - end) < 5e-4 * width for end in moving for t in call.report)


def _on_unit_interval(integrand: Any, low: Any, high: Any) -> Any:
    """There a singularity at an end stands still, and the slope's integral converges."""

    def mapped(s: Any, state: Any) -> Any:
        return (high - low) * integrand(low + s * (high - low), state)

    return mapped


def quad_vec(call: Call) -> Any:
    return or_by_steps(call, _integral)


def quad(call: Call) -> Any:
    nodes = call.report
    try:
        result = _integral(call)
    except Unrepeatable as error:
        return _by_other_steps(call, error), *_rest_of(call)
    if nodes and not call.snapshot.is_current:
        _follow_what_is_kept(call, _moving(call, np.array(nodes, float)))
    return result


def _follow_what_is_kept(call: Call, nodes: Any) -> None:
    function, args = call.given.func, as_arguments(call.given.args)

    def at_every_node(*_: Any, **__: Any) -> None:
        for t in nodes:
            function(float(t), *args)

    if not follow_last_call(call, lambda t: function(float(t[0]), *args), nodes[-1:]):
        steps.by_steps_if_needed(call, None, KEPT, at_every_node)


def _moving(call: Call, nodes: Array) -> Any:
    """QUADPACK halves the intervals that it is given, so each node moves with their ends."""
    given = call.given
    edges = joined(call.level, [given.a, given.b, *(() if given.points is None else given.points)])
    fixed = np.array(edges)
    order = np.argsort(fixed)
    order = order[np.isfinite(fixed[order])]
    if not order.size:
        return nodes
    shares = np.array([np.interp(nodes, fixed[order], row) for row in np.eye(order.size)])
    ends = call.level.call(operator.getitem, edges, order)
    return with_value(call.level, nodes, call.level.call(np.dot, ends, shares))


def _by_other_steps(call: Call, why: Unrepeatable) -> Any:
    """The steps of `quad` are compiled, and those of `quad_vec` are much like them."""
    given, (value, error, *_) = call.given, call.result
    if given.weight is not None:
        raise why
    names = "epsabs", "epsrel", "points"
    with call.rewound():
        options = {name: getattr(given, name) for name in names} | {"limit": 4 * given.limit}
        options["args"] = as_arguments(given.args)
        args = given.func, given.a, given.b
        total = steps.stepped(call.level, integrate.quad_vec, args, options)[0]
    if not abs(total - value) <= 1e-6 * abs(value) + 10 * abs(error):
        raise why
    steps.warn_of_steps(call.refusal, why)
    return with_value(call.level, value, total)


def _integral(call: Call) -> Any:
    given, level, plain = call.given, call.level, call.result[0]
    function, is_complex = _integrand_of(call), np.iscomplexobj(plain)
    integrand = _real_integrand(function, as_arguments(given.args), is_complex)
    is_ascending = given.a <= given.b
    ends = [given.a, given.b] if is_ascending else [given.b, given.a]
    value = np.ravel(as_real(np.ravel(plain)) if is_complex else plain)
    if _has_moving_singularity(call, ends):
        call.report = [(t - ends[0]) / (ends[1] - ends[0]) for t in call.report]
        integrand, ends = _on_unit_interval(integrand, *ends), [0.0, 1.0]
    probe = constant((call.report or _samples([], *map(constant, ends)))[0]), np.zeros(1)
    with closing(call, integrand, function, *probe) as closed:
        total = _total(call, closed, ends, value if is_ascending else -value, probe)
    if not np.isfinite(total).all() and np.isfinite(value).all():
        raise _DIVERGES
    total = level.call(as_complex, total) if is_complex else total
    total = total if is_ascending else level.call(np.negative, total)
    return with_value(level, plain, total), *_rest_of(call)


def _rest_of(call: Call) -> tuple[Any, ...]:
    """The estimate of the error, and perhaps a report, whose integrals over parts are refused."""
    for report in call.result[2:3]:
        fields = report if isinstance(report, dict) else vars(report)
        for each in (fields, *(fields[part][0] for part in ("real", "imag") if fields.get(part))):
            call.refuse_fields(each, ("integrals", "rlist", "rslst"))
    return tuple(call.result[1:])


def _total(call: Call, closed: Closed, ends: list[Any], value: Array, probe: Any) -> Any:
    """`value`, the integral between `ends` that ascend, with its derivative."""
    given, level, (low, high), state = call.given, call.level, map(constant, ends), probe[1]
    field, theta = derivatives.field_of(closed), closed.active_theta
    scanner = Scanner(closed, len(level.sweeps), False)
    # A switch may lie on a limit, and only its inner side counts.
    samples = _samples(call.report, low, high) if scanner.survey(level, *probe)[0] else []
    switches = _switches(scanner, samples) if samples else []
    weight = _weight(call, switches)
    breaks = [constant(t) for t in given.points] if given.points is not None and not weight else []
    inner = {t for t in (*breaks, *(switch.after.t for switch in switches)) if low < t < high}
    limit = max(4 * given.limit, 200)
    over = Range(closed, [low, *sorted(inner), high], given.epsabs, given.epsrel, limit, weight)
    problem = Integral(over, field, closed.theta, closed.moves, 1)
    problem.value = value
    total = solved(level, problem, theta, call.refusal)

    def rate(t: Any, total: Any, theta: Any) -> Any:
        return field(t, state, theta)

    for switch in switches:
        total = shifts.across(level, scanner, rate, switch, total, theta)
    inside = (samples[0], samples[-1]) if samples else (low, high)
    for move, end, t in zip((shifts.returned, shifts.advanced), ends, inside, strict=True):
        if is_active(level, end) and np.isfinite(end):
            total = move(level, rate, t, total, theta, shifts.shift_of(level, end))
    return total


def _samples(nodes: list[Any], low: float, high: float) -> list[float]:
    """Some of the solver's own nodes, and a point just inside each finite end."""
    known = [t for t in (low, high, *nodes) if np.isfinite(t)] or [0.0]
    width = min(high - low, max(np.max(np.abs([t for t in known[:2]])), 1.0))
    inside = [
        end + side * max(1e-13 * width, 4 * abs(np.spacing(end))) * (low < high)
        for end, side in ((low, 1), (high, -1))
        if np.isfinite(end)
    ]
    inner = np.unique([t for t in nodes or known if low < t < high])
    # A switch at a round number often lies exactly on a node.
    inner = (
        inner + 1e-6 * np.diff(inner, append=inner[-1:]) - 1e-7 * np.diff(inner, prepend=inner[:1])
    )
    picked = np.unique(np.linspace(0, inner.size - 1, min(inner.size, _MOST_SAMPLES)).astype(int))
    return sorted(map(constant, (*inside, *inner[picked])))


def _switches(scanner: Scanner, samples: list[float]) -> list[Switch]:
    state, found = np.zeros(1), []
    point = scanner.point(samples[0], state)
    for t in samples[1:]:
        reached = scanner.point(t, state)
        while point.outcomes != reached.outcomes:
            point, switch = scanner.first_change(point, reached, lambda t: state)
            found += [switch] if switch else []
        point = reached
    return found


def _weight(call: Call, switches: list[Switch]) -> dict[str, Any]:
    given = call.given
    if getattr(given, "weight", None) is None:
        return {}
    fixed = structures.leaves((given.a, given.b, given.wvar))
    if switches or any(is_active(call.level, each) for each in fixed):
        raise Unsolved(
            "with a weight, it has no derivative in its limits, in wvar or across a jump",
            "Multiply the integrand by the weight instead.",
        )
    return {name: getattr(given, name) for name in ("weight", "wvar", "maxp1", "limlst")}
