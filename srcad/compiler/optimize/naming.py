"""Hands a value's description on to the value that takes its place."""

from srcad.compiler.ir.nodes import Value


def inherit_name(heir: Value, value: Value) -> None:
    if heir.name is None and heir.role is None:
        if value.role is not None:
            heir.role, heir.of = value.role, value.of
        elif value.of is not None:
            lend_name(heir, value.of)


def lend_name(temporary: Value, like: Value) -> None:
    """With `of` and no role, a value stays a temporary, and is named as `of` would be."""
    source: Value | None = like
    while source is not None and source is not temporary:
        source = source.of
    # What a definition called it gives way to what it is the derivative of.
    is_free = temporary.of is None or (temporary.of.of is None and like.of is not None)
    if source is None and is_free and not (temporary.name or temporary.role):
        temporary.of = like
