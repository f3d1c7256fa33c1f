"""Finds the stiffest cantilever beam that a given amount of material can make.

The finite-element model is ordinary SciPy code: it assembles a sparse matrix and calls `spsolve`.
The gradient by every element's density costs one more solve, with the same factors.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from scipy.optimize import brentq
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree
from tqdm import tqdm

import srcad

CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
POISSON = 0.3
VOID = 1e-9  # the stiffness of an empty element, which keeps the matrix regular
MOVE = 0.2  # the most that a density changes in one step


def element_stiffness():
    """A unit square in plane stress, integrated at four Gauss points."""
    elasticity = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]])
    signs, total = 2 * CORNERS - 1, np.zeros((8, 8))
    for point in signs / np.sqrt(3):
        by_x, by_y = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, 0::2] = strain[2, 1::2] = by_x
        strain[1, 1::2] = strain[2, 0::2] = by_y
        total += strain.T @ elasticity @ strain / 4
    return total / (1 - POISSON**2)


class Beam:
    """It is clamped at its left end, and loaded at the middle of its right end."""

    def __init__(self, length, height, radius):
        nodes = np.arange((length + 1) * (height + 1)).reshape(length + 1, height + 1)
        cells = np.indices((length, height)).reshape(2, -1).T
        corners = nodes[cells[:, :1] + CORNERS[:, 0], cells[:, 1:] + CORNERS[:, 1]]
        unknowns = (2 * corners[:, :, None] + [0, 1]).reshape(-1, 8)
        self.rows, self.columns = np.repeat(unknowns, 8), np.tile(unknowns, 8).ravel()
        self.element = element_stiffness().ravel()
        self.free = np.arange(2 * (height + 1), 2 * nodes.size)
        self.load = np.zeros(2 * nodes.size)
        self.load[2 * nodes[-1, height // 2] + 1] = -1.0

        # Each density is averaged with its neighbours, or the best design is a chequerboard.
        tree = KDTree(cells)
        near = tree.sparse_distance_matrix(tree, radius, output_type="ndarray")
        weights = sparse.csr_array((radius - near["v"], (near["i"], near["j"])))
        self.smoothing = sparse.diags_array(1 / weights.sum(axis=1)) @ weights

    def volume(self, design):
        return np.mean(self.smoothing @ design)

    def compliance(self, design):
        """The work that the load does. The cube makes half-filled elements poor value."""
        moduli = VOID + (self.smoothing @ design) ** 3
        entries = np.outer(moduli, self.element).ravel()
        stiffness = sparse.coo_array((entries, (self.rows, self.columns))).tocsc()
        load = self.load[self.free]
        return load @ spsolve(stiffness[self.free, :][:, self.free], load)


def improved(beam, design, gain, fraction):
    """The optimality-criteria step: material moves to where it gains most for its volume."""

    def at(log_price):
        wanted = design * np.sqrt(gain / np.exp(log_price))
        return np.clip(wanted, np.maximum(design - MOVE, 0), np.minimum(design + MOVE, 1))

    return at(brentq(lambda log_price: beam.volume(at(log_price)) - fraction, -60, 60))


def optimise(beam, fraction, iterations):
    design, history = np.full(beam.smoothing.shape[0], fraction), []
    compliance_and_slope = srcad.value_and_grad(beam.compliance)
    volume_slope = srcad.grad(beam.volume)(design)
    for _ in tqdm(range(iterations), desc="Optimising"):
        compliance, slope = compliance_and_slope(design)
        history.append(compliance)
        design = improved(beam, design, np.maximum(-slope, 0) / volume_slope, fraction)
    return design, [*history, beam.compliance(design)]


def draw(density, history, path):
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    shape, progress = figure.subplots(1, 2, width_ratios=[2, 1])
    shape.imshow(density.T, cmap="gray_r", vmin=0, vmax=1, origin="lower")
    shape.set(title="clamped on the left, loaded on the right", xticks=[], yticks=[])
    progress.plot(history)
    progress.set(xlabel="iteration", ylabel="compliance", ylim=0)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"Wrote {path}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--height", type=int, default=40, help="elements across the beam")
    parser.add_argument("--fraction", type=float, default=0.4, help="the share that is filled")
    parser.add_argument("--iterations", type=int, default=60)
    parser.add_argument("--output", type=Path, default="examples/output", help="picture folder")
    options = parser.parse_args(argv)

    length, height = 2 * options.height, options.height
    beam = Beam(length, height, radius=max(1.5, height / 20))
    design, history = optimise(beam, options.fraction, options.iterations)
    print(f"Compliance, uniform: {history[0]:.1f}")
    print(f"Compliance, optimised: {history[-1]:.1f}")
    print(f"Share filled: {beam.volume(design):.3f}")
    draw((beam.smoothing @ design).reshape(length, height), history, options.output / "beam.png")


if __name__ == "__main__":
    main()
