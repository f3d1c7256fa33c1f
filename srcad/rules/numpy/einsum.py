"""`np.einsum`, as a sequence of transposes, sums and matrix products."""

import functools
import itertools
import string
from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.declare import composite, zero_gradient
from srcad.rules.numpy.products import merged
from srcad.rules.numpy.reshaping import permuted

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# Labels for the axes of an ellipsis come from here on, where no subscript can name them.
_FIRST_UNNAMED = 0x100

Step = tuple[int, int, str]


@functools.lru_cache(maxsize=256)
def plan(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[str, ...], str, tuple[Step, ...]]:
    """The labels of each operand's axes and of the result's, and the products to make.

    A step multiplies two operands, keeps the labels it names, and puts its product last.
    """
    if not any(rank > 32 for rank in ranks):
        # NumPy raises its own errors for subscripts that it would not take.
        np.einsum(subscripts, *(np.zeros((1,) * rank) for rank in ranks))
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    spans = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    unnamed = "".join(chr(_FIRST_UNNAMED + k) for k in range(max(spans)))
    if not arrow:
        output = "..." + "".join(label for label in _LETTERS if inputs.count(label) == 1)
    terms = [
        t.replace("...", unnamed[len(unnamed) - n :]) for t, n in zip(terms, spans, strict=True)
    ]
    output = output.replace("...", unnamed)
    return tuple(terms), output, _steps(terms, output)


def _steps(terms: list[str], output: str) -> tuple[Step, ...]:
    """Lengths are not known, so the product with the fewest axes goes first."""
    steps = []
    while len(terms) > 1:
        options = []
        for i, j in itertools.combinations(range(len(terms)), 2):
            others = terms[:i] + terms[i + 1 : j] + terms[j + 1 :]
            needed = output + "".join(others)
            kept = "".join(label for label in dict.fromkeys(terms[i] + terms[j]) if label in needed)
            options.append((len(kept), i, j, kept, others))
        _, i, j, kept, others = min(options)
        steps.append((i, j, kept))
        terms = [*others, kept]
    return tuple(steps)


zero_gradient(plan)
zero_gradient(np.einsum_path, result=layouts.unknown)


def _term(sublist: Any) -> str:
    return "".join(["..." if label is ... else _LETTERS[label] for label in sublist])


def _from_sublists(arguments: Any) -> Any:
    """`einsum(a, [0, 1], b, [1])` as its subscripts and operands."""
    paired = arguments[: len(arguments) - len(arguments) % 2]
    subscripts = ",".join([_term(sublist) for sublist in paired[1::2]])
    if len(arguments) % 2:
        subscripts = subscripts + "->" + _term(arguments[-1])
    return (subscripts, *paired[::2])


@composite(np.einsum)
def einsum(*arguments: Any, dtype: Any = None, casting: Any = "safe", optimize: Any = False) -> Any:
    if not isinstance(arguments[0], str):
        arguments = _from_sublists(arguments)
    arrays = [np.asanyarray(operand) for operand in arguments[1:]]
    terms, output, steps = plan(arguments[0], tuple([a.ndim for a in arrays]))
    if len(arrays) == 1 and not [label for label in terms[0] if label not in output]:
        return _rearranged(arrays[0], terms[0], output)
    if dtype is None:
        dtype = np.result_type(*[a.dtype for a in arrays])
    if not all([np.can_cast(a.dtype, dtype, casting) for a in arrays]):
        raise TypeError("an operand of einsum could not be cast to the dtype of the result")
    factors = [_distinct(np.asarray(arrays[k], dtype), list(terms[k])) for k in range(len(terms))]
    for i, j, kept in steps:
        others = factors[:i] + factors[i + 1 : j] + factors[j + 1 :]
        factors = [*others, _product(factors[i], factors[j], list(kept))]
    result, labels = _summed(factors[0], list(output))
    return permuted(result, [labels.index(label) for label in output])


