"""What a function's text says of its parameters. None of it runs, and none of this is proof."""

from __future__ import annotations

import ast
import builtins
import math
import re
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from srcad.inspection.callees import is_users, resolved, underlying
from srcad.inspection.definitions import bare_definition, outside_values
from srcad.sources.finding import NoSource

_MOST_CALLS = 200
_DEEPEST_CALL = 8
_REDUCTIONS = {"sum", "mean", "max", "min", "prod", "std", "var", "norm", "cumsum", "logsumexp"}
_REDUCTIONS |= {"sort", "diff", "argmax", "argmin", "softmax", "log_softmax", "roll", "fft", "rfft"}
_OF_MATRICES = {"inv", "det", "slogdet", "cholesky", "eigh", "eigvalsh", "svd", "qr", "trace"}
_OF_MATRICES |= {"solve", "pinv", "expm", "lstsq", "matrix_power", "tril", "triu", "cho_factor"}
_OF_IMAGES = {"conv2d": 2, "conv2d_transpose": 2, "max_pool2d": 1, "avg_pool2d": 1}
_KEEP_SHAPES = {"abs", "where", "clip", "relu", "sigmoid", "softplus", "stop_gradient"}
_TAKE_LENGTHS = {"range", "zeros", "ones", "empty", "eye", "identity", "arange", "full"}
_INDEX_NAME = re.compile(r"[a-z]|index|position|label|token|start|stop|row|col(umn)?")
_DRAWS = {"normal", "standard_normal", "uniform", "integers", "random", "choice", "permutation"}


@dataclass(eq=False)
class Evidence:
    """Of a parameter, of a part of one, or of a result with these `sources`."""

    name: str = ""
    # It has at least `least` axes, and more likely `likely`.
    least: int = 0
    likely: int = 0
    is_number: bool = False
    is_integer: bool = False
    is_array: bool = False
    is_flag: bool = False
    # The value that it is compared with, or that can stand for it.
    example: Any = None
    annotation: Any = None
    is_field: bool = False
    # The function that a name stands for, when that is passed on.
    function: Any = None
    # How many items it is unpacked into.
    count: int | None = None
    keys: dict[Any, Evidence] = field(default_factory=dict)
    attributes: dict[str, Evidence] = field(default_factory=dict)
    item: Evidence | None = None
    sources: list[Evidence] = field(default_factory=list)
    # The items of a tuple that the code builds.
    parts: list[Evidence] | None = None

    @property
    def is_many_indices(self) -> bool:
        """Of an index: whether it is more likely an array than a number."""
        return bool(self.name) and not self.is_number and not _INDEX_NAME.fullmatch(self.name)

    def each(self) -> Evidence:
        self.item = self.item or Evidence(f"{self.name}_item")
        return self.item

    def at(self, key: Any) -> Evidence:
        if self.parts is not None and type(key) is int and 0 <= key < len(self.parts):
            return self.parts[key]
        return self.keys.setdefault(key, Evidence(key if type(key) is str else "", is_field=True))

    def origins(self) -> list[Evidence]:
        """Itself, and all that it is computed from entry by entry."""
        found = {self: None}
        pending = [self]
        for each in pending:
            new = [source for source in each.sources if source not in found]
            found.update(dict.fromkeys(new))
            pending += new
        return pending

    def suggest(self, axes: int) -> None:
        self.is_array = True
        for each in self.origins():
            each.likely = max(each.likely, axes)

    def require(self, axes: int) -> None:
        self.least = max(self.least, axes)
        self.suggest(axes)


class Reader:
    """Goes once through a function and the user's functions that it calls."""

    def __init__(self) -> None:
        self.calls_left = _MOST_CALLS
        self.active: list[FunctionType] = []
        # The lengths of the global arrays that it reads, and the values that it takes apart.
        self.lengths: list[int] = []
        self.unpacked: list[Evidence] = []

    def call(self, function: Any, args: list[Evidence], kwargs: dict[str, Evidence]) -> Evidence:
        body, owner = underlying(function), getattr(function, "__self__", None)
        is_open = self.calls_left and len(self.active) < _DEEPEST_CALL and body not in self.active
        try:
            tree = bare_definition(body) if isinstance(body, FunctionType) and is_open else None
        except NoSource:
            tree = None
        if tree is None:
            return Evidence(sources=args)
        self.calls_left -= 1
        names = [each.arg for each in (*tree.args.posonlyargs, *tree.args.args)]
        known = vars(builtins) | outside_values(body)
        if owner is not None and names:
            known[names.pop(0)] = owner
        scope = _Scope(self, known, dict(zip(names, args, strict=False)) | kwargs)
        self.active.append(body)
        for statement in tree.body:
            scope.visit(statement)
        self.active.pop()
        return scope.result


