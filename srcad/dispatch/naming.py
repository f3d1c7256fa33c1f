"""Names a unit's parameters after the keys and attributes that lead to them."""

from __future__ import annotations

from collections import Counter

from srcad.compiler.backends.text import identifier
from srcad.compiler.ir.nodes import Value
from srcad.compiler.specialize.inputs import Inputs, Read


def name_by_paths(inputs: Inputs, params: list[Value]) -> None:
    """Two called `weight` become `conv1_weight` and `conv2_weight`. Arguments keep their names."""
    reads = {value: inputs.read_of[value] for value in params if value in inputs.read_of}
    words = {value: _words(read, inputs) for value, read in reads.items()}
    for value in reads:
        value.name = value.name or (words[value].pop() if words[value] else None)
    while True:
        counts = Counter(value.name for value in reads)
        clashing = [value for value in reads if counts[value.name] > 1 and words[value]]
        if not clashing:
            return
        for value in clashing:
            word = words[value].pop()
            if not str(value.name).startswith(word) or value.name == word:
                value.name = f"{word}_{value.name}"


def _words(read: Read, inputs: Inputs) -> list[str]:
    """The labels of the reads on the way to this one, and its own if it has no name yet."""
    found = []
    step = read if read.param is not None and read.param.name is None else read.parent
    while step is not None and step is not inputs.function:
        if step.label and not step.label.startswith("__"):
            found.append(identifier(step.label))
        step = step.parent
    return found[::-1]
