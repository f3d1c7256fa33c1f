"""Differentiates published packages' functions as they are, and prints right, refused and wrong.

    pip install -e ".[packages]"
    python benchmarks/libraries.py [PACKAGE ...] [--backend native] [-k TEXT] [-v]

Every function that has a usable example is judged once, in all its float arguments. The exit status
is 1 if any is wrong or crashes.
"""

import argparse
import contextlib
import importlib.util
import os
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Iterator

import numpy as np
from harness import report
from packages import harvest
from packages.judge import problem_for
from packages.sources import SOURCES, Source

VERDICTS = ("right", "refused", "wrong", "crashed")


def calls_in(source: Source) -> Iterator[harvest.Call]:
    for name in source.modules:
        for module in harvest.modules_of(name):
            yield from harvest.from_examples(module, name.partition(".")[0])
            yield from harvest.from_names(module, source.values)


def judge_package(source: Source, options: argparse.Namespace) -> tuple[Counter[str], list[float]]:
    counts: Counter[str] = Counter()
    seconds, seen = [], set()
    for call in calls_in(source):
        if call.name in seen or options.k not in call.name or not (problem := problem_for(call)):
            continue
        seen.add(call.name)
        start = time.process_time()
        verdict = problem.judge(options.backend, options.general)
        seconds.append(time.process_time() - start)
        counts[verdict.word] += 1
        if verdict.word != "right":
            lines = verdict.detail.strip().splitlines()
            brief = lines[-1 if verdict.word == "crashed" else 0]
            shown = verdict.detail if options.v else brief.rpartition("site-packages/")[2]
            print(f"{verdict.word:8}{call.name}: {shown}", flush=True)
    return counts, seconds


def row(name: str, field: str, counts: Counter[str], seconds: list[float]) -> list[str]:
    share = f"{100 * counts['right'] / max(counts.total(), 1):.1f}"
    median = f"{1e3 * np.median(seconds or [0]):.0f}"
    return [name, field, *(str(counts[verdict]) for verdict in VERDICTS), share, median]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help=", ".join(SOURCES))
    parser.add_argument("--backend", default="python", choices=("python", "native"))
    parser.add_argument("--general", action="store_true", help="use only the general form")
    parser.add_argument("-k", default="", metavar="TEXT", help="only functions with TEXT in name")
    parser.add_argument("-v", action="store_true", help="print whole messages")
    parser.add_argument("--write", action="store_true", help="put the table in the docs")
    options = parser.parse_args()
    if unknown := set(options.packages) - SOURCES.keys():
        parser.error(f"no such package: {', '.join(sorted(unknown))}")
    os.environ["SRCAD_CACHE"] = "0"
    warnings.simplefilter("ignore")
    rows, total, all_seconds = [], Counter[str](), []
    for name in options.packages or SOURCES:
        source = SOURCES[name]
        if importlib.util.find_spec(source.modules[0].partition(".")[0]) is None:
            rows.append([name, "not installed", *"-" * 6])
            continue
        counts, seconds = judge_package(source, options)
        rows.append(row(name, source.subject, counts, seconds))
        total += counts
        all_seconds += seconds
    titles = ["package", "field", *VERDICTS, "% right", "median ms"]
    table = report.table(titles, [*rows, row("all", "", total, all_seconds)])
    report.publish({"packages": table}, options.write)
    return int(bool(total["wrong"] + total["crashed"]) or not total)


if __name__ == "__main__":
    # Some packages' examples write files.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.exit(main())
