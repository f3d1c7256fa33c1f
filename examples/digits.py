"""Trains a small network on scikit-learn's handwritten digits, and scores it on held-out images."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import srcad
from srcad import nn, tree


def load():
    """Training images, held-out images, and the labels of each."""
    images, labels = load_digits(return_X_y=True)
    return train_test_split(images / 16, labels, test_size=0.25, stratify=labels, random_state=0)


def initial_weights(rng, hidden=64):
    return {
        "w1": rng.normal(size=(64, hidden)) / 8,
        "b1": np.zeros(hidden),
        "w2": rng.normal(size=(hidden, 10)) / np.sqrt(hidden),
        "b2": np.zeros(10),
    }


def scores(weights, images):
    hidden = np.tanh(images @ weights["w1"] + weights["b1"])
    return hidden @ weights["w2"] + weights["b2"]


def train(model, weights, images, labels, epochs, rate=0.3, backend="python"):
    """Stochastic gradient descent on `model(weights, images)`. Returns the trained weights."""

    @srcad.grad(backend=backend)
    def gradients(weights, images, labels):
        return nn.cross_entropy(model(weights, images), labels)

    rng = np.random.default_rng(0)
    for _ in range(epochs):
        for batch in np.array_split(rng.permutation(len(images)), len(images) // 32):
            found = gradients(weights, images[batch], labels[batch])
            weights = tree.map(lambda w, g: w - rate * g, weights, found)
    return weights


def accuracy(logits, labels):
    return np.mean(np.argmax(logits, axis=1) == labels)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--backend", choices=["python", "native"], default="python")
    options = parser.parse_args(argv)

    images, held_out, labels, answers = load()
    weights = initial_weights(np.random.default_rng(0))
    weights = train(scores, weights, images, labels, options.epochs, backend=options.backend)
    print(f"Held-out accuracy: {accuracy(scores(weights, held_out), answers):.1%}")


if __name__ == "__main__":
    main()
