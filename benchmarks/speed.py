"""Checks and measures srcad's gradients beside those of JAX, PyTorch and Autograd.

The method is in docs/performance.md. The exit status is 1 if any gradient is wrong or fails.
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np
from harness import contest, overheads, report, standings, tools
from harness.report import number

WORKLOADS = sorted(path.stem for path in (Path(__file__).parent / "workloads").glob("*.py"))
TOOLS = [*tools.BACKENDS, *tools.PEERS]


def parse():
    parser = report.parser(__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--cores", choices=["one", "all", "both"], default="both")
    parser.add_argument("--quick", action="store_true", help="only times, and only on one core")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    is_both = options.cores == "both"
    if options.write and (
        options.workloads or options.quick or options.tools != TOOLS or not is_both
    ):
        parser.error("--write needs every workload, tool and measurement")
    for package in {"autograd", *options.tools} & set(tools.PEERS):
        if not importlib.util.find_spec(package):
            parser.error(f'{package} is missing: pip install -e ".[benchmarks]"')
    return options


def reference(name):
    """The value of the plain function, and the gradients of a peer."""
    workload = tools.load(name)
    peer = next(tool for tool in ("autograd", "jax", "torch") if tools.can_run(tool, name))
    gradients = contest.result_of(tools.contestant(peer, name))[1:]
    return [np.asarray(workload.primal(*workload.args())), *gradients]


def measure(references, options, **what):
    results = {}
    for name, expected in references.items():
        contestants = {"plain": tools.contestant("plain", name)} | {
            tool: tools.contestant(tool, name, expected)
            for tool in options.tools
            if tools.can_run(tool, name)
        }
        row = results[name] = contest.hold(contestants, options.rounds, **what)
        cells = (
            f"{tool} {'FAILED' if o.failure else number(o.time, 1e3)}" for tool, o in row.items()
        )
        print(f"{name}, ms: {', '.join(cells)}", file=sys.stderr)
    return results


def fixed_cost_targets(options):
    for backend in (tool for tool in tools.BACKENDS if tool in options.tools):
        seconds = overheads.call_overhead(backend, options.rounds)
        what = f"overhead of a call, {tools.TITLES[backend]}"
        yield what, "< 3 µs", f"{number(seconds, 1e6)} µs", seconds < 3e-6
    seconds = overheads.import_time(options.rounds)
    yield "`import srcad`, after NumPy", "< 100 ms", f"{number(seconds, 1e3)} ms", seconds < 0.1


def one_core_sections(results, options):
    targets = [*standings.speed_targets(results), *standings.resource_targets(results)]
    if not options.quick:
        targets += fixed_cost_targets(options)
    peers = [tool for tool in options.tools if tool in tools.PEERS]
    return {
        "first call and memory": standings.resources(results),
        "summary": f"{report.targets(targets)}\n\n{report.machine(*peers)}",
    }


def main():
    options = parse()
    references = {name: reference(name) for name in options.workloads or WORKLOADS}
    one, every, sections = {}, {}, {}
    if options.quick or options.cores != "all":
        one = measure(references, options, memory=not options.quick, cached=not options.quick)
        sections |= one_core_sections(one, options)
    if not options.quick and options.cores != "one":
        every = measure(references, options, all_cores=True)
    sections["milliseconds"] = standings.times(one, every)

    rows = [*one.items(), *every.items()]
    failures = [line for name, row in rows for line in report.failures(row, f"{name}, ")]
    write = options.write and not failures
    if write and one:
        standings.plot(one, report.PAGE.with_suffix(".png"))
        sections["plot"] = "![The speed of each tool on each workload](performance.png)"
    report.publish(sections, write)
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
