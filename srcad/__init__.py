"""Source-transformation automatic differentiation for unmodified NumPy code."""

import importlib
from typing import TYPE_CHECKING, Any

from srcad.api.derivative import Derivative as _Derivative
from srcad.api.gradients import elementwise_grad, grad, value_and_grad
from srcad.errors import PerformanceWarning, RuleError, SrcadError, SrcadWarning
from srcad.markers import checkpoint, checkpointed, map_gradient, stop_gradient

if TYPE_CHECKING:
    from srcad import interop, nn, registry, tree
    from srcad.api.batching import vmap
    from srcad.api.checking import check_grad
    from srcad.api.customizing import (
        override_gradients,
        register_gradient,
        register_jvp,
        register_zero_gradient,
    )
    from srcad.api.jacobians import hessian, hvp, jacobian
    from srcad.api.partial import calc_gradient
    from srcad.api.products import jvp, vjp
    from srcad.inspection.explaining import explain
    from srcad.inspection.exporting.module import export
    from srcad.inspection.sources import source
    from srcad.solvers.decorator import implicit

__version__ = "0.1.0"
__all__ = [
    "PerformanceWarning",
    "RuleError",
    "SrcadError",
    "SrcadWarning",
    "calc_gradient",
    "check_grad",
    "checkpoint",
    "checkpointed",
    "elementwise_grad",
    "explain",
    "export",
    "grad",
    "hessian",
    "hvp",
    "implicit",
    "interop",
    "jacobian",
    "jvp",
    "map_gradient",
    "nn",
    "override_gradients",
    "register_gradient",
    "register_jvp",
    "register_zero_gradient",
    "registry",
    "source",
    "stop_gradient",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
]

# Importing srcad brings only what a cached gradient needs. The rest comes when it is first used.
_SUBMODULES = ("interop", "nn", "registry", "tree")
_ADVICE = "srcad.api.other_names"
_HOMES = {
    "api.batching": ("vmap",),
    "api.checking": ("check_grad",),
    "api.customizing": (
        "override_gradients",
        "register_gradient",
        "register_jvp",
        "register_zero_gradient",
    ),
    "api.jacobians": ("hessian", "hvp", "jacobian"),
    "api.partial": ("calc_gradient",),
    "api.products": ("jvp", "vjp"),
    "inspection.explaining": ("explain",),
    "inspection.exporting.module": ("export",),
    "inspection.sources": ("source",),
    "solvers.decorator": ("implicit",),
}


def _as_html(derivative: Any) -> str:
    from srcad.inspection.display import as_html

    return as_html(derivative)


# Notebooks show a gradient function's source, which only the layer above the operators can make.
_Derivative._repr_html_ = _as_html  # type: ignore[attr-defined]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return importlib.import_module(f"srcad.{name}")
        for home, names in _HOMES.items():
            if name in names:
                found = globals()[name] = getattr(importlib.import_module(f"srcad.{home}"), name)
                return found
        advice = "" if name.startswith("_") else importlib.import_module(_ADVICE).ADVICE.get(name)
        missing = f"module 'srcad' has no attribute {name!r}"
        raise AttributeError(f"{missing}. {advice}" if advice else missing)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
