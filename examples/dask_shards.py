"""Fits a logistic regression whose gradient is summed over shards on a Dask cluster.

The gradient function is sent to the workers like any other function. They need srcad installed.
Without `--scheduler`, a cluster of two processes is started on this machine's loopback interface.
"""

import argparse

import numpy as np
from dask.distributed import Client
from scipy.optimize import minimize
from sklearn.datasets import load_breast_cancer

import srcad


def loss(weights, features, labels):
    logits = features @ weights
    return np.sum(np.logaddexp(0, logits) - labels * logits)


def load():
    features, labels = load_breast_cancer(return_X_y=True)
    scaled = (features - features.mean(axis=0)) / features.std(axis=0)
    return np.column_stack([scaled, np.ones(len(scaled))]), labels


def fit(shard_results, unknowns):
    """Minimises a ridge penalty plus the values that `shard_results(weights)` gives."""

    def objective(weights):
        values, gradients = zip(*shard_results(weights), strict=True)
        return sum(values) + weights @ weights / 2, sum(gradients) + weights

    return minimize(objective, np.zeros(unknowns), jac=True, method="L-BFGS-B").x


def connect(scheduler):
    if scheduler:
        return Client(scheduler)
    return Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # The scheduler serves a status page even without a dashboard.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="as in tcp://HOST:8786")
    parser.add_argument("--shards", type=int, default=4)
    options = parser.parse_args(argv)

    features, labels = load()
    unknowns = features.shape[1]
    value_and_grad = srcad.value_and_grad(loss)
    alone = fit(lambda weights: [value_and_grad(weights, features, labels)], unknowns)

    with connect(options.scheduler) as client:
        shards = [client.scatter(np.array_split(a, options.shards)) for a in (features, labels)]

        def on_cluster(weights):
            return client.gather(client.map(value_and_grad, [weights] * options.shards, *shards))

        together = fit(on_cluster, unknowns)
        print(f"Workers: {len(client.nthreads())}")

    print(f"Training accuracy: {np.mean((features @ together > 0) == labels):.1%}")
    print(f"Largest difference from the single-process fit: {np.abs(together - alone).max():.1e}")


if __name__ == "__main__":
    main()
