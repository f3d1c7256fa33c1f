"""The `srcad` command."""

from __future__ import annotations

import argparse
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import srcad
from srcad import diskcache
from srcad.errors import SrcadError

_OPERATORS = ("grad", "value_and_grad", "elementwise_grad", "jacobian", "hessian", "hvp")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, examples = parser.parse_known_args(argv)
    # Example arguments may follow the options, and may start with a minus sign.
    if examples and (options.run is not _show or any(e.startswith("--") for e in examples)):
        parser.error(f"unrecognized arguments: {' '.join(examples)}")
    options.examples = examples
    try:
        print(options.run(options).rstrip("\n"), flush=True)
    except SrcadError as error:
        print(f"srcad: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="srcad", description=srcad.__doc__)
    parser.add_argument("--version", action="version", version=srcad.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    show = commands.add_parser(
        "show",
        help="print a function's gradient",
        usage="%(prog)s FILE.py:FUNCTION [EXAMPLE ...] [options]",
        description="Each EXAMPLE is an argument as a Python expression, such as 'np.ones(3)'. "
        "It can use `np` and the file's globals. With none, the arguments are guessed.",
    )
    show.add_argument("target", metavar="FILE.py:FUNCTION", help="the file is imported")
    show.add_argument("--wrt", help="positions or parameter names, with commas between (0)")
    show.add_argument("--operator", choices=_OPERATORS, help="(grad)")
    show.add_argument("--optimized", action="store_true", help="the code that a call tries first")
    show.add_argument("--stage", choices=("ir", "python", "llvm"), default="python")
    show.add_argument("--backend", choices=("python", "native"))
    show.add_argument("--explain", action="store_true", help="print the report, not the code")
    show.set_defaults(run=_show)

    rules = commands.add_parser("rules", help="list the gradient registry")
    rules.add_argument("text", nargs="?", default="", help="only names that hold this")
    rules.set_defaults(run=_rules)

    cache = commands.add_parser("cache", help="look at the disk cache, or empty it")
    cache.add_argument("action", choices=("info", "clear"))
    cache.set_defaults(run=_cache)
    return parser


def _show(options: argparse.Namespace) -> str:
    from srcad.inspection import display, sources
    from srcad.inspection.subject import Subject

    filename, _, name = options.target.rpartition(":")
    if not filename or not name:
        raise SrcadError(f"expected FILE.py:FUNCTION, not {options.target!r}")
    module = _imported(Path(filename))
    derivative = _derivative(_member(module, name), options.operator, options.wrt, options.backend)
    args = tuple(_example(text, module) for text in options.examples)
    if options.explain:
        return srcad.explain(derivative, *args)
    text = sources.text_at(
        options.stage, Subject.of("show", derivative, args, {}), options.optimized
    )
    is_coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return display.for_terminal(text, options.stage) if is_coloured else text


def _imported(path: Path) -> ModuleType:
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_shown"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    if not path.is_file() or spec is None:
        raise SrcadError(f"{path} is not a Python file")
    sys.path.insert(0, str(path.resolve().parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        code = loader.source_to_code(path.read_bytes(), str(path))
    except (SyntaxError, ValueError, OSError) as error:
        raise SrcadError(f"cannot import {path}: {error}") from None
    exec(code, vars(module))
    return module


def _member(module: ModuleType, name: str) -> Any:
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__]
        known = f"; it has {', '.join(own)}" if own else ""
        raise SrcadError(f"{module.__file__} has no function {name!r}{known}")
    return found


def _derivative(function: Any, operator: str | None, wrt: str | None, backend: str | None) -> Any:
    """A function that is already a derivative is shown itself, with the options changed."""
    from srcad.api.derivative import Derivative

    given: dict[str, Any] = {"backend": backend} if backend else {}
    if wrt is not None:
        parts = [part.strip() for part in wrt.split(",")]
        chosen = tuple(int(p) if p.removeprefix("-").isdecimal() else p for p in parts if p)
        given["wrt"] = chosen if len(chosen) != 1 else chosen[0]
    if operator == "hvp" and wrt is not None:
        raise SrcadError("hvp has no option wrt")
    if operator or not isinstance(function, Derivative):
        return getattr(srcad, operator or "grad")(function, **given)
    if not given.keys() <= function.options.keys():
        raise SrcadError(f"{function.operator} has no option wrt")
    changed = getattr(srcad, function.operator)(function.function, **function.options | given)
    changed.overrides = function.overrides
    return changed


def _example(text: str, module: ModuleType) -> Any:
    try:
        return eval(text, {"np": np, **vars(module)})
    except Exception as error:
        raise SrcadError(f"cannot evaluate the example argument {text!r}: {error}") from None


def _rules(options: argparse.Namespace) -> str:
    from srcad.rules.entry import Form

    found = [e for e in srcad.registry.entries() if options.text.lower() in e.name.lower()]
    if not found:
        raise SrcadError(f"no rule has {options.text!r} in its name")
    width = max(len(entry.name) for entry in found)
    rows = []
    for entry in found:
        modes = [mode for mode in ("reverse", "forward") if getattr(entry, mode)]
        about = (
            "no gradient" if entry.form is Form.ZERO else f"{entry.form.value:12} {' '.join(modes)}"
        )
        rows.append(f"{entry.name:{width}}  {about}")
    return "\n".join(rows)


def _cache(options: argparse.Namespace) -> str:
    if options.action == "clear":
        return f"removed {diskcache.clear()} entries"
    info = diskcache.info()
    rows = [
        f"folder   {info.folder}",
        f"entries  {info.entries}",
        f"size     {info.size / 2**20:.1f} MB of {info.limit / 2**20:.0f} MB",
    ]
    return "\n".join([*rows, f"not in use: {info.problem}"] if info.problem else rows)
