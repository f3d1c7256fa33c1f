"""Trains a network whose hidden units are -1 or 1, with the straight-through estimator.

`np.sign` has slope zero, so the true gradient never moves the first layer. `stop_gradient` lets a
unit take the value of the sign and the slope of a smooth function.
"""

import argparse
from functools import partial

import digits
import numpy as np

import srcad


def straight_through_sign(x):
    smooth = np.tanh(x)
    return smooth + srcad.stop_gradient(np.sign(x) - smooth)


def scores(weights, images, binarise):
    code = binarise(images @ weights["w1"] + weights["b1"])
    return code @ weights["w2"] + weights["b2"]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    options = parser.parse_args(argv)

    images, held_out, labels, answers = digits.load()
    for title, binarise in {
        "true gradient": np.sign,
        "straight through": straight_through_sign,
    }.items():
        weights = digits.initial_weights(np.random.default_rng(0), hidden=24)
        model = partial(scores, binarise=binarise)
        weights = digits.train(model, weights, images, labels, options.epochs)
        accuracy = digits.accuracy(scores(weights, held_out, np.sign), answers)
        print(f"Held-out accuracy, {title}: {accuracy:.1%}")


if __name__ == "__main__":
    main()
