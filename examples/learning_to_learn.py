"""Learns an optimiser by gradient descent, and plots it against tuned SGD.

The optimiser is a small recurrent network that is applied to each coordinate. It is trained by
differentiating through its unrolled steps, each of which calls `grad`.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import srcad
from srcad import tree

STEPS = 20
UNKNOWNS = 10
UNITS = 8


def problems(rng, count):
    """A batch of random least-squares problems."""
    a = rng.normal(size=(count, 2 * UNKNOWNS, UNKNOWNS)) / np.sqrt(2 * UNKNOWNS)
    return a, a @ rng.normal(size=(count, UNKNOWNS, 1))


def loss(x, a, b):
    return np.sum((a @ x - b) ** 2) / 2


loss_gradient = srcad.grad(loss)


def learned_losses(optimiser, a, b):
    """The mean loss after each step of the learned optimiser."""
    x = np.zeros((len(a), UNKNOWNS, 1))
    memory = np.zeros((len(a), UNKNOWNS, UNITS))
    losses = np.zeros(STEPS)
    for step in range(STEPS):
        g = loss_gradient(x, a, b)
        memory = np.tanh(g * optimiser["read"] + memory @ optimiser["recur"])
        x = x - memory @ optimiser["write"]
        losses[step] = loss(x, a, b) / len(a)
    return losses


def sgd_losses(rate, a, b):
    x = np.zeros((len(a), UNKNOWNS, 1))
    losses = np.zeros(STEPS)
    for step in range(STEPS):
        x = x - rate * loss_gradient(x, a, b)
        losses[step] = loss(x, a, b) / len(a)
    return losses


@srcad.grad
def meta_gradient(optimiser, a, b):
    return np.mean(np.log(learned_losses(optimiser, a, b)))


def train(rng, updates):
    """Adam on the optimiser's weights, with new problems for each update."""
    shapes = {"read": UNITS, "recur": (UNITS, UNITS), "write": (UNITS, 1)}
    optimiser = {name: 0.1 * rng.normal(size=shape) for name, shape in shapes.items()}
    mean = square = tree.map(np.zeros_like, optimiser)
    for update in range(updates):
        rate = 0.02 * (1 - update / updates)
        g = meta_gradient(optimiser, *problems(rng, 32))
        mean = tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, g)
        square = tree.map(lambda s, g: 0.9 * s + 0.1 * g**2, square, g)
        change = tree.map(lambda m, s, rate=rate: rate * m / (np.sqrt(s) + 1e-8), mean, square)
        optimiser = tree.map(np.subtract, optimiser, change)
    return optimiser


def draw(curves, path):
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for label, losses in curves.items():
        axes.semilogy(range(1, STEPS + 1), losses, marker=".", label=label)
    axes.set(xlabel="step", ylabel="mean loss on new problems", xticks=range(0, STEPS + 1, 5))
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"Wrote {path}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=500, help="of the optimiser's weights")
    parser.add_argument("--output", type=Path, default="examples/output", help="picture folder")
    options = parser.parse_args(argv)

    rng = np.random.default_rng(0)
    optimiser = train(rng, options.updates)
    unseen = problems(rng, 200)
    rate = min(np.linspace(0.05, 1.0, 20), key=lambda rate: sgd_losses(rate, *unseen)[-1])
    curves = {
        "tuned SGD": sgd_losses(rate, *unseen),
        "learned optimiser": learned_losses(optimiser, *unseen),
    }
    for label, losses in curves.items():
        print(f"Final loss, {label}: {losses[-1]:.6f}")
    draw(curves, options.output / "learning_to_learn.png")


if __name__ == "__main__":
    main()
