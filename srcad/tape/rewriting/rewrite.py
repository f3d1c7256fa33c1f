"""Rewrites a function so that a sweep sees every operation that could carry a derivative.

    total += np.sin(x[i]) * k

becomes

    total = sweep.iadd(total, sweep.mul(sweep.link(sweep.attr(np, 'sin'))(sweep.item(x, i)), k))

Operands are evaluated in the order they were, and each new node has the position of the one it
replaces. Nested functions stay as written: they get their own general form when they are called.
"""

from typing import Any

import gast

_OPERATORS = {
    gast.Add: "add",
    gast.Sub: "sub",
    gast.Mult: "mul",
    gast.Div: "truediv",
    gast.FloorDiv: "floordiv",
    gast.Mod: "mod",
    gast.Pow: "pow",
    gast.MatMult: "matmul",
    gast.LShift: "lshift",
    gast.RShift: "rshift",
    gast.BitAnd: "and_",
    gast.BitOr: "or_",
    gast.BitXor: "xor",
    gast.USub: "neg",
    gast.UAdd: "pos",
    gast.Invert: "invert",
    gast.Lt: "lt",
    gast.LtE: "le",
    gast.Gt: "gt",
    gast.GtE: "ge",
    gast.Eq: "eq",
    gast.NotEq: "ne",
}
_MEMBERSHIPS = {gast.In: "is_in", gast.NotIn: "is_not_in"}
DISPLAYS = (gast.Tuple, gast.List)
_POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")


def rewrite(body: list[Any], sweep: str, watched: frozenset[str]) -> list[Any]:
    """New statements for `body`. Each value assigned to a `watched` name is shown to the sweep."""
    return Rewriter(sweep, watched).block(body)


def placed(node: Any, like: Any) -> Any:
    for field in _POSITION:
        if hasattr(like, field):
            setattr(node, field, getattr(like, field))
    return node


def copied(node: Any, **changes: Any) -> Any:
    """A shallow copy. The tree that is rewritten is shared, so it is never changed."""
    fields = {field: getattr(node, field, None) for field in node._fields}
    return placed(type(node)(**fields | changes), node)


def variable(identifier: str, context: Any, like: Any) -> Any:
    return placed(gast.Name(identifier, context, None, None), like)


def constant(value: Any, like: Any) -> Any:
    return placed(gast.Constant(value, None), like)


def pattern_of(target: Any) -> Any:
    """How deep a target unpacks: None for a name, "*" for a starred one, else a tuple of these."""
    if isinstance(target, DISPLAYS):
        return tuple(pattern_of(item) for item in target.elts)
    return "*" if isinstance(target, gast.Starred) else None


def _is_spelled_out(target: Any, value: Any) -> bool:
    """Whether unpacking `value` into `target` iterates over nothing but tuple and list displays."""
    if not isinstance(target, DISPLAYS):
        return True
    return (
        isinstance(value, DISPLAYS)
        and not any(isinstance(item, gast.Starred) for item in (*target.elts, *value.elts))
        and all(map(_is_spelled_out, target.elts, value.elts))
    )


