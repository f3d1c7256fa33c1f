"""A workload's value and gradient, as each tool computes them from inputs of its own type."""

import functools
import importlib

import numpy as np

from harness.contest import Contestant

PEERS = ("jax", "torch", "autograd")
BACKENDS = ("python", "native")
TITLES = {
    "plain": "plain function",
    "native": "srcad native",
    "python": "srcad Python",
    "jax": "JAX",
    "torch": "PyTorch",
    "autograd": "Autograd",
}
_MODULES = {"plain": [], "jax": ["jax.numpy"], "torch": ["torch"], "autograd": ["autograd.numpy"]}


def modules(tool):
    return _MODULES.get(tool, ["srcad"])


def load(name):
    return importlib.import_module(f"workloads.{name}")


def can_run(tool, name):
    return tool not in PEERS or hasattr(load(name), f"with_{tool}")


def contestant(tool, name, expected=None):
    return Contestant(
        [*modules(tool), f"workloads.{name}"],
        _prepare,
        (tool, name, load(name).args()),
        expected,
        backend=tool if tool in BACKENDS else None,
    )


def jitted(function, args):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    args = [jax.numpy.asarray(argument, dtype="float64") for argument in args]
    compiled = jax.jit(function)

    def call():
        result = compiled(*args)
        # The outputs of one executable complete together.
        (result[0] if type(result) is tuple else result).block_until_ready()
        return result

    return call


def _prepare(tool, name, args):
    # An unpickled array has a dtype object of its own, which sends `np.add.at` down a slow path.
    args = [a.view(a.dtype.type) if isinstance(a, np.ndarray) else a for a in args]
    workload = load(name)
    if tool == "plain":
        return functools.partial(workload.primal, *args)
    if tool in BACKENDS:
        import srcad

        function = srcad.value_and_grad(workload.primal, workload.WRT, backend=tool)
        return functools.partial(function, *args)
    return {"jax": _jax, "torch": _torch, "autograd": _autograd}[tool](workload, args)


def _jax(workload, args):
    import jax

    jax.config.update("jax_enable_x64", True)  # before the workload makes its constants
    return jitted(jax.value_and_grad(workload.with_jax(), workload.WRT), args)


def _torch(workload, args):
    import torch

    args = [torch.tensor(argument, dtype=torch.float64) for argument in args]
    function, inputs = workload.with_torch(), [args[i].requires_grad_() for i in workload.WRT]

    def call():
        value = function(*args)
        return value.detach(), torch.autograd.grad(value, inputs)

    return call


def _autograd(workload, args):
    import autograd

    return functools.partial(autograd.value_and_grad(workload.with_autograd(), workload.WRT), *args)
