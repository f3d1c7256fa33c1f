"""For a rule and the operands that are active: what to run later, and what to save for it."""

from __future__ import annotations

import functools
import inspect
from types import FunctionType
from typing import Any

from srcad.datatypes import dataclass
from srcad.rules import pruning
from srcad.rules.entry import Entry, Form
from srcad.sources.finding import NoSource
from srcad.tape.rewriting import derived_function, tree_of


@dataclass(frozen=True, slots=True)
class Plan:
    entry: Entry
    rule: Any  # the partials or the gradient, without the work for constant operands
    reads_result: bool
    reads: tuple[bool, ...]
    may_refuse: bool


@functools.lru_cache(maxsize=4096)
def plan_for(entry: Entry, wanted: tuple[bool, ...]) -> Plan:
    """`wanted` has an item for each operand."""
    rule = entry.partials if entry.form is Form.ELEMENTWISE else entry.gradient
    names = getattr(getattr(rule, "__code__", None), "co_names", ())
    may_refuse = entry.form is Form.EXPLICIT or not {
        "NotImplemented",
        "UnhandledArgument",
    }.isdisjoint(names)
    tree = None
    if entry.form is Form.ELEMENTWISE or not all(wanted):
        rule, tree = _pruned(rule, wanted)
    if entry.form is Form.LINEAR:
        return Plan(entry, rule, False, (False,) * len(wanted), may_refuse)
    if entry.form is Form.MULTILINEAR:
        others = tuple(sum(wanted) > is_wanted for is_wanted in wanted)
        return Plan(entry, rule, False, others, may_refuse)
    if entry.form is Form.EXPLICIT or tree is None or tree.args.vararg:
        return Plan(entry, rule, True, (True,) * len(wanted), may_refuse)
    read = pruning.contents_read(tree)
    result, *operands = (name.id in read for name in (*tree.args.posonlyargs, *tree.args.args))
    return Plan(entry, rule, result, tuple(operands[: len(wanted)]), may_refuse)


def _pruned(rule: Any, wanted: tuple[bool, ...]) -> tuple[Any, Any]:
    if type(rule) is not FunctionType or inspect.isgeneratorfunction(rule):
        return rule, None
    try:
        tree = tree_of(rule)
    except NoSource:
        return rule, None
    if all(wanted):
        return rule, tree
    tree = pruning.prune(tree, wanted)
    return derived_function(rule, tree), tree
