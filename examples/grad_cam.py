"""Trains a network of plain layer classes with Adam, then shows where it looks, by Grad-CAM.

Each image is a canvas with a handwritten digit somewhere on it. The network's code knows nothing of
srcad: its gradient has the model's own structure, and `calc_gradient` taps a variable inside it.
"""

import argparse
from pathlib import Path

import digits
import numpy as np
from matplotlib.figure import Figure

import srcad
from srcad import nn, tree

SIZE = 20


class Convolution:
    def __init__(self, rng, channels, filters):
        self.w = rng.normal(size=(filters, channels, 3, 3)) * np.sqrt(2 / (9 * channels))
        self.b = np.zeros((filters, 1, 1))

    def __call__(self, x):
        return nn.conv2d(x, self.w, padding="same") + self.b


class Pool:
    def __call__(self, x):
        return nn.max_pool2d(x, 2)


class Linear:
    def __init__(self, rng, inputs, outputs):
        self.w = rng.normal(size=(inputs, outputs)) / np.sqrt(inputs)
        self.b = np.zeros(outputs)

    def __call__(self, x):
        return x @ self.w + self.b


class Network:
    def __init__(self, rng):
        self.layers = [Convolution(rng, 1, 12), nn.relu, Pool(), Convolution(rng, 12, 32), nn.relu]
        self.head = Linear(rng, 32, 10)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        features = x
        return self.head(features.max(axis=(2, 3)))


def on_canvases(rng, images):
    """The canvases, and for each a mask of the square that holds its digit."""
    canvases, squares = np.zeros((2, len(images), 1, SIZE, SIZE))
    for k, (top, left) in enumerate(rng.integers(SIZE - 7, size=(len(images), 2))):
        canvases[k, 0, top : top + 8, left : left + 8] = images[k].reshape(8, 8)
        squares[k, 0, top : top + 8, left : left + 8] = 1
    return canvases, squares[:, 0]


def loss(model, images, labels):
    return nn.cross_entropy(model.forward(images), labels)


def train(model, rng, images, labels, epochs, backend, rate=0.01):
    gradient = srcad.grad(loss, backend=backend)
    mean = square = tree.map(np.zeros_like, model)
    batches = [b for _ in range(epochs) for b in np.array_split(rng.permutation(len(images)), 42)]
    for step, batch in enumerate(batches, 1):
        g = gradient(model, on_canvases(rng, images[batch])[0], labels[batch])
        mean = tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, g)
        square = tree.map(lambda s, g: 0.999 * s + 0.001 * g**2, square, g)
        size = rate * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        change = tree.map(lambda m, s, size=size: size * m / (np.sqrt(s) + 1e-8), mean, square)
        model = tree.map(np.subtract, model, change)
    return model


def grad_cam(model, canvases, labels):
    """Weights each map of features by its mean effect on the score of the right digit."""
    seed = nn.one_hot(labels, 10)  # it picks one score of each image
    tap = srcad.calc_gradient(model.forward, "return", "features", seed, with_values=True)
    (features,), (slopes,) = tap(canvases)
    heat = nn.relu(np.sum(slopes.mean(axis=(2, 3), keepdims=True) * features, axis=1))
    return heat.repeat(2, axis=1).repeat(2, axis=2)


def draw(canvases, heat, path):
    figure = Figure(figsize=(11, 2.7), layout="constrained")
    rows = figure.subplots(2, len(canvases), subplot_kw={"xticks": [], "yticks": []})
    for above, below, canvas, picture in zip(*rows, canvases[:, 0], heat, strict=True):
        above.imshow(canvas, cmap="gray_r")
        below.imshow(picture, cmap="inferno", interpolation="bilinear")
    figure.suptitle("Held-out digits, and the evidence that the network finds for each")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"Wrote {path}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--backend", choices=["python", "native"], default="python")
    parser.add_argument("--output", type=Path, default="examples/output", help="picture folder")
    options = parser.parse_args(argv)

    rng = np.random.default_rng(0)
    images, held_out, labels, answers = digits.load()
    model = train(Network(rng), rng, images, labels, options.epochs, options.backend)
    canvases, squares = on_canvases(rng, held_out)
    print(f"Held-out accuracy: {digits.accuracy(model.forward(canvases), answers):.1%}")

    heat = grad_cam(model, canvases, answers)
    print(f"Share of the canvas under the digit: {squares.mean():.0%}")
    print(f"Share of the heat on the digit: {np.sum(heat * squares) / np.sum(heat):.0%}")
    first_of_each = np.unique(answers, return_index=True)[1]
    draw(canvases[first_of_each], heat[first_of_each], options.output / "grad_cam.png")


if __name__ == "__main__":
    main()
