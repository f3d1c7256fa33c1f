"""Runs the text that `srcad.source` gives."""

import ast
import copy
import sys
import warnings


def imported_by(text):
    nodes = [
        node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    return {getattr(node, "module", alias.name) for node in nodes for alias in node.names}


def run(text, derivative, *args, **kwargs):
    """The result of the function in the text, which may import only what is promised."""
    for module in imported_by(text):
        is_known = module.partition(".")[0] in {"numpy", "scipy", *sys.stdlib_module_names}
        assert is_known or module.startswith("srcad.runtime"), module
    namespace = {}
    exec(text, namespace)
    name = derivative if isinstance(derivative, str) else derivative.__name__
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return namespace[name](*copy.deepcopy(args), **kwargs)
