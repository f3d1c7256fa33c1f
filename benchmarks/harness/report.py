"""Markdown tables, and the generated sections of the documentation that hold them."""

import argparse
import importlib.metadata
import platform
import re
import sys
from pathlib import Path

from harness.workers import cores

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "performance.md"


def parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=_positive, default=5, help="turns of timing for each")
    parser.add_argument("--write", action="store_true", help="put the figures in the docs")
    return parser


def _positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def number(value, scale=1):
    """Three significant digits, with no exponent."""
    return "-" if value is None else f"{float(f'{value * scale:.3g}'):,.8f}".rstrip("0").rstrip(".")


def table(titles, rows):
    """The first column is text, and the others are aligned as numbers."""
    rows = [titles, *rows]
    first, *widths = (max(3, *map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    lines = ([row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def targets(rows):
    """Each row is a quantity, its target, what was measured, and whether that meets it.

    The table is for users, and so has only the figures. Misses go to the standard error.
    """
    rows = list(rows)
    for quantity, target, measured, is_met in rows:
        if not is_met:
            print(f"missed: {quantity} is {measured}, not {target}", file=sys.stderr)
    return table(["quantity", "measured"], [[row[0], row[2]] for row in rows])


def failures(outcomes, prefix=""):
    return [f"{prefix}{name}: {o.failure}" for name, o in outcomes.items() if o.failure]


def machine(*packages):
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    names = "numpy", "llvmlite", *packages
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names)
    return (
        f"Measured on {model[1] if model else platform.machine()} ({cores()} cores, "
        f"{platform.system()}) with Python {platform.python_version()}, {versions}."
    )


def publish(sections, write, page=PAGE):
    """Prints the sections, and with `write` puts each between its markers in `page`."""
    for name, body in sections.items():
        print(f"\n{name}\n\n{body}")
        if write:
            opening, closing = f"<!-- {name} -->\n", f"<!-- end of {name} -->"
            before, rest = page.read_text(encoding="utf-8").split(opening)
            after = rest.split(closing)[1]
            page.write_text(f"{before}{opening}{body}\n{closing}{after}", encoding="utf-8")
