"""Measures what the gradient of a whole program costs, in calls of the plain function."""

import functools
import sys

import numpy as np
import programs
from harness import contest, report
from harness.report import number

WAYS = {"native": "native", "python": "Python", "tape": "tape alone"}


def prepare(name, way):
    import srcad

    function = programs.PROGRAMS[name][0]
    if way != "plain":
        derivative = srcad.grad(function, backend="native" if way == "native" else "python")
        function = derivative.general if way == "tape" else derivative
    return functools.partial(function, programs.POINT)


def by_differences(name, step=1e-6):
    function, point = programs.PROGRAMS[name][0], programs.POINT
    return (
        np.array([function(point + e) - function(point - e) for e in step * np.eye(2)]) / step / 2
    )


def main():
    parser = report.parser(__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(programs.PROGRAMS)}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(programs.PROGRAMS):
        parser.error(f"unknown programs: {', '.join(sorted(unknown))}")
    rows, failures = [], []
    for name in options.names or programs.PROGRAMS:
        expected, modules = [by_differences(name)], ["programs", "srcad"]
        contestants = {"plain": contest.Contestant(modules, prepare, (name, "plain"))}
        for way in WAYS:
            contestants[way] = contest.Contestant(modules, prepare, (name, way), expected, 1e-4)
        outcomes = contest.hold(contestants, options.rounds)
        failures += report.failures(outcomes, f"{name}, ")
        plain = outcomes["plain"].time
        costs = (number(outcomes[way].time, 1 / plain) for way in WAYS)
        what = programs.PROGRAMS[name][1]
        rows.append([what, number(plain, 1e3), *costs, number(outcomes["native"].cold)])
    titles = ["program with", "plain, ms", *WAYS.values(), "first native call, s"]
    write = options.write and not failures and not options.names
    report.publish({"whole programs": report.table(titles, rows)}, write)
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
