"""Integrates the equations for the derivative of an ODE, with error control of their own."""

from __future__ import annotations

import bisect
import enum
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import integrate, sparse

from srcad.api.jacobians import jacobian
from srcad.solvers import derivatives
from srcad.solvers.closures import Closed
from srcad.solvers.problems import Unsolved
from srcad.tape.snapshots import Sealed
from srcad.tape.values.buffers import Array

# LSODA finds out whether a system is stiff, and has the least overhead. It serves for a Jacobian
# with up to this many diagonals on each side, and for a dense one of up to `_SMALL` equations.
_NARROW, _SMALL = 50, 500
_EPS = float(np.finfo(float).eps)


class Attempt(enum.Enum):
    QUICK = "LSODA, where the size allows"
    EXPLICIT = "a method that steps over a point where the slope is infinite"
    LAST = "a method of the user's own kind, which may take long"


def failure(message: Any) -> Unsolved:
    return Unsolved(
        f"the equations for its derivative could not be integrated ({message})",
        "Check that the right-hand side has a finite slope all along the solution.",
    )


def has_succeeded(report: dict[str, Any]) -> bool:
    """For the full output of `odeint`, which has no status but its message."""
    return bool(report["message"].startswith(("Integration successful", "Nothing was done")))


@dataclass(frozen=True)
class System(Sealed):
    """An ODE, and how the user's call solved it. `atol` has an entry for each state."""

    closed: Closed
    method: Any
    evaluations: int
    is_stiff: bool
    rtol: float
    atol: Array
    max_step: float
    probe: tuple[float, Array]  # some time and state on the solution
    is_forced: bool = False  # whether the rate depends on the time
    # Solutions that are asked for again and again, by the problem's inputs; None to keep none.
    solutions: dict[Any, Any] | None = field(default=None, compare=False)

    @property
    def first_attempts(self) -> list[Attempt]:
        return [Attempt.QUICK, Attempt.EXPLICIT][: 1 + self.is_stiff]

    @functools.cached_property
    def _jacobian(self) -> Any:
        rate, is_large = derivatives.field_of(self.closed), self.atol.size > _NARROW
        return derivatives.filed(jacobian(rate, 1, sparse=is_large), self.closed.owner)

    def slopes(self, t: Any, y: Array) -> tuple[Array, Array, Array]:
        """The entries, rows and columns of the Jacobian. It only steers Newton's iteration."""
        found = self._jacobian(float(t), y[: self.atol.size].copy(), self.closed.theta)
        if sparse.issparse(found):
            found = found.tocoo()
            entries, rows, columns = found.data, found.row, found.col
        else:
            entries, (rows, columns) = found.ravel(), np.indices(found.shape).reshape(2, -1)
        return np.where(np.isfinite(entries), entries, 0), rows, columns

    @functools.cached_property
    def band(self) -> int | None:
        """How many diagonals the Jacobian has on each side; None if it is not worth keeping."""
        if self.atol.size <= _NARROW:
            return self.atol.size - 1
        if not self.is_stiff:
            return None
        _, rows, columns = self.slopes(*self.probe)
        width = int(np.max(np.abs(rows - columns), initial=0))
        return width if width <= _NARROW else None


