"""What takes the place of a solver's dense output while a derivative is being taken."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from srcad.solvers.calls import refused
from srcad.solvers.problems import refusal_after
from srcad.tape import levels
from srcad.tape.levels import Level
from srcad.tape.operations.opaque import record_unknown_write
from srcad.tape.refusals import Refusal
from srcad.tape.snapshots import Sealed
from srcad.tape.values.reach import origins_within, reachable


class Interpolant(Sealed):
    """SciPy's own object, and how to give its values a derivative."""

    plain: Any
    refusal: Refusal

    def differentiated(self, level: Level, inputs: Any, values: Any, *args: Any) -> Any:
        """`values` is what `plain(*args)` gave."""
        raise NotImplementedError

    def parts(self) -> list[Interpolant]:
        """One for each of `plain.interpolants`."""
        raise NotImplementedError


class DenseOutput:
    """`inputs` holds the active values that the solution depends on.

    They are kept in plain sight, so that this can be part of another solver's function.
    """

    def __init__(self, interpolant: Interpolant, inputs: Any) -> None:
        self.interpolant, self.inputs = interpolant, inputs

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _called(self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return _attribute(self, name)

    def __reduce__(self) -> Any:
        return operator.getitem, ([self.interpolant.plain], 0)


def _plain(dense: DenseOutput) -> Any:
    # No compiler follows `vars`, so compiled code cannot take what it gives for a constant.
    return vars(dense.interpolant)["plain"]


def _called(dense: DenseOutput, args: Any, kwargs: dict[str, Any]) -> Any:
    return _plain(dense)(*args, **kwargs)


def _attribute(dense: DenseOutput, name: str) -> Any:
    return getattr(_plain(dense), name)


def _called_at_level(level: Level, dense: DenseOutput, args: Any, kwargs: dict[str, Any]) -> Any:
    values, interpolant = _called(dense, args, kwargs), dense.interpolant
    try:
        return interpolant.differentiated(level, dense.inputs, values, *args, **kwargs)
    except Exception as error:
        refusal = refusal_after(error, interpolant.refusal)
        return refused(level, values, refusal, (dense.inputs, args, kwargs))


def _attribute_at_level(level: Level, dense: DenseOutput, name: str) -> Any:
    value = _attribute(dense, name)
    if name == "interpolants":
        return [DenseOutput(part, dense.inputs) for part in dense.interpolant.parts()]
    cause, way_out = "only calls of its dense output have a derivative", "Call the whole."
    arrays = [x for x in reachable((value,)) if type(x) is np.ndarray and x.dtype.kind in "fc"]
    for sweep in level.sweeps:
        if origins := origins_within(sweep, (dense.inputs,)):
            own = replace(dense.interpolant.refusal, cause=cause, way_out=way_out, origins=origins)
            for array in arrays:
                record_unknown_write(sweep, array, sweep.targets(array, origins), own)
    return value


levels.at_level[_called] = _called_at_level
levels.at_level[_attribute] = _attribute_at_level
