"""Fits a local-level model to the yearly flow of the Nile, by maximum likelihood.

The likelihood is a Kalman filter, written as an ordinary loop. The published estimates are those
of Durbin and Koopman, Time Series Analysis by State Space Methods.
"""

import math
import timeit

import numpy as np
from scipy.optimize import minimize
from statsmodels.datasets import nile

import srcad

PUBLISHED = (15099.0, 1469.1)
BACKENDS = ("python", "native")


def negative_log_likelihood(log_variances, flows):
    noise = math.exp(log_variances[0])
    drift = math.exp(log_variances[1])
    # With nothing known beforehand, the first observation sets the level.
    level = flows[0]
    variance = noise + drift
    total = 0.0
    for t in range(1, len(flows)):
        error = flows[t] - level
        spread = variance + noise
        gain = variance / spread
        level += gain * error
        variance = gain * noise + drift
        total += math.log(2 * math.pi * spread) + error * error / spread
    return total / 2


def load_flows():
    return np.array(nile.load().data["volume"], dtype=float)


def first_guess(flows):
    return np.log(np.full(2, flows.var()))


def fit(flows, backend):
    """The variances of the observation noise and of the level's drift."""
    objective = srcad.value_and_grad(negative_log_likelihood, backend=backend)
    result = minimize(objective, first_guess(flows), args=(flows,), jac=True, method="BFGS")
    if not result.success:
        raise RuntimeError(f"the fit did not converge: {result.message}")
    return np.exp(result.x)


def microseconds(function, *args):
    function(*args)  # the first call compiles
    return min(timeit.repeat(lambda: function(*args), number=20, repeat=10)) / 20 * 1e6


def main():
    flows = load_flows()
    args = first_guess(flows), flows
    print(srcad.source(srcad.grad(negative_log_likelihood), *args))

    print(f"{'One call':30}{'microseconds':>14}")
    print(f"{'plain function':30}{microseconds(negative_log_likelihood, *args):14.1f}")
    for backend in BACKENDS:
        objective = srcad.value_and_grad(negative_log_likelihood, backend=backend)
        print(f"{f'value and gradient, {backend}':30}{microseconds(objective, *args):14.1f}")

    print(f"\n{'Variances':30}{'noise':>14}{'drift':>10}")
    estimates = {f"fitted, {backend}": fit(flows, backend) for backend in BACKENDS}
    for label, (noise, drift) in {**estimates, "Durbin and Koopman": PUBLISHED}.items():
        print(f"{label:30}{noise:14.1f}{drift:10.1f}")


if __name__ == "__main__":
    main()
