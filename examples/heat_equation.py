"""Recovers the initial temperature of a plate from the temperature some time later.

The simulation updates its grid in place. `checkpointed` makes the backward sweep recompute the
steps from a few saved grids, where it would otherwise keep something of every step.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize
from tqdm import tqdm

import srcad

DURATION = 0.002


def simulate(initial, steps):
    """The plate conducts better where it is hot. Its edge is held at its initial temperature."""
    u = initial.copy()
    rate = DURATION / steps * len(u) ** 2
    for _ in srcad.checkpointed(range(steps)):
        w = u + 0.25 * u**2
        u[1:-1, 1:-1] += rate * (
            w[2:, 1:-1] + w[:-2, 1:-1] + w[1:-1, 2:] + w[1:-1, :-2] - 4 * w[1:-1, 1:-1]
        )
    return u


def misfit(flat, observed, steps):
    return np.sum((simulate(flat.reshape(observed.shape), steps) - observed) ** 2)


def ring_and_spot(size):
    y, x = np.mgrid[0 : 1 : size * 1j, 0 : 1 : size * 1j]
    ring = np.exp(-(((np.hypot(x - 0.42, y - 0.45) - 0.2) / 0.06) ** 2))
    return ring + np.exp(-((np.hypot(x - 0.78, y - 0.78) / 0.07) ** 2))


def recover(observed, steps, iterations, backend):
    with tqdm(total=iterations, desc="L-BFGS") as progress:
        result = minimize(
            srcad.value_and_grad(misfit, backend=backend),
            observed.ravel(),
            args=(observed, steps),
            method="L-BFGS-B",
            jac=True,
            bounds=[(0, 2)] * observed.size,
            callback=lambda _: progress.update(),
            options={"maxiter": iterations, "ftol": 0, "gtol": 0},
        )
    return result.x.reshape(observed.shape)


def draw(plates, path):
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    row = figure.subplots(1, len(plates), subplot_kw={"xticks": [], "yticks": []})
    for axes, (title, plate) in zip(row, plates.items(), strict=True):
        image = axes.imshow(plate, cmap="inferno", vmin=0, vmax=1)
        axes.set_title(title)
    figure.colorbar(image, ax=row, label="temperature")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"Wrote {path}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=96, help="grid points along a side")
    parser.add_argument("--iterations", type=int, default=100)
    parser.add_argument("--backend", choices=["python", "native"], default="native")
    parser.add_argument("--output", type=Path, default="examples/output", help="picture folder")
    options = parser.parse_args(argv)

    steps = int(10 * DURATION * options.size**2) + 1  # enough to keep the scheme stable
    truth = ring_and_spot(options.size)
    observed = simulate(truth, steps)
    recovered = recover(observed, steps, options.iterations, options.backend)
    plates = {"observed": observed, "recovered": recovered}
    for title, plate in plates.items():
        error = np.linalg.norm(plate - truth) / np.linalg.norm(truth)
        print(f"Distance from the initial state, {title}: {error:.1%}")
    draw({"initial": truth, **plates}, options.output / "heat_equation.png")


if __name__ == "__main__":
    main()