class _Scope(ast.NodeVisitor):
    def __init__(self, reader: Reader, known: dict[str, Any], local: dict[str, Evidence]) -> None:
        self.reader, self.known, self.local = reader, known, local
        self.result = Evidence()

    def of(self, node: ast.AST) -> Evidence:
        return self.visit(node) or Evidence()

    def bind(self, target: ast.expr, value: Evidence) -> None:
        if isinstance(target, ast.Name):
            self.local[target.id] = value
            value.name = target.id if not value.name or value.name.endswith("_item") else value.name
        elif isinstance(target, ast.Tuple | ast.List):
            if value.parts is None:
                value.count = len(target.elts)
                self.reader.unpacked.append(value)
            for position, part in enumerate(target.elts):
                self.bind(part, value.at(position))
        else:
            self.visit(target)

    def visit_Assign(self, node: ast.Assign) -> None:
        value, first = self.of(node.value), node.targets[0]
        is_shape = isinstance(node.value, ast.Attribute) and node.value.attr == "shape"
        if is_shape and isinstance(node.value, ast.Attribute) and isinstance(first, ast.Tuple):
            self.of(node.value.value).require(len(first.elts))
        for target in node.targets:
            self.bind(target, value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.bind(node.target, Evidence(sources=[self.of(node.target), self.of(node.value)]))

    def visit_Return(self, node: ast.Return) -> None:
        self.result = self.of(node.value) if node.value else self.result

    def visit_For(self, node: ast.For) -> None:
        self.bind(node.target, self.of(node.iter).each())
        for statement in (*node.body, *node.orelse):
            self.visit(statement)

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Evidence:
        for clause in node.generators:
            self.bind(clause.target, self.of(clause.iter).each())
        return Evidence(item=self.of(node.elt))

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> Evidence:
        return self.visit_ListComp(node)

    def visit_If(self, node: ast.If | ast.While | ast.IfExp) -> None:
        test = node.test.operand if isinstance(node.test, ast.UnaryOp) else node.test
        condition = self.of(test)
        condition.is_flag = True
        for each in condition.origins()[1:]:
            each.is_number = True
        for part in (node.body, node.orelse):
            for inner in part if isinstance(part, list) else [part]:
                self.visit(inner)

    def visit_While(self, node: ast.While) -> None:
        self.visit_If(node)

    def visit_IfExp(self, node: ast.IfExp) -> None:
        self.visit_If(node)

    def visit_Name(self, node: ast.Name) -> Evidence:
        if node.id in self.local:
            return self.local[node.id]
        if isinstance(array := self.known.get(node.id), np.ndarray):
            self.reader.lengths += array.shape[-1:]
        return Evidence(function=self.known.get(node.id))

    def visit_Tuple(self, node: ast.Tuple) -> Evidence:
        return Evidence(parts=[*map(self.of, node.elts)])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Evidence:
        return Evidence(sources=[self.of(node.operand)])

    def visit_BinOp(self, node: ast.BinOp) -> Evidence:
        left, right = self.of(node.left), self.of(node.right)
        if isinstance(node.op, ast.MatMult):
            return _product(left, right)
        return Evidence(sources=[left, right])

    def visit_Compare(self, node: ast.Compare) -> Evidence:
        left, other = self.of(node.left), node.comparators[0]
        if isinstance(other, ast.Constant) and isinstance(other.value, str):
            left.example = left.example or other.value
        if isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn):
            return Evidence()
        return Evidence(sources=[left, *map(self.of, node.comparators)])

    def visit_Attribute(self, node: ast.Attribute) -> Evidence:
        owner = self.of(node.value)
        if node.attr == "T":
            owner.require(2)
            return Evidence(sources=[owner])
        if hasattr(np.ndarray, node.attr) and node.attr not in ("data", "base", "mean", "std"):
            owner.require(1)
            return Evidence()
        return owner.attributes.setdefault(node.attr, Evidence(node.attr, is_field=True))

    def visit_Subscript(self, node: ast.Subscript) -> Evidence:
        if isinstance(node.value, ast.Attribute) and node.value.attr == "shape":
            axis = _constant(node.slice)
            self.of(node.value.value).require(max(axis + 1, -axis) if type(axis) is int else 1)
            return Evidence()
        owner, key = self.of(node.value), _constant(node.slice)
        if type(key) in (str, int):
            return owner.at(key)
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        indices: list[Evidence] = []
        for item in items:
            bounds = [item.lower, item.upper, item.step] if isinstance(item, ast.Slice) else []
            for bound in filter(None, bounds):
                _count(self.of(bound))
            if not isinstance(item, ast.Slice | ast.Compare):
                indices += self.of(item).origins()
        for each in indices:
            each.is_integer = True
        if len(items) == 1 and isinstance(items[0], ast.Slice):
            # A list can be sliced too.
            owner.likely = max(owner.likely, 1)
            return Evidence(item=owner.each(), sources=[owner])
        if len(items) == 1 and len(indices) == 1 and indices[0].is_many_indices:
            owner.require(1)
            return Evidence(sources=[owner])
        if len(items) == 1 and not isinstance(items[0], ast.Constant):
            return owner.each()
        is_new = [isinstance(i, ast.Constant) and i.value in (None, ...) for i in items]
        owner.require(max(is_new.count(False), 1))
        return Evidence()

    def visit_Call(self, node: ast.Call) -> Evidence:
        args = [*map(self.of, node.args)]
        kwargs = {each.arg: self.of(each.value) for each in node.keywords if each.arg}
        visible = {name: value for name, value in self.known.items() if name not in self.local}
        callee = resolved(node.func, visible)
        if isinstance(node.func, ast.Name):
            callee = callee or self.of(node.func).function
        if is_users(callee):
            return self.reader.call(callee, args, kwargs)
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        if callee is None and isinstance(node.func, ast.Attribute):
            owner = self.of(node.func.value)
            if name in _DRAWS:
                owner.example = np.random.default_rng(0)
            elif name in ("values", "items", "get"):
                return _of_dict(owner, name, _constant(node.args[0]) if node.args else None)
            elif hasattr(np.ndarray, name):
                owner.require(1)
                args = [owner]
        elif callee is None:
            self.of(node.func).example = np.tanh
        axes = [_constant(each.value) for each in node.keywords if each.arg == "axis"]
        return _library_call(name, callee, args, axes[0] if axes else None)


