"""Trains one network on three tasks, removing from each gradient what would undo another.

Every task's gradient has an entry for every weight: zeros for the other tasks' heads, and for
whatever lies behind `stop_gradient`. So the gradients can be flattened and combined as they come.
"""

import argparse
from itertools import permutations

import digits
import numpy as np

import srcad
from srcad import nn, tree


def features(weights, images):
    return np.tanh(images @ weights["trunk"])


def parity(weights, images, labels):
    return nn.cross_entropy(features(weights, images) @ weights["parity"], labels % 2)


def size(weights, images, labels):
    return nn.cross_entropy(features(weights, images) @ weights["size"], labels // 5)


def probe(weights, images, labels):
    """Measures how well the features tell the digit, without shaping them."""
    frozen = srcad.stop_gradient(features(weights, images))
    return nn.cross_entropy(frozen @ weights["probe"], labels)


TASKS = (parity, size, probe)
SHAPES = {"trunk": (64, 16), "parity": (16, 2), "size": (16, 2), "probe": (16, 10)}


def project(gradients):
    """Each gradient, less its component along any other that it points against."""
    projected = gradients.copy()
    for i, j in permutations(range(len(gradients)), 2):
        if (overlap := projected[i] @ gradients[j]) < 0:
            projected[i] -= overlap / (gradients[j] @ gradients[j]) * gradients[j]
    return projected


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args(argv)

    images, held_out, labels, answers = digits.load()
    rng = np.random.default_rng(0)
    start = {name: rng.normal(size=shape) / 8 for name, shape in SHAPES.items()}
    vector, unravel = tree.ravel(start)
    conflicts = 0
    task_gradients = [srcad.grad(task) for task in TASKS]
    for _ in range(options.steps):
        batch = rng.choice(len(images), 64)
        arguments = unravel(vector), images[batch], labels[batch]
        gradients = np.array([tree.ravel(gradient(*arguments))[0] for gradient in task_gradients])
        conflicts += np.any(gradients @ gradients.T < 0)
        vector -= 0.2 * project(gradients).sum(axis=0)

    print(f"Steps with a conflict: {conflicts} of {options.steps}")
    for task in TASKS:
        before, after = (task(weights, held_out, answers) for weights in (start, unravel(vector)))
        print(f"Held-out loss, {task.__name__}: {before:.3f} -> {after:.3f}")


if __name__ == "__main__":
    main()
