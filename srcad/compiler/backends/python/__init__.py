"""From IR to Python source that reads as if a person wrote it.

`lowering` folds operations into expressions, `variables` leaves single assignment, `names` names
what is left, `statements` builds the syntax tree and `printer` writes it out.
"""

from srcad.compiler.backends.generated import Module
from srcad.compiler.backends.python.module import generate

__all__ = ["Module", "generate"]
