"""Measures Jacobians, Hessian products, batches and checkpoints, on one core."""

import functools
import itertools
import sys

import numpy as np
from harness import contest, report, tools
from harness.contest import Contestant
from harness.report import number
from scipy.optimize._numdiff import approx_derivative

import srcad

TIMES = np.linspace(0, 10, 2000)
PARAMETERS = np.linspace(0.1, 1, 20)
EXAMPLES, FEATURES, CLASSES = 2000, 64, 10
STENCIL = 250, 400
STEPS, SIDE, BUDGET = 20_000, 128, 100e6


def fit_with_a_loop(p, t):
    model = np.zeros_like(t)
    for k in range(5):
        model += p[k] * np.exp(-p[5 + k] * t) * np.cos(p[10 + k] * t + p[15 + k])
    return model - np.sin(t)


def fit_with_a_table(p, t, xp=np):
    size, decay, frequency, phase = p.reshape(4, 5)
    waves = size * xp.exp(-decay * t[:, None]) * xp.cos(frequency * t[:, None] + phase)
    return xp.sum(waves, axis=1) - xp.sin(t)


def jacobian_by(tool, function):
    if tool == "scipy":
        return lambda: approx_derivative(function, PARAMETERS, method="2-point", args=(TIMES,))
    if tool == "jax":
        import jax

        in_jax = functools.partial(fit_with_a_table, xp=jax.numpy)
        return tools.jitted(jax.jacfwd(in_jax), (PARAMETERS, TIMES))
    return functools.partial(srcad.jacobian(function, backend=tool), PARAMETERS, TIMES)


def jacobian_targets(rounds):
    expected = [approx_derivative(fit_with_a_table, PARAMETERS, args=(TIMES,))]
    for function in (fit_with_a_loop, fit_with_a_table):
        contestants = {
            tool: Contestant([], jacobian_by, (tool, function), expected, atol=1e-6)
            for tool in ("scipy", "jax", *tools.BACKENDS)
        }
        found = _checked(contest.hold(contestants, rounds))
        what = f"Jacobian of a {function.__name__.replace('_', ' ')}"
        ratio = found["python"].time / found["scipy"].time
        yield f"{what}: Python / SciPy", "< 1", number(ratio), ratio < 1
        ratio = found["native"].time / found["jax"].time
        yield f"{what}: native / JAX", "≤ 2", number(ratio), ratio <= 2


def product_by(operator, name, backend):
    workload = tools.load(name)
    first, *rest = workload.args()
    if operator == "grad":
        return functools.partial(srcad.grad(workload.primal, backend=backend), first, *rest)
    return functools.partial(srcad.hvp(workload.primal, backend=backend), first, first, *rest)


def product_targets(rounds):
    for name in ("rosenbrock", "logistic", "heat2d", "scalar_loop"):
        workload = tools.load(name)
        first, *rest = workload.args()
        gradient = srcad.grad(workload.primal)
        ahead, behind = (gradient(first * (1 + step), *rest) for step in (1e-6, -1e-6))
        expected = {"grad": None, "hvp": [np.asarray((ahead - behind) / 2e-6)]}
        for backend in tools.BACKENDS:
            contestants = {
                operator: Contestant([], product_by, (operator, name, backend), wanted, 1e-4, 1e-6)
                for operator, wanted in expected.items()
            }
            found = _checked(contest.hold(contestants, rounds))
            ratio = found["hvp"].time / found["grad"].time
            yield f"hvp / gradient: {name}, {backend}", "≤ 4", number(ratio), ratio <= 4


def example_loss(w, x, label, xp=np):
    scores = w @ x
    return xp.log(xp.sum(xp.exp(scores))) - scores @ label


def batch():
    rng = np.random.default_rng(0)
    w, x = rng.normal(size=(CLASSES, FEATURES)) / 8, rng.normal(size=(EXAMPLES, FEATURES))
    return w, x, np.eye(CLASSES)[rng.integers(CLASSES, size=EXAMPLES)]


def per_example_by(tool):
    if tool == "jax":
        import jax

        gradient = jax.grad(functools.partial(example_loss, xp=jax.numpy))
        return tools.jitted(jax.vmap(gradient, (None, 0, 0)), batch())
    gradient = srcad.grad(example_loss, backend=tool)
    return functools.partial(srcad.vmap(gradient, (None, 0, 0)), *batch())


