"""Fits a damped oscillation in two ways with SciPy, and gives the estimates' standard errors.

`least_squares` takes a `jacobian`, `trust-ncg` takes an `hvp`, and the errors come from `hessian`.
"""

import argparse

import numpy as np
from scipy.optimize import least_squares, minimize

import srcad

TRUE = {"amplitude": 2.0, "decay": 0.3, "frequency": 3.0, "phase": 0.5}
GUESS = np.array([1.0, 0.5, 2.8, 0.0])
NOISE = 0.1


def model(parameters, t):
    amplitude, decay, frequency, phase = parameters
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


def residuals(parameters, t, y):
    return (model(parameters, t) - y) / NOISE


def negative_log_likelihood(parameters, t, y):
    return np.sum(residuals(parameters, t, y) ** 2) / 2


def measurements():
    t = np.linspace(0, 10, 400)
    return t, model(TRUE.values(), t) + NOISE * np.random.default_rng(0).normal(size=t.size)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["python", "native"], default="python")
    backend = parser.parse_args(argv).backend

    data = measurements()
    squares = least_squares(residuals, GUESS, srcad.jacobian(residuals, backend=backend), args=data)
    newton = minimize(
        srcad.value_and_grad(negative_log_likelihood, backend=backend),
        GUESS,
        args=data,
        method="trust-ncg",
        jac=True,
        hessp=srcad.hvp(negative_log_likelihood, backend=backend),
    )
    information = srcad.hessian(negative_log_likelihood, backend=backend)(newton.x, *data)
    errors = np.sqrt(np.diag(np.linalg.inv(information)))

    titles = "true", "least_squares", "trust-ncg", "standard error"
    print(" " * 10 + "".join(f"{title:>16}" for title in titles))
    for name, *row in zip(TRUE, TRUE.values(), squares.x, newton.x, errors, strict=True):
        print(f"{name + ':':10}" + "".join(f"{number:16.6f}" for number in row))


if __name__ == "__main__":
    main()
