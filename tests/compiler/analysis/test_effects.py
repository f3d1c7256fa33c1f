"""A call whose result is unread may be dropped only if it cannot raise."""

import math

import numpy as np
import pytest

from srcad.compiler.analysis.effects import is_needed_for_itself
from tests.compiler.staging import Staged


@pytest.mark.parametrize(
    ("f", "may_raise"),
    [
        (lambda x, v, i: np.sin(x), False),
        (lambda x, v, i: x[i:], False),
        (lambda x, v, i: x / v, False),
        (lambda x, v, i: v / 2, False),
        (lambda x, v, i: np.sum(x, axis=0), False),
        (lambda x, v, i: x[i], True),
        (lambda x, v, i: 2 / v, True),
        (lambda x, v, i: math.log(v), True),
        (lambda x, v, i: np.sum(x, axis=i), True),
        (lambda x, v, i: np.linalg.inv(x), True),
    ],
)
def test_calls_that_may_raise_are_needed(f, may_raise):
    staged = Staged(f, np.eye(2), 1.5, 1)
    assert is_needed_for_itself(staged.block.body[-1], staged.shapes) == may_raise
