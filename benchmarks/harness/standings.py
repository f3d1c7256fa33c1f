"""The tables, targets and plot of a run. `results[workload][tool]` is an `Outcome`."""

from statistics import geometric_mean

from harness import report
from harness.report import number
from harness.tools import BACKENDS, PEERS, TITLES

# The workloads whose plain function spends its time in a Python loop over scalars or short arrays.
LOOP_HEAVY = {
    *("burgers", "cholesky", "gram_schmidt", "kalman", "lennard_jones", "lstm", "lu_solve"),
    *("relaxation", "rk4", "scalar_loop", "soft_dtw", "thin_films"),
}
# The kernel updates its count of resident pages in batches.
MEMORY_RESOLUTION = 1 << 18


def values(results, tool, field):
    found = {name: getattr(row.get(tool), field, None) for name, row in results.items()}
    return {name: value for name, value in found.items() if value is not None}


def gains(results, tool, rivals, field="time"):
    """For each workload, the best of the rivals' figures over the tool's."""
    theirs = [values(results, rival, field) for rival in rivals]
    return {
        name: min(best) / ours
        for name, ours in values(results, tool, field).items()
        if (best := [found[name] for found in theirs if name in found])
    }


def tabulate(results, columns):
    """`columns` maps a title to a figure for each workload. Empty columns are left out."""
    columns = {title: column for title, column in columns.items() if column}
    rows = [[name, *(number(column.get(name)) for column in columns.values())] for name in results]
    return report.table(["workload", *columns], rows)


def by_tool(results, field, scale, tools=TITLES, suffix=""):
    return {
        TITLES[tool] + suffix: {name: v * scale for name, v in values(results, tool, field).items()}
        for tool in tools
    }


def times(one, every):
    """On one core, and the native back end's lead on one core and on all."""
    columns = by_tool(one or every, "time", 1e3)
    columns["best peer / native"] = gains(one, "native", PEERS)
    columns["the same, all cores"] = gains(every, "native", PEERS)
    return tabulate(one or every, columns)


def resources(results):
    cold = by_tool(results, "cold", 1, ["native", "python", "jax"], ", s")
    return tabulate(results, cold | by_tool(results, "memory", 1e-6, ["native", "jax"], ", MB"))


def speed_targets(results):
    if found := gains(results, "native", PEERS):
        yield _mean("fastest peer / native", found, 3)
        yield _worst("fastest peer / native", found, 1)
    if found := gains(results, "python", ["torch", "autograd"]):
        yield _mean("faster of PyTorch and Autograd / Python back end", found, 1.5)
    loops = {name: row for name, row in results.items() if name in LOOP_HEAVY}
    if found := gains(loops, "native", ["plain"]):
        yield _worst("plain function / native gradient, on loops", found, 1)


def resource_targets(results):
    torch = values(results, "torch", "memory")
    for backend in BACKENDS:
        title = TITLES[backend]
        if found := gains(results, backend, ["jax"], "cold"):
            yield _mean(f"first call, JAX / {title}", found, 1)
        if found := values(results, backend, "cached"):
            name = max(found, key=found.get)
            measured = f"{number(found[name])} s ({name})"
            yield f"cached first call, {title}, worst", "< 0.1 s", measured, found[name] < 0.1
        ours = values(results, backend, "memory")
        if both := [name for name in ours if name in torch]:
            over = [name for name in both if ours[name] > torch[name] + MEMORY_RESOLUTION]
            yield f"more memory than PyTorch, {title}", "none", ", ".join(over) or "none", not over


def _mean(what, ratios, least):
    mean = geometric_mean(ratios.values())
    return f"{what}, geometric mean of {len(ratios)}", f"≥ {least}", number(mean), mean >= least


def _worst(what, ratios, least):
    name = min(ratios, key=ratios.get)
    return f"{what}, worst", f"≥ {least}", f"{number(ratios[name])} ({name})", ratios[name] >= least


def plot(results, path):
    from matplotlib.figure import Figure

    native = gains(results, "native", PEERS)
    names = sorted(results, key=lambda name: native.get(name, 0))
    figure = Figure(figsize=(8, 1.6 + 0.3 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", linewidth=0.8)
    for tool, marker in zip((*BACKENDS[::-1], *PEERS), "os^vx", strict=True):
        found = gains(results, tool, PEERS)
        rows = [names.index(name) for name in found]
        axes.scatter(list(found.values()), rows, marker=marker, label=TITLES[tool], zorder=2)
    axes.set(
        xscale="log", xlabel="speed relative to the fastest peer, on one core (right is faster)"
    )
    axes.set_yticks(range(len(names)), names)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path)
