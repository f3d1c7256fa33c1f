"""Shows which pixels a convolutional network reads, by overriding the gradients of its layers.

The network's own code is not touched: the rules apply to the calls made inside a `with` block.
"""

import argparse
from pathlib import Path

import digits
import numpy as np
from matplotlib.figure import Figure

import srcad
from srcad import nn


def initial_weights(rng):
    return {
        "first": rng.normal(size=(8, 1, 3, 3)) / 3,
        "second": rng.normal(size=(16, 8, 3, 3)) / 6,
        "readout": rng.normal(size=(256, 10)) / 16,
    }


def scores(weights, images):
    x = nn.relu(nn.conv2d(images.reshape(-1, 1, 8, 8), weights["first"], padding=1))
    x = nn.max_pool2d(x, 2)
    x = nn.relu(nn.conv2d(x, weights["second"], padding=1))
    return x.reshape(len(images), -1) @ weights["readout"]


def guided_relu(g, out, x):
    """Passes back only the evidence in favour, and only through units that fired."""
    return np.maximum(g, 0.0) * (x > 0)


def shared_max_pool(g, out, x, size):
    """Shares each window's gradient in proportion to its inputs, which avoids a chequered map."""

    def spread(windows):
        return windows.repeat(size, axis=2).repeat(size, axis=3)

    totals = nn.avg_pool2d(x, size) * size**2
    return x * spread(g / np.maximum(totals, 1e-12))


@srcad.grad(wrt="images")
def saliency(weights, images, labels):
    return np.sum(scores(weights, images) * nn.one_hot(labels, 10))


def saliency_maps(weights, images, labels):
    maps = {"gradient": saliency(weights, images, labels)}
    with srcad.override_gradients({nn.relu: guided_relu}):
        maps["guided ReLU"] = saliency(weights, images, labels)
        with srcad.override_gradients({nn.max_pool2d: shared_max_pool}):
            maps["and shared pooling"] = saliency(weights, images, labels)
    return maps


def draw(images, maps, path):
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    rows = figure.subplots(1 + len(maps), len(images), subplot_kw={"xticks": [], "yticks": []})
    for row, (title, pictures) in zip(rows, {"image": images, **maps}.items(), strict=True):
        row[0].set_ylabel(title, rotation=0, ha="right", va="center")
        for axes, picture in zip(row, pictures, strict=True):
            limit = np.abs(picture).max()
            colours = "RdGy" if title == "image" else "RdBu_r"
            axes.imshow(picture.reshape(8, 8), cmap=colours, vmin=-limit, vmax=limit)
    figure.suptitle("Red pixels raise the score of the right digit; blue pixels lower it")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"Wrote {path}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--output", type=Path, default="examples/output", help="picture folder")
    options = parser.parse_args(argv)

    images, held_out, labels, answers = digits.load()
    weights = initial_weights(np.random.default_rng(0))
    weights = digits.train(scores, weights, images, labels, options.epochs, rate=0.1)
    print(f"Held-out accuracy: {digits.accuracy(scores(weights, held_out), answers):.1%}")

    shown, first_of_each = np.unique(answers, return_index=True)
    maps = saliency_maps(weights, held_out[first_of_each], shown)
    for title, pictures in maps.items():
        share = np.sum(np.maximum(pictures, 0)) / np.sum(np.abs(pictures))
        print(f"Share of positive evidence, {title}: {share:.0%}")
    draw(held_out[first_of_each], maps, options.output / "guided_backpropagation.png")


if __name__ == "__main__":
    main()
