"""What the registry knows about one callable."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from srcad.datatypes import dataclass

Rule = Callable[..., Any]


class Form(enum.Enum):
    """How an entry states its derivative."""

    ELEMENTWISE = "elementwise"  # `partials(out, *args)` serves both modes
    LINEAR = "linear"  # `gradient` is the transpose; the function is its own tangent
    MULTILINEAR = "multilinear"  # as LINEAR, in each operand separately
    EXPLICIT = "explicit"  # `gradient(g, out, *args)` and `jvp(tangents, out, *args)`
    COMPOSITE = "composite"  # `definition(*args)` in terms of other callables
    ZERO = "zero"  # the result holds no derivative
    STRUCTURAL = "structural"  # only moves references about, as `list.append` does
    MEMORY = "memory"  # reads or writes part of an array or a stack; the sweeps know these


class View(enum.Enum):
    """Whether the result shares memory with an operand."""

    NEVER = "never"
    ALWAYS = "always"  # of the first operand; the same call on its shadow gives the same view
    IF_CONTIGUOUS = "if contiguous"  # ALWAYS for a C-contiguous operand, else MAYBE
    MAYBE = "maybe"  # of any operand


class Complex(enum.Enum):
    """What a rule does with complex values."""

    HOLOMORPHIC = "holomorphic"  # written without conjugates; the sweeps add them
    HANDLED = "handled"  # takes and returns cotangents as d/dx + i d/dy
    REFUSED = "refused"


class Effect(enum.Enum):
    NONE = "none"
    WRITES = "writes"  # changes an argument: for MEMORY entries, the first
    OBSERVABLE = "observable"  # must happen exactly once and in order, as `print` or a draw


class UnhandledArgument(Exception):
    """A call has an argument that the entry's rule does not take."""


@dataclass(frozen=True, eq=False)
class Entry:
    """One callable's derivative, and the facts that the analyses need."""

    function: Any
    name: str
    form: Form
    gradient: Rule | None = None
    jvp: Rule | None = None
    partials: Rule | None = None
    definition: Rule | None = None
    # How many leading parameters take numbers or arrays; a derivative in any other is refused.
    # None means every positional argument.
    operands: int | None = 1
    # Lists given as operands stay lists, as for `np.concatenate`, and item i of a list gets
    # `gradient[i]`. Otherwise they become arrays before the rule sees them.
    sequence: bool = False
    view: View = View.NEVER
    complex: Complex = Complex.REFUSED
    effect: Effect = Effect.NONE
    # The result's kind, from arguments in which a `Kind` stands for each run-time value; it
    # returns None if that depends on the values. Without it the function is tried on samples.
    result: Rule | None = None
    # The result's lengths, from arguments in which a `Shaped` stands for each array.
    shape: Rule | None = None
    # The result depends only on the arguments' kinds, so it is known at compile time.
    inspects: bool = False
    # It raises for no values of the right kinds and shapes, so an unused call can be dropped.
    total: bool = False
    # Its gradient has zeros for entries that the call threw away, as that of `np.where` has.
    discards: bool = False
    # Registered by a user: what the rule returns is checked, and the function is never sampled.
    user: bool = False

    @property
    def reverse(self) -> bool:
        return self.form is not Form.EXPLICIT or self.gradient is not None

    @property
    def forward(self) -> bool:
        return self.form is not Form.EXPLICIT or self.jvp is not None

    @cached_property
    def signature(self) -> inspect.Signature | None:
        """The arguments that the rule handles; None if it has no rule to say."""
        candidates = (self.definition, 0), (self.partials, 1), (self.gradient, 2), (self.jvp, 2)
        for rule, leading in candidates:
            if rule is not None:
                parameters = list(inspect.signature(rule).parameters.values())
                kept = [
                    parameter
                    for position, parameter in enumerate(parameters)
                    if position >= leading or parameter.kind is parameter.VAR_POSITIONAL
                ]
                return inspect.Signature(kept)
        return None

    @cached_property
    def _positional_counts(self) -> set[int]:
        """The numbers of positional arguments that have been found to fit; binding is slow."""
        return set()

    def normalize(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The same call with operands that were named by keyword given by position."""
        if self.signature is None or (not kwargs and len(args) in self._positional_counts):
            return tuple(args), dict(kwargs)
        try:
            self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise UnhandledArgument(str(error)) from None
        if not kwargs:
            self._positional_counts.add(len(args))
        positional, named = list(args), dict(kwargs)
        for parameter in list(self.signature.parameters.values())[len(args) : self.operands]:
            if parameter.kind is not parameter.POSITIONAL_OR_KEYWORD or not named:
                break
            if parameter.name in named:
                positional.append(named.pop(parameter.name))
            else:
                positional.append(parameter.default)
        return tuple(positional), named

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter of the rule by name, defaults included."""
        assert self.signature is not None
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)