def _library_call(name: str, callee: Any, args: list[Evidence], axis: Any) -> Evidence:
    if not args:
        return Evidence()
    first = args[0]
    if name in ("zip", "enumerate"):
        items = [each.each() for each in args]
        return Evidence(item=Evidence(parts=items if name == "zip" else [Evidence(), items[0]]))
    if name in ("reversed", "list", "tuple", "asarray", "array", "copy", "checkpointed"):
        return first
    if name in ("dot", "matmul") and len(args) == 2:
        return _product(*args)
    if callee is len or (callee in (sum, max, min) and len(args) == 1):
        first.each()
    elif name in _TAKE_LENGTHS:
        for each in args if name == "range" else first.parts or [first]:
            _count(each)
        return Evidence(item=Evidence(is_number=name == "range"))
    elif getattr(callee, "__module__", None) == math.__name__ or callee in (float, max, min):
        for each in (origin for arg in args for origin in arg.origins()):
            each.is_number = True
    elif name in _OF_MATRICES:
        first.require(2)
        for each in args[1:]:
            each.suggest(1)
    elif name in _OF_IMAGES:
        for each in args[: _OF_IMAGES[name]]:
            each.require(4)
    elif name in _REDUCTIONS:
        first.suggest(1 if type(axis) is not int else max(axis + 1, -axis, 2))
    elif name in ("at", "take", "bincount"):
        for each in args:
            each.suggest(1)
        args[min(name != "bincount", len(args) - 1)].is_integer = True
    elif name in ("diag", "outer", "convolve", "interp", "polyval"):
        for each in args:
            each.suggest(1)
    elif isinstance(callee, np.ufunc) or name in _KEEP_SHAPES:
        return Evidence(sources=args)
    return Evidence()


def _of_dict(owner: Evidence, method: str, key: Any) -> Evidence:
    if method == "get" and type(key) is str:
        return owner.at(key)
    value = next(iter(owner.keys.values()), None) or owner.at("first")
    return Evidence(item=value if method == "values" else Evidence(parts=[Evidence(), value]))


def _product(left: Evidence, right: Evidence) -> Evidence:
    """Capitals and a field on the right are taken for matrices, or else the left operand."""
    for each in (left, right):
        each.least, each.is_array = max(each.least, 1), True
    capitals = [each for each in (left, right) if each.name[:1].isupper()]
    if right.is_field and not capitals:
        capitals = [right]
        left.suggest(2)
    is_plain = left is not right and left.name and not left.sources
    for each in capitals or ([left] if is_plain and right.name else []):
        each.likely = max(each.likely, 2)
    for each in (left, right):
        each.suggest(1)
    return Evidence(sources=[left])


def _count(evidence: Evidence) -> None:
    for each in evidence.origins():
        each.is_integer = each.is_number = True


def _constant(node: ast.expr) -> Any:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        inner = _constant(node.operand)
        return -inner if type(inner) is int else None
    return node.value if isinstance(node, ast.Constant) else None
