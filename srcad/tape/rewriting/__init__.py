"""The general form: a function's own statements, with each operation made through a sweep."""

from srcad.tape.rewriting.form import (
    GeneralForm,
    derived_function,
    general_form,
    is_general,
    tree_of,
)

__all__ = ["GeneralForm", "derived_function", "general_form", "is_general", "tree_of"]
