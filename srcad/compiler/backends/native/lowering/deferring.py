"""Finds the products that are best made by the one call that uses them."""

from collections import Counter

import numpy as np

from srcad import runtime
from srcad.compiler.backends.native.lowering.ownership import Ownership
from srcad.compiler.ir import nodes as ir
from srcad.kinds import Array
from srcad.rules.entry import Effect

_MATRIX_PRODUCTS = (np.matmul, runtime.chain_matmul)
_CONSUMERS = (runtime.add_to, np.sum, runtime.unbroadcast)


def products_to_defer(function: ir.Function, ownership: Ownership) -> dict[ir.Call, ir.Call]:
    """Those that are only added to an array or summed, with their operands still intact."""
    statements = list(ir.walk(function.body))
    if not any(type(s) is ir.Call and s.entry.function in _CONSUMERS for s in statements):
        return {}
    uses = Counter(value for statement in statements for value in ir.inputs_of(statement))
    blocks = ir.all_blocks(function.body)
    uses.update(value for block in blocks for value in ir.values_in(block.yields))
    deferred: dict[ir.Call, ir.Call] = {}
    for block in blocks:
        waiting: dict[ir.Value, ir.Call] = {}
        consumed = set(ir.values_in([_consumed_by(s) for s in block.body if type(s) is ir.Call]))
        for call in block.body:
            if not isinstance(call, ir.Call):
                waiting.clear()
                continue
            operand = _consumed_by(call)
            if isinstance(operand, ir.Value) and operand in waiting:
                product = waiting.pop(operand)
                if call.entry.function is runtime.add_to or _is_stack(product):
                    deferred[product] = call
            if call.entry.function in (*_MATRIX_PRODUCTS, np.multiply):
                results = [
                    r
                    for r in call.results
                    if uses[r] == 1 and r in consumed and isinstance(r.kind, Array)
                ]
                waiting.update(dict.fromkeys(results, call))
            elif call.entry.effect is Effect.WRITES and isinstance(call.args[0], ir.Value):
                for result, product in list(waiting.items()):
                    if any(ownership.are_related(call.args[0], v) for v in ir.inputs_of(product)):
                        del waiting[result]
    return deferred


def _consumed_by(call: ir.Call) -> ir.Operand:
    if call.entry.function is runtime.add_to:
        return call.args[2]
    return call.args[0] if call.entry.function in _CONSUMERS else None


def _is_stack(product: ir.Call) -> bool:
    kinds = [ir.operand_kind(arg) for arg in product.args[:2]]
    is_stacked = all(isinstance(kind, Array) and kind.ndim > 2 for kind in kinds)
    return is_stacked and product.entry.function in _MATRIX_PRODUCTS