class Rewriter:
    def __init__(self, sweep: str, watched: frozenset[str]) -> None:
        self.sweep = sweep
        self.watched = watched

    def visit(self, node: Any) -> Any:
        if isinstance(node, list):
            is_block = bool(node) and isinstance(node[0], gast.stmt)
            return self.block(node) if is_block else [self.visit(item) for item in node]
        if not isinstance(node, gast.AST) or isinstance(node, gast.pattern):
            return node
        return getattr(self, f"visit_{type(node).__name__}", self.children)(node)

    def children(self, node: Any, **done: Any) -> Any:
        rest = (field for field in node._fields if field not in done)
        return copied(node, **{f: self.visit(getattr(node, f, None)) for f in rest}, **done)

    def block(self, statements: list[Any]) -> list[Any]:
        result = []
        for statement in statements:
            result.append(self.visit(statement))
            if isinstance(statement, gast.Assign):
                result += self.notices(statement.targets)
            elif isinstance(statement, gast.AugAssign | gast.AnnAssign) and statement.value:
                result += self.notices([statement.target])
        return result

    def through(self, method: str, like: Any, *args: Any, owner: str | None = None) -> Any:
        """The call `sweep.method(*args)`."""
        function = gast.Attribute(
            variable(owner or self.sweep, gast.Load(), like), method, gast.Load()
        )
        # CPython moves a method call to the line where the method's name ends.
        function.lineno = function.end_lineno = like.lineno
        function.col_offset = function.end_col_offset = like.col_offset
        return placed(gast.Call(function, list(args), []), like)

    def condition(self, node: Any) -> Any:
        """An expression whose truth is taken. If it may be a number, the sweep is shown it."""
        if isinstance(node, gast.BoolOp):
            return copied(node, values=[*map(self.condition, node.values)])
        if isinstance(node, gast.BinOp | gast.Call | gast.Name):
            return self.through("condition", node, self.visit(node))
        return self.visit(node)

    def notices(self, targets: list[Any]) -> list[Any]:
        """`name = sweep.assigned("name", name)` for each watched name that `targets` bind."""
        if not self.watched:
            return []
        found = []
        for node in (node for target in targets for node in gast.walk(target)):
            if isinstance(node, gast.Name) and isinstance(node.ctx, gast.Store):
                if node.id not in self.watched:
                    continue
                value = self.noticed(node, variable(node.id, gast.Load(), node))
                found.append(placed(gast.Assign([node], value, None), node))
        return found

    def noticed(self, name: Any, value: Any) -> Any:
        return self.through("assigned", name, constant(name.id, name), value)

    # Expressions

    def visit_BinOp(self, node: Any) -> Any:
        left, right = self.visit(node.left), self.visit(node.right)
        return self.through(_OPERATORS[type(node.op)], node, left, right)

    def visit_UnaryOp(self, node: Any) -> Any:
        if isinstance(node.op, gast.Not):
            return copied(node, operand=self.condition(node.operand))
        if isinstance(node.operand, gast.Constant):
            return self.children(node)
        return self.through(_OPERATORS[type(node.op)], node, self.visit(node.operand))

    def visit_IfExp(self, node: Any) -> Any:
        return self.children(node, test=self.condition(node.test))

    visit_If = visit_While = visit_IfExp

    def visit_Compare(self, node: Any) -> Any:
        if len(node.ops) == 1 and (method := _MEMBERSHIPS.get(type(node.ops[0]))):
            return self.through(method, node, *self.visit([node.left, *node.comparators]))
        if not all(type(op) in _OPERATORS for op in node.ops):
            return self.children(node)
        if len(node.ops) > 1:
            operands = (node.left, *node.comparators)
            left, *rest = (self.through("compared", each, self.visit(each)) for each in operands)
            return copied(node, left=left, comparators=rest)
        method = _OPERATORS[type(node.ops[0])]
        return self.through(method, node, self.visit(node.left), self.visit(node.comparators[0]))

    def visit_Call(self, node: Any) -> Any:
        return self.children(node, func=self.through("link", node, self.visit(node.func)))

    def visit_keyword(self, node: Any) -> Any:
        value = self.visit(node.value)
        return copied(node, value=value if node.arg else self.through("mapping", value, value))

    def visit_Dict(self, node: Any) -> Any:
        values = [
            value if key else self.through("mapping", value, value)
            for key, value in zip(node.keys, self.visit(node.values), strict=True)
        ]
        return self.children(node, values=values)

    def visit_Attribute(self, node: Any, method: str = "attrs") -> Any:
        owner = self.visit(node.value)
        # A private name must stay an attribute, for Python to mangle it.
        if isinstance(node.ctx, gast.Load) and not node.attr.startswith("__"):
            return self.through("attr", node, owner, constant(node.attr, node))
        return copied(node, value=self.through(method, node, owner))

    def visit_Subscript(self, node: Any, method: str = "at") -> Any:
        owner = self.visit(node.value)
        parts = node.slice.elts if isinstance(node.slice, gast.Tuple) else [node.slice]
        if isinstance(node.ctx, gast.Load) and not any(isinstance(p, gast.Slice) for p in parts):
            return self.through("item", node, owner, self.visit(node.slice))
        return self.children(node, value=self.through(method, node, owner))

    def visit_JoinedStr(self, node: Any) -> Any:
        return self.through("text", node, self.children(node))

    def visit_FormattedValue(self, node: Any) -> Any:
        shown = self.through("shown", node.value, self.visit(node.value))
        return copied(
            node, value=shown, format_spec=node.format_spec and self.children(node.format_spec)
        )

    def visit_Starred(self, node: Any) -> Any:
        if not isinstance(node.ctx, gast.Load):
            return self.children(node)
        return copied(node, value=self.iterated(node.value))

    def visit_YieldFrom(self, node: Any) -> Any:
        return copied(node, value=self.iterated(node.value))

    def visit_NamedExpr(self, node: Any) -> Any:
        value = self.visit(node.value)
        is_watched = node.target.id in self.watched
        return copied(node, value=self.noticed(node.target, value) if is_watched else value)

    def visit_Lambda(self, node: Any) -> Any:
        return copied(node, args=self.defaults(node.args))

    def visit_comprehension(self, node: Any) -> Any:
        return self.children(node, iter=self.iterated(node.iter, node.target))

    def iterated(self, node: Any, target: Any = None) -> Any:
        pattern = [constant(pattern_of(target), node)] if isinstance(target, DISPLAYS) else []
        return self.through("iterate", node, self.visit(node), *pattern)

    def defaults(self, arguments: Any) -> Any:
        return copied(
            arguments,
            defaults=self.visit(arguments.defaults),
            kw_defaults=self.visit(arguments.kw_defaults),
        )

    def decorators(self, node: Any) -> list[Any]:
        return [self.through("link", item, self.visit(item)) for item in node.decorator_list]

    # Statements

    def visit_Assign(self, node: Any) -> Any:
        value = self.visit(node.value)
        patterns = [pattern_of(t) for t in node.targets if not _is_spelled_out(t, node.value)]
        if len(node.targets) == 1 and patterns:
            value = self.through("unpack", node, value, constant(patterns[0], node))
        elif patterns:
            # In `pair = a, b = value` only one of the targets takes the value apart.
            each = constant(tuple(map(pattern_of, node.targets)), node)
            targets = placed(gast.Tuple(self.visit(node.targets), gast.Store()), node)
            return copied(node, targets=[targets], value=self.through("share", node, value, each))
        return self.children(node, value=value)

    def visit_AnnAssign(self, node: Any) -> Any:
        return self.children(node, annotation=node.annotation)

    def visit_AugAssign(self, node: Any) -> Any:
        target = node.target
        if isinstance(target, gast.Subscript):
            return self.children(node, target=self.visit_Subscript(target, "updating"))
        if isinstance(target, gast.Attribute):
            return self.children(node, target=self.visit_Attribute(target, "updating_attrs"))
        method = "i" + _OPERATORS[type(node.op)].rstrip("_")
        old = variable(target.id, gast.Load(), target)
        value = self.through(method, node, old, self.visit(node.value))
        return placed(gast.Assign([target], value, None), node)

    def visit_For(self, node: Any) -> Any:
        body = self.notices([node.target]) + self.block(node.body)
        return self.children(node, iter=self.iterated(node.iter, node.target), body=body)

    def visit_With(self, node: Any) -> Any:
        targets = [item.optional_vars for item in node.items if item.optional_vars]
        return self.children(node, body=self.notices(targets) + self.block(node.body))

    def visit_withitem(self, node: Any) -> Any:
        manager = self.visit(node.context_expr)
        pattern = pattern_of(node.optional_vars)
        extra = [constant(pattern, manager)] if pattern else []
        return self.children(node, context_expr=self.through("context", manager, manager, *extra))

    def visit_Match(self, node: Any) -> Any:
        patterns = [part for case in node.cases for part in gast.walk(case.pattern)]
        classes = [part for part in patterns if isinstance(part, gast.MatchClass)]
        names = constant(tuple(name for part in classes for name in part.kwd_attrs), node.subject)
        sequences = [part for part in patterns if isinstance(part, gast.MatchSequence)]
        outermost = [top for case in node.cases for top in _alternatives(case.pattern)]
        reach = constant((bool(sequences), not set(sequences) <= set(outermost)), node.subject)
        subject = self.through("subject", node.subject, self.visit(node.subject), names, reach)
        return self.children(node, subject=subject)

    def visit_FunctionDef(self, node: Any) -> Any:
        return copied(node, args=self.defaults(node.args), decorator_list=self.decorators(node))

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: Any) -> Any:
        body = Rewriter(self.sweep, frozenset()).block(node.body)
        return self.children(node, body=body, decorator_list=self.decorators(node))

    def visit_TypeAlias(self, node: Any) -> Any:
        return node


def _alternatives(pattern: Any) -> list[Any]:
    """The patterns that are tried on the same object as this one."""
    if isinstance(pattern, gast.MatchOr):
        return [part for each in pattern.patterns for part in _alternatives(each)]
    return _alternatives(pattern.pattern) if isinstance(pattern, gast.MatchAs) else [pattern]
