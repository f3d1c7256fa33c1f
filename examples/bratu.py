"""Solves a nonlinear PDE by Newton's method, with a sparse Jacobian that is found from the source.

Bratu's problem, `-laplace(u) = strength * exp(u)` on the unit square with `u = 0` on its edge, is
the steady temperature of a plate that makes more heat the hotter it is.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse.linalg import spsolve

import srcad

MOST_STEPS = 20
TOLERANCE = 1e-10


def residual(u, strength):
    spacing = 1 / (len(u) + 1)
    edged = np.pad(u, 1)
    around = edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2]
    return (4 * u - around) / spacing**2 - strength * np.exp(u)


def newton(jacobian, u, strength):
    """Returns the solution, and the largest change of each step."""
    changes = []
    for _ in range(MOST_STEPS):
        step = spsolve(jacobian(u, strength), residual(u, strength).ravel())
        u = u - step.reshape(u.shape)
        changes.append(np.max(np.abs(step)))
        if changes[-1] < TOLERANCE:
            return u, changes
    sys.exit(
        "Newton's method did not converge. Above a strength of about 6.8 there is no solution."
    )


def draw(u, changes, path):
    figure = Figure(figsize=(9, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    figure.colorbar(left.imshow(u, extent=(0, 1, 0, 1), cmap="inferno"))
    left.set(title="Temperature")
    steps = range(1, len(changes) + 1)
    right.semilogy(steps, changes, "o-")
    right.set(title="Newton's method", xlabel="step", ylabel="largest change", xticks=steps)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"Wrote {path}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=199, help="unknowns along each side")
    parser.add_argument("--strength", type=float, default=6.0, help="of the heat source")
    parser.add_argument("--backend", choices=["python", "native"], default="python")
    parser.add_argument("--output", type=Path, default="examples/output", help="picture folder")
    options = parser.parse_args(argv)

    jacobian = srcad.jacobian(residual, sparse=True, backend=options.backend)
    start = np.zeros((options.size, options.size))
    print(f"Unknowns: {start.size}")
    print(f"Stored entries: {jacobian(start, options.strength).nnz}")
    u, changes = newton(jacobian, start, options.strength)
    print(f"Newton steps: {len(changes)}")
    print(f"Highest temperature: {u.max():.5f}")
    draw(u, changes, options.output / "bratu.png")


if __name__ == "__main__":
    main()