def batch_targets(rounds):
    w, x, labels = batch()
    errors = srcad.nn.softmax(x @ w.T) - labels
    expected = [errors[:, :, None] * x[:, None]]
    contestants = {
        tool: Contestant([], per_example_by, (tool,), expected) for tool in ("jax", *tools.BACKENDS)
    }
    found = _checked(contest.hold(contestants, rounds))
    for backend in tools.BACKENDS:
        ratio = found[backend].time / found["jax"].time
        most = 2 if backend == "native" else 5
        yield f"per-example gradients: {backend} / JAX", f"≤ {most}", number(ratio), ratio <= most


def stencil(inner):
    u = np.pad(inner, 1)
    return 4 * inner - u[2:, 1:-1] - u[:-2, 1:-1] - u[1:-1, 2:] - u[1:-1, :-2] - np.exp(inner) / 9


def stencil_point():
    return np.random.default_rng(0).random(STENCIL)


def stencil_by(operator, backend):
    """Each gives the Jacobian times the point, so that both can be checked."""
    x = stencil_point()
    if operator == "jvp":
        return lambda: srcad.jvp(stencil, (x,), (x,), backend=backend)[1].ravel()
    jacobian = srcad.jacobian(stencil, sparse=True, backend=backend)
    return lambda: jacobian(x) @ x.ravel()


def sparse_targets(rounds):
    x = stencil_point()
    expected = [(stencil(x) + np.exp(x) * (1 - x) / 9).ravel()]
    for backend in tools.BACKENDS:
        contestants = {
            operator: Contestant([], stencil_by, (operator, backend), expected, atol=1e-12)
            for operator in ("jvp", "sparse")
        }
        found = _checked(contest.hold(contestants, rounds))
        ratio = found["sparse"].time / found["jvp"].time
        what = f"sparse Jacobian of {x.size:,} unknowns / jvp, {backend}"
        yield what, "≤ 20", number(ratio), ratio <= 20


def diffuse(u):
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    u[1:-1, 1:-1] += 0.1 * (around - 4 * u[1:-1, 1:-1]) - 1e-4 * u[1:-1, 1:-1] ** 3


def for_loop(start):
    u = start.copy()
    for _ in range(STEPS):
        diffuse(u)
    return np.sum(u**2)


def while_loop(start):
    u, time = start.copy(), 0.0
    while time < STEPS / 8:
        diffuse(u)
        time += 1 / 8
    return np.sum(u**2)


def checkpointed_loop(start):
    u = start.copy()
    for _ in srcad.checkpointed(range(STEPS)):
        diffuse(u)
    return np.sum(u**2)


def simulation_by(function, backend, memory=None):
    start = np.random.default_rng(0).random((SIDE, SIDE))
    return functools.partial(srcad.grad(function, backend=backend, memory=memory), start)


def checkpoint_targets(rounds):
    expected = contest.result_of(Contestant([], simulation_by, (for_loop, "python")))
    ways = {
        "plain": (for_loop, None),
        "checkpointed": (checkpointed_loop, None),
        "memory=100e6, for loop": (for_loop, BUDGET),
        "memory=100e6, while loop": (while_loop, BUDGET),
    }
    for backend in tools.BACKENDS:
        contestants = {
            way: Contestant([], simulation_by, (f, backend, memory), expected, backend=backend)
            for way, (f, memory) in ways.items()
        }
        found = _checked(contest.hold(contestants, min(rounds, 2), memory=True))
        plain = found.pop("plain")
        for way, saved in found.items():
            measured = f"{number(saved.memory, 1e-6)} MB, of {number(plain.memory, 1e-6)}"
            yield f"{way}: memory, {backend}", "≤ 100 MB", measured, saved.memory <= BUDGET
            ratio = saved.time / plain.time
            yield f"{way}: time / plain, {backend}", "≤ 2", number(ratio), ratio <= 2


def _checked(outcomes):
    if failures := report.failures(outcomes):
        sys.exit("\n".join(failures))
    return outcomes


def main():
    options = report.parser(__doc__).parse_args()
    parts = jacobian_targets, product_targets, batch_targets, sparse_targets, checkpoint_targets
    rows = []
    for row in itertools.chain.from_iterable(part(options.rounds) for part in parts):
        print(f"{row[0]}: {row[2]}", file=sys.stderr)  # the whole takes many minutes
        rows.append(row)
    report.publish({"higher order": report.targets(rows)}, options.write)


if __name__ == "__main__":
    main()