def _rearranged(a: Any, term: str, output: str) -> Any:
    """With nothing to sum, NumPy returns a view, which can be written to."""
    labels = list(term)
    if len(labels) > 1 and labels[-1] == labels[-2] and a.flags.c_contiguous:
        _check_diagonal(a, -2, -1)
        a, labels = merged(a, [1] * (a.ndim - 2) + [2])[..., :: a.shape[-1] + 1], labels[:-1]
    a, labels = _distinct(a, labels)
    return np.transpose(a, tuple([labels.index(label) for label in output])) if output else a[()]


def _check_diagonal(a: Any, first: int, second: int) -> None:
    if a.shape[first] != a.shape[second]:
        raise ValueError("dimensions in operand for collapsing index don't match")


# A factor is an array and the list of its axes' labels.


def _distinct(a: Any, labels: list[str]) -> Any:
    """The factor with a diagonal in place of each repeated label."""
    for second in range(len(labels)):
        first = labels.index(labels[second])
        if first != second:
            _check_diagonal(a, first, second)
            rest = labels[:first] + labels[first + 1 : second] + labels[second + 1 :]
            return _distinct(np.diagonal(a, 0, first, second), [*rest, labels[first]])
    return a, labels


def _summed(factor: Any, kept: list[str]) -> Any:
    a, labels = factor
    axes = tuple([axis for axis in range(len(labels)) if labels[axis] not in kept])
    if not axes:
        return factor
    total = np.sum(a, axis=axes) if a.dtype.kind in "fc" else np.sum(a, axis=axes, dtype=a.dtype)
    return total, [label for label in labels if label in kept]


def _ordered(factor: Any, order: list[str]) -> Any:
    """The array with its axes in this order, and a new axis for each label that it lacks."""
    a, labels = factor
    a = permuted(a, [labels.index(label) for label in order if label in labels])
    index = [slice(None) if label in labels else None for label in order]
    return a if None not in index[len(order) - len(labels) :] else a[tuple(index)]


def _product(left: Any, right: Any, kept: list[str]) -> Any:
    left = _summed(left, kept + right[1])
    right = _summed(right, kept + left[1])
    batch = [label for label in left[1] if label in right[1] and label in kept]
    inner = [label for label in left[1] if label not in kept]
    rows = [label for label in left[1] if label not in right[1]]
    columns = [label for label in right[1] if label not in left[1]]
    if not inner or not (rows or columns):
        order = left[1] + columns
        return _summed((_ordered(left, order) * _ordered(right, order), order), kept)
    a, b = _ordered(left, batch + rows + inner), _ordered(right, batch + inner + columns)
    a, b = _matched(a, b, len(batch), len(inner))
    # Without batch axes, an operand with nothing of its own stays a vector.
    height = [len(rows)] if rows or batch else []
    width = [len(columns)] if columns or batch else []
    stacked = [1] * len(batch)
    product = merged(a, [*stacked, *height, len(inner)]) @ merged(b, [*stacked, len(inner), *width])
    if height + width != [1] * len(height + width):
        own = a.shape[len(batch) : a.ndim - len(inner)] + b.shape[len(batch) + len(inner) :]
        product = np.reshape(product, product.shape[: len(batch)] + own)
    return product, batch + rows + columns


def _matched(a: Any, b: Any, start: int, count: int) -> Any:
    """Broadcasts the last `count` axes of `a` with those of `b` from `start`, as `@` will not."""
    inner_a, inner_b = a.shape[a.ndim - count :], b.shape[start : start + count]
    if inner_a == inner_b:
        return a, b
    inner = np.broadcast_shapes(inner_a, inner_b)
    # Shapes given as arrays have no static rank, which keeps this rare path out of compiled code.
    return (
        np.broadcast_to(a, np.array(a.shape[: a.ndim - count] + inner)),
        np.broadcast_to(b, np.array(b.shape[:start] + inner + b.shape[start + count :])),
    )