@dataclass(frozen=True)
class Equations:
    """`z' = rate(t, z)`, whose Jacobian has `blocks` copies of `slopes(t, z)` on its diagonal.

    The rest of the Jacobian lies below these, and only delays Newton's iteration by a step.
    """

    system: System
    rate: Callable[[Any, Array], Array]
    atol: Array
    slopes: Callable[[Any, Array], Any]
    blocks: int = 1
    attempt: Attempt = Attempt.QUICK

    def options(self, marches: bool = False) -> dict[str, Any]:
        """For `solve_ivp`; or if it `marches`, perhaps for `odeint`."""
        system, size = self.system, self.atol.size
        # Differences find a band only where nothing lies outside it.
        is_banded = system.band is not None and (marches or size == system.atol.size)
        if (is_banded or size <= _SMALL) and self.attempt is Attempt.QUICK:
            # LSODA's global error is some ten times that of the other methods.
            margin = 1 if system.method is integrate.LSODA else 10
            rtol = max(min(system.rtol / margin, 1e-6), 500 * _EPS)
            atol = self.atol * rtol / system.rtol
            chosen = {"method": integrate.LSODA, "rtol": rtol, "atol": atol}
            if is_banded and size > system.band + 1:  # type: ignore[operator]
                chosen |= {"lband": system.band, "uband": system.band}
        elif system.is_stiff and self.attempt is not Attempt.EXPLICIT:
            method = integrate.Radau if system.method is integrate.Radau else integrate.BDF
            rtol = min(system.rtol, 1e-5)
            chosen = {"method": method, "rtol": rtol, "atol": self.atol, "jac": self._as_sparse}
        else:
            is_smooth = system.rtol < 1e-7 and self.attempt is Attempt.QUICK
            method = integrate.DOP853 if is_smooth else integrate.RK45
            chosen = {"method": method, "rtol": min(system.rtol, 1e-4), "atol": self.atol}
        return chosen | {"max_step": system.max_step}

    @property
    def _budget(self) -> int:
        """About how many steps it may take. LSODA can stall after a steep stretch."""
        return (2000 + 10 * self.system.evaluations) * (20 if self.attempt is Attempt.LAST else 1)

    def _entries(self, t: Any, z: Array) -> tuple[Array, Array, Array]:
        entries, rows, columns = self.slopes(t, z)
        starts = self.system.atol.size * np.arange(self.blocks)[:, None]
        return np.tile(entries, self.blocks), (starts + rows).ravel(), (starts + columns).ravel()

    def _as_sparse(self, t: Any, z: Array) -> Any:
        entries, *places = self._entries(t, z)
        return sparse.csc_matrix((entries, places), (z.size, z.size))

    def _as_band(self, t: Any, z: Array) -> Array:
        (entries, rows, columns), width = self._entries(t, z), self.system.band or 0
        band, inside = np.zeros((2 * width + 1, z.size)), np.abs(rows - columns) <= width
        band[(rows - columns + width)[inside], columns[inside]] = entries[inside]
        return band

    def states(self, z: Array, start: float, times: Array) -> Array:
        """From `z` at `start`, at `times` that are in order and may repeat."""
        states, later = np.zeros((len(times), 1)) + z, abs(times - start) > 8 * _EPS * abs(times)
        if not later.any():
            return states
        end, options = times[-1], self.options(marches=True)
        if options["method"] is integrate.LSODA:
            width = options.get("lband")
            found, report = integrate.odeint(
                self.rate,
                z,
                np.concatenate([[start], times[later]]),
                Dfun=None if width is None else self._as_band,
                ml=width,
                mu=width,
                rtol=options["rtol"],
                atol=options["atol"],
                hmax=options["max_step"] if options["max_step"] < np.inf else 0.0,
                tcrit=[end],
                mxstep=self._budget,
                tfirst=True,
                full_output=True,
            )
            if not has_succeeded(report):
                raise failure(report["message"])
            states[later] = found[1:]
        else:
            sign = np.sign(end - start)
            distinct, positions = np.unique(sign * times[later], return_inverse=True)
            found = self._solved(z, start, end, t_eval=sign * distinct, **options)
            states[later] = found.y.T[positions]
        if not np.isfinite(states).all():
            raise failure("they gave NaN or infinity")
        return states

    def solution(self, z: Array, start: float, end: float) -> Any:
        """The state as a function of time."""
        return self._solved(z, start, end, dense_output=True, **self.options()).sol

    def _solved(self, z: Array, start: float, end: float, **options: Any) -> Any:
        calls = itertools.count(-5 * self._budget)

        def rate(t: Any, z: Array) -> Array:
            if next(calls) > 0:
                raise failure("they take too many steps")
            return self.rate(float(t), z)

        if not np.isfinite(rate(start, z)).all():
            raise failure("they start with NaN or infinity")
        solution = integrate.solve_ivp(rate, (start, end), z, **options)
        if not solution.success:
            raise failure(solution.message)
        return solution


def at_one_time(solution: Any) -> Callable[[float], Array]:
    """As the `OdeSolution`, without the time that it spends on its argument."""
    sign = 1.0 if solution.ascending else -1.0
    edges, parts = (sign * solution.ts[1:-1]).tolist(), solution.interpolants
    return functools.lru_cache(maxsize=1)(lambda t: parts[bisect.bisect(edges, sign * t)](t))
