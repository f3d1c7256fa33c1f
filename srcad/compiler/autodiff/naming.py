"""Names derivatives after their values."""

from srcad.compiler.autodiff.builder import label_if_named
from srcad.compiler.ir.nodes import Operand, Value
from srcad.compiler.optimize.naming import lend_name


def named_after(derivative: Operand, role: str, of: Value) -> Operand:
    """The derivative of a nameless value only borrows a name, which a later label replaces."""
    label_if_named(derivative, role, of)
    if type(derivative) is Value:
        lend_name(derivative, Value(derivative.kind, None, role, of))
    return derivative
