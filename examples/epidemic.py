"""Fits an SIR model to the daily counts of an outbreak, through `odeint`.

The model is ordinary SciPy code. The gradient drives the fit, the Hessian of the negative log
likelihood gives the standard errors, and a Jacobian carries those to the fitted curve.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import odeint
from scipy.optimize import minimize

import srcad

POPULATION = 20_000
NAMES = "transmission rate", "recovery rate", "first cases"
TRUE = np.array([0.45, 0.18, 12.0])
GUESS = np.array([0.6, 0.3, 5.0])


def sir(y, t, transmission, recovery):
    susceptible, infected = y
    infections = transmission * susceptible * infected / POPULATION
    return [-infections, infections - recovery * infected]


def infected(logs, days):
    transmission, recovery, first = np.exp(logs)
    return odeint(sir, [POPULATION - first, first], days, args=(transmission, recovery))[:, 1]


def negative_log_likelihood(logs, days, counts):
    """The counts are Poisson."""
    expected = infected(logs, days)
    return np.sum(expected - counts * np.log(expected))


def draw(days, counts, times, curve, errors, path):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(days, counts, "o", color="black", markersize=3, label="counts")
    axes.plot(times, curve, label="fit")
    low, high = curve - 2 * errors, curve + 2 * errors
    axes.fill_between(times, low, high, alpha=0.3, label="two standard errors")
    axes.axvline(days[-1], color="grey", linestyle=":")
    axes.set(xlabel="day", ylabel="infected", title="An outbreak, and its forecast")
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"Wrote {path}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=26, help="days with a count")
    parser.add_argument("--backend", choices=["python", "native"], default="native")
    parser.add_argument("--output", type=Path, default="examples/output", help="picture folder")
    options = parser.parse_args(argv)

    days, backend = np.arange(float(options.days)), options.backend
    data = days, np.random.default_rng(0).poisson(infected(np.log(TRUE), days))
    objective = srcad.value_and_grad(negative_log_likelihood, backend=backend)
    logs = minimize(objective, np.log(GUESS), data, jac=True).x
    covariance = np.linalg.inv(srcad.hessian(negative_log_likelihood, backend=backend)(logs, *data))

    fitted = np.exp(logs)
    print(f"{'':20}{'true':>10}{'fitted':>10}{'error':>10}")
    for row in zip(NAMES, TRUE, fitted, fitted * np.sqrt(np.diag(covariance)), strict=True):
        print("{:20}{:10.4f}{:10.4f}{:10.4f}".format(*row))

    times = np.linspace(0, 70, 141)
    slopes = srcad.jacobian(infected, backend=backend)(logs, times)
    errors = np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))
    draw(*data, times, infected(logs, times), errors, options.output / "epidemic.png")


if __name__ == "__main__":
    main()
