"""Source-transformation automatic differentiation for unmodified NumPy code."""

from srcad.errors import RuleError, SrcadError

__version__ = "0.1.0"
__all__ = ["RuleError", "SrcadError"]
