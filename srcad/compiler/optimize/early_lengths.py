"""Reads the lengths of an array before a loop that gives its variable a new value.

Otherwise the first value would stay alive, under another name, for its shape alone.
"""

from collections import defaultdict

from srcad import runtime as rt
from srcad.compiler.ir.nodes import Block, Call, Loop, Statement, Value, blocks_of
from srcad.compiler.ir.verifier import verified


@verified
def read_lengths_early(block: Block) -> None:
    starts: dict[Value, Loop] = {}
    moved: dict[Statement, list[Statement]] = defaultdict(list)

    def visit(inner: Block) -> None:
        kept, own = [], []
        for statement in inner.body:
            if type(statement) is Call and statement.function is rt.dim:
                array, axis = statement.subject, statement.args[1]
                if statement.derived and type(axis) is int and array in starts:
                    statement.origin = None
                    moved[starts[array]].append(statement)
                    continue
            if isinstance(statement, Loop):
                for init, param in zip(statement.inits, statement.body.params, strict=True):
                    is_renewed = type(init) is Value and init.name and init.name == param.name
                    if type(init) is Value and is_renewed and init not in starts:
                        starts[init] = statement
                        own.append(init)
            for nested in blocks_of(statement):
                visit(nested)
            kept.append(statement)
        inner.body = [each for last in kept for each in (*moved.pop(last, ()), last)]
        for init in own:
            del starts[init]

    visit(block)
