from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from srcad.backends.native import support
from srcad.backends.native.support import emit
from tests.backends.native.support.builders import INT, boxed, compiled, element, integer


@pytest.fixture(scope="module")
def addresses():
    """Allocates each size in turn; a negative entry -k frees the k-th block instead."""

    @compiled(1)
    def run(frame, item):
        builder, sizes = frame.builder, support.read_array(frame, item, INT, 1)
        result, out = support.make_array(frame, sizes.shape, INT, zeroed=True)
        with emit.count(builder, 0, sizes.shape[0]) as index:
            size = element(frame, sizes, index).load(emit.I64)
            with builder.if_else(size < 0) as (freeing, allocating):
                with freeing:
                    support.free(frame, element(frame, out, -size - 1).load(emit.PTR))
                with allocating:
                    element(frame, out, index).store(support.allocate(frame, size))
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


def test_idle_memory_is_bounded_and_can_be_dropped(addresses):
    support.release_idle_memory()
    addresses([1 << 20])
    assert support.release_idle_memory() == 1 << 20
    addresses([200 << 20, 200 << 20])
    assert support.release_idle_memory() == 0


def test_sizes_that_overflow_raise():
    @compiled(2)
    def run(frame, *items):
        support.allocate(frame, support.byte_size(frame, [integer(frame, i) for i in items], 8))

    run(3, 4)
    run(2**62, 0)
    for shape in [(2**61, 8), (2**32, 2**32), (2**26, 2**26), (-1, 1)]:
        with pytest.raises(MemoryError):
            run(*shape)


def test_temporaries_of_a_loop_do_not_pile_up():
    @compiled(0)
    def run(frame):
        with emit.count(frame.builder, 0, 1_000_000):
            start = support.mark(frame)
            support.allocate(frame, 1024)
            support.allocate(frame, 64)
            support.release(frame, start)

    support.release_idle_memory()
    run()
    assert support.release_idle_memory() == 1024 + 64


def test_tapes_grow_and_keep_their_order_in_many_threads():
    @compiled(1)
    def backwards(frame, item):
        builder, x = frame.builder, support.read_array(frame, item, INT, 1)
        result, out = support.make_array(frame, x.shape, INT)
        frame.release_gil()
        values, indices = support.Tape(frame), support.Tape(frame)
        with emit.count(builder, 0, x.shape[0]) as index:
            for tape, value in (
                (values, element(frame, x, index).load(emit.I64)),
                (indices, index),
            ):
                tape.reserve(8)
                tape.push(value)
        size = values.size()
        with emit.count(builder, 0, x.shape[0]) as index:
            total = builder.add(values.pop(emit.I64), indices.pop(emit.I64))
            element(frame, out, index).store(total)
        return support.make_tuple(frame, [result, boxed(frame, size)])

    def check(length):
        x = np.arange(length) * length
        result, size = backwards(x)
        np.testing.assert_array_equal(result, (x + np.arange(length))[::-1])
        assert size == 8 * length

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(check, [0, 1, 33, 5000, 300_000] * 12))
