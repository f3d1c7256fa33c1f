from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from srcad.compiler.backends.native.support import emit, heap
from srcad.compiler.backends.native.support.memory import allocate, free, reserve
from srcad.compiler.backends.native.support.objects import make_array, read_array
from tests.compiler.backends.native.support.builders import (
    INT,
    LONG_WORK,
    boxed,
    compiled,
    element,
    integer,
)


@pytest.fixture(scope="module")
def addresses():
    """Allocates each size in turn; a negative entry -k frees the k-th block instead."""

    @compiled(1)
    def run(frame, item):
        builder, sizes = frame.builder, read_array(frame, item, INT, 1)
        result, out = make_array(frame, sizes.shape, INT)
        with emit.count(builder, 0, sizes.shape[0]) as index:
            size = element(frame, sizes, index).load(emit.I64)
            with builder.if_else(size < 0) as (freeing, allocating):
                with freeing:
                    free(frame, element(frame, out, -size - 1).load(emit.PTR))
                with allocating:
                    element(frame, out, index).store(allocate(frame, size))
        return result

    return lambda sizes: run(np.array(sizes))


def test_live_blocks_are_aligned_and_never_overlap(addresses):
    rng, steps, live = np.random.default_rng(0), [], []
    for index in range(3000):
        if live and rng.random() < 0.45:
            steps.append(-live.pop(rng.integers(len(live))) - 1)
        else:
            steps.append(int(2 ** rng.uniform(0, 14)) - 1)
            live.append(index)
    starts, spans = addresses(steps), {}
    for index, (size, start) in enumerate(zip(steps, starts.tolist(), strict=True)):
        if size < 0:
            del spans[-size - 1]
        else:
            assert start % 64 == 0
            assert all(start + size <= low or high <= start for low, high in spans.values())
            spans[index] = start, start + size


def test_memory_is_reused_by_the_next_call_even_after_a_failure(addresses):
    first = addresses([1 << 20, 1 << 22])
    with pytest.raises(MemoryError):
        addresses([1 << 20, 1 << 22, 1 << 60])
    assert addresses([1 << 22, 1 << 20]).tolist() == first[::-1].tolist()


@pytest.fixture(scope="module")
def held():
    """Allocates and frees a block `times` over, and returns how many bytes the heap then has."""

    @compiled(2)
    def run(frame, size, times):
        with emit.count(frame.builder, 0, integer(frame, times)):
            free(frame, allocate(frame, integer(frame, size)))
        return boxed(frame, emit.Record(frame.builder, frame.state["heap"], heap.HEAP)["bytes"])

    return run


def test_idle_memory_is_bounded(addresses, held):
    addresses([1 << 20])
    assert held(0, 1) > 1 << 20
    addresses([200 << 20, 200 << 20])
    assert held(0, 1) == 64


def test_temporaries_of_a_loop_do_not_pile_up(held):
    assert held(1024, 1) == held(1024, 1_000_000)


def test_a_negative_size_raises(held):
    with pytest.raises(MemoryError):
        held(-1, 1)


def test_tapes_grow_and_keep_their_order_in_many_threads():
    @compiled(1)
    def backwards(frame, item):
        builder, x = frame.builder, read_array(frame, item, INT, 1)
        result, out = make_array(frame, x.shape, INT)
        frame.poll(LONG_WORK)
        values, indices = (emit.stack_array(builder, [0, 0, 0]) for _ in range(2))

        def entry(tape, index):
            return tape.load(emit.PTR).offset(index, emit.I64)

        with emit.count(builder, 0, x.shape[0]) as index:
            for tape in values, indices:
                reserve(frame, tape, (index + 1) * 8)
            entry(values, index).store(element(frame, x, index).load(emit.I64))
            entry(indices, index).store(index)
        with emit.count(builder, 0, x.shape[0]) as index:
            value, place = (entry(t, ~index + x.shape[0]).load(emit.I64) for t in (values, indices))
            element(frame, out, index).store(value + place)
        return result

    def check(length):
        x = np.arange(length) * length
        np.testing.assert_array_equal(backwards(x), (x + np.arange(length))[::-1])

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(check, [0, 1, 33, 5000, 300_000] * 12))
